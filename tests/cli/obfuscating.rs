//! Queries that are sent as one with their fakes, and SimAttack.

use insta::assert_snapshot;

use crate::lab::{Lab, without_figures};

const JOINING: &str = r#"
[stages]
log = { kind = "queries.synthetic", users = 60 }
users = { kind = "queries.select", queries = "@log", users = 12, active_around = 2006-05-01 }
split = { kind = "split.decoys", data = "@sent" }
words = { kind = "features.words", queries = "@sent" }
attack = { kind = "learn.simattack", features = "@words", split = "@split" }
score = { kind = "metrics.attribution", predictions = "@attack" }
overhead = { kind = "metrics.decoy-overhead", queries = "@sent" }

[stages.sent]
queries = "@users"
start = 2006-05-01
fakes = 2
each.goopir = { kind = "obfuscate.goopir" }
each.x-search = { kind = "obfuscate.x-search", window = 50 }
"#;

const READ: &str = "import sys, math, collections, pyarrow as pa
rows = pa.ipc.open_file(sys.argv[1] + '/queries.arrow').read_all().to_pylist()
is_early = lambda row: str(row['time']) < '2006-05-01'
sent = [row for row in rows if not is_early(row) and row['user'] < 12]
groups = [sent[n : n + 3] for n in range(0, len(sent), 3)]
real = lambda group: next(row for row in group if row['class'] != 'decoy')
assert all(sum(row['class'] == 'decoy' for row in group) == 2 for group in groups)
assert {group.index(real(group)) for group in groups} == {0, 1, 2}
";

#[test]
fn the_simulations_give_the_same_bytes_on_any_machine_and_any_threads() {
    let lab = Lab::new(JOINING);
    assert_eq!(lab.outputs_on_threads("m.toml", 1), lab.outputs_on_threads("m.toml", 5));
    assert_snapshot!(lab.stdout("run m.toml") + &lab.mistakes("check m.toml --set sent.fakes=0"));
}

#[test]
fn goopir_gives_a_repeated_query_the_same_fakes() {
    let lab = Lab::new(JOINING);
    let program = "seen = collections.defaultdict(set)
for group in groups:
    seen[real(group)['user'], real(group)['text']].add(frozenset(row['text'] for row in group))
print(len(seen) < len(groups), max(map(len, seen.values())))";
    assert_eq!(
        lab.python(&(READ.to_owned() + program), &lab.run("m.toml").folder("sent/goopir")),
        "True 1\n"
    );
}

/// The paper's rule, over every pair of a part and a user.
#[test]
fn simattack_against_x_search_finds_what_plain_python_does() {
    let lab = Lab::new(JOINING);
    let program = r#"import re, functools, numpy as np
words = lambda row: set(filter(None, re.split('[ .,;:\'"()?!]', row['text'])))
profiles, tested = collections.defaultdict(list), collections.defaultdict(list)
for row in filter(is_early, rows):
    profiles[row['class']].append(words(row))
def score(part, user):
    own = words(part)
    alike = sorted(len(own & other) / math.sqrt(len(own) * len(other)) for other in profiles[user])
    return np.float32(functools.reduce(lambda s, c: (s + c) / 2, alike))
for group in groups:
    best = max(((score(part, user), part, user) for part in group for user in profiles), key=lambda own: own[0])
    tested[real(group)['class']].append(best[0] > 0 and best[1]['class'] == best[2])
print(np.mean([np.mean(own) for own in tested.values()]))"#;
    let theirs =
        lab.python(&(READ.to_owned() + program), &lab.run("m.toml").folder("sent/x-search"));
    let ours = lab.result("x-search,score,mean_tpr");
    assert!(
        ours > 0.05 && (ours - theirs.trim().parse::<f64>().unwrap()).abs() < 1e-9,
        "{ours}, {theirs}"
    );
}

#[test]
fn the_benchmark_runs_on_synthetic_data() {
    let lab = Lab::with_pipelines();
    let options = "--set users=8 --set log.users=60 --set obfuscator.training_days=0.2 --set obfuscator.days=5";
    assert_snapshot!(without_figures(
        &lab.stdout(&format!("run pipelines/search-privacy/benchmark-synthetic.toml {options}"))
    ));
    lab.assert_illustrated("benchmark-synthetic");
}

#[test]
fn a_preset_gives_way_to_the_manifest_and_is_offered_only_where_it_fits() {
    let lab = Lab::new(
        &JOINING.replace("learn.simattack\"", "learn.svm\", preset = \"strong\", cost = 7"),
    );
    let run = lab.run("m.toml --only sent=goopir");
    let params = &run.node("attack/goopir")["params"];
    assert!(params["weighting"] == "tf-idf" && params["cost"][0] == 7.0);
    assert!(
        lab.mistakes("check m.toml --set attack.kind=learn.logistic").contains("expected \"weka\"")
    );
}
