//! Sequential minimal optimisation (SMO), for any kernel.
//!
//! A row's *coefficient* is its α times its *side*, which is its label, +1 or −1. Its *residual* is
//! its side less its decision value without the bias. A coefficient between its bounds is *free*.
//!
//! The coefficients must sum to zero, so a *step* raises one and lowers another by the same amount.
//! The pair is chosen as in LIBSVM: the coefficient that most wants to rise, and the partner with
//! which the objective improves most.
//!
//! A step updates the residual of every row. So a large problem is solved one small *working set*
//! at a time, within which steps are cheap. Only afterwards are all the residuals updated, and that
//! needs a whole column of the kernel matrix only for each coefficient that has moved.

use std::collections::HashMap;

use itertools::{Itertools, izip};

use super::binary::{BinaryParams, BinarySvm, Loss, Sides};
use super::kernel::Kernel;
use super::optimality::{BiasRange, StoppingTest};
use crate::matrix::Matrix;
use crate::rows::Rows;

/// The most rows in a working set.
const WORKING_SET_SIZE: usize = 512;

/// The most kernel values that one fit caches. They take 256 MB.
const MAX_CACHED_VALUES: usize = 64 << 20;

/// The least curvature that a step is divided by. Between two equal rows the true one is zero.
const MIN_CURVATURE: f64 = 1e-12;

/// The number of scores that are compared side by side.
const LANES: usize = 16;

/// Fits an SVM that separates the two `sides`.
pub fn solve(params: &BinaryParams, rows: &Rows, sides: &Sides) -> BinarySvm {
    let BinaryParams { kernel, tolerance, .. } = *params;
    let matrix = &*rows.matrix;
    let mut dual = DualProblem::new(params, rows, sides);
    let mut steps_left = (100 * rows.ids.len()).max(10_000_000);
    if dual.len() <= WORKING_SET_SIZE {
        take_steps(&mut dual, kernel, matrix, tolerance, &mut steps_left);
    }

    let mut cached_columns = HashMap::<usize, Vec<f32>>::new();
    let mut working_set = Vec::new();
    loop {
        let test = dual.stopping_test();
        let converged = test.violation() < tolerance;
        if converged || steps_left == 0 {
            return BinarySvm::new(izip!(dual.ids, dual.coefficients), test.bias(), converged);
        }
        working_set = dual.next_working_set(&working_set);
        let mut subproblem = dual.restricted_to(&working_set);
        // The other rows are still far from their optimum, so a rough solution is enough.
        let goal = tolerance.max(test.violation() / 10.0);
        take_steps(&mut subproblem, kernel, matrix, goal, &mut steps_left);

        for (&row, &coefficient) in izip!(&working_set, &subproblem.coefficients) {
            let change = coefficient - dual.coefficients[row];
            dual.coefficients[row] = coefficient;
            if change == 0.0 {
                continue;
            }
            dual.residuals[row] -= change * dual.softness[row];
            if cached_columns.len() * dual.len() > MAX_CACHED_VALUES {
                // Free coefficients are the likeliest to move again. Keep an arbitrary half of
                // those.
                cached_columns.retain(|&row, _| dual.is_free(row) && row % 2 == steps_left % 2);
            }
            let column = cached_columns
                .entry(row)
                .or_insert_with(|| kernel.column(matrix.row(dual.ids[row]), matrix, &dual.ids));
            for (residual, &kernel_value) in izip!(&mut dual.residuals, &*column) {
                *residual -= change * f64::from(kernel_value);
            }
        }
    }
}

/// The dual problem with its current solution, for all rows or for a working set. Each field has
/// one value for each row.
#[derive(Default)]
struct DualProblem {
    /// The rows' ids in the matrix.
    ids: Vec<u32>,
    coefficients: Vec<f64>,
    lower_bounds: Vec<f64>,
    upper_bounds: Vec<f64>,
    /// The row's side (+1 or −1), less its decision value without the bias. This is the gradient of
    /// the dual objective.
    residuals: Vec<f64>,
    /// What the squared hinge adds to the kernel of the row with itself, which is 1 / 2C. That is
    /// all that sets this loss apart, beside the bounds. It is 0 for the hinge.
    softness: Vec<f64>,
    /// The kernel of the row with itself, plus its softness.
    diagonal: Vec<f64>,
}

