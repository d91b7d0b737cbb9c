//! No default leaves an attack weaker than it is, which would make a defense look safer.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

/// A forest and an SVM against FRONT, in an open world with 12 test traces for each of 12 sites.
const OPEN_WORLD: &str = r#"
[stages]
split = { kind = "split.holdout", data = "@traces", test = 0.3, validation = 0.3 }
defended = { kind = "defense.front", traces = "@traces", client_budget = 300, server_budget = 300 }
kfp = { kind = "features.kfp", traces = "@defended" }
cumul = { kind = "features.cumul", traces = "@defended", points = 20 }
forest = { kind = "learn.forest", features = "@kfp", split = "@split", trees = 50 }
svm = { kind = "learn.svm", features = "@cumul", split = "@split", cost = 64 }
report = { kind = "report", results = ["@score"] }

[stages.traces]
kind = "traffic.synthetic"
sites = 12
per_site = 40
unmonitored = 400
objects = 6
noise = 3

[stages.score]
kind = "metrics.open-world"
each.forest = { predictions = "@forest" }
each.svm = { predictions = "@svm" }
"#;

/// The share of monitored test rows that are predicted as their site, by an export of `stage`.
fn exported_multi_tpr(lab: &Lab, stage: &str) -> f64 {
    lab.stdout(&format!("export m.toml {stage} {stage}-export"));
    let mut monitored = 0;
    let mut correct = 0;
    for row in lab.read(&format!("{stage}-export/predictions.csv")).lines().skip(1) {
        let (_id, class, _problem, role, predicted) = row.split(',').next_tuple().unwrap();
        if role == "test" && class != "unmonitored" {
            monitored += 1;
            correct += u32::from(predicted == class);
        }
    }
    assert_eq!(monitored, 12 * 12);
    f64::from(correct) / f64::from(monitored)
}

#[test]
fn by_default_the_models_own_decision_stands_and_a_threshold_is_stated() {
    let lab = Lab::new(OPEN_WORLD);
    assert!(!lab.stdout("run m.toml --out out").contains("Threshold"));
    let decided = lab.result("forest,score,multi_tpr");
    assert_eq!(decided, exported_multi_tpr(&lab, "forest"));
    let printed = lab.stdout("run m.toml --out out --set score.forest.threshold=0.5");
    assert!(printed.contains("Threshold") && printed.contains("0.5"), "{printed}");
    assert!(lab.result("forest,score,multi_tpr") < decided - 0.1);
}

#[test]
fn an_svm_heeds_a_threshold() {
    let lab = Lab::new(OPEN_WORLD);
    let mut multi_tprs = Vec::new();
    let mut fprs = Vec::new();
    for threshold in [0.0, 0.5, 0.99] {
        lab.run(&format!("m.toml --only score=svm --set score.threshold={threshold}"));
        multi_tprs.push(lab.result("svm,score,multi_tpr"));
        fprs.push(lab.result("svm,score,fpr"));
    }
    assert_eq!(multi_tprs[0], exported_multi_tpr(&lab, "svm"));
    assert!(multi_tprs.is_sorted_by(|lenient, strict| strict < lenient), "{multi_tprs:?}");
    assert!(fprs.is_sorted_by(|lenient, strict| strict <= lenient), "{fprs:?}");
    assert!(multi_tprs[1] > 0.1, "{multi_tprs:?}");
}

#[test]
fn an_svm_meets_a_target_fpr_and_still_finds_sites() {
    let lab = Lab::new(OPEN_WORLD);
    lab.run("m.toml --only score=svm --set svm.validate=true --set score.target_fpr=0.05");
    let rate = |name| lab.result(&format!("svm,score,{name}"));
    assert!(rate("fpr") > 0.1, "{}", rate("fpr"));
    assert!(rate("fpr_at_target") < 0.1, "{}", rate("fpr_at_target"));
    assert!(rate("multi_tpr_at_target") > 0.2, "{}", rate("multi_tpr_at_target"));
}

