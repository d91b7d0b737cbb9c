//! What a model answers for the rows that it did not learn from.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, UInt32Type};
use arrow_array::{StringArray, UInt32Array};
use indexmap::IndexSet;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::table::{self, Column, Row, Table};
use crate::{Class, Sample, Samples};

const FILE: &str = "predictions.arrow";

/// Why a row was predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To choose thresholds and weights by.
    Validation,
    /// To measure results on.
    Test,
}

/// One model's answer for one sample.
#[derive(Debug)]
pub struct Prediction<'a> {
    /// The sample, with its true class.
    pub sample: &'a Sample,
    /// The position in the split of the problem whose model answered.
    pub problem: u32,
    /// The sample's part in that problem.
    pub role: Role,
    /// One for each class.
    pub probabilities: Cow<'a, [f32]>,
}

impl Prediction<'_> {
    /// The position of the likeliest class, the first on a tie, and its probability.
    pub fn best(&self) -> (usize, f32) {
        let classes = self.probabilities.iter().copied().enumerate();
        classes.fold((0, f32::MIN), |best, next| if next.1 > best.1 { next } else { best })
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    synthetic: bool,
    classes: IndexSet<Class>,
}

/// The answers of the models of one split.
#[derive(Debug)]
pub struct Predictions {
    /// One for each answer.
    pub samples: Samples,
    /// What the probabilities are of.
    pub classes: IndexSet<Class>,
    table: Table,
}

impl Artifact for Predictions {
    const NAME: &str = "predictions";

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic, classes }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::read(&table, synthetic);
        Ok(Self { samples, classes, table })
    }
}

impl Predictions {
    /// The answer in this row.
    pub fn get(&self, row: usize) -> Prediction<'_> {
        let (problems, place) = self.table.locate("problem", row);
        Prediction {
            sample: &self.samples[row],
            problem: problems.as_primitive::<UInt32Type>().value(place),
            role: match self.table.text("role", row) {
                Some("test") => Role::Test,
                _ => Role::Validation,
            },
            probabilities: self.table.slice::<Float32Type>("probabilities", row).into(),
        }
    }

    /// The answers for rows of this role, over all problems.
    pub fn of(&self, role: Role) -> impl Iterator<Item = Prediction<'_>> {
        let all = (0..self.samples.len()).map(|row| self.get(row));
        all.filter(move |prediction| prediction.role == role)
    }

    /// Writes the job's output.
    pub fn write<'a>(
        job: &Job,
        synthetic: bool,
        classes: IndexSet<Class>,
        predictions: impl Iterator<Item = Result<Prediction<'a>>>,
    ) -> Result<()> {
        let checked = predictions.map(|prediction| {
            let prediction = prediction?;
            // Or the likeliest class would quietly be the first.
            ensure!(
                prediction.probabilities.iter().all(|p| p.is_finite()),
                "the model's answer for {} is not a number",
                prediction.sample.id
            );
            Ok(prediction)
        });
        table::write(&job.out().join(FILE), &Header { synthetic, classes }, checked)
    }
}

impl Row for Prediction<'_> {
    fn columns(rows: &[Self]) -> Vec<Column> {
        let problems = UInt32Array::from_iter_values(rows.iter().map(|row| row.problem));
        let roles = StringArray::from_iter_values(rows.iter().map(|row| match row.role {
            Role::Validation => "validation",
            Role::Test => "test",
        }));
        let probabilities = rows.iter().map(|row| &row.probabilities[..]);
        let mut columns = Sample::columns(rows.iter().map(|row| row.sample));
        columns.push(("problem", Arc::new(problems), false));
        columns.push(("role", Arc::new(roles), false));
        columns.push(table::slices::<Float32Type>("probabilities", probabilities));
        columns
    }
}
