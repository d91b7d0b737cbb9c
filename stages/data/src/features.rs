//! The numbers that an attack sees of each sample.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, UInt8Type, UInt32Type};
use arrow_array::{ArrowPrimitiveType, StringArray, UInt32Array};
use pipe_engine::{Artifact, Job, Recipe, Resolution};
use serde::{Deserialize, Serialize};

use crate::table_reader::TableReader;
use crate::table_writer::{Column, LONG_ROWS, SHORT_ROWS, TableWriter};
use crate::{Lineage, Name, Sample, SampleLayout, Samples, Shape};

const FILE: &str = "features.arrow";

/// The number of cells that Var-CNN, DF and RF read as published. No model chooses fewer.
pub const PUBLISHED_LENGTH: usize = 5000;

/// The number of cells that Laserbeak reads as published. No model chooses fewer of channels.
pub const PUBLISHED_CHANNEL_LENGTH: usize = 7000;

/// Tells a learner with `scale = "auto"` not to scale features whose columns share one unit, as
/// those of words and sequences do.
pub const NEEDS_NO_SCALE: Resolution = Resolution { param: "scale", value: "none" };

/// How much of each trace a sequence, or channels with a value for each cell, hold if their stage
/// was given no length. The model then chooses the length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Extent {
    /// The sequence holds each whole trace. The shape's length is that of the longest row.
    Whole,
    /// The data set cut its traces, and the shape's length is where it did.
    AsRecorded,
}

/// Which queries were sent under an obfuscator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obfuscation {
    /// If each query was joined with its decoys by OR, the number of rows that each became.
    pub parts: Option<usize>,
    /// Each user's name, and the user's rows from the obfuscator's start on.
    pub sent: Vec<(Name, Range<u32>)>,
}

/// What holds for all rows of some features.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeatureInfo {
    /// What the numbers mean.
    #[serde(flatten)]
    pub shape: Shape,
    /// How much of each trace is stored, for features whose length the model chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extent: Option<Extent>,
    /// How the queries were sent, for the features of an obfuscated log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obfuscation: Option<Obfuscation>,
}

impl From<Shape> for FeatureInfo {
    fn from(shape: Shape) -> Self {
        Self { shape, extent: None, obfuscation: None }
    }
}

#[derive(Serialize, Deserialize)]
struct FeaturesHeader {
    synthetic: bool,
    recipe: Recipe,
    #[serde(flatten)]
    info: FeatureInfo,
}

impl FeaturesHeader {
    fn new(job: &Job, synthetic: bool, info: impl Into<FeatureInfo>) -> Self {
        Self { synthetic, recipe: job.recipe().clone(), info: info.into() }
    }
}

/// A row of numbers for each sample.
#[derive(Debug)]
pub struct Features {
    /// The sample of each row.
    pub samples: Samples,
    /// What the numbers mean.
    pub shape: Shape,
    /// See [`FeatureInfo::extent`].
    pub extent: Option<Extent>,
    /// See [`FeatureInfo::obfuscation`].
    pub obfuscation: Option<Obfuscation>,
    /// How the features were made. `predict` refuses any that were made otherwise than the model's.
    pub recipe: Recipe,
    /// The number of channels, if each is stored only as long as its trace.
    ragged_channels: Option<usize>,
    table: Arc<TableReader>,
}

impl Artifact for Features {
    const NAME: &str = "features";

    fn open(folder: &Path) -> Result<Self> {
        let (table, FeaturesHeader { synthetic, recipe, info }) =
            TableReader::open(&folder.join(FILE))?;
        let FeatureInfo { shape, extent, obfuscation } = info;
        let shape = real_shape(shape, &recipe.kind);
        let samples = Samples::of(&table, synthetic);
        let ragged_channels = match (&shape, extent) {
            (Shape::Channels { channels, .. }, Some(_)) => Some(channels.len()),
            _ => None,
        };
        Ok(Self { samples, shape, extent, obfuscation, recipe, ragged_channels, table })
    }
}