impl DualProblem {
    /// Starts with all coefficients at zero. Equal rows of one side and one cost become one row,
    /// whose cost is the sum of theirs.
    fn new(params: &BinaryParams, rows: &Rows, sides: &Sides) -> Self {
        let first_equal = rows.matrix.first_equal_rows();
        let ids = rows.ids.iter().map(|&id| first_equal[id as usize]);
        let mut dual = Self::default();
        let rows_in_order = izip!(ids, &sides.is_positive, &sides.costs)
            .sorted_unstable_by(|a, b| a.partial_cmp(b).expect("costs are numbers"));
        for (count, (id, &is_positive, cost)) in rows_in_order.dedup_with_count() {
            let cost = count as f64 * cost;
            let (bound, softness) = match params.loss {
                Loss::Hinge => (cost, 0.0),
                Loss::SquaredHinge => (f64::INFINITY, 0.5 / cost),
            };
            dual.ids.push(id);
            dual.coefficients.push(0.0);
            dual.lower_bounds.push(if is_positive { 0.0 } else { -bound });
            dual.upper_bounds.push(if is_positive { bound } else { 0.0 });
            dual.residuals.push(if is_positive { 1.0 } else { -1.0 });
            dual.softness.push(softness);
            dual.diagonal.push(f64::from(params.kernel.diagonal(rows.matrix.row(id))) + softness);
        }
        dual
    }

    fn len(&self) -> usize {
        self.ids.len()
    }

    /// The problem over these `rows`, with every other coefficient held fixed.
    fn restricted_to(&self, rows: &[usize]) -> Self {
        fn pick<T: Copy>(all: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().map(|&row| all[row]).collect()
        }
        Self {
            ids: pick(&self.ids, rows),
            coefficients: pick(&self.coefficients, rows),
            lower_bounds: pick(&self.lower_bounds, rows),
            upper_bounds: pick(&self.upper_bounds, rows),
            residuals: pick(&self.residuals, rows),
            softness: pick(&self.softness, rows),
            diagonal: pick(&self.diagonal, rows),
        }
    }

    #[inline]
    fn can_rise(&self, row: usize) -> bool {
        self.coefficients[row] < self.upper_bounds[row]
    }

    #[inline]
    fn can_fall(&self, row: usize) -> bool {
        self.coefficients[row] > self.lower_bounds[row]
    }

    fn is_free(&self, row: usize) -> bool {
        self.can_rise(row) && self.can_fall(row)
    }

    /// What added to the row's residual gives its [`BiasRange`]: zero at an end that the row sets,
    /// and an infinity at one that it does not.
    #[inline]
    fn bias_range_offsets(&self, row: usize) -> BiasRange {
        BiasRange {
            min: if self.can_rise(row) { 0.0 } else { f64::NEG_INFINITY },
            max: if self.can_fall(row) { 0.0 } else { f64::INFINITY },
        }
    }

    fn stopping_test(&self) -> StoppingTest {
        let mut test = StoppingTest::new();
        for (row, &residual) in self.residuals.iter().enumerate() {
            test.add(BiasRange {
                min: if self.can_rise(row) { residual } else { f64::NEG_INFINITY },
                max: if self.can_fall(row) { residual } else { f64::INFINITY },
            });
        }
        test
    }

    /// Chooses the rows that most want to rise and to fall. Up to half of the set is taken from the
    /// free rows of the `last` set instead, so that successive sets do not undo each other.
    fn next_working_set(&self, last: &[usize]) -> Vec<usize> {
        let still_free = last.iter().copied().filter(|&row| self.is_free(row));
        let mut set = still_free.take(WORKING_SET_SIZE / 2).collect_vec();
        let per_direction = (WORKING_SET_SIZE - set.len()) / 2;
        let risers = (0..self.len()).filter(|&row| self.can_rise(row));
        set.extend(rows_of_least_key(risers.map(|row| (-self.residuals[row], row)), per_direction));
        let fallers = (0..self.len()).filter(|&row| self.can_fall(row));
        set.extend(rows_of_least_key(fallers.map(|row| (self.residuals[row], row)), per_direction));
        // The newest rows go first, so that they are the ones that the next set keeps.
        set.into_iter().rev().unique().collect()
    }
}

/// Given rows that each follow a key, returns the `count` rows whose keys are least.
fn rows_of_least_key(
    keyed_rows: impl Iterator<Item = (f64, usize)>,
    count: usize,
) -> impl Iterator<Item = usize> {
    keyed_rows.k_smallest_relaxed_by(count, |(a, _), (b, _)| a.total_cmp(b)).map(|(_, row)| row)
}

