//! `learn.python`.

use super::with_package;
use crate::lab::{Lab, NOTHING};

const MANIFEST: &str = r#"
[stages]
traces = { kind = "traffic.synthetic", sites = 4, per_site = 20, unmonitored = 40, objects = 4 }
split = { kind = "split.holdout", data = "@traces", test = 0.4 }
features = { kind = "features.cumul", traces = "@traces" }
model = { kind = "learn.python", features = "@features", split = "@split", estimator = "${class}" }
score = { kind = "metrics.open-world", predictions = "@model" }
"#;

/// An estimator that only decides, and always for the class with the number `CHOICE`.
const CONSTANT: &str = "
CHOICE = 0
class Constant:
    def fit(self, rows, classes): pass
    def predict(self, rows): return [CHOICE] * len(rows)
";

#[test]
fn the_predictions_are_those_of_the_estimator_called_directly() {
    let lab = Lab::new(MANIFEST);
    lab.run("m.toml --set class=sklearn.naive_bayes:GaussianNB");
    let oracle = "
from sklearn.naive_bayes import GaussianNB
features, split, predictions = map(run.load, ['features', 'split', 'model'])
classes = predictions.attrs['classes']
labels = np.array([classes.index(name) for name in features.classes])
train = [features.ids.index(id) for id in split.id[split.part != 'test']]
test = [features.ids.index(id) for id in predictions.id]
model = GaussianNB().fit(features.values[train], labels[train])
expected = model.predict_proba(features.values[test])
print(len(test), np.allclose(np.stack(predictions.probabilities), expected, atol=1e-4))";
    assert_eq!(with_package(&lab, oracle), "48 True\n");
}

#[test]
fn margins_are_calibrated_for_a_threshold_and_the_seed_is_the_random_state() {
    let lab = Lab::new(MANIFEST);
    let run = lab.run(
        "m.toml --set class=sklearn.linear_model:SGDClassifier --set model.scale=min-max \
         --set score.threshold=0.3 --set split.seed=1 --set traces.seed=1 --sweep seed=1,2",
    );
    assert_eq!(run.node("model/1")["params"]["calibrate"], true);
    assert!(lab.result("1,score,multi_tpr") > 0.3);
    let comparison = "
first, second = (run.load('model', seed=seed) for seed in (1, 2))
print(np.allclose(np.stack(first.probabilities).sum(axis=1), 1), first.scores.equals(second.scores))";
    assert_eq!(with_package(&lab, comparison), "True False\n");

    lab.write("mine.py", CONSTANT);
    let run = lab.run_failing("m.toml --set class=mine.py:Constant --set score.threshold=0.3");
    assert!(run.error().contains("it has neither"), "{}", run.error());
}

#[test]
fn predict_runs_the_models_code_from_the_models_folder_and_again_after_an_edit() {
    let lab = Lab::new(
        r#"
include = ["lib/model.toml"]
[stages]
later = { kind = "traffic.synthetic", sites = 4, per_site = 30, unmonitored = 40, objects = 4 }
described = { kind = "features.cumul", traces = "@later" }
applied = { kind = "predict", model = "@model", features = "@described" }
"#,
    );
    lab.write("lib/model.toml", MANIFEST.replace("${class}", "mine.py:Constant"));
    lab.write("lib/mine.py", CONSTANT);
    let decisions = || with_package(&lab, "print(*set(run.load('applied').predicted))");
    lab.run("m.toml applied");
    let first = decisions();
    assert_eq!(lab.run("m.toml applied").ran(), NOTHING);
    lab.edit("lib/mine.py", "CHOICE = 0", "CHOICE = 1");
    assert_eq!(lab.run("m.toml applied").ran(), ["applied", "model"]);
    assert_ne!(decisions(), first);

    lab.edit("lib/mine.py", "CHOICE = 1", "CHOICE = 99");
    assert!(lab.run_failing("m.toml applied").error().contains("one of the classes of `fit`"));
}

#[test]
fn words_arrive_as_a_sparse_matrix_for_each_users_problem() {
    let lab = Lab::with_pipelines();
    lab.write(
        "m.toml",
        r#"
include = ["pipelines/examples/own-obfuscator.toml"]
[stages.attack]
features = "@words"
split = "@split"
each.theirs = { kind = "learn.python", estimator = "sklearn.naive_bayes:MultinomialNB" }
"#,
    );
    lab.run("m.toml --set users.users=6 --only obfuscator=joined --only decoys=5");
    let result = |metric: &str| lab.result(&format!("joined,theirs,5,score,{metric}"));
    assert!(result("p_class") > 1.5 * result("p_naive"));
}
