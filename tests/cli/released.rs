//! What a release stored still opens, and what it shipped still plans.
//!
//! `released/555604f.tar.gz` is a folder in which that commit's `pipe` ran `queries.toml` once and
//! `traffic.toml` twice, the second time with `--set model.forest.trees=3`. It has the cache, one
//! run's results, and the shipped `pipelines/`. It must never be made again with later code.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::{Lab, NOTHING, PROJECT, Run};

const FIRST_TRAFFIC_RUN: &str = "1da5f5d35ff4";
const SECOND_TRAFFIC_RUN: &str = "45e5e76ba2b3";

/// A lab that holds the release's folder.
fn released() -> Lab {
    let lab = Lab::new("");
    lab.shell(&format!("tar -xzf {PROJECT}/tests/cli/released/555604f.tar.gz --no-same-owner"));
    // The changelog's upgrade step, for the one default that the manifest did not spell out.
    lab.edit("traffic.toml", r#""learn.logistic""#, r#""learn.logistic", scale = "none""#);
    lab
}

#[test]
fn its_runs_are_listed_and_compared() {
    let lab = released();
    let listed = lab.stdout("runs");
    for run in ["e33c83c6db8c", FIRST_TRAFFIC_RUN, SECOND_TRAFFIC_RUN] {
        assert!(listed.contains(run), "{listed}");
    }
    let compared = lab.stdout(&format!("diff {FIRST_TRAFFIC_RUN} {SECOND_TRAFFIC_RUN}"));
    let (_commands, differences) = compared.split_once("\n\n").unwrap();
    assert_snapshot!(differences);
}

#[test]
fn its_cache_is_whole() {
    assert_snapshot!(released().stdout("cache verify"));
}

#[test]
fn its_outputs_are_all_accepted_and_give_the_same_results() {
    let lab = released();
    assert_eq!(lab.run("queries.toml --accept-old-code").ran(), NOTHING);
    let run = lab.run("traffic.toml --accept-old-code");
    assert!(run.ran().iter().all(|name| name == "report"), "{:?}", run.ran());
    assert_eq!(lab.read("out/results.csv"), lab.read("results/traffic/latest/results.csv"));
}

/// The current metrics read the predictions and the traces that the release stored.
#[test]
fn its_models_are_scored_anew_without_training() {
    let lab = released();
    let run = lab.run("traffic.toml --accept-old-code --force score --force overhead");
    let stages = run.ran().into_iter().map(|name| name.split('/').next().unwrap().to_owned());
    assert_eq!(stages.dedup().collect_vec(), ["overhead", "report", "score"]);
    let current = lab.read_rounded("out/results.csv");
    let stored = lab.read_rounded("results/traffic/latest/results.csv");
    let lost = stored.lines().filter(|row| !current.lines().contains(row));
    assert_eq!(lost.collect_vec(), NOTHING);
}

#[test]
fn its_models_predict_what_they_did() {
    let lab = released();
    let applied = "[stages.applied]\nkind = 'predict'\nfeatures = '@cumul'\n\
                   model = '@model'\n\
                   [stages.again]\nkind = 'metrics.open-world'\npredictions = '@applied'";
    lab.write("traffic.toml", lab.read("traffic.toml") + applied);
    let models = ["svm", "forest", "unanimous", "tree", "logistic", "naive-bayes"];
    let only = models.join(",");
    let run = lab.run(&format!("traffic.toml again score --accept-old-code --only model={only}"));
    assert!(run.ran().iter().all(|name| !name.starts_with("model")), "{:?}", run.ran());
    for model in models {
        let tpr = |stage: &str| lab.result(&format!("{model},{stage},multi_tpr"));
        assert_eq!(tpr("again"), tpr("score"), "{model}");
    }
}

#[test]
fn its_outputs_are_exported() {
    let lab = released();
    let exports = [
        ("traffic.toml defended", "wang"),
        ("traffic.toml sequence", "npz"),
        ("traffic.toml model", "csv"),
        ("traffic.toml model --only model=svm,forest,df", "safetensors"),
        ("queries.toml words", "libsvm"),
        ("queries.toml model", "csv"),
    ];
    let records = lab.list(".pipe/v1/records");
    for (position, (stage, format)) in exports.iter().enumerate() {
        let output = lab
            .pipe(&format!("export {stage} export{position} --format {format} --accept-old-code"));
        assert_eq!(output.code, Some(0), "{}", output.stderr);
    }
    assert_eq!(lab.list(".pipe/v1/records"), records, "an export computed a node again");
    assert_eq!(lab.list("export0").len(), 3 * 8 + 8);
    assert_snapshot!(lab.read_rounded("export2/model=svm/predictions.csv"));
}

#[test]
fn its_run_record_compares_with_one_of_today() {
    let lab = released();
    let Run(today) = lab.run("traffic.toml --accept-old-code --set model.forest.trees=4");
    let printed =
        lab.stdout(&format!("diff {FIRST_TRAFFIC_RUN} {}", today["id"].as_str().unwrap()));
    assert!(printed.contains("trees"), "{printed}");
}

#[test]
fn its_shipped_manifests_pass_check() {
    let lab = released();
    lab.write_crawl(2, 2, 2);
    let entries = walkdir::WalkDir::new(lab.path("pipelines")).into_iter().map(Result::unwrap);
    let files = entries.map(|entry| entry.path().display().to_string());
    let manifests = files.filter(|file| file.ends_with(".toml") && !file.contains("/lib/"));
    let manifests = manifests.collect_vec();
    assert_eq!(manifests.len(), 29);
    // Each variable that stands for the user's own file is asked for by name.
    let asked = regex::Regex::new(r"--set (\w+)=").unwrap();
    for manifest in manifests {
        let mut check = format!("check {manifest}");
        let complaint = lab.pipe(&check).stderr;
        for variable in asked.captures_iter(&complaint).map(|found| found[1].to_owned()).unique() {
            let is_crawl = variable == "data" && !manifest.contains("search-privacy");
            check += &format!(" --set {variable}={}", if is_crawl { "data" } else { "log.tsv" });
        }
        lab.stdout(&check);
    }
}
