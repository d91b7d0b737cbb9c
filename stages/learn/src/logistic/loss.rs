//! The penalised cross-entropy, and its minimum.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use argmin::core::{CostFunction, Executor, Gradient, State};
use argmin::solver::linesearch::MoreThuenteLineSearch;
use argmin::solver::quasinewton::LBFGS;
use itertools::izip;
use linfa::dataset::Records;
use ndarray::Array1;
use rayon::prelude::*;

use super::bfgs;
use crate::product::{BLOCK, Block};
use crate::rows::{Classes, Labelled, merged};
use crate::scaling::{Summary, summarise};

/// Fixed, so that the sums do not depend on the threads.
const PARTS: usize = 8;

/// The steps that L-BFGS remembers.
const MEMORY: usize = 7;

/// WEKA's loss is infinite once every score of a row is below this, and its search often ends there.
const WEKA_OVERFLOW: f64 = -709.782_712_893_384;

/// Fills `out` with each row's score for each of so many classes. Those beyond the weights' score 0.
pub fn score(block: &Block, weights: &[f64], [scored, classes]: [usize; 2], out: &mut [f64]) {
    let (weights, intercepts) = weights.split_at(weights.len() - scored);
    for own in out.chunks_mut(classes) {
        own[..scored].copy_from_slice(intercepts);
        own[scored..].fill(0.0);
    }
    block.multiply(weights, out);
}

/// Turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
pub fn softmax(scores: &mut [f64]) -> f64 {
    let greatest = scores.iter().copied().fold(f64::MIN, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - greatest).exp());
    let sum: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|odds| *odds /= sum);
    greatest + sum.ln()
}

/// The loss has half of this times each squared weight.
#[derive(Clone, Copy)]
pub struct Penalty {
    pub size: f64,
    /// Whether those are the weights that standardised columns would have.
    pub standardised: bool,
}

/// The solver moves in coordinates where every column is centred and about as curved as the others,
/// which leaves the minimum where it is and finds it in far fewer steps.
pub struct Loss {
    /// With repeats merged.
    data: Labelled,
    /// How many classes have weights.
    scored: usize,
    is_wekas: bool,
    /// For each column.
    penalties: Vec<f64>,
    /// The gradient's norm in the solver's coordinates at which it stops.
    pub tolerance: f64,
    /// For each column and then for the intercept.
    means: Vec<f64>,
    units: Vec<f64>,
    /// The solver asks for the value and the gradient of one point in two calls.
    last: Mutex<(Array1<f64>, f64, Array1<f64>)>,
}

impl Loss {
    pub fn new(data: &Labelled, scored: usize, penalty: Penalty) -> Self {
        let (rows, columns) = (data.nsamples() as f64, summarise(&data.records));
        let spread =
            |variance: f64| if penalty.standardised { variance * rows / (rows - 1.0) } else { 1.0 };
        let penalties =
            Vec::from_iter(columns.iter().map(|own| penalty.size * spread(own.variance)));
        // WEKA's problem is solved in its own coordinates.
        let stiffness =
            if penalty.standardised { 1.0 } else { rows / data.targets.count as f64 / 4.0 };
        let unit = |own: &Summary| match (own.least < own.greatest, penalty.standardised) {
            (false, _) => (0.0, 0.0),
            (true, true) => (own.mean, spread(own.variance).sqrt().recip()),
            (true, false) => (own.mean, (stiffness * own.variance + penalty.size).sqrt().recip()),
        };
        let (means, units) =
            columns.iter().map(unit).chain([(0.0, stiffness.sqrt().recip())]).unzip();
        let tolerance = 1e-4 * rows.sqrt();
        Self {
            data: merged(data).0,
            scored,
            is_wekas: penalty.standardised,
            penalties,
            tolerance,
            means,
            units,
            last: Mutex::default(),
        }
    }

    /// The weights, and whether they are the minimum's.
    pub fn minimise(&self, max_iterations: u64) -> Result<(Vec<f64>, bool)> {
        let mut sizes = vec![1.0; self.data.targets.count];
        izip!(&self.data.targets.labels, &self.data.weights)
            .for_each(|(&class, &n)| sizes[class] += f64::from(n));
        let odds = sizes[..self.scored]
            .iter()
            .map(|size| (size / sizes[sizes.len() - 1]).ln() / self.units[self.penalties.len()]);
        let start = Array1::from_iter(
            std::iter::repeat_n(0.0, self.penalties.len() * self.scored).chain(odds),
        );
        if self.is_wekas {
            let evaluate = |point: &Array1<f64>| {
                let (loss, gradient) = self.evaluate(&self.weights(point));
                (loss, gradient.into())
            };
            let (point, converged) = bfgs::minimise(evaluate, start, max_iterations);
            return Ok((self.weights(&point), converged));
        }
        let solver =
            LBFGS::new(MoreThuenteLineSearch::new(), MEMORY).with_tolerance_grad(self.tolerance)?;
        let solved = Executor::new(self, solver)
            .configure(|state| state.param(start).max_iters(max_iterations))
            .ctrlc(false)
            .run()?;
        Ok(self
            .judge(self.weights(solved.state.get_param().context("the solver gave no weights")?)))
    }

