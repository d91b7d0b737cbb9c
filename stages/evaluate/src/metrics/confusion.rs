//! Which sites are found, and which are taken for each other.

use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::{Class, Metric, Metrics, PredictionRow, Predictions};
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

/// How the test rows came out for one class.
#[derive(Clone, Default)]
pub struct ClassCounts {
    /// The rows that are of this class.
    pub tested: usize,
    /// The rows for which this class was predicted.
    pub predicted: usize,
    /// The rows that are both.
    pub right: usize,
}

/// The columns of the detail table `sites`.
pub const SITE_COLUMNS: [&str; 6] = ["site", "tested", "answered", "right", "recall", "precision"];

impl ClassCounts {
    /// The row of the detail table `sites` for `class`, whose counts these are.
    pub fn site_row(&self, class: &Class) -> Vec<Value> {
        let Self { tested, predicted, right } = *self;
        let recall = right as f64 / tested as f64;
        let precision = right as f64 / predicted as f64;
        let numbers =
            [json!(tested), json!(predicted), json!(right), json!(recall), json!(precision)];
        [class_name(class)].into_iter().chain(numbers).collect()
    }
}

fn class_name(class: &Class) -> Value {
    json!(class.as_deref().unwrap_or("unmonitored"))
}

/// The precision, recall and F1 score of each class that was tested, averaged over those classes.
/// A class that was never predicted has a precision of 0, as in scikit-learn.
pub fn macro_averages(by_class: &[ClassCounts]) -> [Metric; 3] {
    let tested = by_class.iter().filter(|counts| counts.tested > 0).collect_vec();
    let mean = |rate: fn(&ClassCounts) -> f64| {
        tested.iter().map(|counts| rate(counts)).sum::<f64>() / tested.len() as f64
    };
    let precision = mean(|counts| counts.right as f64 / counts.predicted.max(1) as f64);
    let recall = mean(|counts| counts.right as f64 / counts.tested as f64);
    let f1 = mean(|counts| 2.0 * counts.right as f64 / (counts.tested + counts.predicted) as f64);
    [
        Metric::new("macro_precision", "Macro precision", precision),
        Metric::new("macro_recall", "Macro recall", recall),
        Metric::new("macro_f1", "Macro F1", f1).headline(),
    ]
}

/// Adds the detail tables `sites` and `confusion` to `metrics`. `decide` gives the class that is
/// finally predicted for a test row, or `None` if the model abstains. Returns each class's counts.
pub fn add_tables<'a>(
    metrics: &mut Metrics,
    predictions: &'a Predictions,
    decide: impl Fn(&PredictionRow) -> Option<&'a Class>,
) -> Vec<ClassCounts> {
    // This set may grow: a model of a closed world can be tested on unmonitored pages.
    let mut classes = IndexSet::<_, FxBuildHasher>::from_iter(&predictions.info.classes);
    let mut position = |class: &'a Class| classes.insert_full(class).0;
    let outcomes = predictions
        .scored()
        .map(|row| (position(&row.sample.class), decide(&row).map(&mut position)));
    let matrix = outcomes.sorted_unstable().dedup_with_count().collect_vec();

    let name = |class: usize| class_name(classes[class]);
    let mut by_class = vec![ClassCounts::default(); classes.len()];
    let mut confusion_rows = Vec::new();
    for (count, (truth, predicted)) in matrix {
        by_class[truth].tested += count;
        if let Some(predicted) = predicted {
            by_class[predicted].predicted += count;
        }
        if predicted == Some(truth) {
            by_class[truth].right += count;
        }
        confusion_rows.push(vec![name(truth), json!(predicted.map(name)), json!(count)]);
    }

    let site_rows = by_class.iter().zip(&classes).map(|(counts, class)| counts.site_row(class));
    metrics.add_rows("sites", &SITE_COLUMNS, site_rows);
    metrics.add_rows("confusion", &["site", "answer", "count"], confusion_rows);
    by_class
}
