//! How `pareto` chooses among the points of a search, and what `at` then runs.

mod eviction;
mod points;
mod reports;

use std::collections::BTreeSet;

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::Value;

use crate::lab::{Lab, NOTHING, Run, masked, python};

/// A search of FRONT against the attack on cell counts.
pub const SEARCH: &str = r#"
[search.setting]
points = 8
budget = { min = 5, max = 500, log = true }
window = { min = 2.0, max = 30.0 }

[stages]
traces = { kind = "traffic.synthetic", sites = 8, per_site = 20, unmonitored = 0, objects = 3, seed = 1 }
split = { kind = "split.holdout", data = "@traces", test = 0.25, validation = 0.4 }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defense" }
features = { kind = "features.counts", traces = "@defense" }
attack = { kind = "learn.knn", features = "@features", split = "@split", validate = true }
estimate = { kind = "metrics.closed-world", predictions = "@attack", part = "validation" }
score = { kind = "metrics.closed-world", predictions = "@attack", at = "@frontier" }
report = { kind = "report", results = ["@score", "@frontier"] }

[stages.defense]
kind = "defense.front"
traces = "@traces"
client_budget = "${setting.budget}"
server_budget = "${setting.budget}"
max_window_s = "${setting.window}"

[stages.frontier]
kind = "pareto"
results = ["@estimate", "@overhead"]
minimize = ["validation_accuracy", "data_overhead"]
limits.data_overhead = 1.0
"#;

/// Stages to add to [`SEARCH`]: a first choice on the costs alone.
pub const AFFORDABLE: &str = r#"
[stages.affordable]
kind = "pareto"
results = "@overhead"
limits.data_overhead = 0.05
"#;

/// Options that give each defended crawl of [`SEARCH`] over 10 MB, which a search does not keep.
pub const LARGE: &str = "--set search.setting.budget={min=16000,max=24000} \
                         --set search.setting.window={min=1.0,max=1.1} \
                     --set frontier.limits.data_overhead=1000 --set search.setting.points=4";

/// The labels on the axis `setting` at which the run has a node of `stage`.
fn points_of(run: &Run, stage: &str) -> BTreeSet<String> {
    let nodes = run.nodes().filter(|(_, node)| node["stage"] == stage);
    nodes.map(|(_, node)| node["axes"]["setting"].as_str().unwrap().to_owned()).collect()
}

fn result(run: &Run, node: &str, metric: &str) -> f64 {
    run.node(node)["results"][metric].as_f64().unwrap()
}

/// The points within the limit that no other beats, found by comparing all pairs. `costs` gives the
/// validation accuracy and the overhead of a point.
fn frontier_of(points: BTreeSet<String>, costs: impl Fn(&str) -> [f64; 2]) -> BTreeSet<String> {
    let within = points.into_iter().filter(|point| costs(point)[1] <= 1.0).collect_vec();
    let beats = |a: [f64; 2], b: [f64; 2]| a != b && a[0] <= b[0] && a[1] <= b[1];
    let is_unbeaten =
        |point: &&String| !within.iter().any(|rival| beats(costs(rival), costs(point)));
    within.iter().filter(is_unbeaten).cloned().collect()
}

fn expected_frontier(run: &Run) -> BTreeSet<String> {
    frontier_of(points_of(run, "estimate"), |point| {
        let accuracy = result(run, &format!("estimate/{point}"), "validation_accuracy");
        [accuracy, result(run, &format!("overhead/{point}"), "data_overhead")]
    })
}

#[test]
fn only_the_frontier_is_tested_and_its_results_keep_their_axis() {
    let lab = Lab::new(SEARCH);
    let run = lab.run("m.toml");
    let frontier = expected_frontier(&run);
    assert!((2..7).contains(&frontier.len()), "{frontier:?}");
    assert_eq!(points_of(&run, "score"), frontier);
    assert_eq!(run.0["not_chosen"].as_array().unwrap().len(), 8 - frontier.len());
    for point in &frontier {
        let overhead = result(&run, &format!("overhead/{point}"), "data_overhead");
        assert_eq!(lab.result(&format!("{point},frontier,data_overhead")), overhead);
        assert_eq!(result(&run, "frontier", &format!("data_overhead[setting={point}]")), overhead);
    }
    assert_eq!(
        lab.read("out/results.csv").matches(",frontier,data_overhead,").count(),
        frontier.len()
    );
    assert_snapshot!(lab.read_rounded("out/points.csv"));
}

