//! What a model answers for the rows that it did not learn from.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::types::{Float32Type, UInt32Type};
use arrow_array::{StringArray, UInt32Array};
use indexmap::IndexSet;
use itertools::izip;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::table::{self, Column, Row, Table};
use crate::{Answer, Class, Metrics, Sample, Samples, Subject};

const FILE: &str = "predictions.arrow";

/// Why a row was predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To choose thresholds and weights by.
    Validation,
    /// To measure results on.
    Test,
}

impl Role {
    /// As files spell it.
    pub fn name(self) -> &'static str {
        ["validation", "test"][self as usize]
    }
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
    /// What the model said.
    pub answer: Answer<'a>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    synthetic: bool,
    classes: IndexSet<Class>,
    subjects: Vec<Subject>,
}

/// The answers of the models of one split, problem by problem.
#[derive(Debug)]
pub struct Predictions {
    /// One for each answer.
    pub samples: Samples,
    /// What the answers choose among.
    pub classes: IndexSet<Class>,
    /// Those of the split.
    pub subjects: Vec<Subject>,
    /// What the models have to say of themselves, such as their training curves.
    pub findings: Metrics,
    table: Arc<Table>,
}

impl Artifact for Predictions {
    const NAME: &str = "predictions";
    const QUICK: bool = false;

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic, classes, subjects }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::of(&table, synthetic);
        Ok(Self { samples, classes, subjects, findings: Metrics::open(folder)?, table })
    }
}

impl Predictions {
    /// The answers for rows of this role, over all problems.
    pub fn of(&self, role: Role) -> impl Iterator<Item = Prediction<'_>> {
        let table = &self.table;
        // An output of older code may lack the column.
        let rated = table.has("rated").then(|| table.slices::<UInt32Type>("rated"));
        let answers = izip!(
            table.slices::<UInt32Type>("ranking"),
            table.slices::<Float32Type>("probabilities"),
            rated.into_iter().flatten().chain(std::iter::repeat(&[][..])),
        );
        let answers = answers.map(|(ranking, probabilities, rated)| Answer {
            ranking: ranking.into(),
            probabilities: probabilities.into(),
            rated: rated.into(),
        });
        let rows = izip!(
            self.samples.iter(),
            table.numbers::<UInt32Type>("problem"),
            table.texts("role"),
            answers
        );
        let all = rows.map(|(sample, problem, role, answer)| {
            let role = if role == Some(Role::Test.name()) { Role::Test } else { Role::Validation };
            Prediction { sample, problem, role, answer }
        });
        all.filter(move |prediction| prediction.role == role)
    }

    /// The class that was answered, unless the model abstained.
    pub fn answered(&self, prediction: &Prediction) -> Option<&Class> {
        prediction.answer.class().map(|class| &self.classes[class])
    }

    /// Writes the job's output, all but its findings.
    pub fn write<'a>(
        job: &Job,
        synthetic: bool,
        (classes, subjects): (IndexSet<Class>, Vec<Subject>),
        predictions: impl Iterator<Item = Result<Prediction<'a>>>,
    ) -> Result<()> {
        let checked = predictions.map(|prediction| {
            let prediction = prediction?;
            // Or the likeliest class would quietly be the last.
            ensure!(
                prediction.answer.probabilities.iter().fold(true, |all, p| all & p.is_finite()),
                "the model's answer for {} is not a number",
                prediction.sample.id
            );
            Ok(prediction)
        });
        table::write(&job.out().join(FILE), &Header { synthetic, classes, subjects }, checked)
    }
}

impl Row for Prediction<'_> {
    const BATCH: usize = table::MIDDLE_ROWS;

    fn columns(rows: &[Self]) -> Vec<Column> {
        let problems = UInt32Array::from_iter_values(rows.iter().map(|row| row.problem));
        let roles = StringArray::from_iter_values(rows.iter().map(|row| row.role.name()));
        let answers = || rows.iter().map(|row| &row.answer);
        let mut columns = Sample::columns(rows.iter().map(|row| row.sample));
        columns.extend([
            ("problem", Arc::new(problems) as _, false),
            ("role", Arc::new(roles) as _, false),
            table::slices::<UInt32Type>("ranking", answers().map(|a| &a.ranking[..])),
            table::slices::<Float32Type>("probabilities", answers().map(|a| &a.probabilities[..])),
            table::slices::<UInt32Type>("rated", answers().map(|a| &a.rated[..])),
        ]);
        columns
    }
}
