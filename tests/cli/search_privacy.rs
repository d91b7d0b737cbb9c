//! The shipped experiments on search queries.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::{Lab, without_values};

/// Shortens the attacker's own run of TrackMeNot, which would otherwise take most of the time.
const SHORT_TRAINING: &str = "--set trackmenot.training_days=0.2";

/// Asserts that a row of the results is within 0.01 of `expected`. A solver's last bits may differ
/// between machines, and with them a few predictions.
#[track_caller]
fn assert_near(lab: &Lab, row: &str, expected: f64) {
    let value = lab.result(row);
    assert!((value - expected).abs() < 0.01, "{row} is {value}");
}

#[test]
fn trackmenot_simulates_the_same_bytes_on_any_machine() {
    let lab = Lab::with_pipelines();
    let options = format!("pipelines/trackmenot.toml --set period_s=3600 {SHORT_TRAINING}");
    let mut digests = String::new();
    for version in ["classic", "modern"] {
        let run = lab.run(&format!("{options} trackmenot --set trackmenot.version={version}"));
        for stage in ["log", "trackmenot"] {
            digests += &format!("{}\n", run.node(stage)["output"]);
        }
    }
    let printed = lab.stdout(&format!("run {options} --out out"));
    assert_snapshot!(digests + &without_values(&printed));
    assert_near(&lab, "naive-bayes,score,mean_tpr", 0.242);
    assert_near(&lab, "logistic,score,mean_tpr", 0.439);
    assert_near(&lab, "random-forest,score,mean_tpr", 0.323);
    // There is a header, and a row for each of 4 learners and 13 bands.
    assert_eq!(lab.read("out/bands.csv").lines().count(), 1 + 4 * 13);
}

#[test]
fn mixing_fills_every_published_band() {
    let lab = Lab::with_pipelines();
    let printed = lab.stdout("run pipelines/mixing.toml --set others=19 --out out");
    assert_snapshot!(without_values(&printed));
    assert_near(&lab, "ova,score,mean_tpr", 0.362);
    assert_near(&lab, "ava,score,mean_tpr", 0.369);
    // There is a header, and a row for each of 2 schemes and 11 bands.
    assert_eq!(lab.read("out/bands.csv").lines().count(), 1 + 2 * 11);
}

#[test]
fn linfas_solvers_agree_on_words() {
    let lab = Lab::with_pipelines();
    assert_snapshot!(without_values(&lab.stdout("run pipelines/examples/linfa.toml --out out")));
    for (learner, accuracy) in [("one-vs-all", 0.512), ("all-vs-all", 0.494), ("logistic", 0.519)] {
        for solver in ["default", "linfa"] {
            assert_near(&lab, &format!("{learner},{solver},score,accuracy"), accuracy);
        }
    }
}

/// Returns a log of March to May 2006. Its 24 users differ in their number of queries, the length
/// of those and their favourite words.
fn small_log() -> String {
    let mut log = String::new();
    for user in 0..24 {
        for query in (0..40).filter(|query| query % (2 + user % 5) > 0) {
            let word = |position| format!("w{}", (user * 3 + query * position) % 50);
            let text = (0..=user % 3).map(word).join(" ");
            let (month, day, hour) = (3 + query % 3, 1 + (query + user) % 28, query % 24);
            log += &format!("{user}\t{text}\t2006-{month:02}-{day:02} {hour:02}:00:00\n");
        }
    }
    log
}

/// Makes a lab with a small log, and the other files that the experiments take.
fn lab_with_files() -> Lab {
    let lab = Lab::with_pipelines();
    lab.write("log", small_log());
    let headline = |number| format!("storm{number} hits North Town{}\n", number % 7);
    lab.write("feed", (0..120).map(headline).join(""));
    lab.write(
        "corpus",
        r#"{"title": "north wind blows over town", "text": "w1 w2 many boats stay home"}"#,
    );
    let labelled_query = |number| {
        let label = if number % 2 == 0 { "sensitive" } else { "other" };
        format!("{label}\tw{} v{number}\n", number % 4)
    };
    lab.write("labelled", (0..60).map(labelled_query).join(""));
    lab
}

#[test]
fn every_experiment_of_the_paper_runs() {
    let lab = lab_with_files();
    let two_bands = "--set cohorts={quantiles=true,\
                     bands=[{of='queries',max=0.5,users=2},{of='mean-gap',users=1}]}";
    let web = format!("--set feed=feed --set corpus=corpus {SHORT_TRAINING}");
    let trackmenot = format!("{web} --set period_s=3600");
    let trackmenot_by_band = format!("{trackmenot} {two_bands}");
    let one_crowd = format!("{two_bands} --set pool=9 --set others=9");
    let two_crowds = format!("{two_bands} --set pool=9 --sweep others=4,9");
    let experiments = [
        ("profile", ""),
        ("sensitivity", "--set labelled=labelled --set report.details=[]"),
        ("clustering", &trackmenot_by_band),
        ("table-1", &trackmenot),
        ("table-2", &format!("{web} --sweep period_s=1800,3600")),
        ("table-3", &trackmenot_by_band),
        ("table-3-classified", &format!("{trackmenot_by_band} --set labelled=labelled")),
        ("other-history", &trackmenot),
        ("table-4", &one_crowd),
        ("figures-7-to-10", &two_crowds),
        ("rules", &two_crowds),
        ("time-gap", &one_crowd),
    ];
    let mut all_tables = String::new();
    for (name, options) in experiments {
        let manifest = format!("pipelines/search-privacy/{name}.toml");
        let printed = lab.stdout(&format!("run {manifest} --set data=log {options}"));
        lab.assert_illustrated(name);
        // What follows the tables starts with "Note" or "Nodes".
        let tables = printed.split("\nNote").next().unwrap().split("\nNodes").next().unwrap();
        // The order of the users in Figure 10 depends on values that may differ between machines.
        let tables = tables.split("Figure 10: ").next().unwrap();
        // A log's profile involves no learning, so its values are the same everywhere.
        let tables = if name == "profile" { tables.to_owned() } else { without_values(tables) };
        all_tables += &format!("== {name}\n{tables}\n");
    }
    assert_snapshot!(all_tables);
}
