//! `features.rocket` and `learn.ridge`.

use insta::assert_snapshot;
use serde_json::Value;

use crate::lab::{Lab, Run};

/// Rocket against FRONT, on a synthetic crawl that is noisy enough for it to make mistakes.
const ATTACK: &str = "
[stages]
traces = { kind = 'traffic.synthetic', sites = 6, per_site = 20, objects = 4, noise = 3 }
split = { kind = 'split.holdout', data = '@traces', test = 0.3, validation = 0.2 }
defended = { kind = 'defense.front', traces = '@traces', client_budget = 300, server_budget = 300 }
features = { kind = 'features.rocket', traces = '@defended' }
model = { kind = 'learn.ridge', features = '@features', split = '@split' }
score = { kind = 'metrics.closed-world', predictions = '@model' }
";

/// Starts a Python program that reads the outputs of the run in the folder `sys.argv[1]`.
const READING: &str = "import json, sys, numpy as np, pyarrow as pa
paths = {node['stage']: node['path'] for node in json.load(open(sys.argv[1] + '/run.json'))['nodes']}
def read(stage, file):
    return pa.ipc.open_file(f'{paths[stage]}/{file}.arrow').read_all()
";

/// Runs a Python `program` on the outputs of the last run, and parses the JSON that it prints.
fn compute(lab: &Lab, program: &str) -> Value {
    serde_json::from_str(&lab.python(&format!("{READING}{program}"), &lab.path("out"))).unwrap()
}

fn with_stages(stages: &str) -> Lab {
    Lab::new(&format!("{ATTACK}{stages}\n"))
}

fn notes(run: &Run, node: &str) -> String {
    format!("{} {}", run.node(node)["notes"], run.node(node)["warnings"])
}

#[test]
fn the_features_are_the_same_bytes_on_every_cpu() {
    let lab = Lab::new(ATTACK);
    lab.run("m.toml features");
    let summary = compute(
        &lab,
        "import hashlib
table = read('features', 'features')
values = np.stack(table['values'].to_numpy())
names = json.loads(table.schema.metadata[b'pipe'])['columns']
print(json.dumps([str(values.dtype), values.shape, len(set(names)), names[0], names[-1],
                  hashlib.sha256(values).hexdigest()]))",
    );
    assert_snapshot!(summary);
}

#[test]
fn no_output_depends_on_the_number_of_threads() {
    let lab = Lab::new(ATTACK);
    // Over 256 rows and columns, each Gram matrix has several strips.
    for options in ["", "--set model.max_columns=260"] {
        let arguments = format!("m.toml --set defended.copies=4 {options}");
        assert_eq!(lab.outputs_on_threads(&arguments, 1), lab.outputs_on_threads(&arguments, 3));
    }
}

/// NumPy follows the method's description in 64 bits, with no rounding of the columns.
#[test]
fn the_scores_are_those_of_ridge_regression_on_weighted_columns() {
    let lab = Lab::new(ATTACK);
    for max_columns in [12_288, 40] {
        let options = format!("--set model.validate=true --set model.max_columns={max_columns}");
        let run = lab.run(&format!("m.toml {options}"));
        assert_eq!(notes(&run, "model").contains("the best 40 of"), max_columns == 40);
        let program = format!(
            "features = read('features', 'features')
x = np.stack(features['values'].to_numpy()).astype(float)
problem = read('split', 'problems').to_pylist()[0]
y = np.eye(6)[[int(site) for site in features['class'].to_pylist()]][problem['train']]
x -= x[problem['train']].mean(0)
train = x[problem['train']]
variance = train.var(0)
between = ((y.T @ train) ** 2 / y.sum(0)[:, None]).sum(0) / len(train)
fisher = between / np.maximum(variance - between, 0.05 * variance + 1e-12)
x *= fisher ** 0.75 / (variance ** 0.5 + 0.1 * (variance ** 0.5).mean())
if len(train) > {max_columns}:
    x = x[:, np.argsort(-fisher, kind='stable')[:{max_columns}]]
train = x[problem['train']]
gram = train @ train.T
dual = np.linalg.solve(gram + 0.01 * gram.diagonal().mean() * np.eye(len(gram)), y - y.mean(0))
expected = x[problem['validation'] + problem['test']] @ train.T @ dual + y.mean(0)
scores = np.stack(read('model', 'predictions')['scores'].to_numpy())
print(abs(scores - expected).max())"
        );
        let difference = compute(&lab, &program).as_f64().unwrap();
        assert!(difference < 0.01, "{difference}");
    }
}

/// A row that was left out while its copies stayed would be scored as if it were a training row.
/// Without a defense the copies are equal, which makes that fault plainest.
#[test]
fn copies_of_a_trace_do_not_make_the_model_sure_of_itself() {
    let lab = Lab::new(ATTACK);
    lab.edit("m.toml", "'defense.front'", "'defense.none'");
    lab.edit("m.toml", "client_budget = 300, server_budget = 300", "copies = 1");
    let confidence = |copies: u32| {
        lab.run(&format!("m.toml --set defended.copies={copies} --set traces.noise=10"));
        let program = "probabilities = read('model', 'predictions')['probabilities'].to_numpy()
print(np.stack(probabilities).max(1).mean())";
        compute(&lab, program).as_f64().unwrap()
    };
    let (alone, with_copies) = (confidence(1), confidence(3));
    assert!(alone < 0.95 && (with_copies - alone).abs() < 0.02, "{alone} {with_copies}");
}

