//! `ensemble`: averages the predictions of several models.
//!
//! The models are its *members*. A *panel* is the members' predictions for one row.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::{
    Class, Metrics, PROBABILITIES, Prediction, PredictionRow, Predictions, Role, SCORED_CLASSES,
    TieBreaker,
};
use pipe_engine::{Input, Invalid, Job, Reply, Stage, StageProperties};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::hints::WITHOUT_PROBABILITIES;

/// A fitted weight is a whole number of steps, of which this many make 1.
const WEIGHT_STEPS: usize = 20;

/// The most models whose weights are fitted. Every set of weights is tried, and this many models
/// already have 1,771 sets.
const MAX_FITTED_MODELS: usize = 4;

/// The number of rows that are averaged in parallel before they are written.
const ROWS_AT_ONCE: usize = 512;

/// Averages the probabilities of several models, as Var-CNN does for direction and time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ensemble {
    /// The predictions of the models, which must all use one split.
    predictions: Vec<Input<Predictions>>,
    /// The weight of each model. The weights sum to 1, so the last may be left out. By default all
    /// are equal.
    #[schemars(inner(range(min = 0, max = 1)))]
    weights: Option<Vec<f64>>,
    /// Whether to use the weights, in steps of 0.05, that do best on the validation rows. Of those
    /// that tie, the most even win.
    #[serde(default)]
    fit_weights: bool,
}

impl Stage for Ensemble {
    const KIND: &str = "ensemble";
    type Output = Predictions;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let models = self.predictions.len();
        Invalid::unless(models > 1, "predictions", "an ensemble needs at least two models")?;
        if self.fit_weights {
            let message = "`fit_weights` takes at most four models, and no `weights`";
            let can_fit = self.weights.is_none() && models <= MAX_FITTED_MODELS;
            return Invalid::unless(can_fit, "fit_weights", message);
        }
        let weights = self.weights.get_or_insert(vec![1.0 / models as f64; models]);
        if weights.len() == models - 1 {
            weights.push((1.0 - weights.iter().sum::<f64>()).max(0.0));
        }
        let are_proper =
            weights.len() == models && (weights.iter().sum::<f64>() - 1.0).abs() < 1e-6;
        let message = "`weights` must have one for each model, and sum to 1";
        Invalid::unless(are_proper, "weights", message)
    }

    fn properties(&self) -> StageProperties {
        StageProperties {
            quick: true,
            request: Some(PROBABILITIES),
            reply: Reply::PassedOn,
            ..StageProperties::of::<Self>()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let models: Vec<_> = self.predictions.iter().map(Input::open).try_collect()?;
        let Predictions { samples, info, .. } = &models[0];
        // Models without probabilities can vote among themselves. Among models that have them, the
        // vote of one such model would overrule all others.
        ensure!(
            models.iter().map(Predictions::have_probabilities).all_equal(),
            "some of `predictions` have no probabilities; {WITHOUT_PROBABILITIES}"
        );
        // A learner that trained on the validation rows has no predictions for them.
        let are_validated = models.iter().all(|model| model.of(Role::Validation).next().is_some());
        let validation_rows =
            if are_validated { interleave(&models, Role::Validation)? } else { Vec::new() };
        let test_rows = interleave(&models, Role::Test)?;
        let validation_panels = validation_rows.chunks(models.len()).collect_vec();

        let mut findings = Metrics::new(samples.synthetic);
        for (member, model) in models.iter().enumerate() {
            findings.absorb(model.findings.clone(), ("member", member));
        }
        let mut fitted_weights = HashMap::new();
        if self.fit_weights {
            samples.ensure_one_label()?;
            ensure!(
                are_validated,
                "`fit_weights` needs answers for validation rows; a `learn.*` stage gives them \
                 with `validate = true`"
            );
            fitted_weights = fit_each_problem(&validation_panels, &info.classes, &mut findings);
        }

        // As in any predictions, each problem has its validation rows and then its test rows.
        let panels = validation_panels
            .into_iter()
            .merge_by(test_rows.chunks(models.len()), |a, b| a[0].problem <= b[0].problem)
            .collect_vec();
        let tie_breaker = TieBreaker::new(&info.classes);
        let combine = |panel: &Panel| {
            let first = &panel[0];
            let weights = self.weights.as_ref().unwrap_or_else(|| &fitted_weights[&first.problem]);
            let mut prediction = average(panel, weights, info.classes.len());
            tie_breaker.apply(&mut prediction, first.sample);
            let is_compact = panel.iter().any(|row| !row.prediction.scored_classes.is_empty());
            if is_compact { prediction.compact(SCORED_CLASSES) } else { prediction }
        };
        let predictions = panels
            .chunks(ROWS_AT_ONCE)
            .flat_map(|wave| wave.par_iter().map(|panel| combine(panel)).collect::<Vec<_>>());
        let rows = panels
            .iter()
            .zip(predictions)
            .map(|(panel, prediction)| Ok(PredictionRow { prediction, ..panel[0] }));
        Predictions::write(job, samples, info.clone(), rows)?;
        findings.write(job)
    }
}

