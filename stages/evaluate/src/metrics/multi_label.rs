//! `metrics.multi-label`.
//!
//! A row's *labels* are the sites in its tabs. All unmonitored pages together are one label.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use pipe_data::{Metric, Metrics, PredictionRow, Predictions, RANKED_CLASSES, Share, Unit};
use pipe_engine::{Input, Job, Stage, StageProperties};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auc::Pairs;
use super::confusion::{ClassCounts, SITE_COLUMNS};
use super::part::MeasuredPart;
use super::tallies::{Ratio, Tallies};

/// Measures how well an attack names the sites in a trace of several tabs, by WFlib's
/// `precision_at_k`, `map_at_k` and `auc`. A trace with fewer than k different labels cannot reach
/// a precision of 1, so `best_precision_at_k` gives what a perfect attack would have.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MultiLabel {
    /// The attack's predictions.
    predictions: Input<Predictions>,
    /// How many of the attack's first guesses count. By default it is the number of tabs, taken to
    /// be the most labels that any predicted row has.
    #[schemars(range(min = 1, max = RANKED_CLASSES))]
    k: Option<usize>,
    #[serde(flatten)]
    part: MeasuredPart,
}

/// A prediction that counts, with the truth about its row.
struct ScoredRow<'a> {
    predicted: PredictionRow<'a>,
    /// The positions of the row's labels among the model's classes.
    labels: Vec<usize>,
}

/// How the first k guesses came out for some rows.
#[derive(Default)]
struct GuessCounts {
    rows: u64,
    /// For each rank, the rows whose guess at that rank is one of their labels.
    right_at_rank: [u64; RANKED_CLASSES],
    /// The right guesses of a perfect attack.
    most_right: u64,
}

impl GuessCounts {
    /// The share of the first `k` guesses that are right.
    fn precision_at(&self, k: usize) -> Ratio {
        Ratio { hits: self.right_at_rank[..k].iter().sum(), total: self.rows * k as u64 }
    }

    /// The sum over the rows of the mean of their precisions at 1 to `k`.
    fn mean_precision_up_to(&self, k: usize) -> Share {
        let precision_sums = (1..=k).map(|n| self.precision_at(n).hits as f64 / n as f64);
        Share { hits: precision_sums.sum::<f64>() / k as f64, total: self.rows as f64 }
    }
}

impl Stage for MultiLabel {
    const KIND: &str = "metrics.multi-label";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        self.part.properties::<Self>()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.part.open(&self.predictions, job)?;
        let rows = scored_rows(&predictions, job)?;
        let k = self.choose_k(&predictions)?;

        let mut tallies = Tallies::<GuessCounts>::by_trace();
        for ScoredRow { predicted, labels } in &rows {
            let counts = tallies.counts_of_trace(&predictions.samples, predicted.row as usize);
            counts.rows += 1;
            counts.most_right += labels.len().min(k) as u64;
            for (rank, &guess) in predicted.prediction.ranking.iter().take(k).enumerate() {
                counts.right_at_rank[rank] += u64::from(labels.contains(&(guess as usize)));
            }
        }
        let aucs = auc_of_each_class(&rows, predictions.info.classes.len(), job);
        let mean_auc = aucs.iter().flatten().sum::<f64>() / aucs.iter().flatten().count() as f64;
        let best =
            |counts: &GuessCounts| Ratio { hits: counts.most_right, ..counts.precision_at(k) };
        let results = [
            tallies.rate("precision_at_k", "P@k", |counts| counts.precision_at(k)).headline(),
            tallies.mean("map_at_k", "MAP@k", |counts| counts.mean_precision_up_to(k)).headline(),
            Metric::new("auc", "AUC", mean_auc).headline(),
            tallies.rate("precision_at_1", "P@1", |counts| counts.precision_at(1)),
            tallies.rate("best_precision_at_k", "Best possible P@k", best),
            Metric { unit: Unit::Setting, ..Metric::count("k", "k", k) },
        ];
        let mut metrics = predictions.findings.clone();
        metrics.metrics.splice(..0, results);
        add_site_table(&mut metrics, &predictions, &rows, k, &aucs);
        self.part.write(metrics, &predictions.findings, job)
    }
}

