//! A matrix of 32-bit values, stored row by row, either densely or by its nonzero entries.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use itertools::{Either, Itertools, izip};
use pipe_data::{Features, Shape};
use pipe_engine::machine;
use rustc_hash::FxHashMap;

use crate::tensors::{Stored, Tensors};

/// A matrix is stored sparse if fewer than one in this many of its values are nonzero.
const SPARSITY_THRESHOLD: usize = 8;

/// A dense matrix, or a sparse one in compressed sparse row (CSR) form.
///
/// It holds no NaN and no negative zero, so rows that are equal also have equal bits.
#[derive(Debug)]
pub struct Matrix {
    width: usize,
    /// Where each row starts in `values`, and then where the last one ends.
    row_starts: Vec<usize>,
    values: Vec<f32>,
    /// The column of each value, if the matrix is sparse.
    columns: Option<Vec<u32>>,
    /// The result of [`Self::first_equal_rows`], once it has been asked for.
    first_equal_rows: OnceLock<Vec<u32>>,
}

/// One row of a [`Matrix`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowView<'a> {
    /// The values of a dense row, or the nonzero values of a sparse one.
    pub values: &'a [f32],
    /// The column of each value in rising order, if the row is sparse.
    pub columns: Option<&'a [u32]>,
}

impl Matrix {
    /// A matrix with no rows yet.
    pub fn new(width: usize, is_sparse: bool) -> Self {
        Self {
            width,
            row_starts: vec![0],
            values: Vec::new(),
            columns: is_sparse.then(Vec::new),
            first_equal_rows: OnceLock::new(),
        }
    }

    /// Reads the features of these `samples`. Words, and values that are mostly zero, are stored
    /// sparse.
    pub fn read(features: &Features, samples: &[usize]) -> Result<Self> {
        let nonzeros_of = |&sample: &usize| count_nonzeros(&features.row(sample));
        let width = features.shape.width();
        let is_sparse = matches!(features.shape, Shape::Words { .. }) || {
            let nonzeros: usize = samples.iter().map(nonzeros_of).sum();
            samples.len() * width > SPARSITY_THRESHOLD * nonzeros
        };
        // Dense rows are held twice: as they are read, and as they are prepared for a problem.
        let dense_values = if is_sparse { 0 } else { 2 * samples.len() * width };
        let bytes = (dense_values * size_of::<f32>()) as f64;
        machine()
            .ensure_memory(bytes, "give the split fewer rows, or the features fewer columns")?;

        let mut matrix = Self::new(width, is_sparse);
        matrix.reserve(samples.len());
        for &sample in samples {
            let row = RowView { values: &features.row(sample), columns: features.columns(sample) };
            // Unlike `all`, a fold has no early exit and so is vectorised.
            let is_finite = row.values.iter().fold(true, |all, value| all & value.is_finite());
            ensure!(is_finite, "a feature of {} is not a number", features.samples[sample].id);
            matrix.push_row(row);
        }
        Ok(matrix)
    }

    /// Appends a row, given as columns in rising order with their values.
    pub fn push_entries(&mut self, entries: impl Iterator<Item = (usize, f32)>) {
        let start = self.values.len();
        let entries = entries.filter(|&(_, value)| value != 0.0);
        if let Some(columns) = &mut self.columns {
            for (column, value) in entries {
                columns.push(column as u32);
                self.values.push(value);
            }
        } else {
            self.values.resize(start + self.width, 0.0);
            entries.for_each(|(column, value)| self.values[start + column] = value);
        }
        self.row_starts.push(self.values.len());
    }

    /// Appends a dense or sparse row. A dense row that is too short is padded with zeros.
    pub fn push_row(&mut self, row: RowView) {
        if self.is_sparse() || row.columns.is_some() {
            return self.push_entries(row.entries());
        }
        // Adding zero turns a negative zero into a positive one.
        self.values.extend(row.values.iter().map(|value| value + 0.0));
        self.values.resize(self.row_starts.len() * self.width, 0.0);
        self.row_starts.push(self.values.len());
    }

    /// Makes room for this many more rows, if the matrix is dense.
    pub fn reserve(&mut self, rows: usize) {
        if !self.is_sparse() {
            self.values.reserve_exact(rows * self.width);
        }
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.row_starts.len() - 1
    }

    pub fn is_sparse(&self) -> bool {
        self.columns.is_some()
    }

