//! The shipped experiments on website fingerprinting, at toy size.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::defenses::copies::{read_problems, rows_in};
use crate::lab::{Lab, PROJECT, Run, without_values};

/// The demo's manifest, with options that shrink its data and its models.
pub const TOY: &str = "pipelines/openworld.toml --set traces.sites=3 --set traces.per_site=20 \
    --set traces.unmonitored=20 --set traces.objects=4 --set sequence.length=200 \
    --set network.width=2 --set network.epochs=2 --set df.width=2 --set df.epochs=2 \
    --set k-fp.trees=10";

#[test]
fn the_demo_recomputes_only_what_an_edit_reaches() {
    let lab = Lab::with_pipelines();
    assert_snapshot!(without_values(&lab.stdout(&format!("run {TOY}"))));
    assert!(lab.run(TOY).ran().is_empty());

    let ran = lab.run(&format!("{TOY} --set threshold=0.8")).ran();
    let stages = ran.iter().map(|name| name.split('/').next().unwrap());
    assert_eq!(stages.dedup().collect_vec(), ["attack", "report"]);

    let ran = lab.run(&format!("{TOY} --set defense.tamaraw.in_interval_ms=8")).ran();
    assert!(ran.contains(&"df/tamaraw".to_owned()));
    assert!(ran.iter().all(|name| name.contains("/tamaraw") || name == "report"));
}

#[test]
#[ignore = "needs chromium; `make test-ignored` runs it"]
fn the_demos_page_loads_in_a_browser() {
    let lab = Lab::with_pipelines();
    lab.run(TOY);
    assert_eq!(crate::reporting::faults_in_a_browser(&lab), "");
}

/// Runs one of the Var-CNN paper's experiments on the lab's tiny crawl, and returns the shape of
/// its tables. While `pipe` finds the data too small, it is rerun with the options it suggests.
fn run_at_toy_size(lab: &Lab, name: &str, options: &str) -> String {
    let tiny_models = "--set sequence.length=600 --set network.width=1 --set network.epochs=1 \
                       --set df.width=1 --set df.epochs=1 --set k-fp.trees=10";
    let command =
        format!("run pipelines/var-cnn/{name}.toml --set data=data {tiny_models} {options}");
    let mut suggested = String::new();
    let mut output = lab.pipe(&command);
    while let Some((log, suggestion)) = output.stderr.rsplit_once("This fits it: ") {
        assert!(!log.contains("epoch"), "it trained before it complained:\n{log}");
        suggested += &suggestion.replace('\n', " ");
        output = lab.pipe(&format!("{command} {suggested}"));
    }
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    lab.assert_illustrated(name);
    format!("== {name} {}\n{}\n", suggested.trim(), without_values(&output.stdout))
}

#[test]
fn the_papers_closed_worlds_run_and_share_their_networks() {
    let lab = Lab::with_pipelines();
    lab.write_crawl(3, 50, 0);
    let experiments = [
        ("figure-6", ""),
        ("figure-8", ""),
        ("figure-9", "--sweep sites=2,3"),
        ("ablations", "--set ablated.width=1 --set ablated.epochs=1"),
        ("appendix-a", "--set varied.width=1 --set varied.epochs=1"),
    ];
    let tables = experiments.map(|(name, options)| run_at_toy_size(&lab, name, options));
    assert_snapshot!(tables.concat());
    // Figure 6 has trained all the networks that Figure 8 needs.
    let record = Run(serde_json::from_str(&lab.read("results/figure-8/latest/run.json")).unwrap());
    assert!(record.ran().iter().all(|name| !name.starts_with("network")));
}

#[test]
fn the_papers_open_worlds_run() {
    let lab = Lab::with_pipelines();
    lab.write_crawl(3, 60, 40);
    let tables = ["figure-7", "figure-10", "table-1"].map(|name| run_at_toy_size(&lab, name, ""));
    assert_snapshot!(tables.concat());
}

#[test]
fn the_benchmark_takes_one_more_defense_in_one_line_and_plots_the_strongest_attack() {
    let lab = Lab::new("");
    lab.stdout("init benchmark-synthetic");
    lab.shell(&format!("cp {PROJECT}/pipelines/examples/padding.py pipelines/mine.py"));
    lab.edit("pipelines/benchmark.toml", "# each.mine", "each.mine");
    let tiny_networks = ["network", "df", "tik-tok", "rf", "wfcat"]
        .map(|stage| format!("--set {stage}.width=2 --set {stage}.epochs=1"))
        .join(" ");
    lab.run(&format!(
        "pipelines/benchmark-synthetic.toml --set sites=3 --set loaded.per_site=10 \
         --set k-fp.trees=10 --set loaded.objects=4 --only defense=none,front,mine {tiny_networks} \
         --set laserbeak.epochs=1 --set laserbeak-features.length=300 \
         --set loaded.unmonitored=10 --set traces.open.unmonitored=0"
    ));

    // The figure has one point for each defense, at the accuracy of its strongest attack.
    let points = lab.read("out/figure-strongest-data.csv");
    assert_eq!(points.lines().count(), 1 + 3, "{points}");
    for (defense, name) in [("none", "Undefended"), ("front", "FRONT"), ("mine", "mine")] {
        let attacks = "var-cnn df tik-tok rf k-fp cumul counts rocket wfcat laserbeak".split(' ');
        let accuracies =
            attacks.map(|attack| lab.result(&format!("{defense},{attack},attack,accuracy")));
        let highest = accuracies.fold(0.0, f64::max);
        let has_highest = |row: &str| row.split(',').any(|field| field.parse() == Ok(highest));
        let is_plotted = points.lines().any(|row| row.contains(name) && has_highest(row));
        assert!(is_plotted, "{defense} is not at {highest} in {points}");
    }
    assert!(!points.contains(",,"), "a point lacks its attack: {points}");
}

#[test]
fn the_benchmark_has_an_open_world_beside_the_closed_one_and_trains_on_copies() {
    let lab = Lab::with_pipelines();
    let run = lab.run(
        "pipelines/benchmark-synthetic.toml --set sites=3 --set loaded.per_site=10 \
         --set loaded.unmonitored=10 --set loaded.objects=4 --set k-fp.trees=10 \
         --only defense=none,front --only attack=k-fp",
    );
    for (world, loads) in [("closed", 24), ("open", 32)] {
        let problem = &read_problems(&lab, &run, &format!("k-fp/front/{world}"))[0];
        assert_eq!(rows_in(problem, "train").len(), 2 * loads);
    }
    assert!(lab.result("none,k-fp,attack,accuracy") > 0.5);
    assert!(lab.result("none,k-fp,open-world,multi_tpr") > 0.5);
    assert_eq!(lab.read("out/figure-strongest-open.csv").lines().count(), 1 + 2);
}