/// The shape of features that a stage of this `kind` has `stored`. The first release stored the two
/// channels of a TAM as flat columns, with the same values in the same order.
fn real_shape(stored: Shape, kind: &str) -> Shape {
    match stored {
        Shape::Columns { columns } if kind == "features.tam" => {
            Shape::per_direction(columns.len() / 2)
        }
        shape => shape,
    }
}

/// Cuts or pads each of the `channels` that stand end to end in `values` to `length`.
fn resize_channels(values: &[f32], channels: usize, length: usize) -> Vec<f32> {
    let stored_length = values.len() / channels;
    let kept = stored_length.min(length);
    let mut resized = vec![0.0; channels * length];
    for (channel, padded) in resized.chunks_mut(length).enumerate() {
        padded[..kept].copy_from_slice(&values[channel * stored_length..][..kept]);
    }
    resized
}

impl Features {
    /// The values of one row, without a sequence's padding.
    pub fn row(&self, row: usize) -> Cow<'_, [f32]> {
        match self.stored_row(row) {
            StoredRow::Floats(values) => values,
            StoredRow::Bytes(values) => values.iter().map(|&value| f32::from(value)).collect(),
        }
    }

    /// Like [`Self::row`], but in the type that the file has. Only channels that need padding are
    /// copied.
    pub fn stored_row(&self, row: usize) -> StoredRow<'_> {
        let (items, range) = self.table.list("values", row);
        if let Some(channels) = self.ragged_channels {
            let values = &items.as_primitive::<Float32Type>().values()[range];
            return StoredRow::Floats(resize_channels(values, channels, self.length()).into());
        }
        let range = range.start..range.end.min(range.start + self.shape.width());
        match items.as_primitive_opt::<UInt8Type>() {
            Some(bytes) => StoredRow::Bytes(&bytes.values()[range]),
            None => StoredRow::Floats(items.as_primitive::<Float32Type>().values()[range].into()),
        }
    }

    /// Whether the rows have a value for each cell, and are cut or padded to a length.
    pub fn is_per_cell(&self) -> bool {
        matches!(self.shape, Shape::Sequence { .. }) || self.ragged_channels.is_some()
    }

    /// The number of cells in a padded row, for features with a value for each cell.
    pub fn length(&self) -> usize {
        self.shape.width() / self.ragged_channels.unwrap_or(1)
    }

    /// The column of each of a row's values, if the shape is words. Other shapes are dense.
    pub fn columns(&self, row: usize) -> Option<&[u32]> {
        matches!(self.shape, Shape::Words { .. })
            .then(|| self.table.slice::<UInt32Type>("columns", row))
    }

    /// For the words of a query, see [`WordRow::first_of_day`]. Other features, and the words that
    /// an earlier release stored, have no such row.
    pub fn first_of_day(&self, row: usize) -> Option<u32> {
        let is_stored = self.table.has_column("first_of_day");
        is_stored.then(|| self.table.number::<UInt32Type>("first_of_day", row))
    }

    /// For features that leave their length to the model, the length to choose for these `rows`: at
    /// least the published one, and enough for nine in ten of them to fit whole.
    pub fn length_for(&self, rows: impl Iterator<Item = usize>) -> Option<usize> {
        let extent = self.extent?;
        let (channels, published_length) = match self.ragged_channels {
            Some(channels) => (channels, PUBLISHED_CHANNEL_LENGTH),
            None => (1, PUBLISHED_LENGTH),
        };
        let cells_of = |row| self.table.list("values", row).1.len() / channels;
        let mut lengths = Vec::from_iter(rows.map(cells_of));
        lengths.sort_unstable();
        let rows_to_fit = (9 * lengths.len()).div_ceil(10);
        let enough = lengths[..rows_to_fit].last().copied().unwrap_or(0);
        let length = enough.max(published_length);
        match extent {
            Extent::Whole => Some(length),
            Extent::AsRecorded => Some(length.min(self.length())),
        }
    }

    /// Sets the length to which features with a value for each cell are cut or padded.
    pub fn set_length(&mut self, cells: usize) -> Result<()> {
        ensure!(
            self.extent == Some(Extent::Whole) || cells <= self.length(),
            "the model reads {cells} cells of each trace, and these were cut at {}",
            self.length()
        );
        if let Shape::Sequence { length } | Shape::Channels { length, .. } = &mut self.shape {
            *length = cells;
        }
        self.extent = None;
        Ok(())
    }

    /// Asks the system to start reading a row from the disk, if the file is too large to stay in
    /// memory.
    pub fn prefetch(&self, row: usize) {
        if self.table.file.is_large() {
            let (items, range) = self.table.list("values", row);
            let range = match self.ragged_channels {
                Some(_) => range,
                None => range.start..range.end.min(range.start + self.shape.width()),
            };
            match items.as_primitive_opt::<UInt8Type>() {
                Some(bytes) => self.table.file.prefetch(&bytes.values()[range]),
                None => {
                    self.table.file.prefetch(&items.as_primitive::<Float32Type>().values()[range])
                }
            }
        }
    }

    /// Computes the `values` of each row of `samples` in parallel, as the job's output.
    pub fn write(
        job: &Job,
        samples: &Samples,
        info: impl Into<FeatureInfo>,
        values: impl Fn(usize) -> Vec<f32> + Sync,
    ) -> Result<()> {
        Self::try_write(job, samples, info, |row| Ok(values(row)))
    }

    /// Like [`Self::write`], where computing a row can fail.
    pub fn try_write(
        job: &Job,
        samples: &Samples,
        info: impl Into<FeatureInfo>,
        values: impl Fn(usize) -> Result<Vec<f32>> + Sync,
    ) -> Result<()> {
        let header = FeaturesHeader::new(job, samples.synthetic, info);
        let (layout, has_pages) = (samples.layout(), samples.has_pages());
        let encode = |rows: &[FeatureRow]| dense_columns::<Float32Type>(rows, layout, has_pages);
        let writer = TableWriter::create(&job.out().join(FILE), &header, LONG_ROWS, &encode)?;
        writer.write_parallel(job, samples.len(), |row| {
            Ok(Some(FeatureRow::of(samples, row, values(row)?)))
        })
    }

    /// Like [`Self::write`], for whole numbers from 0 to 255, which take a quarter of the space.
    /// `values` is given some dozens of rows at a time, and returns the features of each.
    pub fn write_bytes(
        job: &Job,
        samples: &Samples,
        info: impl Into<FeatureInfo>,
        values: impl Fn(Range<usize>) -> Vec<Vec<u8>> + Sync,
    ) -> Result<()> {
        let header = FeaturesHeader::new(job, samples.synthetic, info);
        let (layout, has_pages) = (samples.layout(), samples.has_pages());
        let encode = |rows: &[FeatureRow<u8>]| dense_columns::<UInt8Type>(rows, layout, has_pages);
        let writer = TableWriter::create(&job.out().join(FILE), &header, LONG_ROWS, &encode)?;
        writer.write_batches(job, samples.len().div_ceil(LONG_ROWS), |batch| {
            let rows = batch * LONG_ROWS..samples.len().min((batch + 1) * LONG_ROWS);
            let described = rows.clone().zip(values(rows));
            Ok(described.map(|(row, values)| FeatureRow::of(samples, row, values)).collect())
        })
    }

    /// Writes `rows` as they come, as the job's output. Their subpages are stored if `has_pages`.
    pub fn write_in_order(
        job: &Job,
        layout: SampleLayout,
        has_pages: bool,
        info: FeatureInfo,
        rows: impl Iterator<Item = Result<FeatureRow>>,
    ) -> Result<()> {
        let header = FeaturesHeader::new(job, layout.synthetic, info);
        let encode = |rows: &[FeatureRow]| dense_columns::<Float32Type>(rows, layout, has_pages);
        let writer = TableWriter::create(&job.out().join(FILE), &header, LONG_ROWS, &encode)?;
        writer.write_in_order(rows.map(|row| {
            let row = row?;
            layout.ensure_holds(&row.sample, &row.lineage)?;
            Ok(row)
        }))
    }

    /// Like [`Self::write`], for the words of queries.
    pub fn write_sparse(
        job: &Job,
        samples: &Samples,
        info: impl Into<FeatureInfo>,
        words: impl Fn(usize) -> WordRow + Sync,
    ) -> Result<()> {
        let header = FeaturesHeader::new(job, samples.synthetic, info);
        let writer =
            TableWriter::create(&job.out().join(FILE), &header, SHORT_ROWS, &sparse_columns)?;
        writer.write_parallel(job, samples.len(), |row| {
            Ok(Some(SparseRow { sample: samples.at(row), words: words(row) }))
        })
    }
}