#[test]
fn an_svm_does_not_overrule_an_ensemble() {
    let both = "each.both = { predictions = '@both' }\n\
                [stages.both]\nkind = 'ensemble'\npredictions = ['@forest', '@svm']";
    let lab = Lab::new(&format!("{OPEN_WORLD}{both}"));
    // With so large a gamma, the SVM learns next to nothing.
    lab.run("m.toml --set svm.gamma=1000");
    let multi_tpr = |model: &str| lab.result(&format!("{model},score,multi_tpr"));
    assert!(multi_tpr("svm") < 0.05, "{}", multi_tpr("svm"));
    assert!(multi_tpr("both") > 0.4 * multi_tpr("forest"), "{}", multi_tpr("both"));
}

#[test]
fn a_threshold_on_a_model_without_probabilities_is_refused_before_anything_runs() {
    let lab = Lab::new(OPEN_WORLD);
    let uncalibrated =
        lab.mistakes("run m.toml --set score.threshold=0.5 --set svm.calibrate=false");
    lab.edit("m.toml", r#""learn.forest""#, r#""learn.cluster""#);
    lab.edit("m.toml", ", trees = 50", "");
    assert_snapshot!(uncalibrated + &lab.mistakes("run m.toml --set score.target_fpr=0.1"));
    assert!(!lab.path(".pipe/v1/records").exists());
}

#[test]
fn an_rbf_kernel_gets_scaled_columns() {
    let lab = Lab::new(OPEN_WORLD);
    let multi_tpr = |options: &str| {
        lab.run(&format!("m.toml --only score=svm {options}"));
        lab.result("svm,score,multi_tpr")
    };
    let by_default = multi_tpr("");
    let unscaled = multi_tpr("--set svm.scale=none");
    assert!(by_default > 0.3 && unscaled < 0.1, "{by_default}, {unscaled}");
}

#[test]
fn linear_models_get_scaled_columns_but_words_and_sequences_stay_as_they_are() {
    let lab = Lab::new(
        r#"[stages]
        traces = { kind = "traffic.synthetic", sites = 2, per_site = 10, objects = 1 }
        split = { kind = "split.holdout", data = "@traces" }
        [stages.features]
        traces = "@traces"
        each.counts = { kind = "features.counts" }
        each.sequence = { kind = "features.sequence", length = 20 }
        [stages.model]
        features = "@features"
        split = "@split"
        each.svm = { kind = "learn.svm", kernel = "linear" }
        each.logistic = { kind = "learn.logistic" }"#,
    );
    let run = lab.run("m.toml");
    for model in ["svm", "logistic"] {
        let scale = |features| &run.node(&format!("model/{features}/{model}"))["params"]["scale"];
        assert_eq!(scale("counts"), "auto");
        assert_eq!(scale("sequence"), "none");
    }
}

#[test]
fn of_a_joined_query_an_svm_takes_the_part_with_the_greatest_margin() {
    let lab = Lab::new(
        r#"[stages]
        log = { kind = "queries.synthetic", users = 60 }
        sent = { kind = "obfuscate.goopir", queries = "@users", start = 2006-05-01, fakes = 3 }
        split = { kind = "split.decoys", data = "@sent" }
        words = { kind = "features.words", queries = "@sent" }
        score = { kind = "metrics.attribution", predictions = "@svm" }
        [stages.users]
        kind = "queries.select"
        queries = "@log"
        users = 12
        active_around = 2006-05-01
        [stages.svm]
        kind = "learn.svm"
        features = "@words"
        split = "@split"
        kernel = "linear"
        multiclass = "ova""#,
    );
    let program = "import sys, numpy as np, pyarrow as pa
table = pa.ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all().to_pydict()
is_real = np.reshape([name == 'real' for name in table['class']], (-1, 4))
margins = np.reshape([scores[0] for scores in table['scores']], (-1, 4))
found = lambda scores: is_real[np.arange(len(scores)), scores.argmax(1)].mean()
print(found(margins), found(margins > 0))";
    let printed = lab.python(program, &lab.run("m.toml").folder("svm"));
    let rates = printed.split_whitespace().map(|rate| rate.parse::<f64>().unwrap());
    let (by_margin, by_sign) = rates.collect_tuple().unwrap();
    assert!((lab.result("score,pooled_tpr") - by_margin).abs() < 1e-9);
    assert!(by_margin > by_sign + 0.1, "{printed}");
}

/// Four sites whose traces differ only past the 5,000th cell. One visit in twenty is far longer.
fn write_long_traces(lab: &Lab, folder: &str, extra_cells: usize) {
    for (site, visit) in (0..4).cartesian_product(0..20) {
        let tail = if visit == 0 { 9000 } else { extra_cells };
        let cells = 5200 + 300 * site + visit + tail;
        let trace = (0..cells).map(|cell| {
            format!("{}\t{}\n", cell as f64 / 50.0, if cell % 4 == 0 { 1 } else { -1 })
        });
        lab.write(&format!("{folder}/{site}-{visit}"), trace.collect::<String>());
    }
}

/// Nearest neighbours on features that leave their length to the model.
const LONG: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
split = { kind = "split.holdout", data = "@traces", test = 0.25, validation = 0 }
model = { kind = "learn.knn", features = "@features", split = "@split", neighbours = 3 }
score = { kind = "metrics.closed-world", predictions = "@model" }

[stages.features]
traces = "@traces"
each.sequence = { kind = "features.sequence" }
each.tam = { kind = "features.tam" }
"#;

#[test]
fn a_model_reads_nine_in_ten_traces_whole() {
    let lab = Lab::new(LONG);
    write_long_traces(&lab, "data", 0);
    let run = lab.run("m.toml");
    let length = run.node("model/sequence")["stats"]["input_length"].as_u64().unwrap();
    assert!((6100..6120).contains(&length), "{length}");
    for features in ["sequence", "tam"] {
        let accuracy = lab.result(&format!("{features},score,accuracy"));
        assert!(accuracy >= 0.85, "{features}: {accuracy}");
    }
    lab.run("m.toml --only features=sequence --set features.sequence.length=5000");
    assert!(lab.result("sequence,score,accuracy") <= 0.4);
}

#[test]
fn short_traces_still_get_the_published_length() {
    let lab = Lab::new(LONG);
    lab.write_crawl(3, 8, 0);
    assert_eq!(lab.run("m.toml").node("model/sequence")["stats"]["input_length"], 5000);
}

/// The traces differ only after their 7,000th cell, where Laserbeak's paper cuts them.
#[test]
fn laserbeaks_channels_reach_past_the_published_length() {
    let lab = Lab::new(
        r#"[stages]
        traces = { kind = "traffic.load", path = "data" }
        split = { kind = "split.holdout", data = "@traces", test = 0.25 }
        channels = { kind = "features.laserbeak", traces = "@traces" }
        model = { kind = "learn.knn", features = "@channels", split = "@split" }"#,
    );
    write_long_traces(&lab, "data", 2000);
    let chosen = lab.run("m.toml");
    let length = chosen.node("model")["stats"]["input_length"].as_u64().unwrap();
    assert!((8100..8120).contains(&length), "{length}");

    // A model reads the same values as if the stage had been given that length.
    let given = lab.run(&format!("m.toml --set channels.length={length}"));
    let predictions = [chosen, given].map(|run| {
        let path = run.folder("model").join("predictions.arrow");
        std::fs::read(path).unwrap()
    });
    assert!(predictions[0] == predictions[1]);
}

#[cfg(feature = "torch")]
#[test]
fn a_network_keeps_its_input_length_for_other_data() {
    let lab = Lab::new(
        r#"[stages]
        traces = { kind = "traffic.load", path = "data" }
        split = { kind = "split.holdout", data = "@traces", test = 0.25 }
        sequence = { kind = "features.sequence", traces = "@traces" }
        df = { kind = "net.df", features = "@sequence", split = "@split", width = 1, epochs = 1 }
        later = { kind = "traffic.load", path = "later" }
        longer = { kind = "features.sequence", traces = "@later" }
        applied = { kind = "predict", model = "@df", features = "@longer" }"#,
    );
    write_long_traces(&lab, "data", 0);
    write_long_traces(&lab, "later", 2000);
    let run = lab.run("m.toml");
    let length = run.node("df")["stats"]["input_length"].as_u64().unwrap();
    assert!((6100..6120).contains(&length), "{length}");
    assert!(run.node("applied")["stats"]["test"].as_u64().unwrap() >= 76);
    assert_eq!(run.node("df")["params"]["first_weights"], "pytorch");
}

#[cfg(feature = "torch")]
#[test]
fn the_papers_pipelines_spell_out_the_published_settings() {
    let lab = Lab::with_pipelines();
    lab.write_crawl(2, 2, 2);
    let settings = |manifest: &str| {
        let show = |stage| {
            let options = "--set data=data --only defense=none";
            lab.stdout(&format!("show pipelines/{manifest}.toml {stage} {options}"))
        };
        let shown = show("df") + &show("sequence");
        let published = ["first_weights = keras", "length = 5000"];
        published.map(|setting| shown.contains(setting))
    };
    assert_eq!(settings("var-cnn/table-1"), [true, true]);
    assert_eq!(settings("benchmark"), [false, false]);
}

/// Under BuFLO these traces are all the same, and so equally near.
#[test]
fn equally_near_neighbours_make_no_unanimous_vote() {
    let lab = Lab::new(
        r#"[stages]
        defended = { kind = "defense.buflo", traces = "@traces", min_duration_s = 60 }
        features = { kind = "features.counts", traces = "@defended" }
        split = { kind = "split.holdout", data = "@traces", test = 0.5 }
        score = { kind = "metrics.open-world", predictions = "@attack" }
        [stages.traces]
        kind = "traffic.synthetic"
        sites = 10
        per_site = 40
        unmonitored = 400
        objects = 1
        [stages.attack]
        kind = "learn.forest"
        features = "@features"
        split = "@split"
        trees = 10
        decision = "unanimous""#,
    );
    lab.run("m.toml");
    // Three neighbours drawn from all rows are of one monitored site 10 × (1/20)³ of the time.
    assert!(lab.result("score,fpr") < 0.02, "{}", lab.result("score,fpr"));
}

#[test]
fn nine_neighbours_on_the_cell_counts_agree_with_numpy() {
    let lab = Lab::new(
        r#"[stages]
        traces = { kind = "traffic.synthetic", sites = 6, per_site = 40, objects = 8, noise = 2 }
        features = { kind = "features.counts", traces = "@traces" }
        split = { kind = "split.holdout", data = "@traces", test = 0.25 }
        attack = { kind = "learn.knn", features = "@features", split = "@split", scale = "none" }"#,
    );
    let run = lab.run("m.toml");
    let program = format!(
        "import sys, numpy as np, pyarrow as pa
read = lambda path: pa.ipc.open_file(path).read_all().to_pydict()
traces, problems = read('{}/traces.arrow'), read('{}/problems.arrow')
counts = np.array([[row.count(1), row.count(-1)] for row in traces['direction']])
sites = np.array(traces['class']).astype(int)
train = np.array(problems['train'][0] + problems['validation'][0])
compared = 0
predictions = read(sys.argv[1] + '/predictions.arrow')
for row, votes in zip(problems['test'][0], predictions['probabilities']):
    distances = ((counts[train] - counts[row]) ** 2).sum(1)
    order = distances.argsort()
    # Rows that tie for the ninth place would share it.
    if distances[order[8]] < distances[order[9]]:
        assert np.allclose(np.bincount(sites[train[order[:9]]], minlength=6) / 9, votes)
        compared += 1
print(compared)",
        run.folder("traces").display(),
        run.folder("split").display()
    );
    let compared = lab.python(&program, &run.folder("attack"));
    assert!(compared.trim().parse::<u32>().unwrap() > 30, "{compared}");
}
