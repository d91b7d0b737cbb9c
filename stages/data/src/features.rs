//! The numbers that an attack sees of each sample.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::types::{Float32Type, UInt32Type};
use pipe_engine::{Artifact, Job, Recipe};
use serde::{Deserialize, Serialize};

use crate::table::{self, Column, Row, Table};
use crate::{Sample, Samples};

const FILE: &str = "features.arrow";

/// What the values of a row mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "shape", rename_all = "kebab-case")]
pub enum Shape {
    /// Values in order of time. Rows are stored without the zeros that pad them.
    Sequence {
        /// The length of a padded row.
        length: usize,
    },
    /// One value in each column.
    Columns {
        /// Their names.
        columns: Vec<String>,
    },
    /// A few numbers, and then how often each word occurs. Rows hold only what is not zero.
    Words {
        /// The numbers' names, and then the words in order.
        columns: Vec<String>,
        /// How many of the columns are numbers.
        numbers: usize,
        /// Whether results may show the words.
        shown: bool,
    },
}

impl Shape {
    /// The length of a padded row.
    pub fn width(&self) -> usize {
        match self {
            Self::Sequence { length } => *length,
            Self::Columns { columns } | Self::Words { columns, .. } => columns.len(),
        }
    }

    /// What results call this column, unless it is a word of someone's queries.
    pub fn name(&self, column: usize) -> Option<String> {
        match self {
            Self::Sequence { .. } => Some(format!("cell_{column}")),
            Self::Words { numbers, shown: false, .. } if column >= *numbers => None,
            Self::Columns { columns } | Self::Words { columns, .. } => {
                Some(columns[column].clone())
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    synthetic: bool,
    recipe: Recipe,
    #[serde(flatten)]
    shape: Shape,
}

/// A row of numbers for each sample.
#[derive(Debug)]
pub struct Features {
    /// One for each row.
    pub samples: Samples,
    /// What the numbers mean.
    pub shape: Shape,
    /// How they were made. A model takes no features that were made otherwise than its own.
    pub recipe: Recipe,
    table: Arc<Table>,
}

impl Artifact for Features {
    const NAME: &str = "features";

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic, recipe, shape }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::of(&table, synthetic);
        Ok(Self { samples, shape, recipe, table })
    }
}

impl Features {
    /// The values of one sample, without padding.
    pub fn row(&self, row: usize) -> &[f32] {
        self.table.slice::<Float32Type>("values", row)
    }

    /// Has them read from the disk while something else goes on.
    pub fn prefetch(&self, row: usize) {
        if self.table.mapping.is_large() {
            self.table.mapping.prefetch(self.row(row));
        }
    }

    /// The column of each of those values, if the shape is words.
    pub fn columns(&self, row: usize) -> Option<&[u32]> {
        matches!(self.shape, Shape::Words { .. })
            .then(|| self.table.slice::<UInt32Type>("columns", row))
    }

    /// As [`Self::write`], for words: each row's columns in rising order, and their values.
    pub fn write_sparse(
        job: &Job,
        samples: &Samples,
        shape: Shape,
        entries: impl Fn(usize) -> (Vec<u32>, Vec<f32>) + Sync,
    ) -> Result<()> {
        let header = Header { synthetic: samples.synthetic, recipe: job.recipe().clone(), shape };
        let row = |row| Ok(Some((samples.at(row), entries(row))));
        table::write_parallel(&job.out().join(FILE), &header, job, samples.len(), row)
    }

    /// Writes rows as they come, as the job's output.
    pub fn write_in_order(
        job: &Job,
        synthetic: bool,
        shape: Shape,
        rows: impl Iterator<Item = Result<(Sample, Vec<f32>)>>,
    ) -> Result<()> {
        let header = Header { synthetic, recipe: job.recipe().clone(), shape };
        table::write(&job.out().join(FILE), &header, rows)
    }

    /// Makes each sample's row in parallel, as the job's output.
    pub fn write(
        job: &Job,
        samples: &Samples,
        shape: Shape,
        values: impl Fn(usize) -> Vec<f32> + Sync,
    ) -> Result<()> {
        let synthetic = samples.synthetic;
        let header = Header { synthetic, recipe: job.recipe().clone(), shape };
        let row = |row| Ok(Some((samples.at(row), values(row))));
        table::write_parallel(&job.out().join(FILE), &header, job, samples.len(), row)
    }
}

impl Row for (Sample, Vec<f32>) {
    const BATCH: usize = table::LONG_ROWS;

    fn columns(rows: &[Self]) -> Vec<Column> {
        let mut columns = Sample::columns(rows.iter().map(|(sample, _)| sample));
        let values = rows.iter().map(|(_, values)| &values[..]);
        columns.push(table::slices::<Float32Type>("values", values));
        columns
    }
}

impl Row for (Sample, (Vec<u32>, Vec<f32>)) {
    const BATCH: usize = table::SHORT_ROWS;

    fn columns(rows: &[Self]) -> Vec<Column> {
        let mut columns = Sample::columns(rows.iter().map(|(sample, _)| sample));
        let entries = || rows.iter().map(|(_, entries)| entries);
        columns.push(table::slices::<UInt32Type>("columns", entries().map(|own| &own.0[..])));
        columns.push(table::slices::<Float32Type>("values", entries().map(|own| &own.1[..])));
        columns
    }
}