/// Takes steps until `dual` is solved to `tolerance`, or no steps are left.
///
/// The loops over rows have no branches, so that they are vectorised. Where one would skip the rows
/// that cannot rise or fall, it instead adds an offset that is infinite for those.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn take_steps(
    dual: &mut DualProblem,
    kernel: Kernel,
    matrix: &Matrix,
    tolerance: f64,
    steps_left: &mut usize,
) {
    let size = dual.len();
    // A column of the kernel matrix stays empty until it is first needed.
    let mut columns = vec![Vec::new(); size];
    let compute_column = |column: &mut Vec<f32>, ids: &[u32], row: usize| {
        if column.is_empty() {
            *column = kernel.column(matrix.row(ids[row]), matrix, ids);
        }
    };
    let mut min_offsets = (0..size).map(|row| dual.bias_range_offsets(row).min).collect_vec();
    let mut max_offsets = (0..size).map(|row| dual.bias_range_offsets(row).max).collect_vec();
    let mut scores = vec![f64::NEG_INFINITY; size.next_multiple_of(LANES)];

    while *steps_left > 0 {
        // The stopping test. The row that demands the greatest bias is the one to rise.
        for (score, residual, offset) in izip!(&mut scores, &dual.residuals, &max_offsets) {
            *score = -residual - offset;
        }
        let max_bias = -maximum(&scores);
        for (score, residual, offset) in izip!(&mut scores, &dual.residuals, &min_offsets) {
            *score = residual + offset;
        }
        let (rising, min_bias) = argmax(&scores);
        if min_bias - max_bias < tolerance {
            return;
        }
        *steps_left -= 1;

        // Along a pair's direction the objective is a parabola, whose peak is slope² / curvature
        // (halved) above the present point. The partner with the highest peak is the one to fall.
        compute_column(&mut columns[rising], &dual.ids, rising);
        let rising_diagonal = dual.diagonal[rising];
        let curvature = |diagonal: f64, kernel_value: f32| {
            let curvature = rising_diagonal + diagonal - 2.0 * f64::from(kernel_value);
            fast_max(curvature, MIN_CURVATURE)
        };
        for (score, residual, offset, &diagonal, &kernel_value) in
            izip!(&mut scores, &dual.residuals, &max_offsets, &dual.diagonal, &columns[rising])
        {
            let slope = fast_max(min_bias - residual - offset, 0.0);
            *score = slope * slope / curvature(diagonal, kernel_value);
        }
        let (falling, _) = argmax(&scores);
        compute_column(&mut columns[falling], &dual.ids, falling);

        // Step to the peak, or to the first bound. A coefficient that reaches its bound is set to
        // exactly that, whatever the rounding.
        let slope = min_bias - dual.residuals[falling];
        let step_to_peak = slope / curvature(dual.diagonal[falling], columns[rising][falling]);
        let room_to_rise = dual.upper_bounds[rising] - dual.coefficients[rising];
        let room_to_fall = dual.coefficients[falling] - dual.lower_bounds[falling];
        let step = step_to_peak.min(room_to_rise).min(room_to_fall);
        dual.coefficients[rising] = match step < room_to_rise {
            true => dual.coefficients[rising] + step,
            false => dual.upper_bounds[rising],
        };
        dual.coefficients[falling] = match step < room_to_fall {
            true => dual.coefficients[falling] - step,
            false => dual.lower_bounds[falling],
        };
        for row in [rising, falling] {
            let offsets = dual.bias_range_offsets(row);
            min_offsets[row] = offsets.min;
            max_offsets[row] = offsets.max;
        }
        for (residual, &with_rising, &with_falling) in
            izip!(&mut dual.residuals, &columns[rising], &columns[falling])
        {
            *residual -= step * (f64::from(with_rising) - f64::from(with_falling));
        }
        dual.residuals[rising] -= step * dual.softness[rising];
        dual.residuals[falling] += step * dual.softness[falling];
    }
}

/// The greater of two values, in one instruction. `f64::max` takes several, to handle NaN.
#[inline(always)]
fn fast_max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The greatest of `scores`, whose number must be a multiple of [`LANES`].
#[inline(always)]
fn maximum(scores: &[f64]) -> f64 {
    let (chunks, _) = scores.as_chunks::<LANES>();
    let mut lanes = [f64::NEG_INFINITY; LANES];
    for chunk in chunks {
        izip!(&mut lanes, chunk).for_each(|(lane, &score)| *lane = fast_max(*lane, score));
    }
    lanes.into_iter().fold(f64::NEG_INFINITY, fast_max)
}

/// The position and value of the first of the greatest `scores`.
#[inline(always)]
fn argmax(scores: &[f64]) -> (usize, f64) {
    let max = maximum(scores);
    // Whole chunks are tested without an early exit, so that the test is vectorised.
    let has_max =
        |chunk: &[f64; LANES]| chunk.iter().fold(false, |has, &score| has | (score == max));
    let (chunks, _) = scores.as_chunks::<LANES>();
    let start = chunks.iter().position(has_max).unwrap_or(0) * LANES;
    (start + scores[start..].iter().position(|&score| score == max).unwrap_or(0), max)
}
