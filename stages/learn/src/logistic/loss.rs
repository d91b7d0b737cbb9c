//! The penalised cross-entropy, and its minimum.

use std::cell::RefCell;

use anyhow::{Context, Result};
use argmin::core::{CostFunction, Executor, Gradient, State};
use argmin::solver::linesearch::MoreThuenteLineSearch;
use argmin::solver::quasinewton::LBFGS;
use itertools::izip;
use linfa::dataset::Records;
use ndarray::Array1;
use rayon::prelude::*;

use crate::matrix::Row;
use crate::rows::Rows;
use crate::scaling::summarise;

/// Fixed, so that the sums do not depend on the threads.
const PARTS: usize = 8;

/// The steps that L-BFGS remembers.
const MEMORY: usize = 7;

/// Fills `out` with each class's probability.
pub fn probabilities(row: Row, weights: &[f64], scored: usize, out: &mut [f64]) {
    out.fill(0.0);
    out[..scored].copy_from_slice(&weights[weights.len() - scored..]);
    for (column, value) in row.entries() {
        izip!(&mut *out, &weights[column * scored..][..scored])
            .for_each(|(sum, w)| *sum += w * f64::from(value));
    }
    let greatest = out.iter().copied().fold(f64::MIN, f64::max);
    out.iter_mut().for_each(|score| *score = (*score - greatest).exp());
    let sum: f64 = out.iter().sum();
    out.iter_mut().for_each(|odds| *odds /= sum);
}

/// The solver moves in coordinates where every column is centred and about as curved as the others,
/// which leaves the minimum where it is and finds it in far fewer steps.
pub struct Loss<'a> {
    rows: &'a Rows,
    labels: &'a [usize],
    classes: usize,
    /// How many classes have weights.
    scored: usize,
    penalty: f64,
    /// For each column and then for the intercept.
    means: Vec<f64>,
    units: Vec<f64>,
    /// The solver asks for the value and the gradient of one point in two calls.
    last: RefCell<(Array1<f64>, f64, Array1<f64>)>,
}

impl<'a> Loss<'a> {
    pub fn new(
        rows: &'a Rows,
        labels: &'a [usize],
        [classes, scored]: [usize; 2],
        penalty: f64,
    ) -> Self {
        let stiffness = rows.nsamples() as f64 / classes as f64 / 4.0;
        let columns =
            summarise(rows).into_iter().map(|own| (own.mean, stiffness * own.variance + penalty));
        let columns = columns.chain([(0.0, stiffness)]);
        let (means, units) =
            columns.map(|(mean, curvature)| (mean, curvature.sqrt().recip())).unzip();
        Self { rows, labels, classes, scored, penalty, means, units, last: RefCell::default() }
    }

    /// The gradient's norm in the solver's coordinates at which it stops.
    pub fn tolerance(&self) -> f64 {
        1e-4 * (self.rows.nsamples() as f64).sqrt()
    }

    pub fn minimise(&self, max_iterations: u64) -> Result<Vec<f64>> {
        let solver = LBFGS::new(MoreThuenteLineSearch::new(), MEMORY)
            .with_tolerance_grad(self.tolerance())?;
        let start = Array1::zeros(self.units.len() * self.scored);
        let solved = Executor::new(self, solver)
            .configure(|state| state.param(start).max_iters(max_iterations))
            .ctrlc(false)
            .run()?;
        Ok(self.weights(solved.state.get_param().context("the solver gave no weights")?))
    }

    pub fn is_least_at(&self, weights: &[f64]) -> bool {
        self.evaluate(weights).1.iter().map(|slope| slope * slope).sum::<f64>().sqrt()
            <= self.tolerance()
    }

    fn weights(&self, point: &Array1<f64>) -> Vec<f64> {
        let (mut weights, mut shifts) = (point.to_vec(), vec![0.0; self.scored]);
        for (own, unit, mean) in izip!(weights.chunks_mut(self.scored), &self.units, &self.means) {
            for (weight, shift) in izip!(own, &mut shifts) {
                *weight *= unit;
                *shift += *weight * mean;
            }
        }
        izip!(weights.iter_mut().rev(), shifts.iter().rev())
            .for_each(|(intercept, shift)| *intercept -= shift);
        weights
    }

    /// The loss of these weights, and its gradient in the solver's coordinates.
    fn evaluate(&self, weights: &[f64]) -> (f64, Vec<f64>) {
        let Self { rows, labels, classes, scored, penalty, .. } = *self;
        let mut errors = vec![0.0; labels.len() * classes];
        let size = labels.len().div_ceil(PARTS).max(1024);
        let losses = errors.par_chunks_mut(size * classes).enumerate().map(|(part, errors)| {
            let each = errors.chunks_mut(classes).zip(part * size..).map(|(errors, position)| {
                probabilities(rows.get(position), weights, scored, errors);
                let right = errors[labels[position]];
                errors[labels[position]] -= 1.0;
                -right.max(f64::MIN_POSITIVE).ln()
            });
            each.sum::<f64>()
        });
        let mut loss: f64 = losses.collect::<Vec<_>>().iter().sum();

        // Each thread has some columns to itself.
        let (columns, _) = weights.split_at(weights.len() - scored);
        loss += penalty / 2.0 * columns.iter().map(|w| w * w).sum::<f64>();
        let mut gradient = Vec::from_iter(columns.iter().map(|w| penalty * w));
        let share = if scored > 4 {
            rows.nfeatures().div_ceil(rayon::current_num_threads())
        } else {
            rows.nfeatures()
        };
        gradient.par_chunks_mut(share * scored).enumerate().for_each(|(part, gradient)| {
            for (row, errors) in rows.iter().zip(errors.chunks(classes)) {
                for (column, value) in row.entries().filter(|(column, _)| column / share == part) {
                    let own = &mut gradient[(column - part * share) * scored..][..scored];
                    izip!(own, errors)
                        .for_each(|(slope, error)| *slope += error * f64::from(value));
                }
            }
        });
        let mut intercepts = vec![0.0; scored];
        errors
            .chunks(classes)
            .for_each(|errors| izip!(&mut intercepts, errors).for_each(|(sum, e)| *sum += e));
        gradient.extend(&intercepts);
        for (own, unit, mean) in izip!(gradient.chunks_mut(scored), &self.units, &self.means) {
            izip!(own, &intercepts)
                .for_each(|(slope, shift)| *slope = (*slope - shift * mean) * unit);
        }
        (loss, gradient)
    }

    fn at(&self, point: &Array1<f64>) -> std::cell::Ref<'_, (Array1<f64>, f64, Array1<f64>)> {
        if self.last.borrow().0 != point {
            let (loss, gradient) = self.evaluate(&self.weights(point));
            self.last.replace((point.clone(), loss, gradient.into()));
        }
        self.last.borrow()
    }
}

impl CostFunction for &Loss<'_> {
    type Param = Array1<f64>;
    type Output = f64;

    fn cost(&self, point: &Array1<f64>) -> Result<f64> {
        Ok(self.at(point).1)
    }
}

impl Gradient for &Loss<'_> {
    type Param = Array1<f64>;
    type Gradient = Array1<f64>;

    fn gradient(&self, point: &Array1<f64>) -> Result<Array1<f64>> {
        Ok(self.at(point).2.clone())
    }
}
