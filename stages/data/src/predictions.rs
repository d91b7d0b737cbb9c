//! What a model answers for the rows that it did not learn from.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::types::{Float32Type, UInt32Type};
use arrow_array::{StringArray, UInt32Array};
use indexmap::IndexSet;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::table::{self, Column, Row, Table};
use crate::{Class, Metrics, Sample, Samples, Subject};

const FILE: &str = "predictions.arrow";

/// How many classes an answer ranks at most.
pub const RANKED: usize = 10;

/// Why a row was predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To choose thresholds and weights by.
    Validation,
    /// To measure results on.
    Test,
}

/// What a model makes of one row. The default abstains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer<'a> {
    /// Positions of classes, the likeliest first.
    pub ranking: Cow<'a, [u32]>,
    /// One for each class, or none from a model that only decides.
    pub probabilities: Cow<'a, [f32]>,
}

impl Answer<'_> {
    /// A decision for one class, with no second guess.
    pub fn only(class: usize) -> Self {
        Self { ranking: vec![class as u32].into(), ..Self::default() }
    }

    /// Ranks the classes by a score for each, such as its votes. The first class wins a tie.
    pub fn by_scores<T: PartialOrd>(scores: &[T]) -> Self {
        let mut ranking = Vec::<u32>::with_capacity(RANKED + 1);
        for (class, score) in scores.iter().enumerate() {
            if ranking.get(RANKED - 1).is_some_and(|&last| scores[last as usize] >= *score) {
                continue;
            }
            let above = ranking.iter().rposition(|&other| scores[other as usize] >= *score);
            ranking.insert(above.map_or(0, |place| place + 1), class as u32);
            ranking.truncate(RANKED);
        }
        Self { ranking: ranking.into(), ..Self::default() }
    }

    /// Ranks the classes by their probabilities, and keeps those.
    pub fn by_probabilities(probabilities: Vec<f32>) -> Self {
        let Self { ranking, .. } = Self::by_scores(&probabilities);
        Self { ranking, probabilities: probabilities.into() }
    }

    /// The position of the class that is answered.
    pub fn class(&self) -> Option<usize> {
        self.ranking.first().map(|&class| class as usize)
    }

    /// A model that only decides is sure of its answer.
    pub fn probability(&self, class: usize) -> f32 {
        self.probabilities.get(class).copied().unwrap_or((self.class() == Some(class)).into())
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
    table: Table,
}

impl Artifact for Predictions {
    const NAME: &str = "predictions";

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic, classes, subjects }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::read(&table, synthetic);
        Ok(Self { samples, classes, subjects, findings: Metrics::open(folder)?, table })
    }
}

impl Predictions {
    /// The answers for rows of this role, over all problems.
    pub fn of(&self, role: Role) -> impl Iterator<Item = Prediction<'_>> {
        let all = (0..self.samples.len()).map(|row| self.get(row));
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
                prediction.answer.probabilities.iter().all(|p| p.is_finite()),
                "the model's answer for {} is not a number",
                prediction.sample.id
            );
            Ok(prediction)
        });
        table::write(&job.out().join(FILE), &Header { synthetic, classes, subjects }, checked)
    }

    fn get(&self, row: usize) -> Prediction<'_> {
        Prediction {
            sample: &self.samples[row],
            problem: self.table.number::<UInt32Type>("problem", row),
            role: match self.table.text("role", row) {
                Some("test") => Role::Test,
                _ => Role::Validation,
            },
            answer: Answer {
                ranking: self.table.slice::<UInt32Type>("ranking", row).into(),
                probabilities: self.table.slice::<Float32Type>("probabilities", row).into(),
            },
        }
    }
}

impl Row for Prediction<'_> {
    const BATCH: usize = table::SHORT_ROWS;

    fn columns(rows: &[Self]) -> Vec<Column> {
        let problems = UInt32Array::from_iter_values(rows.iter().map(|row| row.problem));
        let roles = StringArray::from_iter_values(rows.iter().map(|row| match row.role {
            Role::Validation => "validation",
            Role::Test => "test",
        }));
        let answers = || rows.iter().map(|row| &row.answer);
        let mut columns = Sample::columns(rows.iter().map(|row| row.sample));
        columns.extend([
            ("problem", Arc::new(problems) as _, false),
            ("role", Arc::new(roles) as _, false),
            table::slices::<UInt32Type>("ranking", answers().map(|a| &a.ranking[..])),
            table::slices::<Float32Type>("probabilities", answers().map(|a| &a.probabilities[..])),
        ]);
        columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranking_has_the_best_ten_and_gives_a_tie_to_the_first() {
        let scores = [1, 5, 0, 5, 2, 2, 9, 1, 1, 1, 1, 3];
        assert_eq!(*Answer::by_scores(&scores).ranking, [6, 1, 3, 11, 4, 5, 0, 7, 8, 9]);
    }
}
