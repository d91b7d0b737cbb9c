//! Turns a model's scores into probabilities, by temperature scaling (Guo et al., 2017).
//!
//! The probabilities are the softmax of the scores divided by one temperature. That is fitted on
//! rows that the model did not train on. The model's decision and ranking stay as they are.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use pipe_data::Prediction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dataset::Targets;
use crate::softmax::softmax;
use crate::tensors::{Stored, Tensors};

/// Without validation rows, one in this many groups of training rows is held out to calibrate on.
const HOLD_OUT_ONE_IN: usize = 5;

/// The logarithm of the inverse temperature is sought between this and its negative.
const MAX_LOG_INVERSE_TEMPERATURE: f64 = 20.0;

/// How often the search halves that range.
const BISECTIONS: usize = 30;

/// The parameter of the learners whose scores are not probabilities.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CalibrationParams {
    /// Whether to turn the model's scores into probabilities. With `validate` the calibration is
    /// fitted on the validation rows. Otherwise a second model leaves out a fifth of the training
    /// rows for it. By default a model is calibrated where that costs little, or where a threshold
    /// or an `ensemble` reads it.
    #[schemars(extend("x-added" = [false, true]))]
    calibrate: Option<bool>,
}

impl CalibrationParams {
    /// Fills in the default of `calibrate`. Planning later switches it on if a reader needs it.
    pub fn resolve_defaults(&mut self, costs_little: bool) {
        self.calibrate.get_or_insert(costs_little);
    }

    pub fn is_on(&self) -> bool {
        self.calibrate == Some(true)
    }
}

/// The positions of training rows, divided in two for a calibration.
#[derive(Default)]
pub struct HoldOut {
    /// The rows that the second model trains on.
    pub train: Vec<usize>,
    /// The rows on which its scores are calibrated.
    pub held_out: Vec<usize>,
}

/// Holds out the last fifth of each class's groups of related rows. A split of traces has already
/// shuffled its rows. A split of queries has each user's latest queries last, and those are most
/// like the test rows.
pub fn hold_out(targets: &Targets) -> Result<HoldOut> {
    let mut parts = HoldOut::default();
    for groups in targets.groups_by_class().iter().filter(|groups| !groups.is_empty()) {
        let train_count = groups.len() - groups.len().div_ceil(HOLD_OUT_ONE_IN);
        let (train, held_out) = groups.split_at(train_count.max(1));
        parts.train.extend(train.iter().flatten());
        parts.held_out.extend(held_out.iter().flatten().filter(|&&row| targets.is_first_copy(row)));
    }
    let condition = match targets.provenance {
        Some(_) => " that are neither copies of each other nor visits to one subpage",
        None => "",
    };
    ensure!(
        !parts.held_out.is_empty(),
        "calibrating needs a class with at least two training rows{condition}"
    );
    Ok(parts)
}

/// A fitted map from scores to probabilities.
pub struct Calibration {
    pub inverse_temperature: f64,
}

impl Calibration {
    /// Finds the temperature at which `predictions` give their true `labels` the greatest
    /// likelihood.
    ///
    /// As in Platt's method, the labels are smoothed a little. Otherwise rows that are all
    /// predicted correctly would drive the temperature to zero.
    pub fn fit(predictions: &[Prediction], labels: &[usize]) -> Self {
        let smoothing = 1.0 / (predictions.len() + 2) as f64;
        let mut true_score_sum = 0.0;
        for (prediction, &label) in izip!(predictions, labels) {
            let scores = prediction.scores.iter().map(|&score| f64::from(score));
            let mean_score = scores.clone().sum::<f64>() / prediction.scores.len() as f64;
            let true_score = match prediction.score(label) {
                Some(score) => f64::from(score),
                // A class that the prediction does not score counts as its worst class.
                None => scores.fold(f64::MAX, f64::min),
            };
            true_score_sum += (1.0 - smoothing) * true_score + smoothing * mean_score;
        }
        // The likelihood is greatest where the expected scores add up to the true classes' scores.
        // The expected scores grow with the inverse temperature, so bisection finds that point.
        let mut low = -MAX_LOG_INVERSE_TEMPERATURE;
        let mut high = MAX_LOG_INVERSE_TEMPERATURE;
        for _ in 0..BISECTIONS {
            let middle = low.midpoint(high);
            let trial = Self { inverse_temperature: middle.exp() };
            if trial.expected_score_sum(predictions) < true_score_sum {
                low = middle;
            } else {
                high = middle;
            }
        }
        Self { inverse_temperature: low.exp() }
    }

    /// The sum over `predictions` of each class's score times its calibrated probability.
    fn expected_score_sum(&self, predictions: &[Prediction]) -> f64 {
        let mut sum = 0.0;
        for prediction in predictions {
            for (probability, &score) in izip!(self.probabilities(prediction), &*prediction.scores)
            {
                sum += probability * f64::from(score);
            }
        }
        sum
    }

    fn probabilities(&self, prediction: &Prediction) -> Vec<f64> {
        let scale = |&score: &f32| self.inverse_temperature * f64::from(score);
        let mut probabilities = prediction.scores.iter().map(scale).collect_vec();
        softmax(&mut probabilities);
        probabilities
    }

    /// Adds probabilities to a prediction that has scores.
    pub fn apply(&self, prediction: &mut Prediction) {
        let probabilities = self.probabilities(prediction);
        prediction.probabilities = probabilities.into_iter().map(|p| p as f32).collect();
    }
}

impl Stored for Option<Calibration> {
    fn store(&self, tensors: &mut Tensors) {
        if let Some(calibration) = self {
            tensors.put("calibration.factor", &[calibration.inverse_temperature]);
        }
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        let stored = tensors.scalar("calibration.factor").ok();
        Ok(stored.map(|inverse_temperature| Calibration { inverse_temperature }))
    }
}

#[cfg(test)]
mod tests {
    use pipe_data::{Rng, normal};
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn fitting_finds_the_temperature_at_which_the_labels_were_drawn() {
        let rng = &mut Rng::seed_from_u64(1);
        let truth = Calibration { inverse_temperature: 3.0 };
        let mut predictions = Vec::new();
        let mut labels = Vec::new();
        for _ in 0..5000 {
            let scores = (0..4).map(|_| normal(rng, -1.0, 0.5) as f32).collect();
            let prediction = Prediction::by_scores(scores);
            let mut draw: f64 = rng.random();
            let is_drawn = |probability: &f64| {
                draw -= probability;
                draw < 0.0
            };
            labels.push(truth.probabilities(&prediction).iter().position(is_drawn).unwrap());
            predictions.push(prediction);
        }
        let fitted = Calibration::fit(&predictions, &labels).inverse_temperature;
        assert!((fitted - 3.0).abs() < 0.15, "{fitted}");
    }

    #[test]
    fn a_few_correct_predictions_make_no_model_certain() {
        let mut prediction = Prediction::by_scores(vec![1.0, -1.0]);
        Calibration::fit(&vec![prediction.clone(); 8], &[0; 8]).apply(&mut prediction);
        assert!((prediction.probability(0) - 0.95).abs() < 1e-4, "{prediction:?}");
    }
}