#[test]
fn a_stored_model_predicts_as_it_did_and_refuses_other_kernels() {
    let lab = with_stages(
        "again = { kind = 'features.rocket', traces = '@defended' }
        applied = { kind = 'predict', model = '@model', features = '@again' }",
    );
    lab.run("m.toml");
    let program = "columns = ['id', 'ranking', 'scores', 'probabilities']
rows = lambda stage: sorted(read(stage, 'predictions').select(columns).to_pylist(), key=str)
print(json.dumps([len(rows('model')), rows('model') == rows('applied')]))";
    assert_eq!(compute(&lab, program), serde_json::json!([36, true]));

    let run = lab.run_failing("m.toml --set again.seed=2");
    assert!(run.error().contains("was made with seed = 2"), "{}", run.error());
}

#[test]
fn it_rejects_unmonitored_pages_by_its_probabilities() {
    let lab = Lab::new(ATTACK);
    lab.edit("m.toml", "noise = 3", "unmonitored = 100");
    lab.edit("m.toml", "metrics.closed-world'", "metrics.open-world', threshold = 0.9");
    lab.run("m.toml");
    assert!(lab.result("score,multi_tpr") > 0.7 && lab.result("score,fpr") < 0.15);
}

#[test]
fn traces_without_times_have_one_view() {
    let lab = Lab::new(
        "[stages]
        traces = { kind = 'traffic.load', path = 'data' }
        split = { kind = 'split.holdout', data = '@traces', test = 0.3 }
        features = { kind = 'features.rocket', traces = '@traces' }
        model = { kind = 'learn.ridge', features = '@features', split = '@split' }
        score = { kind = 'metrics.closed-world', predictions = '@model' }",
    );
    lab.write_crawl(3, 10, 0);
    lab.shell("sed -i 's/.*\t//' data/*");
    let run = lab.run("m.toml");
    assert!(notes(&run, "features").contains("only their directions"));
    assert_eq!(compute(&lab, "print(len(read('features', 'features')['values'][0]))"), 3072);
    assert_eq!(lab.result("score,accuracy"), 1.0);
}

#[test]
fn one_trace_of_each_site_is_enough_to_decide_but_not_to_calibrate() {
    let lab = Lab::new(ATTACK);
    let options = "--set traces.per_site=2 --set split.test=0.5 --set split.validation=0";
    let run = lab.run(&format!("m.toml {options} --set traces.noise=0"));
    assert!(notes(&run, "model").contains("not calibrated"));
    assert!(lab.result("score,accuracy") > 0.4);
}

/// Each load is in several merged traces, which chains nearly all of those together.
#[test]
fn it_learns_sets_of_labels_from_merges_that_share_their_sources() {
    let lab = with_stages(
        "merged = { kind = 'traffic.merge', traces = '@traces', split = '@split', per_trace = 2 }
        given = { kind = 'split.given', data = '@merged' }",
    );
    let edges = "--set features.traces=@merged --set model.split=@given";
    let run = lab.run(&format!("m.toml model {edges} --set traces.noise=0"));
    assert!(!notes(&run, "model").contains("not calibrated"));
    let program = "table = read('model', 'predictions')
classes = json.loads(table.schema.metadata[b'pipe'])['classes']
truth = np.array([[name in labels for name in classes] for labels in table['labels'].to_pylist()])
probabilities = np.stack(table['probabilities'].to_numpy())
print(json.dumps([float(probabilities[rows].mean()) for rows in (truth, ~truth)]))";
    let means = compute(&lab, program);
    assert!(means[0].as_f64() > Some(0.6) && means[1].as_f64() < Some(0.2), "{means}");
}

#[test]
fn ridge_takes_other_features_and_others_take_rockets() {
    let lab = Lab::new(
        "[stages]
        traces = { kind = 'traffic.synthetic', sites = 4, per_site = 30, objects = 4, noise = 0 }
        split = { kind = 'split.holdout', data = '@traces', test = 0.3 }
        rocket = { kind = 'features.rocket', traces = '@traces' }
        score = { kind = 'metrics.closed-world', predictions = '@model' }
        [stages.other]
        traces = '@traces'
        each.kfp.kind = 'features.kfp'
        each.cumul.kind = 'features.cumul'
        each.sequence.kind = 'features.sequence'
        [stages.model]
        split = '@split'
        each.ridge = { kind = 'learn.ridge', features = '@other' }
        each.knn = { kind = 'learn.knn', features = '@rocket' }",
    );
    let run = lab.run("m.toml");
    let scores = run.nodes().filter(|(name, _)| name.starts_with("score/"));
    assert_eq!(scores.count(), 4);
    for row in lab.read("out/results.csv").lines().filter(|row| row.contains(",accuracy,")) {
        assert!(row.rsplit(',').next().unwrap().parse::<f64>().unwrap() > 0.7, "{row}");
    }

    lab.stdout("export m.toml rocket exported");
    let program = "stored = np.stack(read('rocket', 'features')['values'].to_numpy())
print(json.dumps(bool((np.load('exported/features.npz')['X'] == stored).all())))";
    assert_eq!(compute(&lab, program), true);
}

#[test]
fn ridge_tells_users_by_their_words() {
    let lab = Lab::new(
        "[stages]
        log = { kind = 'queries.synthetic', users = 8 }
        split = { kind = 'split.time', data = '@log', test = 0.3 }
        words = { kind = 'features.words', queries = '@log' }
        model = { kind = 'learn.ridge', features = '@words', split = '@split', weighting = 'tf-idf' }
        score = { kind = 'metrics.attribution', predictions = '@model' }
        applied = { kind = 'predict', model = '@model', features = '@words' }
        again = { kind = 'metrics.attribution', predictions = '@applied' }",
    );
    lab.run("m.toml");
    assert!(lab.result("score,mean_tpr") > 0.4);
    assert_eq!(lab.result("score,mean_tpr"), lab.result("again,mean_tpr"));
}
