//! The numbers that an attack sees of each sample.

use std::path::Path;

use anyhow::Result;
use arrow_array::types::Float32Type;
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
}

impl Shape {
    /// The length of a padded row.
    pub fn width(&self) -> usize {
        match self {
            Self::Sequence { length } => *length,
            Self::Columns { columns } => columns.len(),
        }
    }

    /// What a reader calls this column.
    pub fn name(&self, column: usize) -> String {
        match self {
            Self::Sequence { .. } => format!("cell_{column}"),
            Self::Columns { columns } => columns[column].clone(),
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
    table: Table,
}

impl Artifact for Features {
    const NAME: &str = "features";

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic, recipe, shape }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::read(&table, synthetic);
        Ok(Self { samples, shape, recipe, table })
    }
}

impl Features {
    /// The values of one sample, without padding.
    pub fn row(&self, row: usize) -> &[f32] {
        self.table.slice::<Float32Type>("values", row)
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
        let row = |row| Ok((&samples[row], values(row)));
        table::write_parallel(&job.out().join(FILE), &header, job, samples.len(), row)
    }
}

impl Row for (&Sample, Vec<f32>) {
    fn columns(rows: &[Self]) -> Vec<Column> {
        let mut columns = Sample::columns(rows.iter().map(|(sample, _)| *sample));
        let values = rows.iter().map(|(_, values)| &values[..]);
        columns.push(table::slices::<Float32Type>("values", values));
        columns
    }
}
