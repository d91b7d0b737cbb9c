//! `part = "validation"`, by which a metric measures the validation rows.

use pipe_data::{Predictions, Role};
use pipe_engine::Artifact;

use crate::lab::Lab;

const MANIFEST: &str = r#"
[stages]
traces = { kind = "traffic.synthetic", sites = 30, per_site = 10, unmonitored = 0, objects = 2 }
split = { kind = "split.holdout", data = "@traces", test = 0.2, validation = 0.5 }
features = { kind = "features.counts", traces = "@traces" }
model = { kind = "learn.tree", features = "@features", split = "@split", validate = true }
closed = { kind = "metrics.closed-world", predictions = "@model", part = "validation" }
open = { kind = "metrics.open-world", predictions = "@model", part = "validation" }
users = { kind = "metrics.attribution", predictions = "@model", part = "validation" }
"#;

#[test]
fn each_metric_counts_the_validation_rows_and_says_so_in_its_names() {
    let lab = Lab::new(MANIFEST);
    let run = lab.run("m.toml");
    let predictions = Predictions::open(&run.folder("model")).unwrap();
    let share_right = |role| {
        let (mut right, mut total) = (0.0, 0.0);
        for row in predictions.of(role) {
            right += f64::from(predictions.predicted_class(&row) == Some(&row.sample.class));
            total += 1.0;
        }
        right / total
    };
    let expected = share_right(Role::Validation);
    assert_ne!(expected, share_right(Role::Test));
    assert_eq!(lab.result("closed,validation_accuracy"), expected);
    assert_eq!(lab.result("open,validation_multi_tpr"), expected);
    assert_eq!(lab.result("users,validation_pooled_tpr"), expected);
    assert!(!lab.read("out/results.csv").contains(",accuracy,"));
    let files = lab.list("out");
    assert!(files.contains(&"validation_sites.csv".into()) && !files.contains(&"sites.csv".into()));
}

#[test]
fn a_split_without_validation_rows_is_an_error() {
    let run = Lab::new(MANIFEST).run_failing("m.toml closed --set split.validation=0");
    assert!(run.error().contains("the split needs a `validation` above 0"), "{}", run.error());
}

#[test]
fn folds_that_validate_on_each_others_test_rows_are_warned_of() {
    let lab = Lab::new(MANIFEST);
    assert!(!lab.stdout("run m.toml closed").contains("has seen"));
    lab.edit("m.toml", r#""split.holdout", data"#, r#""split.folds", folds = 2, data"#);
    lab.edit("m.toml", "test = 0.2, ", "");
    let run = lab.run("m.toml closed");
    assert!(run.node("closed")["warnings"][0].as_str().unwrap().contains("has seen test samples"));
}
