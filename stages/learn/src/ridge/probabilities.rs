//! Turns a ridge model's scores into probabilities, by a temperature that is fitted to the scores
//! of rows that were left out.

use anyhow::Result;
use itertools::Itertools;
use pipe_data::Prediction;

use super::held_out::HeldOutScores;
use super::labels::Labels;
use crate::calibration::Calibration;
use crate::tensors::{Stored, Tensors};

/// Serves where no row can be left out. A score of 1 is then 22,000 times as likely as one of 0.
const UNFITTED: Calibration = Calibration { inverse_temperature: 10.0 };

/// A fitted map from scores to probabilities.
pub struct Probabilities {
    calibration: Calibration,
    /// For sets of labels, the score at which a class is as likely to be in a row's set as not.
    /// Each class then competes with this score alone, and not with the other classes.
    even_score: Option<f32>,
}

impl Probabilities {
    pub fn fit(held_out: &[HeldOutScores], labels: &Labels) -> Self {
        if held_out.is_empty() {
            return Self { calibration: UNFITTED, even_score: labels.are_sets.then_some(0.5) };
        }
        let classes_of = |row: &HeldOutScores| &labels.of_row[row.position];
        let mut predictions = Vec::new();
        let mut outcomes = Vec::new();
        if !labels.are_sets {
            for row in held_out {
                predictions.push(Prediction::by_scores(row.scores.clone()));
                outcomes.push(classes_of(row)[0]);
            }
            return Self {
                calibration: Calibration::fit(&predictions, &outcomes),
                even_score: None,
            };
        }

        // As many scores lie above the even score as there are labels.
        let label_count: usize = held_out.iter().map(|row| classes_of(row).len()).sum();
        let mut falling = held_out.iter().flat_map(|row| &row.scores).copied().collect_vec();
        falling.sort_unstable_by(|a, b| b.total_cmp(a));
        let last_above = falling[label_count.saturating_sub(1)];
        let even_score = last_above.midpoint(*falling.get(label_count).unwrap_or(&0.0));
        for row in held_out {
            for (class, &score) in row.scores.iter().enumerate() {
                predictions.push(Prediction::by_scores(vec![even_score, score]));
                outcomes.push(usize::from(classes_of(row).contains(&class)));
            }
        }
        let calibration = Calibration::fit(&predictions, &outcomes);
        Self { calibration, even_score: Some(even_score) }
    }

    /// Ranks the classes by their `scores`, and gives each its probability.
    pub fn predict(&self, scores: Vec<f32>) -> Prediction<'static> {
        let mut prediction = Prediction::by_scores(scores);
        let Some(even_score) = self.even_score else {
            self.calibration.apply(&mut prediction);
            return prediction;
        };
        let sigmoid = |score: &f32| {
            let logit = self.calibration.inverse_temperature * f64::from(score - even_score);
            (1.0 + libm::exp(-logit)).recip() as f32
        };
        prediction.probabilities = prediction.scores.iter().map(sigmoid).collect();
        prediction
    }
}

impl Stored for Probabilities {
    fn store(&self, tensors: &mut Tensors) {
        tensors.put("calibration.factor", &[self.calibration.inverse_temperature]);
        if let Some(even_score) = self.even_score {
            tensors.put("calibration.even_score", &[even_score]);
        }
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        let calibration =
            Calibration { inverse_temperature: tensors.scalar("calibration.factor")? };
        Ok(Self { calibration, even_score: tensors.scalar("calibration.even_score").ok() })
    }
}