    /// These weights, and whether they are the minimum's.
    pub fn judge(&self, weights: Vec<f64>) -> (Vec<f64>, bool) {
        let squares: f64 = self.evaluate(&weights).1.iter().map(|slope| slope * slope).sum();
        (weights, squares.sqrt() <= self.tolerance)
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
        let (count, scored) = (self.data.nsamples(), self.scored);
        // Each part has a gradient of its own, which for words is as large as all the work.
        let size = if self.data.records.matrix.is_sparse() { count } else { count.div_ceil(PARTS) };
        let parts = (0..count).into_par_iter().step_by(size);
        let mut parts: Vec<_> =
            parts.map(|start| self.part(start..count.min(start + size), weights)).collect();
        let (mut loss, mut gradient) = parts.remove(0);
        for (own, slopes) in parts {
            loss += own;
            izip!(&mut gradient, slopes).for_each(|(sum, slope)| *sum += slope);
        }
        for (own, slopes, penalty) in
            izip!(weights.chunks(scored), gradient.chunks_mut(scored), &self.penalties)
        {
            loss += penalty / 2.0 * own.iter().map(|weight| weight * weight).sum::<f64>();
            izip!(slopes, own).for_each(|(slope, weight)| *slope += penalty * weight);
        }
        let intercepts = gradient[gradient.len() - scored..].to_vec();
        for (own, unit, mean) in izip!(gradient.chunks_mut(scored), &self.units, &self.means) {
            izip!(own, &intercepts)
                .for_each(|(slope, shift)| *slope = (*slope - shift * mean) * unit);
        }
        (loss, gradient)
    }

    /// Some rows' cross-entropy, and its gradient.
    fn part(&self, span: Range<usize>, weights: &[f64]) -> (f64, Vec<f64>) {
        let (scored, &Classes { ref labels, count: classes }) = (self.scored, &self.data.targets);
        let floor = if self.is_wekas { WEKA_OVERFLOW } else { f64::NEG_INFINITY };
        let (mut loss, mut gradient) = (0.0, vec![0.0; weights.len()]);
        let (slopes, intercepts) = gradient.split_at_mut(weights.len() - scored);
        for start in span.clone().step_by(BLOCK) {
            let span = start..span.end.min(start + BLOCK);
            let block = Block::new(&self.data.records, span.clone());
            let mut errors = vec![0.0; span.len() * classes];
            score(&block, weights, [scored, classes], &mut errors);
            for (errors, position) in izip!(errors.chunks_mut(classes), span) {
                let overflows = errors[..scored].iter().all(|&score| score < floor) && scored > 0;
                let surprise = -errors[labels[position]] + softmax(errors);
                errors[labels[position]] -= 1.0;
                let copies = f64::from(self.data.weights[position]);
                errors.iter_mut().for_each(|error| *error *= copies);
                izip!(&mut *intercepts, &*errors).for_each(|(sum, error)| *sum += error);
                loss += if overflows { f64::INFINITY } else { copies * surprise };
            }
            block.multiply_back(&errors, slopes);
        }
        (loss, gradient)
    }

    fn at(&self, point: &Array1<f64>) -> MutexGuard<'_, (Array1<f64>, f64, Array1<f64>)> {
        let mut last = self.last.lock().expect("nothing panics under this lock");
        if last.0 != point {
            let (loss, gradient) = self.evaluate(&self.weights(point));
            *last = (point.clone(), loss, gradient.into());
        }
        last
    }
}

impl CostFunction for &Loss {
    type Param = Array1<f64>;
    type Output = f64;

    fn cost(&self, point: &Array1<f64>) -> Result<f64> {
        Ok(self.at(point).1)
    }
}

impl Gradient for &Loss {
    type Param = Array1<f64>;
    type Gradient = Array1<f64>;

    fn gradient(&self, point: &Array1<f64>) -> Result<Array1<f64>> {
        Ok(self.at(point).2.clone())
    }
}