#[test]
fn a_rerun_computes_nothing_and_more_points_compute_only_those() {
    let lab = Lab::new(SEARCH);
    lab.run("m.toml");
    assert_eq!(lab.run("m.toml").ran(), NOTHING);
    // The order of the fields moves no point.
    lab.edit("m.toml", "window = { min = 2.0, max = 30.0 }\n", "");
    lab.edit("m.toml", "points = 8\n", "window = { min = 2.0, max = 30.0 }\npoints = 12\n");
    let run = lab.run("m.toml");
    let reached = run.ran().into_iter().map(|name| name.split('/').next_back().unwrap().to_owned());
    assert_eq!(reached.sorted().dedup().join(" "), "10 11 12 9 frontier report");
    assert_eq!(points_of(&run, "score"), expected_frontier(&run));
}

/// An attack that passes another's predictions on. With `cheat`, it is right on every test row.
const RELAY: &str = r#"
import json, os
import pyarrow as pa
folder = os.environ["PIPE_IN_HONEST"]
table = pa.ipc.open_file(folder + "/predictions.arrow").read_all()
classes = json.loads(table.schema.metadata[b"pipe"])["classes"]
cheats = json.loads(os.environ["PIPE_PARAMS"])["cheat"]
rows = table.select(["id", "class", "role", "ranking"]).to_pylist()
answers = [row["class"] if cheats and row["role"] == "test" else classes[row["ranking"][0]] for row in rows]
out = pa.table({"id": table["id"], "answer": answers})
with pa.ipc.new_file(os.environ["PIPE_OUT"] + "/predictions.arrow", out.schema) as writer:
    writer.write_table(out)
"#;

#[test]
fn changing_the_predictions_for_the_test_rows_changes_no_choice() {
    let relay = format!(
        "[stages.relay]\nkind = 'command'\nrun = ['{}', 'relay.py']\noutput = 'predictions'\n\
         inputs = {{ honest = '@attack', split = '@split' }}\nparams.cheat = false\n",
        python()
    );
    let lab =
        Lab::new(&(SEARCH.replace("predictions = \"@attack", "predictions = \"@relay") + &relay));
    lab.write("relay.py", RELAY);
    let options = "m.toml --set search.setting.points=4";
    let honest = lab.run(options);
    let cheating = lab.run(&format!("{options} --set relay.params.cheat=true"));

    let kept = points_of(&honest, "score");
    assert!((1..4).contains(&kept.len()));
    assert_eq!(points_of(&cheating, "score"), kept);
    assert_eq!(cheating.node("frontier")["key"], honest.node("frontier")["key"]);
    for point in kept {
        assert!(result(&honest, &format!("score/{point}"), "accuracy") < 1.0);
        assert_eq!(result(&cheating, &format!("score/{point}"), "accuracy"), 1.0);
    }
}

#[test]
fn limits_alone_drop_points_before_any_attack_trains() {
    let lab = Lab::new(&format!("{SEARCH}{AFFORDABLE}"));
    let options = "m.toml --set attack.at=@affordable --set frontier.limits.data_overhead=0.05";
    let run = lab.run(options);
    let mut affordable = points_of(&run, "overhead");
    affordable.retain(|point| result(&run, &format!("overhead/{point}"), "data_overhead") <= 0.05);
    assert!(affordable.len() < 8);
    // The features have no `at` of their own, and only the dropped attacks would have read them.
    for stage in ["features", "attack", "estimate"] {
        assert_eq!(points_of(&run, stage), affordable, "{stage}");
    }
    let ungated = lab.run("m.toml --set frontier.limits.data_overhead=0.05");
    assert_eq!(points_of(&run, "score"), points_of(&ungated, "score"));
    // One `pareto` can read the points that another has kept.
    let chained = lab.run(&format!("{options} --set frontier.results=['@estimate','@affordable']"));
    assert_eq!(points_of(&chained, "score"), points_of(&run, "score"));
}

/// The attack at a dropped point is undecided until the frontier is, since the score reads it too.
/// The frontier waits for the estimate at that point, which must therefore not wait for the attack.
#[test]
fn a_dropped_node_does_not_wait_for_an_input_that_a_later_choice_decides() {
    let lab = Lab::new(&format!("{SEARCH}{AFFORDABLE}"));
    let options = "--set estimate.at=@affordable --set frontier.limits.data_overhead=0.05";
    lab.shell(&format!("timeout 120 \"$0\" run m.toml {options}"));
    let run = lab.run(&format!("m.toml {options}"));
    assert!(points_of(&run, "attack").len() < 8);
    assert_eq!(points_of(&run, "attack"), points_of(&run, "estimate"));
    assert_eq!(points_of(&run, "score"), expected_frontier(&run));

    // The same holds if the first choice fails.
    let failing = format!("{options} --set affordable.limits.data_overhead=0");
    lab.shell(&format!("timeout 120 \"$0\" run m.toml {failing} || [ $? = 1 ]"));
    assert!(lab.run_failing(&format!("m.toml {failing}")).error().contains("no point is within"));
}