    #[inline]
    pub fn row(&self, id: u32) -> RowView<'_> {
        let span = self.row_starts[id as usize]..self.row_starts[id as usize + 1];
        let columns = self.columns.as_ref().map(|columns| &columns[span.clone()]);
        RowView { values: &self.values[span], columns }
    }

    /// Every row, in order of id.
    pub fn rows(&self) -> impl Iterator<Item = RowView<'_>> {
        (0..self.len() as u32).map(|id| self.row(id))
    }

    /// For each row, the id of the first row that is equal to it. No row may be added afterwards.
    pub fn first_equal_rows(&self) -> &[u32] {
        self.first_equal_rows.get_or_init(|| {
            let mut first_ids = FxHashMap::default();
            self.rows().zip(0..).map(|(row, id)| *first_ids.entry(row).or_insert(id)).collect()
        })
    }
}

fn count_nonzeros(values: &[f32]) -> usize {
    values.iter().map(|&value| u32::from(value != 0.0)).sum::<u32>() as usize
}

impl Stored for Matrix {
    fn store(&self, tensors: &mut Tensors) {
        tensors.put_index("rows.width", self.width);
        for row in self.rows() {
            tensors.put_list("rows.values", row.values);
            if let Some(columns) = row.columns {
                tensors.put_list("rows.columns", columns);
            }
        }
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        let mut columns = tensors.lists("rows.columns").peekable();
        let is_sparse = columns.peek().is_some();
        let mut matrix = Self::new(tensors.index("rows.width")?, is_sparse);
        for values in tensors.lists("rows.values") {
            matrix.push_row(RowView { values: &values, columns: columns.next().as_deref() });
        }
        Ok(matrix)
    }
}

impl<'a> RowView<'a> {
    /// The column and value of each nonzero entry, in rising order of column.
    ///
    /// In a hot loop, consume this with `for_each`. That asks once whether the row is sparse, where
    /// a `for` loop asks at every entry.
    pub fn entries(self) -> impl Iterator<Item = (usize, f32)> + Clone + 'a {
        let values = self.values.iter().copied();
        match self.columns {
            Some(columns) => Either::Left(izip!(columns.iter().map(|&c| c as usize), values)),
            None => Either::Right(values.enumerate().filter(|&(_, value)| value != 0.0)),
        }
    }

    /// The value in this column.
    #[inline]
    pub fn get(self, column: u32) -> f32 {
        match self.columns {
            Some(columns) => columns.binary_search(&column).map_or(0.0, |at| self.values[at]),
            None => self.values[column as usize],
        }
    }

    /// The square of the Euclidean norm, summed in 64 bits.
    pub fn squared_norm(self) -> f64 {
        self.values.iter().map(|&value| f64::from(value).powi(2)).sum()
    }

    /// The dot product of two rows.
    #[inline(always)]
    pub fn dot(self, other: Self) -> f32 {
        self.sum_over_columns(other, |a, b| a * b)
    }

    /// The square of the Euclidean distance between two rows.
    #[inline(always)]
    pub fn squared_distance(self, other: Self) -> f32 {
        self.sum_over_columns(other, |a, b| (a - b) * (a - b))
    }

    /// The values of two rows side by side, for each column in which either is nonzero.
    #[inline(always)]
    pub fn nonzero_pairs(self, other: Self) -> impl Iterator<Item = (f32, f32)> {
        let merged = self.entries().merge_join_by(other.entries(), |(a, _), (b, _)| a.cmp(b));
        merged.map(|entries| entries.map_any(|(_, a)| a, |(_, b)| b).or_default())
    }

    /// The sum over all columns of `term` of the two rows' values. `term(0, 0)` must be zero.
    #[inline(always)]
    fn sum_over_columns(self, other: Self, term: impl Fn(f32, f32) -> f32) -> f32 {
        if self.columns.is_some() || other.columns.is_some() {
            return self.nonzero_pairs(other).map(|(a, b)| term(a, b)).sum();
        }
        // Independent partial sums can be vectorised, and give the same bits whether or not they
        // are.
        const LANES: usize = 8;
        let (our_chunks, our_rest) = self.values.as_chunks::<LANES>();
        let (their_chunks, their_rest) = other.values.as_chunks::<LANES>();
        let mut sums = [0.0; LANES];
        for (a, b) in our_chunks.iter().zip(their_chunks) {
            sums = std::array::from_fn(|lane| sums[lane] + term(a[lane], b[lane]));
        }
        let rest = our_rest.iter().zip(their_rest).map(|(&a, &b)| term(a, b));
        sums.into_iter().chain(rest).sum()
    }
}

// This and the hash of the bits are sound because a matrix holds no NaN and no negative zero.
impl Eq for RowView<'_> {}

impl Hash for RowView<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (bytemuck::cast_slice::<_, u32>(self.values), self.columns).hash(state);
    }
}
