//! Rows times a matrix of weights, which has some for each of their columns.

use std::ops::Range;

use itertools::izip;
use linfa::dataset::Records;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};
use rayon::prelude::*;

use crate::rows::Rows;

/// So many rows and their products stay in a core's cache.
const BLOCK: usize = 256;

/// Fixed, so that sums over all rows do not depend on the threads.
const PARTS: usize = 8;

/// Some successive rows.
pub struct Block<'a> {
    rows: &'a Rows,
    pub span: Range<usize>,
    is_squared: bool,
    dense: Option<Array2<f64>>,
}

/// What `work` makes of each block, row after row.
pub fn map<T: Send>(rows: &Rows, work: impl Fn(Block) -> Vec<T> + Sync) -> Vec<T> {
    let starts = (0..rows.nsamples()).into_par_iter().step_by(BLOCK);
    starts.flat_map_iter(|start| work(Block::at(rows, start, rows.nsamples()))).collect()
}

/// The total of so many sums, to which `add` adds each block's terms.
pub fn sum(rows: &Rows, size: usize, add: impl Fn(Block, &mut [f64]) + Sync) -> Vec<f64> {
    // Each part has sums of its own, which for words are as large as all the work.
    let count = rows.nsamples();
    let length = if rows.matrix.is_sparse() { count } else { count.div_ceil(PARTS) };
    let parts = (0..count).into_par_iter().step_by(length).map(|first| {
        let (mut sums, end) = (vec![0.0; size], count.min(first + length));
        (first..end).step_by(BLOCK).for_each(|start| add(Block::at(rows, start, end), &mut sums));
        sums
    });
    let total = parts.collect::<Vec<_>>().into_iter().reduce(|mut total, part| {
        izip!(&mut total, part).for_each(|(sum, term)| *sum += term);
        total
    });
    total.expect("there are rows")
}

impl<'a> Block<'a> {
    fn at(rows: &'a Rows, start: usize, end: usize) -> Self {
        let span = start..end.min(start + BLOCK);
        let dense = (!rows.matrix.is_sparse()).then(|| {
            let mut values = Vec::with_capacity(span.len() * rows.nfeatures());
            for row in span.clone() {
                values.extend(rows.get(row).values.iter().map(|&own| f64::from(own)));
            }
            Array2::from_shape_vec((span.len(), rows.nfeatures()), values)
                .expect("its rows are whole")
        });
        Self { rows, span, is_squared: false, dense }
    }

    /// With the square of each value.
    pub fn squared(&self) -> Self {
        let dense = self.dense.as_ref().map(|own| own * own);
        Self { rows: self.rows, span: self.span.clone(), is_squared: true, dense }
    }

    fn entries(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.rows.get(row).entries().map(|(column, own)| (column, f64::from(own)));
        entries.map(|(column, own)| (column, if self.is_squared { own * own } else { own }))
    }

    /// Adds each row's products to the first of its part of `sums`.
    pub fn multiply(&self, weights: &[f64], sums: &mut [f64]) {
        let (count, width) = (weights.len() / self.rows.nfeatures(), sums.len() / self.span.len());
        let Some(dense) = &self.dense else {
            for (row, sums) in izip!(self.span.clone(), sums.chunks_mut(width)) {
                for (column, value) in self.entries(row) {
                    add(sums, &weights[column * count..][..count], value);
                }
            }
            return;
        };
        let mut sums = matrix_mut(sums, width);
        general_mat_mul(
            1.0,
            dense,
            &matrix(weights, count),
            1.0,
            &mut sums.slice_mut(s![.., ..count]),
        );
    }

    /// Adds the product of each two columns to `sums`, after `means` are taken off. Rows must be dense.
    pub fn multiply_columns(&self, means: &[f64], sums: &mut [f64]) {
        let centred =
            self.dense.as_ref().expect("its rows are dense") - &matrix(means, means.len());
        general_mat_mul(1.0, &centred.t(), &centred, 1.0, &mut matrix_mut(sums, means.len()));
    }

    /// The reverse of [`Self::multiply`]: adds to the weights' `gradient` its share of that of `sums`.
    pub fn multiply_back(&self, sums: &[f64], gradient: &mut [f64]) {
        let (count, width) = (gradient.len() / self.rows.nfeatures(), sums.len() / self.span.len());
        let Some(dense) = &self.dense else {
            for (row, sums) in izip!(self.span.clone(), sums.chunks(width)) {
                for (column, value) in self.entries(row) {
                    add(&mut gradient[column * count..][..count], sums, value);
                }
            }
            return;
        };
        let sums = matrix(sums, width);
        general_mat_mul(
            1.0,
            &dense.t(),
            &sums.slice(s![.., ..count]),
            1.0,
            &mut matrix_mut(gradient, count),
        );
    }
}

fn add(sums: &mut [f64], terms: &[f64], factor: f64) {
    izip!(sums, terms).for_each(|(sum, term)| *sum += term * factor);
}

pub fn matrix(values: &[f64], width: usize) -> ArrayView2<'_, f64> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("its rows are whole")
}

fn matrix_mut(values: &mut [f64], width: usize) -> ArrayViewMut2<'_, f64> {
    ArrayViewMut2::from_shape((values.len() / width, width), values).expect("its rows are whole")
}