#[test]
fn seeds_are_averaged_and_share_the_split_and_its_data() {
    let lab = Lab::new(&SEARCH.replace(", seed = 1 }", " }"));
    let run = lab.run("m.toml --sweep seed=1,2");
    for stage in ["traces", "split"] {
        assert_eq!(run.node(stage)["params"]["seed"], 1);
    }
    let mean = |stage: &str, point: &str, metric: &str| {
        let of_seed = |seed| result(&run, &format!("{stage}/{seed}/{point}"), metric);
        (of_seed(1) + of_seed(2)) / 2.0
    };
    let frontier = frontier_of(points_of(&run, "estimate"), |point| {
        [mean("estimate", point, "validation_accuracy"), mean("overhead", point, "data_overhead")]
    });
    assert_eq!(points_of(&run, "score"), frontier);
    assert_eq!(
        run.nodes().filter(|(_, node)| node["stage"] == "score").count(),
        2 * frontier.len()
    );
    assert_eq!(lab.run("m.toml split --set seed=5").node("split")["params"]["seed"], 5);
}

/// [`SEARCH`] with two defenses and two attacks.
fn rivals() -> String {
    let defenses = r#"
        [search.slow]
        points = 4
        interval = { min = 20.0, max = 100.0 }
        also = [{ label = "paper", interval = 1 }]

        [stages.defense]
        traces = "@traces"
        each.none.kind = "defense.none"
        each.tamaraw = { kind = "defense.tamaraw", in_interval_ms = "${slow.interval}", out_interval_ms = 100, pad_multiple = 5 }
        each.front = { kind = "defense.front", client_budget = "${setting.budget}", server_budget = "${setting.budget}", max_window_s = "${setting.window}" }

        [stages.attack]
        features = "@features"
        split = "@split"
        validate = true
        each = { guess.kind = "learn.zero-r", knn.kind = "learn.knn" }

        [stages.frontier]
        per = "defense"
        highest = "attack"
    "#;
    format!("include = ['search.toml']\n{defenses}")
}

#[test]
fn each_defense_has_its_own_frontier_against_its_strongest_attack() {
    let lab = Lab::new(&rivals());
    lab.write("search.toml", SEARCH);
    let run = lab.run("m.toml");
    let tested = |run: &Run, defense: &str| -> BTreeSet<String> {
        let prefix = format!("score/knn/{defense}/");
        run.nodes().filter_map(|(name, _)| Some(name.strip_prefix(&prefix)?.to_owned())).collect()
    };
    for (defense, points) in [("front", "1 2 3 4 5 6 7 8"), ("tamaraw", "1 2 3 4 paper")] {
        let expected = frontier_of(points.split(' ').map(str::to_owned).collect(), |point| {
            let accuracy = |attack| {
                result(&run, &format!("estimate/{attack}/{defense}/{point}"), "validation_accuracy")
            };
            let overhead = result(&run, &format!("overhead/{defense}/{point}"), "data_overhead");
            [accuracy("guess").max(accuracy("knn")), overhead]
        });
        assert!(!expected.is_empty() && !expected.contains("paper"));
        assert_eq!(tested(&run, defense), expected, "{defense}");
    }
    // Every attack is tested at a kept point, and not only the one that was the strongest there.
    run.node("score/guess/none");
    assert!(tested(&lab.run("m.toml --set frontier.keep_also=true"), "tamaraw").contains("paper"));

    let run = lab.run_failing("m.toml --set frontier.highest=[]");
    assert!(run.error().contains("the weakest attack would be chosen"), "{}", run.error());
    assert!(
        run.nodes().all(|(name, node)| !name.starts_with("score") || node["status"] == "skipped")
    );
}