/// The values of one row, as they are stored. All rows of a file have the same type.
pub enum StoredRow<'a> {
    /// Any numbers.
    Floats(Cow<'a, [f32]>),
    /// Whole numbers from 0 to 255.
    Bytes(&'a [u8]),
}

/// One row of dense features, on its way to a file.
pub struct FeatureRow<T = f32> {
    /// The sample that the row describes.
    pub sample: Sample,
    /// The lineage of that sample.
    pub lineage: Lineage,
    /// The subpage that the sample is a visit to, which a model's inner splits must know.
    pub page: Option<Name>,
    /// The features.
    pub values: Vec<T>,
}

impl<T> FeatureRow<T> {
    /// The features of this `row` of `samples`.
    fn of(samples: &Samples, row: usize, values: Vec<T>) -> Self {
        let page = samples.page(row).map(Name::from);
        Self { sample: samples.at(row), lineage: samples.lineage(row), page, values }
    }
}

fn dense_columns<T: ArrowPrimitiveType>(
    rows: &[FeatureRow<T::Native>],
    layout: SampleLayout,
    has_pages: bool,
) -> Vec<Column> {
    let mut columns = Sample::columns(rows.iter().map(|row| &row.sample));
    columns.push(Column::slices::<T>("values", rows.iter().map(|row| &row.values[..])));
    if has_pages {
        let pages = StringArray::from_iter(rows.iter().map(|row| row.page.as_deref()));
        columns.push(Column::nullable("page", pages));
    }
    columns.extend(layout.lineage_columns(rows.iter().map(|row| (&row.sample, &row.lineage))));
    columns
}

/// The features of one query.
pub struct WordRow {
    /// The columns that are not zero, in rising order.
    pub columns: Vec<u32>,
    /// The value in each of those columns.
    pub values: Vec<f32>,
    /// The first row in which the same user sent the same text on the same day. It is the row's own
    /// number, unless the query is a repeat.
    pub first_of_day: u32,
}

/// The words of one query, on their way to a file.
struct SparseRow {
    sample: Sample,
    words: WordRow,
}

fn sparse_columns(rows: &[SparseRow]) -> Vec<Column> {
    let mut columns = Sample::columns(rows.iter().map(|row| &row.sample));
    let words = || rows.iter().map(|row| &row.words);
    columns.push(Column::slices::<UInt32Type>("columns", words().map(|row| &row.columns[..])));
    columns.push(Column::slices::<Float32Type>("values", words().map(|row| &row.values[..])));
    let first_of_day = UInt32Array::from_iter_values(words().map(|row| row.first_of_day));
    columns.push(Column::required("first_of_day", first_of_day));
    columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tam_that_was_stored_as_columns_has_two_channels_with_the_same_names() {
        let columns = ["outgoing_0", "outgoing_1", "incoming_0", "incoming_1"].map(String::from);
        let stored = Shape::Columns { columns: columns.to_vec() };
        let shape = real_shape(stored.clone(), "features.tam");
        assert_eq!(shape.dimensions(), [2, 2]);
        assert_eq!([0, 1, 2, 3].map(|column| shape.name(column).unwrap()), columns);
        assert_eq!(real_shape(stored.clone(), "command"), stored);
    }
}
