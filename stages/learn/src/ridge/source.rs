//! Reads parts of rows of any features as dense floats, without holding the rows in memory.

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, izip};
use pipe_data::{Features, Shape, StoredRow};
use rayon::prelude::*;

use crate::dataset::{Dataset, Targets};
use crate::matrix::Matrix;
use crate::rows::Rows;
use crate::tensors::Tensors;
use crate::vocabulary::{Vocabulary, VocabularyOptions, Weighting};

/// Where the rows of one model come from. A row's number is that in the features.
pub enum Source<'a> {
    /// Dense features, which are read from their file.
    File(&'a Features),
    /// Rows that are in memory, as words are: they are few for each row, and are read through a
    /// vocabulary.
    Memory { matrix: Matrix, vocabulary: Option<Vocabulary> },
}

impl<'a> Source<'a> {
    /// Fits a vocabulary to the `training_rows`, if the features are words.
    pub fn fit(
        features: &'a Features,
        training_rows: &[u32],
        weighting: Weighting,
    ) -> Result<Self> {
        let Shape::Words { numbers, .. } = features.shape else { return Ok(Self::File(features)) };
        let options = VocabularyOptions {
            numeric_columns: numbers,
            weighting,
            words_per_class: None,
            uses_labels: false,
            counts_unknown: false,
        };
        let all = all_rows(features)?;
        let training = all.subset(training_rows.iter().map(|&row| row as usize));
        let one_class = Targets::new(vec![0; training_rows.len()], 1);
        let vocabulary = Vocabulary::fit(&options, &Dataset::new(training, one_class));
        ensure!(!vocabulary.feature_columns.is_empty(), "the training rows have no words");
        Ok(Self::Memory { matrix: vocabulary.apply(&all), vocabulary: Some(vocabulary) })
    }

    /// Adds to a model's tensors what is needed to read other features in the same way.
    pub fn store(&self, tensors: &mut Tensors, shape: &Shape) {
        tensors.put_index("width", self.width());
        if let (Self::Memory { vocabulary: Some(vocabulary), .. }, Shape::Words { columns, .. }) =
            (self, shape)
        {
            vocabulary.store(tensors, columns);
        }
    }

    /// Reads `features` as the model with these `tensors` read its own.
    pub fn restore(features: &'a Features, tensors: &Tensors) -> Result<Self> {
        if let Shape::Words { columns, numbers, .. } = &features.shape {
            let vocabulary = Vocabulary::restore(tensors, columns, *numbers)?;
            let matrix = vocabulary.apply(&all_rows(features)?);
            return Ok(Self::Memory { matrix, vocabulary: Some(vocabulary) });
        }
        let (expected, given) = (tensors.index("width")?, features.shape.width());
        ensure!(expected == given, "`features` has {given} columns, and the model read {expected}");
        Ok(Self::File(features))
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        match self {
            Self::File(features) => features.shape.width(),
            Self::Memory { matrix, .. } => matrix.width(),
        }
    }

    /// Whether the values are stored as bytes, as Rocket's are.
    pub fn is_bytes(&self) -> bool {
        matches!(self, Self::File(features) if matches!(features.stored_row(0), StoredRow::Bytes(_)))
    }

    /// Fails if one of these `rows` has a value that is infinite or not a number.
    pub fn ensure_finite(&self, rows: &[u32]) -> Result<()> {
        // A matrix was checked when it was read.
        let Self::File(features) = self else { return Ok(()) };
        let is_finite = |row: u32| match features.stored_row(row as usize) {
            StoredRow::Floats(values) => values.iter().all(|value| value.is_finite()),
            StoredRow::Bytes(_) => true,
        };
        if let Some(&row) = rows.par_iter().find_first(|&&row| !is_finite(row)) {
            bail!("a feature of {} is not a number", features.samples[row as usize].id);
        }
        Ok(())
    }

    /// Writes into `values` those of `row` in these `columns`, which are in rising order.
    #[inline(always)]
    pub fn read(&self, row: u32, columns: &[u32], values: &mut [f32]) {
        match self {
            Self::File(features) => match features.stored_row(row as usize) {
                StoredRow::Floats(stored) => gather(&stored, columns, values),
                StoredRow::Bytes(stored) => gather(stored, columns, values),
            },
            Self::Memory { matrix, .. } => {
                values.fill(0.0);
                for (column, value) in matrix.row(row).entries() {
                    if let Ok(index) = columns.binary_search(&(column as u32)) {
                        values[index] = value;
                    }
                }
            }
        }
    }
}

fn all_rows(features: &Features) -> Result<Rows> {
    Ok(Rows::all(Matrix::read(features, &(0..features.samples.len()).collect_vec())?))
}

/// Picks some `columns` of a `stored` row, which may lack the zeros at its end.
#[inline(always)]
fn gather<T: Copy + Into<f32>>(stored: &[T], columns: &[u32], values: &mut [f32]) {
    let (first, last) = (columns[0] as usize, columns[columns.len() - 1] as usize);
    match stored.get(first..=last) {
        Some(run) if run.len() == columns.len() => {
            for (value, &stored) in izip!(values, run) {
                *value = stored.into();
            }
        }
        _ => {
            for (value, &column) in izip!(values, columns) {
                *value = stored.get(column as usize).map_or(0.0, |&stored| stored.into());
            }
        }
    }
}