impl MultiLabel {
    fn choose_k(&self, predictions: &Predictions) -> Result<usize> {
        let samples = &predictions.samples;
        let most_labels =
            || (0..samples.len()).map(|row| samples.label_set(row).len()).fold(1, usize::max);
        let k = self.k.unwrap_or_else(most_labels);
        ensure!(
            k <= RANKED_CLASSES,
            "a row has {k} labels, and models make at most {RANKED_CLASSES} guesses; set `k`"
        );
        let classes = predictions.info.classes.len();
        ensure!(k <= classes, "`k` is {k}, and the model has only {classes} classes to guess");
        let guesses = predictions.measured().map(|row| row.prediction.ranking.len()).max();
        ensure!(
            guesses >= Some(k),
            "`k` is {k}, and the model makes at most {} guesses for a row",
            guesses.unwrap_or(0)
        );
        Ok(k)
    }
}

/// The measured rows, without those that have a site which their model never saw. No defense has
/// hidden such a site, so it must not count as missed.
fn scored_rows<'a>(predictions: &'a Predictions, job: &Job) -> Result<Vec<ScoredRow<'a>>> {
    let Predictions { samples, info, .. } = predictions;
    let (mut rows, mut left_out) = (Vec::new(), 0);
    for predicted in predictions.measured() {
        let labels = samples.label_set(predicted.row as usize);
        if labels.iter().all(|label| info.is_answerable(predicted.problem, label)) {
            let positions = labels.iter().filter_map(|label| info.classes.get_index_of(label));
            rows.push(ScoredRow { predicted, labels: positions.collect() });
        } else {
            left_out += 1;
        }
    }
    let role = predictions.measured_role.name();
    ensure!(rows.len() + left_out > 0, "the split has no {role} rows");
    ensure!(!rows.is_empty(), "every {role} row has a site that the model was not trained on");
    if left_out > 0 {
        job.note(format!(
            "{left_out} rows have a site that the model never saw, and count in no rate"
        ));
    }
    Ok(rows)
}

/// The AUC of each class, where that is defined. Rows are compared only within one problem, since
/// the scores of two models need not be on one scale.
fn auc_of_each_class(rows: &[ScoredRow], class_count: usize, job: &Job) -> Vec<Option<f64>> {
    if rows.iter().any(|row| row.predicted.prediction.values().len() != class_count) {
        job.warn("the predictions lack the scores of some classes, so `auc` is undefined".into());
        return vec![None; class_count];
    }
    let mut pairs = vec![Pairs::default(); class_count];
    for rows in rows.chunk_by(|a, b| a.predicted.problem == b.predicted.problem) {
        let scores = rows.iter().map(|row| row.predicted.prediction.values()).collect_vec();
        let mut rows_of_class = vec![Vec::new(); class_count];
        for (position, row) in rows.iter().enumerate() {
            for &class in &row.labels {
                rows_of_class[class].push(position);
            }
        }
        pairs.par_iter_mut().enumerate().for_each(|(class, pairs)| {
            let positives = rows_of_class[class].iter().map(|&row| scores[row][class]).collect();
            let mut positive_rows = rows_of_class[class].iter().copied().peekable();
            let negative_rows =
                (0..rows.len()).filter(|row| positive_rows.next_if_eq(row).is_none());
            pairs.add(positives, negative_rows.map(|row| scores[row][class]));
        });
    }
    let aucs = pairs.into_iter().map(Pairs::auc).collect_vec();
    let undefined = aucs.iter().filter(|auc| auc.is_none()).count();
    if undefined > 0 {
        job.note(format!(
            "{undefined} of {class_count} classes are in no row or in all, and so have no `auc`"
        ));
    }
    aucs
}

/// Adds the detail table `sites`, in which a site is answered if it is among the first `k` guesses.
fn add_site_table(
    metrics: &mut Metrics,
    predictions: &Predictions,
    rows: &[ScoredRow],
    k: usize,
    aucs: &[Option<f64>],
) {
    let classes = &predictions.info.classes;
    let mut by_class = vec![ClassCounts::default(); classes.len()];
    for ScoredRow { predicted, labels } in rows {
        for &label in labels {
            by_class[label].tested += 1;
        }
        for guess in predicted.prediction.ranking.iter().take(k).map(|&guess| guess as usize) {
            by_class[guess].predicted += 1;
            by_class[guess].right += usize::from(labels.contains(&guess));
        }
    }
    let table_rows = izip!(classes, by_class, aucs)
        .map(|(class, counts, auc)| [counts.site_row(class), vec![json!(auc)]].concat());
    metrics.add_rows("sites", &[&SITE_COLUMNS[..], &["auc"]].concat(), table_rows);
}
