//! Shrinks an anonymity set's super-matrix by gradient descent.
//!
//! An element with the count `S` becomes `M = max(S sigmoid(w), T) - T sigmoid(b)`, with
//! `T = min(S, 10)`. A trace that has `X > 0` cells there leaves the residual `r = M - X`. The loss
//! is the mean of `max(r, 10) - min(r, 0) / 2` over the batch and all elements: ten dummies in a
//! slot are free, each further one costs 1, and each delayed cell costs a half.
//!
//! Adam stops long before it converges. So the random start and the number of steps decide the
//! result as much as the loss does, and both follow the authors' code.

use itertools::izip;
use pipe_data::{Rng, normal};
use rand::seq::SliceRandom;

use super::matrix::{SuperMatrix, TraceMatrix};

/// The number of times that the steps go through the set's traces, which sets the batch size.
const EPOCHS: usize = 100;
/// The most that `T` can be.
const FLOOR_CELLS: f32 = 10.0;
/// The number of dummies in a slot that cost nothing.
const FREE_DUMMIES: f32 = 10.0;
/// The cost of a delayed cell, where a dummy costs 1.
const DELAY_COST: f32 = 0.5;

// Adam's settings. All but the first are PyTorch's defaults.
const LEARNING_RATE: f32 = 1e-4;
const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.999;
const EPSILON: f32 = 1e-8;

/// Shrinks the super-matrix of these `traces` in so many `steps`.
pub fn shrink(
    matrix: &SuperMatrix,
    traces: &[&TraceMatrix],
    steps: usize,
    rng: &mut Rng,
) -> SuperMatrix {
    let weights = matrix.0.iter().map(|_| normal(rng, 0.0, 1.0));
    let mut model = Model::new(matrix, weights);
    let batch_size = (EPOCHS * traces.len()).div_ceil(steps.max(1)).min(traces.len());
    let mut order = traces.to_vec();
    while model.steps_taken < steps {
        order.shuffle(rng);
        for batch in order.chunks(batch_size).take(steps - model.steps_taken) {
            model.step(batch);
        }
    }
    SuperMatrix(model.shrunk.iter().map(|cells| cells.ceil() as u32).collect())
}

/// The matrix while it is trained. Each list has an item for each element.
struct Model {
    /// `S`.
    counts: Vec<f32>,
    /// `sigmoid(w)`.
    scales: Sigmoids,
    /// `sigmoid(b)`.
    shifts: Sigmoids,
    /// `M`.
    shrunk: Vec<f32>,
    steps_taken: usize,
}

impl Model {
    fn new(matrix: &SuperMatrix, weights: impl Iterator<Item = f64>) -> Self {
        let mut model = Self {
            counts: matrix.0.iter().map(|&cells| cells as f32).collect(),
            scales: Sigmoids::of(weights),
            shifts: Sigmoids::of(matrix.0.iter().map(|_| 0.0)),
            shrunk: Vec::new(),
            steps_taken: 0,
        };
        model.update_shrunk();
        model
    }

    fn update_shrunk(&mut self) {
        let elements = izip!(&self.counts, &self.scales.values, &self.shifts.values);
        self.shrunk.clear();
        self.shrunk.extend(elements.map(|(&count, &scale, &shift)| {
            let floor = count.min(FLOOR_CELLS);
            (count * scale).max(floor) - floor * shift
        }));
    }

