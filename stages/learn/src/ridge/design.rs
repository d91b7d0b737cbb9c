//! The design matrix: the chosen columns of the features, centred, weighted and rounded.
//!
//! Ridge regression does not change if all columns are scaled alike, since the penalty follows the
//! rows' length. So they are scaled until the training rows just fit the whole numbers that the
//! Gram matrix is computed from. Every product reads those same rounded values, which makes the
//! model the exact solution for them.

use std::ops::Range;

use anyhow::Result;
use itertools::{Itertools, izip};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, Axis, s};
use pipe_simd::product::MAX_WHOLE_NUMBER;
use rayon::prelude::*;

use super::source::Source;
use super::statistics::ColumnStatistics;
use crate::tensors::{Stored, Tensors};

/// Where all columns share a unit, this share of their mean deviation is added to each one's. A
/// column that hardly varies is then not magnified into noise.
const DEVIATION_FLOOR: f64 = 0.1;

/// The size of the pieces in which products read the matrix. One fits in a core's cache.
const BLOCK_ROWS: usize = 256;
const BLOCK_COLUMNS: usize = 512;

/// How to fit a [`Design`].
pub struct Options {
    pub fisher_power: f64,
    /// Keeps only this many columns, by their Fisher scores.
    pub max_columns: Option<usize>,
    /// Whether all columns are in one unit, so that their deviations can be compared.
    pub shares_unit: bool,
}

/// Turns a row of features into a row of the design matrix.
pub struct Design {
    /// The columns of the features that are kept, in rising order.
    columns: Vec<u32>,
    /// A value becomes `(value - mean) * factor`, rounded, with those of its column.
    means: Vec<f32>,
    factors: Vec<f32>,
}

impl Design {
    pub fn fit(statistics: &[ColumnStatistics], options: &Options) -> Self {
        let mut columns = (0..statistics.len() as u32).collect_vec();
        let of = |&column: &u32| &statistics[column as usize];
        if let Some(max_columns) = options.max_columns {
            columns.sort_by(|a, b| of(b).fisher_score.total_cmp(&of(a).fisher_score));
            columns.truncate(max_columns);
            columns.sort_unstable();
        }

        let deviation_sum: f64 = statistics.iter().map(|column| column.deviation).sum();
        let mean_deviation = deviation_sum / statistics.len() as f64;
        let floor = if options.shares_unit { DEVIATION_FLOOR * mean_deviation } else { 0.0 };
        let weight_of = |column: &ColumnStatistics| match column.deviation {
            0.0 => 0.0,
            deviation => libm::pow(column.fisher_score, options.fisher_power) / (deviation + floor),
        };
        let kept = columns.iter().map(of).collect_vec();
        let weights = kept.iter().map(|column| weight_of(column)).collect_vec();

        // A mean in 32 bits is a little off, and so may lie further from a value.
        let means = kept.iter().map(|column| column.mean as f32).collect_vec();
        let mut reach = 0.0;
        for (column, weight, &mean) in izip!(&kept, &weights, &means) {
            reach =
                f64::max(reach, weight * (column.reach + (column.mean - f64::from(mean)).abs()));
        }
        let scale = if reach > 0.0 { f64::from(MAX_WHOLE_NUMBER) / reach } else { 0.0 };
        let factors =
            weights.iter().map(|weight| ((weight * scale) as f32).min(f32::MAX)).collect();
        Self { columns, means, factors }
    }

    /// The number of columns that are kept.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The design matrix of these `rows` of a `source`.
    pub fn rows<'a>(&'a self, source: &'a Source, rows: &'a [u32]) -> DesignMatrix<'a> {
        DesignMatrix { design: self, source, rows }
    }
}

impl Stored for Design {
    fn store(&self, tensors: &mut Tensors) {
        tensors.put("columns", &self.columns);
        tensors.put("columns.means", &self.means);
        tensors.put("columns.factors", &self.factors);
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        Ok(Self {
            columns: tensors.get("columns"),
            means: tensors.get("columns.means"),
            factors: tensors.get("columns.factors"),
        })
    }
}

/// Some rows of the design matrix, which are computed whenever they are read.
#[derive(Clone, Copy)]
pub struct DesignMatrix<'a> {
    pub design: &'a Design,
    pub source: &'a Source<'a>,
    /// The row of the source at each position.
    pub rows: &'a [u32],
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn read_row(matrix: &DesignMatrix, position: usize, columns: Range<usize>, values: &mut [f32]) {
    let DesignMatrix { design, source, rows } = matrix;
    source.read(rows[position], &design.columns[columns.clone()], values);
    let (means, factors) = (&design.means[columns.clone()], &design.factors[columns]);
    for (value, mean, factor) in izip!(values, means, factors) {
        *value = ((*value - mean) * factor).round_ties_even();
    }
}

impl DesignMatrix<'_> {
    pub fn height(&self) -> usize {
        self.rows.len()
    }

    pub fn width(&self) -> usize {
        self.design.width()
    }

    /// Writes some `columns` of the row at this `position` into the start of `values`.
    pub fn read(&self, position: usize, columns: Range<usize>, values: &mut [f32]) {
        let values = &mut values[..columns.len()];
        read_row(self, position, columns, values);
    }

    /// A copy of the rows at these `positions`, in these `columns`.
    pub fn block(&self, positions: Range<usize>, columns: Range<usize>) -> Array2<f32> {
        let mut block = Array2::zeros((positions.len(), columns.len()));
        for (position, mut row) in izip!(positions, block.rows_mut()) {
            self.read(position, columns.clone(), row.as_slice_mut().expect("a row is contiguous"));
        }
        block
    }

    /// The matrix times `weights`, on one thread.
    pub fn times(&self, weights: ArrayView2<f32>) -> Array2<f32> {
        let mut product = Array2::zeros((self.height(), weights.ncols()));
        for columns in ranges(self.width(), BLOCK_COLUMNS) {
            let block = self.block(0..self.height(), columns.clone());
            general_mat_mul(1.0, &block, &weights.slice(s![columns, ..]), 1.0, &mut product);
        }
        product
    }

    /// The transposed matrix times another, which has `outputs` columns. `other_rows` gives that
    /// one's rows at some positions.
    pub fn transposed_times(
        &self,
        outputs: usize,
        other_rows: impl Fn(Range<usize>) -> Array2<f32>,
    ) -> Array2<f32> {
        let mut product = Array2::zeros((self.width(), outputs));
        let strips = product.axis_chunks_iter_mut(Axis(0), BLOCK_COLUMNS);
        let mut strips = izip!(ranges(self.width(), BLOCK_COLUMNS), strips).collect_vec();
        for positions in ranges(self.height(), BLOCK_ROWS) {
            let other = other_rows(positions.clone());
            strips.par_iter_mut().for_each(|(columns, strip)| {
                let block = self.block(positions.clone(), columns.clone());
                general_mat_mul(1.0, &block.t(), &other, 1.0, strip);
            });
        }
        product
    }
}

/// Divides the numbers below `count` into ranges of this `length`, of which the last may be short.
pub fn ranges(count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(length).map(move |start| start..count.min(start + length))
}
