//! The lower half of a symmetric matrix.

use ndarray::{Array2, ArrayView2, s};

use super::design::ranges;

/// A lower triangle, stored as strips of columns. That takes half the memory of a square, and each
/// strip is an ordinary matrix that one thread can work on.
pub struct Triangle {
    /// Each strip has the rows from its first column's diagonal entry down. It therefore starts
    /// with a square, whose entries above the diagonal mean nothing.
    pub strips: Vec<Array2<f32>>,
    /// The number of columns in each strip but the last.
    pub strip_width: usize,
}

impl Triangle {
    pub fn zeros(size: usize, strip_width: usize) -> Self {
        let strips = ranges(size, strip_width);
        let strips = strips.map(|columns| Array2::zeros((size - columns.start, columns.len())));
        Self { strips: strips.collect(), strip_width }
    }

    /// Copies the lower half of a `square`.
    pub fn of(square: ArrayView2<f32>, strip_width: usize) -> Self {
        let strips = ranges(square.ncols(), strip_width);
        let strips = strips.map(|columns| square.slice(s![columns.start.., columns]).to_owned());
        Self { strips: strips.collect(), strip_width }
    }

    /// The sum of the diagonal.
    pub fn trace(&self) -> f64 {
        let diagonal = self.strips.iter().flat_map(|strip| strip.diag());
        diagonal.map(|&entry| f64::from(entry)).sum()
    }

    pub fn add_to_diagonal(&mut self, amount: f32) {
        for strip in &mut self.strips {
            strip.diag_mut().mapv_inplace(|entry| entry + amount);
        }
    }

    pub fn add_to_all(&mut self, amount: f32) {
        for strip in &mut self.strips {
            *strip += amount;
        }
    }
}
