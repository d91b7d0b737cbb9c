//! Solves with a large positive definite matrix A, through its Cholesky factor: A = L Lᵀ.
//!
//! linfa-linalg factorises small squares on the diagonal, and ndarray's matrix product does all the
//! rest. This module only orders those calls, strip by strip, so that they run in parallel and give
//! the same bits on any number of threads.

use itertools::{Itertools, izip};
use linfa_linalg::cholesky::Cholesky as _;
use linfa_linalg::triangular::{SolveTriangularInplace, UPLO};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::triangle::Triangle;

/// The largest square that linfa-linalg is given, since it does not vectorise.
const SMALL_SQUARE: usize = 32;

/// How many rows of a strip, or how many right-hand sides, one thread takes at a time.
const TASK_SIZE: usize = 256;

/// The factor L. In the place of each square on its diagonal stands that square's inverse, which
/// turns every triangular solve into a product.
pub struct Cholesky(Triangle);

impl Cholesky {
    /// Factorises a `matrix` in place, or returns `None` if it is not positive definite.
    pub fn of(mut matrix: Triangle) -> Option<Self> {
        for number in 0..matrix.strips.len() {
            let (strip, later_strips) = matrix.strips[number..].split_first_mut()?;
            let width = strip.ncols();
            let (mut square, mut below) = strip.view_mut().split_at(Axis(0), width);
            square.assign(&inverse_factor(square.view())?);
            let parts = below.axis_chunks_iter_mut(Axis(0), TASK_SIZE).collect_vec();
            parts.into_par_iter().for_each(|mut part| part.assign(&part.dot(&square.t())));

            // What these columns account for is taken from all later ones.
            let later_strips = later_strips.par_iter_mut().with_max_len(1).enumerate();
            later_strips.for_each(|(index, later)| {
                let rows = below.slice(s![index * width.., ..]);
                let top = rows.slice(s![..later.ncols(), ..]);
                general_mat_mul(-1.0, &rows, &top.t(), 1.0, later);
            });
        }
        Some(Self(matrix))
    }

    /// Factorises a symmetric `square`, of which only the lower half is read.
    pub fn of_square(square: ArrayView2<f32>) -> Option<Self> {
        Self::of(Triangle::of(square, SMALL_SQUARE))
    }

    /// Replaces `values` with A⁻¹ `values`.
    pub fn solve(&self, values: &mut Array2<f32>) {
        self.solve_lower(values);
        in_parallel(values, |part| self.substitute_backward(part));
    }

    /// Replaces `values` with L⁻¹ `values`.
    pub fn solve_lower(&self, values: &mut Array2<f32>) {
        in_parallel(values, |part| self.substitute_forward(part));
    }

    fn substitute_forward(&self, mut values: ArrayViewMut2<f32>) {
        for (number, strip) in self.0.strips.iter().enumerate() {
            let (inverse, below) = strip.view().split_at(Axis(0), strip.ncols());
            let unsolved = values.slice_mut(s![number * self.0.strip_width.., ..]);
            let (mut top, mut rest) = unsolved.split_at(Axis(0), strip.ncols());
            // Leading zeros stay zeros, which saves most of the work on columns of the identity.
            if top.iter().any(|&value| value != 0.0) {
                top.assign(&inverse.dot(&top));
                general_mat_mul(-1.0, &below, &top, 1.0, &mut rest);
            }
        }
    }

    fn substitute_backward(&self, mut values: ArrayViewMut2<f32>) {
        for (number, strip) in izip!(0..self.0.strips.len(), &self.0.strips).rev() {
            let (inverse, below) = strip.view().split_at(Axis(0), strip.ncols());
            let from_strip = values.slice_mut(s![number * self.0.strip_width.., ..]);
            let (mut top, solved) = from_strip.split_at(Axis(0), strip.ncols());
            general_mat_mul(-1.0, &below.t(), &solved, 1.0, &mut top);
            top.assign(&inverse.t().dot(&top));
        }
    }
}

/// Applies `work` to groups of the columns of `values`, in parallel.
fn in_parallel(values: &mut Array2<f32>, work: impl Fn(ArrayViewMut2<f32>) + Sync + Send) {
    values.axis_chunks_iter_mut(Axis(1), TASK_SIZE).collect_vec().into_par_iter().for_each(work);
}

/// The inverse of the Cholesky factor of a `square`, if it has one.
fn inverse_factor(square: ArrayView2<f32>) -> Option<Array2<f32>> {
    let mut inverse = Array2::eye(square.ncols());
    if square.ncols() <= SMALL_SQUARE {
        square.cholesky().ok()?.solve_triangular_inplace(&mut inverse, UPLO::Lower).ok()?;
    } else {
        Cholesky::of_square(square)?.solve_lower(&mut inverse);
    }
    Some(inverse)
}
