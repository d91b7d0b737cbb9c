//! `[search]`, `pareto` and `at`.

use std::collections::BTreeSet;

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::Value;

use crate::lab::{Lab, NOTHING, Output, Run, masked, python};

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

#[test]
fn points_fill_their_ranges_evenly_and_have_a_seed_of_their_own() {
    let lab = Lab::new(
        r#"
        [search.s]
        points = 16
        whole = { min = 1, max = 16 }
        wide = { min = 0.01, max = 100.0, log = true }
        word = ["a", "b"]
        also = [{ whole = 99, wide = 7, word = "c" }, { label = "paper", whole = 0, wide = 1, word = "d" }]

        [stages.echo]
        kind = "command"
        run = ["sh", "-c", 'echo "$0" > "$PIPE_OUT/x"', "${s.whole} ${s.wide} ${s.word}"]
        "#,
    );
    let drawn = |options: &str| {
        let run = lab.run(&format!("m.toml {options}"));
        assert_eq!(run.x("echo/also-1") + &run.x("echo/paper"), "99 7 c\n0 1 d\n");
        (1..=16).map(|point| run.x(&format!("echo/{point}"))).collect_vec()
    };
    let points = drawn("");
    let field = |index| points.iter().map(move |line| line.split_whitespace().nth(index).unwrap());
    assert!(field(0).map(|whole| whole.parse::<u32>().unwrap()).sorted().eq(1..=16));
    let decades = field(1).map(|wide| wide.parse::<f64>().unwrap().log10().floor() as i32);
    assert_eq!(
        decades.sorted().dedup_with_count().collect_vec(),
        [(4, -2), (4, -1), (4, 0), (4, 1)]
    );
    assert_eq!(field(2).filter(|&word| word == "a").count(), 8);
    assert_snapshot!(points.concat());

    assert_eq!(drawn("--set seed=2"), points);
    assert_ne!(drawn("--set search.s.seed=2"), points);
    assert_eq!(lab.run("m.toml --sweep s=3,paper").with_status("cached"), ["echo/3", "echo/paper"]);
    assert_eq!(lab.run("m.toml --set s=3").x("echo"), points[2]);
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
fn large_outputs_do_not_pile_up_and_come_back_when_they_are_needed() {
    // This counts the defended crawls that exist at the time.
    let count = r#"
        [stages.count]
        kind = "command"
        run = ["sh", "-c", 'find .pipe/v1/blobs -type f -size +10000000c | wc -l >> counts']
        inputs.traces = "@defense"
        files = ["m.toml"]
        record_reads = false
    "#;
    let lab = Lab::new(&format!("{SEARCH}{count}"));
    lab.run(&format!("m.toml report count {LARGE} --set search.setting.points=8 -j 1"));
    let counts = lab.read("counts");
    assert!(
        counts.lines().all(|count| (1..=3).contains(&count.trim().parse().unwrap())),
        "{counts}"
    );
    assert_eq!(large_outputs(&lab), 0);

    let run = lab.run(&format!("m.toml {LARGE}"));
    assert_eq!(lab.run(&format!("m.toml {LARGE}")).ran(), NOTHING);
    assert!(run.node("defense/1")["path"].is_null());

    // Other features for the frontier need its defended traces again, and only those.
    let later = "[stages.later]\nkind = 'features.cumul'\ntraces = '@defense'\nat = '@frontier'\n";
    lab.write("m.toml", format!("{SEARCH}{later}"));
    let later = lab.run(&format!("m.toml later {LARGE}"));
    let kept = points_of(&run, "score");
    assert!(kept.len() < 4);
    let expected = ["defense", "later"].into_iter().cartesian_product(&kept);
    assert_eq!(
        later.ran(),
        expected.map(|(stage, point)| format!("{stage}/{point}")).collect_vec()
    );
    assert_eq!(large_outputs(&lab), 0);

    // An output that is asked for stays.
    lab.run(&format!("m.toml defense {LARGE} --only setting=1"));
    lab.run(&format!("m.toml {LARGE} --force features"));
    assert_eq!(large_outputs(&lab), 1);
}

#[test]
fn an_output_that_comes_back_differently_rekeys_all_that_was_made_from_it() {
    let lab = Lab::new(
        r#"
        [search.s]
        points = 2
        size = { min = 11000000, max = 12000000 }

        [stages.noise]
        kind = "command"
        run = ["sh", "-c", 'head -c "$0" /dev/urandom > "$PIPE_OUT/x"', "${s.size}"]

        [stages.sum]
        kind = "command"
        run = ["sh", "-c", 'cksum < "$PIPE_IN_X/x" > "$PIPE_OUT/x"']
        inputs.x = "@noise"
        each.first.params.n = 1
        each.second.params.n = 2
        "#,
    );
    lab.run("m.toml --only sum=first");
    assert_eq!(large_outputs(&lab), 0);
    let run = lab.run("m.toml");
    for point in [1, 2] {
        assert_eq!(run.x(&format!("sum/first/{point}")), run.x(&format!("sum/second/{point}")));
    }
    assert_eq!(lab.run("m.toml").ran(), NOTHING);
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

#[test]
fn the_report_names_the_settings_and_picks_the_best_within_each_budget() {
    let lab = Lab::new(&rivals());
    lab.write("search.toml", SEARCH);
    let options = "--set frontier.keep_also=true --sweep seed=1,2 --out out \
                   --set frontier.minimize=['validation_accuracy','data_overhead','time_overhead']";
    let printed = lab.command(&format!("run m.toml {options}")).env("COLUMNS", "200").output();
    assert_snapshot!(String::from_utf8(printed.unwrap().stdout).unwrap());
    assert_snapshot!(lab.read_rounded("out/figure-frontier.csv"));
    let page = lab.read("out/report.html");
    assert!(page.find("figure-frontier").unwrap() < page.find("figure-search").unwrap());
    assert!(lab.read("out/figure-frontier.svg").contains("\npaper\n"));

    // The settings of a single defense are named by their values.
    let run = lab.run("search.toml --set report.budgets=[{data_overhead=0.3},{data_overhead=0}]");
    let figure = lab.read("out/figure-frontier.svg");
    let kept = points_of(&run, "score");
    for point in &kept {
        let params = &run.node(&format!("defense/{point}"))["params"];
        let window = params["max_window_s"].as_f64().unwrap();
        assert!(figure.contains(&format!("\n{}/{window}\n", params["client_budget"])), "{point}");
    }
    let overhead = |point: &&String| result(&run, &format!("overhead/{point}"), "data_overhead");
    let within = kept.iter().filter(|point| overhead(point) <= 0.3);
    let dearest = within.max_by(|a, b| overhead(a).total_cmp(&overhead(b))).unwrap();
    let budgets = lab.read("out/table-budgets.csv");
    assert!(budgets.contains(&format!("\n30%,{dearest},")), "{budgets}");
    assert!(budgets.ends_with("\n0%,none fits,,,\n"), "{budgets}");
}

#[test]
fn my_defense_is_two_short_files_that_run_without_data() {
    let lab = Lab::new("");
    assert_snapshot!(lab.stdout("init my-defense"));
    let tiny = "pipelines/my-defense.toml --set points=1 --set sites=3 --set loaded.per_site=6 \
                --set loaded.objects=10 --set limits={data_overhead=1000} --sweep seed=1,2 \
                --sweep front=1 --sweep regulator=1 --sweep tamaraw=paper --sweep palette=1 \
                --set defense.palette.shrink_steps=10";
    let mut command = lab.command(&format!("run {tiny} --out out"));
    let output = Output::from(command.env("PIPE_PYTHON", python()).output().unwrap());
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    let figure = lab.read("out/figure-frontier.svg");
    for name in ["none", "mine", "FRONT", "RegulaTor", "Tamaraw", "Palette", "Synthetic data"] {
        assert!(figure.contains(&format!("\n{name}\n")), "{name}");
    }

    // One option adds the networks: for five defenses with two seeds, and for the undefended
    // traces.
    let mut command = lab.command(&format!("plan {tiny} --set attacks=all --json"));
    let plan =
        Run(serde_json::from_slice(&command.env("PIPE_PYTHON", python()).output().unwrap().stdout)
            .unwrap());
    assert_eq!(
        plan.with_status("will run").iter().filter(|name| name.starts_with("tam/")).count(),
        11
    );
    assert!(lab.mistakes("check pipelines/my-defense.toml --set data=nowhere").contains("nowhere"));
}