#[test]
fn the_commands_know_which_points_were_kept() {
    let lab = Lab::new(SEARCH);
    let before = lab.stdout("plan m.toml --sweep setting=1,2,3");
    let kept = points_of(&lab.run("m.toml"), "score");
    let after = lab.stdout("plan m.toml --set score.top=3");
    let graph = lab.stdout("graph m.toml");
    assert_snapshot!(masked(&[before, after, graph].join("\n")));

    let shown: Value = serde_json::from_str(&lab.stdout("show m.toml score --json")).unwrap();
    for node in shown["nodes"].as_array().unwrap() {
        let is_kept = kept.contains(node["axes"]["setting"].as_str().unwrap());
        assert_eq!(node["status"], if is_kept { "cached" } else { "not chosen" });
    }
    let later = "[stages.later]\nkind = 'defense.none'\ntraces = '@defense'\nat = '@frontier'\n";
    lab.write("m.toml", format!("{SEARCH}{later}"));
    lab.stdout("export m.toml later exported");
    assert!(
        lab.list("exported").into_iter().eq(kept.iter().map(|point| format!("setting={point}")))
    );

    // A tighter limit takes the dearest point off the frontier.
    let run = lab.run("m.toml --set frontier.limits.data_overhead=0.2");
    let lost = kept.difference(&points_of(&run, "score")).next().unwrap().clone();
    let diff = lab.stdout("diff");
    assert!(diff.contains("removed: score[setting=") && diff.contains(&format!("setting={lost}]")));

    // `--only` narrows what is chosen among, so a point that was beaten can still be tested.
    let points = lab.read("out/points.csv");
    let beaten =
        points.lines().find(|row| row.ends_with(",beaten")).unwrap().split(',').nth(1).unwrap();
    let run = lab.run(&format!("m.toml --only setting={beaten}"));
    assert_eq!(run.ran(), ["frontier", "report", &format!("score/{beaten}")]);
}

/// The number of outputs in the lab's cache that have over 10 MB.
pub fn large_outputs(lab: &Lab) -> usize {
    lab.shell("find .pipe -type f -size +10000000c > large");
    lab.read("large").lines().count()
}

#[test]
fn an_obfuscators_settings_are_searched_on_its_first_days() {
    let lab = Lab::new(
        r#"
        [search.setting]
        points = 4
        fakes = { min = 1, max = 4 }

        [stages]
        log = { kind = "queries.synthetic", users = 60 }
        users = { kind = "queries.select", queries = "@log", users = 8, active_around = 2006-05-01 }
        sent = { kind = "obfuscate.goopir", queries = "@users", start = 2006-05-01, fakes = "${setting.fakes}" }
        split = { kind = "split.decoys", data = "@sent", validation_days = 10 }
        words = { kind = "features.words", queries = "@sent" }
        attack = { kind = "learn.simattack", features = "@words", split = "@split", validate = true }
        cost = { kind = "metrics.decoy-overhead", queries = "@sent" }
        estimate = { kind = "metrics.attribution", predictions = "@attack", part = "validation" }
        score = { kind = "metrics.attribution", predictions = "@attack", at = "@frontier" }
        frontier = { kind = "pareto", results = ["@estimate", "@cost"], minimize = ["validation_mean_tpr", "query_overhead"] }
        report = { kind = "report", results = ["@score", "@frontier"] }
        "#,
    );
    let run = lab.run("m.toml");
    let expected = frontier_of(points_of(&run, "estimate"), |point| {
        let tpr = result(&run, &format!("estimate/{point}"), "validation_mean_tpr");
        [tpr, result(&run, &format!("cost/{point}"), "query_overhead") / 4.0]
    });
    assert_eq!(points_of(&run, "score"), expected);

    let rows = |run: &Run, part: &str| run.node("split/1")["stats"][part].as_u64().unwrap();
    let whole = lab.run("m.toml split --set split.validation_days=0");
    assert!(rows(&run, "validation") > 0);
    assert_eq!(rows(&run, "validation") + rows(&run, "test"), rows(&whole, "test"));
}

#[test]
fn mistakes_in_a_search_are_shown_where_they_stand() {
    let lab = Lab::new(SEARCH);
    let refusals = [
        "--set estimate.part=test",
        "--set split.seed=${seed} --sweep seed=1,2",
        "--set score.at=@overhead",
        "--set report.at=@frontier",
        "--set attack.validate=false",
        "--set search.setting.budget.min=5.0",
        "--set search.setting.budget.min=0",
        "--set search.setting.window.max=1",
        "--set search.setting.window.lg=true",
        "--set search.setting.points=0",
        "--set search.setting.point=9",
        "--set search.settings.points=9",
        "--set search.setting.also=[{budget=9}]",
        "--set search.setting.also=[{label='7',budget=9,window=3}]",
        "--set frontier.per=seed",
    ];
    let mut printed =
        refusals.map(|options| lab.mistakes(&format!("check m.toml {options}"))).concat();
    for options in [
        "--set frontier.minimize=accuracy",
        "--set frontier.per=defence",
        "--set frontier.limits.data_overhead=0.0001",
    ] {
        printed += lab.run_failing(&format!("m.toml {options}")).error();
        printed += "\n";
    }
    assert_snapshot!(printed);
}
