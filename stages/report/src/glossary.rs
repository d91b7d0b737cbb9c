//! What the names of metrics, and of the columns of detail tables, mean.
//!
//! A metric carries its heading, unit and counts with it. A detail table has only the names of its
//! columns, so those that hold rates are described here.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

/// A column of a detail table that holds a fraction. Any other numeric column holds a count.
pub struct RateColumn {
    name: &'static str,
    pub heading: &'static str,
    /// The column of the same table that has the rate's numerator, if there is one.
    pub hits_column: Option<&'static str>,
    /// The column that has the rate's denominator.
    pub total_column: Option<&'static str>,
}

impl RateColumn {
    const fn new(name: &'static str, heading: &'static str) -> Self {
        Self { name, heading, hits_column: None, total_column: None }
    }

    const fn ratio_of(self, hits: &'static str, total: &'static str) -> Self {
        Self { hits_column: Some(hits), total_column: Some(total), ..self }
    }

    /// Looks up the column called `name`.
    pub fn find(name: &str) -> Option<&'static Self> {
        RATE_COLUMNS.iter().find(|column| column.name == name)
    }
}

const RATE_COLUMNS: &[RateColumn] = &[
    RateColumn::new("tpr", "TPR").ratio_of("found", "queries"),
    RateColumn::new("fpr", "FPR").ratio_of("mistaken", "other_queries"),
    RateColumn::new("pooled_tpr", "Pooled TPR").ratio_of("found", "queries"),
    RateColumn::new("pooled_fpr", "Pooled FPR").ratio_of("mistaken", "other_queries"),
    RateColumn::new("mean_tpr", "Mean TPR"),
    RateColumn::new("mean_fpr", "Mean FPR"),
    RateColumn::new("p_naive", "p_naive"),
    RateColumn::new("p_class", "p_class"),
    RateColumn::new("recall", "Recall").ratio_of("right", "tested"),
    RateColumn::new("precision", "Precision").ratio_of("right", "answered"),
    RateColumn::new("two_tpr", "Two-TPR"),
    RateColumn::new("multi_tpr", "Multi-TPR").ratio_of("tp", "monitored"),
    RateColumn::new("multi_precision", "Multi-precision"),
    RateColumn::new("r_precision", "r-precision"),
    RateColumn::new("validation_accuracy", "Validation accuracy"),
    RateColumn::new("validation_map_at_k", "Validation MAP@k"),
    RateColumn::new("auc", "AUC"),
    RateColumn::new("importance", "Importance"),
    RateColumn::new("score", "Score"),
];

/// The columns of detail tables whose numbers say which model a row is about. They are labels, and
/// not measurements.
pub const MODEL_COLUMNS: [&str; 3] = ["problem", "member", "choice"];

