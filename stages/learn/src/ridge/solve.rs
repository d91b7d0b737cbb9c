//! Solves the regression, and finds the scores that rows would get if they were left out of it.
//!
//! With X the design matrix, Y the centred labels and λ the penalty, the weights are both
//! (XᵀX + λI)⁻¹ XᵀY, which is the *primal* form, and Xᵀ (XXᵀ + λI)⁻¹ Y, the *dual*. The form with
//! the smaller Gram matrix is used.
//!
//! The fitted values are HY, with the *hat matrix* H. If a set of rows were left out, their
//! residuals would grow from R to (I − H)⁻¹ R, where only those rows and columns of H are taken. So
//! leaving rows out needs no further fit. The columns' weights are not fitted again, however.

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::{Array2, Axis, s};
use pipe_engine::machine;
use pipe_simd::product::MAX_WHOLE_TERMS;

use super::cholesky::Cholesky;
use super::design::DesignMatrix;
use super::gram::{SLICES_AT_ONCE, Vectors, gram};
use super::held_out::{HeldOutScores, HeldOutSet, MAX_HELD_OUT_ROWS};
use super::labels::Labels;
use super::model::Linear;
use crate::learner::Progress;

/// The Gram matrix is rounded to 32 bits. That moves its eigenvalues by up to about this share of
/// its trace over the square root of its size, so a smaller penalty would be lost in the rounding.
const ROUNDING_ERROR: f64 = 4e-6;

/// The bytes that a fit needs, if its Gram matrix has this `size`.
pub fn memory(size: usize) -> f64 {
    let triangle = size_of::<f32>() * size / 2;
    let slices = size_of::<i16>() * SLICES_AT_ONCE * MAX_WHOLE_TERMS;
    let held_out = 3 * size_of::<f32>() * MAX_HELD_OUT_ROWS;
    let mapped_file = 256 << 20;
    (size * (triangle + slices.max(held_out)) + mapped_file) as f64
}

/// A solved regression.
pub struct Solved<'a> {
    pub linear: Linear,
    matrix: DesignMatrix<'a>,
    labels: &'a Labels,
    /// The factor of the Gram matrix with its penalty.
    factor: Cholesky,
    form: Form,
}

enum Form {
    Primal,
    Dual {
        /// (XXᵀ + λI)⁻¹ Y, which is the residuals over λ.
        coefficients: Array2<f32>,
    },
}

impl<'a> Solved<'a> {
    /// Fits `labels` to the rows of `matrix`. The penalty is `relative_penalty` times the mean
    /// squared length of a row.
    pub fn new(
        matrix: DesignMatrix<'a>,
        labels: &'a Labels,
        relative_penalty: f64,
        progress: Progress,
    ) -> Result<Self> {
        let size = matrix.height().min(matrix.width());
        machine().ensure_memory(memory(size), "lower `max_columns`")?;
        let vectors = if size < matrix.width() { Vectors::Rows } else { Vectors::Columns };
        let mut gram = gram(matrix, vectors, progress);

        // If no column varies, any penalty gives the same model, which has only its intercepts.
        let trace = gram.trace().max(1.0);
        let mean_squared_length = trace / matrix.height() as f64;
        let least_penalty = ROUNDING_ERROR * trace / (size as f64).sqrt();
        gram.add_to_diagonal(least_penalty.max(relative_penalty * mean_squared_length) as f32);

        // Centring has fitted the intercepts, but leaving rows out must fit them again. The dual
        // therefore gets a constant column, so large that the penalty hardly touches it.
        let squared_constant = mean_squared_length as f32;
        if vectors == Vectors::Rows {
            gram.add_to_all(squared_constant);
        }
        let factor = Cholesky::of(gram)
            .context("the features are too nearly collinear for this `penalty`; raise it")?;

        let class_count = labels.class_sizes.len();
        let mut intercepts = labels.shares();
        let (weights, form) = match vectors {
            Vectors::Rows => {
                let mut coefficients = labels.centred(0..matrix.height());
                factor.solve(&mut coefficients);
                intercepts.scaled_add(squared_constant, &coefficients.sum_axis(Axis(0)));
                let rows_at = |positions| coefficients.slice(s![positions, ..]).to_owned();
                (matrix.transposed_times(class_count, rows_at), Form::Dual { coefficients })
            }
            Vectors::Columns => {
                let mut weights = matrix.transposed_times(class_count, |at| labels.centred(at));
                factor.solve(&mut weights);
                (weights, Form::Primal)
            }
        };
        Ok(Self { linear: Linear { weights, intercepts }, matrix, labels, factor, form })
    }

    /// The scores that each set's scored rows get from a model without the whole set.
    pub fn held_out_scores(&self, sets: &[HeldOutSet]) -> Vec<HeldOutScores> {
        let positions = sets.iter().flat_map(|set| &set.positions).copied().collect_vec();
        let mut targets = Array2::zeros((positions.len(), self.labels.class_sizes.len()));
        for (mut target, &position) in izip!(targets.rows_mut(), &positions) {
            self.labels.of_row[position].iter().for_each(|&class| target[class] = 1.0);
        }

        // In the dual, I − H is λ (XXᵀ + λI)⁻¹, and λ cancels against that in the residuals. In the
        // primal, H is X (XᵀX + λI)⁻¹ Xᵀ and a part for the intercept. Either inverse is taken
        // between two `probes`: columns of the identity, or rows of X.
        let (mut probes, residuals) = match &self.form {
            Form::Dual { coefficients } => {
                let mut probes = Array2::zeros((self.matrix.height(), positions.len()));
                for (index, &position) in positions.iter().enumerate() {
                    probes[(position, index)] = 1.0;
                }
                (probes, coefficients.select(Axis(0), &positions))
            }
            Form::Primal => {
                let rows = positions.iter().map(|&at| self.matrix.rows[at]).collect_vec();
                let held_out = DesignMatrix { rows: &rows, ..self.matrix };
                let probes = held_out.block(0..rows.len(), 0..held_out.width()).reversed_axes();
                (probes, &targets - self.linear.scores(held_out))
            }
        };
        self.factor.solve_lower(&mut probes);

        let mut all_scores = Vec::new();
        let mut end = 0;
        for set in sets {
            let range = end..end + set.positions.len();
            end = range.end;
            let probes = probes.slice(s![.., range.clone()]);
            let mut system = probes.t().dot(&probes);
            if let Form::Primal = self.form {
                let intercept_part = (self.matrix.height() as f32).recip();
                system = Array2::eye(range.len()) - system - intercept_part;
            }
            // This fails only if the model cannot do without the set, which then has no scores.
            let Some(factor) = Cholesky::of_square(system.view()) else { continue };
            let mut residuals = residuals.slice(s![range.clone(), ..]).to_owned();
            factor.solve(&mut residuals);
            let scores = &targets.slice(s![range, ..]) - residuals;
            for (&position, scores) in izip!(&set.positions, scores.rows()) {
                if set.scored.contains(&position) {
                    all_scores.push(HeldOutScores { position, scores: scores.to_vec() });
                }
            }
        }
        all_scores
    }
}
