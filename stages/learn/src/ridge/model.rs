//! A fitted ridge classifier.

use anyhow::Result;
use itertools::izip;
use ndarray::{Array1, Array2};
use pipe_data::Prediction;
use rayon::prelude::*;

use super::design::{Design, DesignMatrix};
use super::probabilities::Probabilities;
use super::source::Source;
use crate::rows::{RowPredictions, with_classes};
use crate::tensors::{Stored, Tensors};

/// How many rows one thread predicts at a time.
const PREDICTED_AT_ONCE: usize = 128;

/// A linear function from a row of the design matrix to each class's score.
pub struct Linear {
    /// A row for each column of the design matrix, and a column for each class.
    pub weights: Array2<f32>,
    pub intercepts: Array1<f32>,
}

impl Linear {
    pub fn scores(&self, matrix: DesignMatrix) -> Array2<f32> {
        matrix.times(self.weights.view()) + &self.intercepts
    }
}

/// Everything that is fitted for one problem, in the order in which it is applied to a row.
pub struct Model {
    pub design: Design,
    pub linear: Linear,
    pub probabilities: Probabilities,
    /// The task's number for each of the model's classes, if the task has others too.
    pub classes: Option<Vec<u32>>,
}

impl Model {
    /// Predicts these `rows`. Each prediction passes through `compact` at once, to save memory.
    pub fn predict(
        &self,
        source: &Source,
        rows: &[u32],
        compact: impl Fn(u32, Prediction<'static>) -> Prediction<'static> + Sync,
    ) -> RowPredictions {
        let predict_block = |rows: &[u32]| {
            let scores = self.linear.scores(self.design.rows(source, rows));
            let mut predictions = Vec::new();
            for (&row, scores) in izip!(rows, scores.rows()) {
                let mut prediction = self.probabilities.predict(scores.to_vec());
                if let Some(classes) = &self.classes {
                    prediction = with_classes(prediction, classes);
                }
                predictions.push(compact(row, prediction));
            }
            predictions
        };
        rows.par_chunks(PREDICTED_AT_ONCE).flat_map_iter(predict_block).collect()
    }
}

impl Stored for Model {
    fn store(&self, tensors: &mut Tensors) {
        self.design.store(tensors);
        tensors.put("weights", &Vec::from_iter(self.linear.weights.iter().copied()));
        tensors.put("intercepts", &self.linear.intercepts.to_vec());
        self.probabilities.store(tensors);
        if let Some(classes) = &self.classes {
            tensors.put("classes", classes);
        }
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        let design = Design::restore(tensors)?;
        let intercepts = Array1::from(tensors.get::<f32>("intercepts"));
        let shape = (design.width(), intercepts.len());
        let linear =
            Linear { weights: Array2::from_shape_vec(shape, tensors.get("weights"))?, intercepts };
        let classes = Some(tensors.get("classes")).filter(|classes| !classes.is_empty());
        Ok(Self { design, linear, probabilities: Probabilities::restore(tensors)?, classes })
    }
}