/// The start of a metric's name, and the definition that the report gives for such metrics.
const DEFINITIONS: &[(&str, &str)] = &[
    ("accuracy", "The share of test samples whose first guess is right."),
    ("top_", "The share of test samples whose class is among that many first guesses."),
    ("two_tpr", "The share of monitored visits that are classified as any monitored site."),
    ("multi_tpr", "The share of monitored visits that are classified as the right site."),
    ("fpr", "The share of unmonitored visits that are classified as a monitored site."),
    ("precision_at_k", "The share of a trace's first k guesses that are sites in its tabs."),
    ("precision_at_1", "The share of traces whose first guess is a site in one of their tabs."),
    ("best_precision_at_k", "The P@k of a perfect attack, which a site in two tabs lowers."),
    ("map_at_k", "The mean of the precisions of the first 1 to k guesses, as WFlib defines it."),
    ("auc", "The area under each class's ROC curve, averaged over classes."),
    ("macro_", "The precision, recall or F1 score of each tested site, averaged over sites."),
    ("precision", "The share of alarms that are visits to any monitored site."),
    (
        "multi_precision",
        "Alarms for the right site, over those and the alarms for unmonitored pages.",
    ),
    (
        "r_precision",
        "Precision with base_rate unmonitored visits for each monitored one. \
         A wrong site counts against it.",
    ),
    ("query_overhead", "The number of decoys sent for each real query."),
    (
        "data_overhead",
        "The cells added as a share of the original cells (bytes, if traces have sizes).",
    ),
    (
        "time_overhead_",
        "The time added as a share of the original load time, measured as the name says.",
    ),
    (
        "time_overhead",
        "The time added until the last real cell, as a share of the original load time.",
    ),
    (
        "delay_",
        "How much later a real cell is sent than without the defense (p95 is the 95th percentile).",
    ),
    (
        "error_bound",
        "An estimate of the least error of any attack on these features: about half \
         that of the best of three classifiers.",
    ),
    ("nearest_error", "The leave-one-out error of the nearest neighbour, averaged over classes."),
    ("forest_error", "The out-of-bag error of a random forest, averaged over classes."),
    ("decision_threshold", "The confidence below which a visit is classified as unmonitored."),
    (
        "best_feature_bits",
        "The bits that one feature leaks alone: the feature that exceeds its value for shuffled \
         sites by the most. Whole traces leak more.",
    ),
    ("best_feature_shuffled", "That feature's estimate for shuffled sites, which chance gives."),
    ("highest_feature_", "The feature with the highest estimate, which chance may have inflated."),
    ("mean_feature_", "The mean over all features of what each leaks alone."),
    ("site_bits", "The entropy of equally likely sites, which is the most that can leak."),
    (
        "lower_bound_bits",
        "The bits that this attack's predictions show to leak. A stronger attack may show more.",
    ),
    ("plain_bound_bits", "The bound from the probabilities, mixed with 1% of the uniform ones."),
    (
        "recalibrated_bound_bits",
        "The bound after each half of the test rows recalibrates the other.",
    ),
    ("fano_bound_bits", "Fano's bound, from the accuracy alone."),
    (
        "deep_se_bits",
        "An estimate of the bits in a network's last hidden layer, and at least what its \
         predictions prove. It misses what the network has not learnt.",
    ),
    (
        "deep_se_error_bound",
        "An estimate of the least error of any attack on that hidden layer: about half that of \
         the nearest neighbour or the network, whichever is lower.",
    ),
    ("neighbour_", "DeepSE-WF's value from the nearest neighbours in the hidden layer alone."),
    ("epsilon", "The error bound over the error of guessing. At 100% nothing leaks."),
    ("best_accuracy", "The accuracy of knowing each distinct trace's commonest site."),
    (
        "mean_tpr",
        "The share of a user's queries that are attributed to the user, averaged over users.",
    ),
    (
        "mean_fpr",
        "The share of the other queries that are attributed to the user, averaged over users.",
    ),
    ("mean_f1", "The harmonic mean of a user's TPR and precision (p_class), averaged over users."),
    ("pooled_", "The same rate from all users' counts together."),
    ("band_tpr", "TPR pooled within each band, and weighted by the bands' users."),
    ("p_naive", "The chance that a random query is the user's, averaged over users."),
    (
        "p_class",
        "The chance that a query attributed to the user is the user's, averaged over the \
         users to whom any is attributed.",
    ),
    (
        "by_",
        "The share of identified queries for which this is the first of the three rules to fit.",
    ),
    (
        "others_",
        "Of the queries that fit or repeat the user's history, \
         the share that do so with the others' too.",
    ),
    ("bookmarks", "The share of test queries that repeat the user's history."),
    ("unconverged", "The share of a solver's runs that stopped at their limit."),
    ("under_100", "The share of users with fewer than 100 queries."),
    ("week", "The share of users who search only on those days."),
    ("stems", "How many distinct English roots the queries have."),
    ("common_stems", "How many of those occur more than ten times."),
];

/// Returns the definition of a metric. Names match by their start, because a metric with a suffix
/// is the same quantity for a part of the data or at a target rate.
pub fn definition(metric: &str) -> Option<&'static str> {
    if metric.starts_with("validation_") {
        return Some(
            "The same measure on the validation rows. A setting that was chosen on it tends to do \
             worse on the test rows.",
        );
    }
    DEFINITIONS.iter().find(|(prefix, _)| metric.starts_with(prefix)).map(|(_, text)| *text)
}

/// Whether a metric says how well an attack did, so that higher is better for the attacker.
pub fn is_success(metric: &str) -> bool {
    const STARTS: [&str; 5] = ["top_", "precision", "macro_", "map_at_k", "mean_f1"];
    const ENDINGS: [&str; 6] = ["accuracy", "tpr", "_precision", "auc", "p_class", "bound_bits"];
    let metric = metric.trim_start_matches("validation_");
    STARTS.iter().any(|start| metric.starts_with(start))
        || ENDINGS.iter().any(|ending| metric.ends_with(ending))
        || metric.starts_with("multi_tpr")
}

/// The metrics that say what a defense costs.
pub const OVERHEADS: [&str; 3] = ["data_overhead", "time_overhead", "query_overhead"];

/// Defines the metrics for a caption, each given by its name and its heading. Accuracy needs no
/// definition.
pub fn caption_definitions<'a>(
    metrics: impl IntoIterator<Item = (&'a str, String)>,
) -> Vec<String> {
    let mut headings_by_definition = IndexMap::<&str, IndexSet<String>>::new();
    for (name, heading) in metrics.into_iter().filter(|(name, _)| *name != "accuracy") {
        if let Some(definition) = definition(name) {
            headings_by_definition.entry(definition).or_default().insert(heading);
        }
    }
    let sentence = |(definition, headings): (&str, IndexSet<String>)| {
        let definition = match definition.split_once(' ') {
            Some((first @ ("The" | "An" | "How"), rest)) => {
                format!("{} {rest}", first.to_lowercase())
            }
            _ => definition.to_owned(),
        };
        format!("{}: {definition}", headings.iter().format(", "))
    };
    headings_by_definition.into_iter().map(sentence).collect()
}