/// The predictions of all models for one row, in the order of the models.
type Panel<'a> = [PredictionRow<'a>];

/// The panels of all rows with this role, end to end. Fails unless every model has predicted the
/// same rows among the same classes.
fn interleave(models: &[Predictions], role: Role) -> Result<Vec<PredictionRow<'_>>> {
    const MISMATCH: &str = "the models of `predictions` were not all trained on one split";
    ensure!(models.iter().map(|model| model.info.classes.as_slice()).all_equal(), MISMATCH);
    let mut rows_by_model = models.iter().map(|model| model.of(role)).collect_vec();
    let mut rows = Vec::with_capacity(models.len() * models[0].samples.len());
    loop {
        let start = rows.len();
        rows.extend(rows_by_model.iter_mut().filter_map(Iterator::next));
        let panel = &rows[start..];
        if panel.is_empty() {
            return Ok(rows);
        }
        let is_one_row = panel.iter().map(|row| (row.problem, row.sample)).all_equal();
        ensure!(panel.len() == models.len() && is_one_row, MISMATCH);
    }
}

/// The weighted mean of a panel's probabilities. It abstains if every model does.
fn average(panel: &Panel, weights: &[f64], class_count: usize) -> Prediction<'static> {
    let mut sums = vec![0.0; class_count];
    for (row, &weight) in panel.iter().zip(weights) {
        row.prediction.add_to(&mut sums, weight);
    }
    let means = sums.iter().map(|&sum| sum as f32).collect_vec();
    if means.iter().all(|&mean| mean == 0.0) {
        return Prediction::default();
    }
    Prediction::by_probabilities(means)
}

/// Fits the weights of each problem on its validation panels, and adds them to `findings`.
fn fit_each_problem(
    panels: &[&Panel],
    classes: &IndexSet<Class>,
    findings: &mut Metrics,
) -> HashMap<u32, Vec<f64>> {
    let mut weights_by_problem = HashMap::new();
    for panels in panels.chunk_by(|a, b| a[0].problem == b[0].problem) {
        let problem = panels[0][0].problem;
        let weights = best_weights(panels, classes);
        let rows = weights
            .iter()
            .enumerate()
            .map(|(member, weight)| vec![json!(member), json!(problem), json!(weight)]);
        findings.add_rows("weights", &["member", "problem", "weight"], rows);
        weights_by_problem.insert(problem, weights);
    }
    weights_by_problem
}

/// The weights on the grid that make the fewest errors on `panels`, and of those the most even.
fn best_weights(panels: &[&Panel], classes: &IndexSet<Class>) -> Vec<f64> {
    let model_count = panels[0].len();
    let grid = (0..model_count).map(|_| 0..=WEIGHT_STEPS).multi_cartesian_product();
    let grid = grid.filter(|steps| steps.iter().sum::<usize>() == WEIGHT_STEPS).collect_vec();
    let weights_of = |steps: &[usize]| {
        steps.iter().map(|&count| count as f64 / WEIGHT_STEPS as f64).collect_vec()
    };
    let best = grid.par_iter().min_by_key(|steps| {
        let weights = weights_of(steps);
        let errors = panels.iter().filter(|panel| {
            let predicted = average(panel, &weights, classes.len()).class();
            predicted.map(|class| &classes[class]) != Some(&panel[0].sample.class)
        });
        let unevenness: usize = steps.iter().map(|count| count * count).sum();
        (errors.count(), unevenness)
    });
    weights_of(best.expect("the grid is not empty"))
}
