//! A selection of a matrix's rows, as the records of a linfa data set.

use std::sync::Arc;

use indexmap::IndexSet;
use linfa::dataset::Records;
use linfa::traits::PredictInplace;
use ndarray::Array2;
use pipe_data::Prediction;
use rustc_hash::FxBuildHasher;

use crate::matrix::{Matrix, RowView};

/// Some rows of a shared matrix, in any order and with any repeats. Selecting copies no values.
///
/// Throughout this crate, a row's *id* is its index in the matrix, and its *position* is its index
/// in a selection.
#[derive(Clone, Debug)]
pub struct Rows {
    pub matrix: Arc<Matrix>,
    /// The id of the row at each position.
    pub ids: Vec<u32>,
}

/// A model's prediction for each of some [`Rows`].
pub type RowPredictions = Vec<Prediction<'static>>;

/// Turns a prediction that ranks and scores indices into `classes` into one about those classes.
pub fn with_classes(mut prediction: Prediction<'static>, classes: &[u32]) -> Prediction<'static> {
    for ranked in prediction.ranking.to_mut() {
        *ranked = classes[*ranked as usize];
    }
    Prediction { scored_classes: classes.to_vec().into(), ..prediction }
}

impl Records for Rows {
    type Elem = f32;

    fn nsamples(&self) -> usize {
        self.ids.len()
    }

    fn nfeatures(&self) -> usize {
        self.matrix.width()
    }
}

impl Rows {
    /// Selects every row of `matrix`, in order.
    pub fn all(matrix: impl Into<Arc<Matrix>>) -> Self {
        let matrix = matrix.into();
        Self { ids: (0..matrix.len() as u32).collect(), matrix }
    }

    /// Keeps the first of each set of equal rows. Also returns, for each row of `self`, the
    /// position of its equal among the distinct rows.
    pub fn distinct(&self) -> (Self, Vec<u32>) {
        let first_equal = self.matrix.first_equal_rows();
        let mut ids = IndexSet::<_, FxBuildHasher>::default();
        let mut positions = Vec::with_capacity(self.ids.len());
        for &id in &self.ids {
            let (position, _) = ids.insert_full(first_equal[id as usize]);
            positions.push(position as u32);
        }
        (Self { matrix: self.matrix.clone(), ids: ids.into_iter().collect() }, positions)
    }

    /// The row at this position.
    pub fn get(&self, position: usize) -> RowView<'_> {
        self.matrix.row(self.ids[position])
    }

    /// The rows in order of position.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = RowView<'_>> + Clone {
        self.ids.iter().map(|&id| self.matrix.row(id))
    }

    /// Selects the rows at these positions.
    pub fn subset(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        let ids = positions.into_iter().map(|position| self.ids[position]).collect();
        Self { matrix: self.matrix.clone(), ids }
    }

    /// Transposes the rows: for each column, its nonzero values in order of position.
    pub fn nonzeros_by_column(&self) -> Vec<Vec<Nonzero>> {
        let mut columns = vec![Vec::new(); self.nfeatures()];
        for (position, row) in (0..).zip(self.iter()) {
            row.entries().for_each(|(column, value)| {
                columns[column].push(Nonzero { position, value });
            });
        }
        columns
    }

    /// Copies the rows into the dense array that linfa's solvers need.
    pub fn to_array(&self) -> Array2<f64> {
        let mut array = Array2::zeros((self.nsamples(), self.nfeatures()));
        for (position, row) in self.iter().enumerate() {
            for (column, value) in row.entries() {
                array[(position, column)] = value.into();
            }
        }
        array
    }

    /// The prediction of `model` for each row. Equal rows are predicted once.
    pub fn predict_with(
        &self,
        model: &impl PredictInplace<Self, RowPredictions>,
    ) -> RowPredictions {
        let (distinct, positions) = self.distinct();
        let mut predictions = model.default_target(&distinct);
        model.predict_inplace(&distinct, &mut predictions);
        if predictions.len() == positions.len() {
            return predictions;
        }
        positions.into_iter().map(|position| predictions[position as usize].clone()).collect()
    }
}

/// A nonzero value of a column, with the position of its row.
#[derive(Clone, Copy)]
pub struct Nonzero {
    pub position: u32,
    pub value: f32,
}

/// Implements linfa's `PredictInplace` for a model that has the method
/// `fn predict(&self, rows: &Rows) -> RowPredictions`.
macro_rules! impl_predict_inplace {
    ($model:ty) => {
        impl linfa::traits::PredictInplace<Rows, RowPredictions> for $model {
            fn predict_inplace(&self, rows: &Rows, predictions: &mut RowPredictions) {
                *predictions = self.predict(rows);
            }

            fn default_target(&self, _: &Rows) -> RowPredictions {
                RowPredictions::new()
            }
        }
    };
}
pub(crate) use impl_predict_inplace;
