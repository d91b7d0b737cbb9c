//! `obfuscate.python`.

use insta::assert_snapshot;
use itertools::Itertools;

use super::with_package;
use crate::lab::Lab;

const MANIFEST: &str = r#"
[stages]
log = { kind = "queries.synthetic", users = 60 }
users = { kind = "queries.select", queries = "@log", users = 20, active_around = 2006-05-01 }
obfuscator = { kind = "obfuscate.python", queries = "@users", start = 2006-05-01, function = "mine.py:obfuscate" }
"#;

fn write_obfuscator(lab: &Lab, body: &str) {
    let imports = "import numpy as np\nfrom pipe_privacy import Decoys, Fakes\n";
    lab.write("mine.py", format!("{imports}def obfuscate(queries, rng):\n    {body}\n"));
}

#[test]
fn the_examples_add_timed_decoys_and_joined_ones() {
    let lab = Lab::with_pipelines();
    lab.run("pipelines/examples/own-obfuscator.toml --only attack=simattack");
    for obfuscator in ["nearby", "joined"] {
        assert_eq!(lab.result(&format!("{obfuscator},,1,overhead,query_overhead")), 1.0);
        assert_eq!(lab.result(&format!("{obfuscator},,5,overhead,query_overhead")), 5.0);
        let result = |metric| lab.result(&format!("{obfuscator},simattack,5,score,{metric}"));
        let (naive, found) = (result("p_naive"), result("p_class"));
        assert!((naive - 1.0 / 6.0).abs() < 1e-5 && found > 1.5 * naive, "{naive}, {found}");
    }
}

#[test]
fn the_attacker_learns_decoys_only_from_queries_before_the_start() {
    let lab = Lab::new(MANIFEST);
    write_obfuscator(&lab, "return Decoys(queries.times, [str(time) for time in queries.times])");
    assert_eq!(lab.outputs_on_threads("m.toml", 1), lab.outputs_on_threads("m.toml", 3));
    lab.run("m.toml");
    let printed = with_package(
        &lab,
        "decoys = run.load('obfuscator').query('origin > 0')\n\
         is_early = decoys.text < '2006-05-01'\n\
         print(is_early.sum() > 100, (~is_early).sum() > 100, \
         is_early.equals(decoys.user == 'attacker'))",
    );
    assert_eq!(printed, "True True True\n");
}

#[test]
fn the_attack_on_silences_finds_what_pandas_does() {
    let lab = lab_with_rule("kind = 'attack.silence'");
    // Some decoys have the time of their real query, and some end a silence themselves.
    let delays = "rng.choice([0, 60, 4000], len(queries.times)).astype('timedelta64[s]')";
    write_obfuscator(&lab, &format!("return Decoys(queries.times + {delays}, queries.texts)"));
    lab.run("m.toml");
    let printed = with_package(
        &lab,
        "log = run.load('obfuscator').query('user != \"attacker\"')\n\
         times = log[['user', 'time']].drop_duplicates()\n\
         gaps = times.groupby('user', observed=True).time.diff().dt.total_seconds()\n\
         log = log.merge(times.assign(picked=~(gaps < 1800)))\n\
         log = log[log.time >= '2006-05-01']\n\
         log = log.assign(real=log.origin == 0, found=(log.origin == 0) & log.picked)\n\
         users = log.groupby('user', observed=True)[['real', 'picked', 'found']].sum()\n\
         print((users.found / users.real).mean(), (users.found / users.picked).mean(), \
         (2 * users.found / (users.real + users.picked)).mean())",
    );
    let expected = printed.split_whitespace().map(|value| value.parse::<f64>().unwrap());
    for (metric, expected) in ["mean_tpr", "p_class", "mean_f1"].into_iter().zip_eq(expected) {
        let value = lab.result(&format!("score,{metric}"));
        assert!(0.1 < value && value < 0.9, "{metric} is {value}");
        assert!((value - expected).abs() < 1e-9, "{metric} is {value}, and not {expected}");
    }
}

/// Returns a lab whose manifest runs the rule with the parameters `attack`, and scores it.
fn lab_with_rule(attack: &str) -> Lab {
    Lab::new(&format!(
        "{MANIFEST}split = {{ kind = 'split.decoys', data = '@obfuscator' }}
        attack = {{ queries = '@obfuscator', split = '@split', {attack} }}
        score = {{ kind = 'metrics.attribution', predictions = '@attack' }}"
    ))
}

#[test]
fn decoys_that_are_copied_from_the_past_hide_no_new_query() {
    let lab = lab_with_rule("kind = 'attack.new-text', original = '@users'");
    // The corpus then has users who are not in the obfuscated log.
    lab.edit("m.toml", "users = 20,", "users = 20, others = 10,");
    let copies = "rng.choice(queries.corpus, len(queries.times))";
    for decoys in [format!("Decoys(queries.times, {copies})"), format!("Fakes({copies}[:, None])")]
    {
        write_obfuscator(&lab, &format!("return {decoys}"));
        lab.run("m.toml");
        let printed = with_package(
            &lab,
            "past = run.load('users').query('time < \"2006-05-01\"').text\n\
             real = run.load('obfuscator').query('origin == 0 and time >= \"2006-05-01\"')\n\
             print((~real.text.isin(past)).groupby(real.user, observed=True).mean().mean())",
        );
        let (expected, tpr) =
            (printed.trim().parse::<f64>().unwrap(), lab.result("score,mean_tpr"));
        assert!(0.1 < tpr && tpr < 0.99 && (tpr - expected).abs() < 1e-9, "{tpr}, {expected}");
        assert_eq!(lab.result("score,p_class"), 1.0);
    }
}

#[test]
fn guessing_is_as_precise_as_chance() {
    let lab = lab_with_rule("kind = 'attack.guess'");
    write_obfuscator(&lab, "return Decoys(queries.times, queries.texts)");
    lab.run("m.toml");
    assert_eq!([lab.result("score,mean_tpr"), lab.result("score,p_class")], [1.0, 0.5]);
    assert!((lab.result("score,mean_f1") - 2.0 / 3.0).abs() < 1e-9);

    write_obfuscator(&lab, "return Fakes([['a', 'b', 'c']] * len(queries.times))");
    lab.run("m.toml");
    let f1 = lab.result("score,mean_f1");
    assert!((f1 - 0.25).abs() < 0.08, "{f1}");

    lab.run("m.toml --set obfuscator.hide_sender=true");
    assert_eq!(lab.result("score,mean_tpr"), 0.0);
}

#[test]
fn what_an_obfuscator_returns_is_checked_and_no_error_quotes_a_query() {
    let lab = Lab::new(MANIFEST);
    let mut errors = Vec::new();
    for body in [
        "return list(queries.texts)",
        "return Decoys([1.5], ['a'])",
        "return Decoys([queries.start - 1], ['a'])",
        "return Decoys([], [])",
        "return Fakes([['a']])",
        "return Fakes(queries.texts)",
        "return Fakes([['a'] * rng.integers(1, 3) for _ in queries.texts])",
        "return {}[queries.texts[0]]",
    ] {
        write_obfuscator(&lab, body);
        let run = lab.run_failing("m.toml");
        errors.push(format!("{body}\n    {}", run.error().lines().last().unwrap()));
    }
    assert_snapshot!(errors.join("\n"));

    let stderr = lab.pipe("run m.toml").stderr;
    let (_, command) = stderr.split_once("foreground: pipe ").unwrap();
    assert!(command.contains("--sample"), "{command}");
    assert!(lab.pipe(command.lines().next().unwrap()).stderr.contains("KeyError: '"));
}
