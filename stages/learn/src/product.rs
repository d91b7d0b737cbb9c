//! Rows times a matrix of weights, which has some for each of their columns.

use std::ops::Range;

use itertools::izip;
use linfa::dataset::Records;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use crate::rows::Rows;

/// So many rows and their products stay in a core's cache.
pub const BLOCK: usize = 256;

/// Some successive rows.
pub struct Block<'a> {
    rows: &'a Rows,
    span: Range<usize>,
    dense: Option<Array2<f64>>,
}

impl<'a> Block<'a> {
    pub fn new(rows: &'a Rows, span: Range<usize>) -> Self {
        let dense = (!rows.matrix.is_sparse()).then(|| {
            let mut values = Vec::with_capacity(span.len() * rows.nfeatures());
            span.clone().for_each(|row| {
                values.extend(rows.get(row).values.iter().map(|&own| f64::from(own)))
            });
            Array2::from_shape_vec((span.len(), rows.nfeatures()), values)
                .expect("its rows are whole")
        });
        Self { rows, span, dense }
    }

    /// Adds each row's products to the first of its part of `sums`.
    pub fn multiply(&self, weights: &[f64], sums: &mut [f64]) {
        let (count, width) = (weights.len() / self.rows.nfeatures(), sums.len() / self.span.len());
        let Some(dense) = &self.dense else {
            for (row, sums) in izip!(self.span.clone(), sums.chunks_mut(width)) {
                for (column, value) in self.rows.get(row).entries() {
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

    /// The other way round: adds to the weights' `gradient` its share of that of `sums`.
    pub fn multiply_back(&self, sums: &[f64], gradient: &mut [f64]) {
        let (count, width) = (gradient.len() / self.rows.nfeatures(), sums.len() / self.span.len());
        let Some(dense) = &self.dense else {
            for (row, sums) in izip!(self.span.clone(), sums.chunks(width)) {
                for (column, value) in self.rows.get(row).entries() {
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

fn add(sums: &mut [f64], terms: &[f64], factor: f32) {
    izip!(sums, terms).for_each(|(sum, term)| *sum += term * f64::from(factor));
}

fn matrix(values: &[f64], width: usize) -> ArrayView2<'_, f64> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("its rows are whole")
}

fn matrix_mut(values: &mut [f64], width: usize) -> ArrayViewMut2<'_, f64> {
    ArrayViewMut2::from_shape((values.len() / width, width), values).expect("its rows are whole")
}