    /// Takes one step of Adam on `batch`.
    fn step(&mut self, batch: &[&TraceMatrix]) {
        // The slope of the summed loss in each element of `M`.
        let mut slopes = vec![0.0; self.counts.len()];
        for entry in batch.iter().flat_map(|trace| &trace.0) {
            let residual = self.shrunk[entry.element as usize] - entry.cells as f32;
            slopes[entry.element as usize] +=
                f32::from(residual >= FREE_DUMMIES) - DELAY_COST * f32::from(residual <= 0.0);
        }

        let share = 1.0 / (batch.len() * slopes.len()) as f32;
        let mut scale_gradients = vec![0.0; slopes.len()];
        let mut shift_gradients = vec![0.0; slopes.len()];
        let gradients = scale_gradients.iter_mut().zip(&mut shift_gradients);
        for ((scale_gradient, shift_gradient), &slope, &count, &scale) in
            izip!(gradients, &slopes, &self.counts, &self.scales.values)
        {
            let floor = count.min(FLOOR_CELLS);
            *scale_gradient = if count * scale >= floor { share * slope * count } else { 0.0 };
            *shift_gradient = -share * slope * floor;
        }
        self.steps_taken += 1;
        self.scales.descend(&scale_gradients, self.steps_taken);
        self.shifts.descend(&shift_gradients, self.steps_taken);
        self.update_shrunk();
    }
}

/// The sigmoids of parameters that Adam trains.
///
/// The parameters themselves are not kept. A step moves one by about 0.0001, and so little a move
/// changes its sigmoid by the first two terms of the Taylor series to within rounding. That spares
/// an exponential for every element in every step, and lets the compiler use vector instructions.
struct Sigmoids {
    values: Vec<f32>,
    /// Adam's running mean of each parameter's gradient.
    means: Vec<f32>,
    /// Adam's running mean of the gradient's square.
    squares: Vec<f32>,
}

impl Sigmoids {
    fn of(parameters: impl Iterator<Item = f64>) -> Self {
        let sigmoid = |parameter: f64| (1.0 / (1.0 + libm::exp(-parameter))) as f32;
        let values = Vec::from_iter(parameters.map(sigmoid));
        Self { means: vec![0.0; values.len()], squares: vec![0.0; values.len()], values }
    }

    /// Takes Adam's step number `step`, from 1. The `gradients` are with respect to the sigmoids.
    fn descend(&mut self, gradients: &[f32], step: usize) {
        let rate = LEARNING_RATE / (1.0 - libm::powf(MEAN_DECAY, step as f32));
        let square_correction = 1.0 / (1.0 - libm::powf(SQUARE_DECAY, step as f32));
        // A mean that gets no gradient decays into subnormal numbers, on which some CPUs are slow.
        let flushed = |mean: f32| if mean.abs() < 1e-30 { 0.0 } else { mean };
        for (value, mean, square, gradient) in
            izip!(&mut self.values, &mut self.means, &mut self.squares, gradients)
        {
            let derivative = *value * (1.0 - *value);
            let gradient = gradient * derivative;
            *mean = flushed(MEAN_DECAY * *mean + (1.0 - MEAN_DECAY) * gradient);
            *square = flushed(SQUARE_DECAY * *square + (1.0 - SQUARE_DECAY) * gradient * gradient);
            let change = -rate * *mean / ((square_correction * *square).sqrt() + EPSILON);
            *value += derivative * change * (1.0 + change * (0.5 - *value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::matrix::Entry;
    use super::*;

    /// The expected values are from PyTorch's autograd and Adam, on the loss as the paper's code
    /// has it. The elements are too high, too low, at the floor, within the free range, and unused.
    #[test]
    fn the_steps_are_those_of_pytorch() {
        let matrix = SuperMatrix(vec![200, 60, 4, 30, 50]);
        let traces = [[200, 60, 4, 12, 0], [5, 50, 3, 9, 0], [7, 0, 0, 0, 0]].map(|counts| {
            let entries = (0..).zip(counts).map(|(element, cells)| Entry { element, cells });
            TraceMatrix(entries.filter(|entry| entry.cells > 0).collect())
        });
        let mut model = Model::new(&matrix, [0.5, -1.0, 0.2, 0.4, 1.5].into_iter());
        for step in 0..9000 {
            model.step(&[&traces[step % 3], &traces[(step + 1) % 3]]);
        }
        let expected = [81.4006, 24.9792, 2.7903, 12.9606, 35.8787];
        for (ours, theirs) in model.shrunk.iter().zip(expected) {
            assert!((ours - theirs).abs() < 0.01, "{:?}", model.shrunk);
        }
    }
}
