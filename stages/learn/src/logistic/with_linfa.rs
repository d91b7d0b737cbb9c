//! Solves a logistic regression with linfa.
//!
//! linfa reports neither its progress nor whether it converged. So it runs in short rounds, each of
//! which starts where the last one ended, and the gradient is checked between them.

use anyhow::Result;
use linfa::DatasetBase;
use linfa::traits::Fit;
use linfa_logistic::{LogisticRegression, MultiLogisticRegression};
use ndarray::{Array1, Array2};

use super::loss::Loss;
use crate::dataset::Dataset;
use crate::learner::Progress;

const ITERATIONS_PER_ROUND: u64 = 50;

/// The rows and their classes, in the form that linfa needs.
type DenseData = DatasetBase<Array2<f64>, Array1<usize>>;

/// Returns the weights, laid out as in a `LogisticModel`, and whether they minimise `loss`.
pub fn minimise(
    data: &Dataset,
    loss: &Loss,
    penalty_strength: f64,
    max_iterations: u64,
    progress: Progress,
) -> Result<(Vec<f64>, bool)> {
    let dense = DenseData::new(data.records.to_array(), Array1::from(data.targets.labels.clone()));
    let class_count = data.targets.class_count;
    let weighted_classes = if class_count == 2 { 1 } else { class_count };
    // The last row holds the intercepts.
    let mut start = Array2::zeros((dense.records.ncols() + 1, weighted_classes));
    let mut iterations_left = max_iterations;
    loop {
        let iterations = iterations_left.min(ITERATIONS_PER_ROUND);
        let round =
            Round { penalty_strength, iterations, gradient_tolerance: loss.tolerance() / 10.0 };
        let (end, sign) = round.run(&dense, start.clone())?;
        let weights: Vec<f64> = end.iter().map(|weight| sign * weight).collect();
        let converged = loss.is_minimised_by(&weights);
        if converged || iterations == iterations_left || end == start {
            progress(iterations_left as f64 / max_iterations as f64);
            return Ok((weights, converged));
        }
        progress(iterations as f64 / max_iterations as f64);
        iterations_left -= iterations;
        start = end;
    }
}

/// The settings of one call to linfa.
struct Round {
    penalty_strength: f64,
    iterations: u64,
    gradient_tolerance: f64,
}

impl Round {
    /// Returns linfa's weights after this round, and the sign that turns them into ours. Of two
    /// classes, ours are those of class 0, whichever class linfa made the positive one.
    fn run(&self, data: &DenseData, start: Array2<f64>) -> Result<(Array2<f64>, f64)> {
        let shape = start.raw_dim();
        let (weights, sign) = if start.ncols() == 1 {
            let model = LogisticRegression::new()
                .alpha(self.penalty_strength)
                .max_iterations(self.iterations)
                .gradient_tolerance(self.gradient_tolerance)
                .initial_params(start.into_flat())
                .fit(data)?;
            let weights = model.params().iter().copied().chain([model.intercept()]).collect();
            (weights, if model.labels().pos.class == 0 { 1.0 } else { -1.0 })
        } else {
            let model = MultiLogisticRegression::new()
                .alpha(self.penalty_strength)
                .max_iterations(self.iterations)
                .gradient_tolerance(self.gradient_tolerance)
                .initial_params(start)
                .fit(data)?;
            (model.params().iter().chain(model.intercept()).copied().collect(), 1.0)
        };
        Ok((Array2::from_shape_vec(shape, weights)?, sign))
    }
}
