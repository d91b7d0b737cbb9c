//! What the models of one node predict for the rows that they did not learn from.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::types::{Float32Type, UInt32Type};
use arrow_array::{StringArray, UInt32Array};
use indexmap::IndexSet;
use itertools::{Itertools, izip};
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::table_reader::TableReader;
use crate::table_writer::{Column, MIDDLE_ROWS, TableWriter};
use crate::{Class, DECOY, Metrics, Part, Prediction, Sample, Samples, Split, Subject};

const FILE: &str = "predictions.arrow";

/// Why a row was predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The row serves to choose thresholds and weights.
    Validation,
    /// The row serves to measure results.
    Test,
}

impl Role {
    /// The role's name in stored files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }
}

/// One model's prediction for one sample.
#[derive(Debug)]
pub struct PredictionRow<'a> {
    /// The sample, with its true class.
    pub sample: &'a Sample,
    /// The sample's row, by which its sources and labels can be looked up. It is a row of
    /// [`Predictions::samples`] when read, and of the samples given to [`Predictions::write`].
    pub row: u32,
    /// The position in the split of the problem whose model made the prediction.
    pub problem: u32,
    /// The sample's role in that problem.
    pub role: Role,
    /// What the model predicted.
    pub prediction: Prediction<'a>,
}

/// What holds for all the predictions of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PredictionInfo {
    /// The classes that the models choose among.
    pub classes: IndexSet<Class>,
    /// See [`Split::subjects`].
    pub subjects: Vec<Subject>,
    /// See [`Split::parts`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<usize>,
    /// Each pair of a problem and a class, by position, where the problem has validation or test
    /// rows of the class but no training rows.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    untrained: BTreeSet<(u32, usize)>,
}

impl PredictionInfo {
    /// Describes predictions for `split`. `trained` says, for each problem and each of `classes`,
    /// whether the model had training rows of that class.
    pub fn new(split: &Split, classes: IndexSet<Class>, trained: &[Vec<bool>]) -> Self {
        let tested = split.classes_in(&[Part::Validation, Part::Test], &classes);
        let mut untrained = BTreeSet::new();
        for (problem, is_tested, is_trained) in izip!(0.., tested, trained) {
            let lacking =
                (0..classes.len()).filter(|&class| is_tested[class] && !is_trained[class]);
            untrained.extend(lacking.map(|class| (problem, class)));
        }
        Self { classes, subjects: split.subjects.clone(), parts: split.parts, untrained }
    }

    /// Whether the model of `problem` could have predicted `class`. A site or user of whom the
    /// attacker had no sample is not one that a defense has hidden, and so counts in no rate.
    ///
    /// Unmonitored pages and the decoys in a joined query are what an attack rejects, which it can
    /// do without having seen any.
    pub fn is_answerable(&self, problem: u32, class: &Class) -> bool {
        let is_rejected = class.as_ref().is_none_or(|name| self.parts.is_some() && name == DECOY);
        let is_trained = |position| !self.untrained.contains(&(problem, position));
        is_rejected || self.classes.get_index_of(class).is_some_and(is_trained)
    }
}

#[derive(Serialize, Deserialize)]
struct PredictionsHeader {
    synthetic: bool,
    #[serde(flatten)]
    info: PredictionInfo,
}

/// The predictions of the models of one split, problem by problem.
#[derive(Debug)]
pub struct Predictions {
    /// The sample of each prediction.
    pub samples: Samples,
    /// What holds for all the predictions.
    pub info: PredictionInfo,
    /// What the models report about themselves, such as their training curves.
    pub findings: Metrics,
    /// The role of the rows that are [measured](Self::measured).
    pub measured_role: Role,
    table: Arc<TableReader>,
}

impl Artifact for Predictions {
    const NAME: &str = "predictions";
    const QUICK: bool = false;

    fn open(folder: &Path) -> Result<Self> {
        let (table, PredictionsHeader { synthetic, info }) = TableReader::open(&folder.join(FILE))?;
        let samples = Samples::of(&table, synthetic);
        let findings = Metrics::open(folder)?;
        Ok(Self { samples, info, findings, measured_role: Role::Test, table })
    }
}

impl Predictions {
    /// The predictions for the rows with this role, over all problems.
    pub fn of(&self, role: Role) -> impl Iterator<Item = PredictionRow<'_>> {
        let table = &self.table;
        let lists = izip!(
            table.slices::<UInt32Type>("ranking"),
            table.slices::<Float32Type>("probabilities"),
            table.slices_or_empty::<Float32Type>("scores"),
            table.slices_or_empty::<UInt32Type>("rated"),
            table.slices_or_empty::<Float32Type>("embedding"),
        );
        let predictions =
            lists.map(|(ranking, probabilities, scores, scored_classes, embedding)| Prediction {
                ranking: ranking.into(),
                probabilities: probabilities.into(),
                scores: scores.into(),
                scored_classes: scored_classes.into(),
                embedding: embedding.into(),
                is_decided: true,
            });
        let problems = table.numbers::<UInt32Type>("problem");
        let rows = izip!(0.., self.samples.iter(), problems, table.texts("role"), predictions);
        rows.filter_map(move |(row, sample, problem, stored_role, prediction)| {
            let has_role = stored_role == Some(role.name());
            has_role.then_some(PredictionRow { sample, row, problem, role, prediction })
        })
    }

    /// Makes the rows with this `role` the measured ones, in the place of the test rows.
    pub fn measuring(self, role: Role) -> Self {
        Self { measured_role: role, ..self }
    }

    /// The predictions that a metric measures: those for the test rows, unless [`Self::measuring`]
    /// has chosen others.
    pub fn measured(&self) -> impl Iterator<Item = PredictionRow<'_>> {
        self.of(self.measured_role)
    }

    /// The predictions that count in rates: those for the measured rows that
    /// [are answerable](PredictionInfo::is_answerable).
    pub fn scored(&self) -> impl Iterator<Item = PredictionRow<'_>> {
        // Rows mostly come class by class, so the last verdict usually holds for the next row too.
        let mut last_key = None;
        let mut is_answerable = false;
        self.measured().filter(move |row| {
            let key = Some((row.problem, &row.sample.class));
            if key != last_key {
                last_key = key;
                is_answerable = self.info.is_answerable(row.problem, &row.sample.class);
            }
            is_answerable
        })
    }

    /// Whether the predictions have probabilities.
    pub fn have_probabilities(&self) -> bool {
        self.of(Role::Test).any(|row| !row.prediction.probabilities.is_empty())
    }

    /// The class that was predicted for `row`, unless the model abstained.
    pub fn predicted_class(&self, row: &PredictionRow) -> Option<&Class> {
        row.prediction.class().map(|class| &self.info.classes[class])
    }

    /// Writes predictions for rows of `samples` as the job's output. The caller writes the
    /// findings.
    ///
    /// Every attack's predictions pass through here, so this is also where one part of each joined
    /// query is chosen as the real one.
    pub fn write<'a>(
        job: &Job,
        samples: &Samples,
        info: PredictionInfo,
        rows: impl Iterator<Item = Result<PredictionRow<'a>>>,
    ) -> Result<()> {
        let mut rows = rows.map(|row| ensure_finite(row?)).peekable();
        let has_embeddings =
            matches!(rows.peek(), Some(Ok(first)) if !first.prediction.embedding.is_empty());
        let header = PredictionsHeader { synthetic: samples.synthetic, info };
        let encode = |rows: &[PredictionRow<'a>]| columns(rows, samples, has_embeddings);
        let writer = TableWriter::create(&job.out().join(FILE), &header, MIDDLE_ROWS, &encode)?;
        let Some(parts) = header.info.parts else {
            return writer.write_in_order(rows);
        };
        // A split of joined queries predicts them whole, so each run of `parts` rows is one query.
        let decoy = header.info.classes.get_index_of(&Some(DECOY.into()));
        let queries = std::iter::from_fn(|| {
            let query: Result<Vec<_>> = rows.by_ref().take(parts).collect();
            match query {
                Ok(query) if query.is_empty() => None,
                query => Some(query.map(|query| choose_real_part(query, decoy))),
            }
        });
        writer.write_in_order(queries.flatten_ok())
    }
}

/// Refuses a prediction with a NaN or an infinity, whose ranking would mean nothing.
fn ensure_finite(row: PredictionRow) -> Result<PredictionRow> {
    // Without an early exit, the loop is vectorised.
    let are_finite =
        |values: &[f32]| values.iter().fold(true, |all, value| all & value.is_finite());
    let Prediction { probabilities, scores, embedding, .. } = &row.prediction;
    ensure!(
        are_finite(probabilities) && are_finite(scores) && are_finite(embedding),
        "the model's answer for {} is not a number",
        row.sample.id
    );
    Ok(row)
}

/// Decides which of the `parts` of a joined query is the real one: that with the best score for any
/// class but `decoy`. The others are predicted to be decoys, and no score changes. The first part
/// wins a tie, which favours none, since the obfuscator has shuffled them.
fn choose_real_part(mut parts: Vec<PredictionRow>, decoy: Option<usize>) -> Vec<PredictionRow> {
    struct Candidate {
        position: usize,
        class: usize,
        score: f32,
    }
    let mut best: Option<Candidate> = None;
    for (position, PredictionRow { prediction, .. }) in parts.iter().enumerate() {
        let mut guesses = prediction.ranking.iter().map(|&class| class as usize);
        let Some(class) = guesses.find(|&class| Some(class) != decoy) else { continue };
        let score = prediction.score(class).unwrap_or(1.0);
        if best.as_ref().is_none_or(|best| score > best.score) {
            best = Some(Candidate { position, class, score });
        }
    }
    for (position, part) in parts.iter_mut().enumerate() {
        let class = match &best {
            Some(best) if best.position == position => Some(best.class),
            _ => decoy,
        };
        part.prediction.ranking = class.iter().map(|&class| class as u32).collect();
    }
    parts
}

/// The columns in which predictions for `rows` of `samples` are stored.
fn columns(rows: &[PredictionRow], samples: &Samples, has_embeddings: bool) -> Vec<Column> {
    let problems = UInt32Array::from_iter_values(rows.iter().map(|row| row.problem));
    let roles = StringArray::from_iter_values(rows.iter().map(|row| row.role.name()));
    let rankings = rows.iter().map(|row| &*row.prediction.ranking);
    let probabilities = rows.iter().map(|row| &*row.prediction.probabilities);
    let scores = rows.iter().map(|row| &*row.prediction.scores);
    let scored_classes = rows.iter().map(|row| &*row.prediction.scored_classes);
    let mut columns = Sample::columns(rows.iter().map(|row| row.sample));
    columns.extend([
        Column::required("problem", problems),
        Column::required("role", roles),
        Column::slices::<UInt32Type>("ranking", rankings),
        Column::slices::<Float32Type>("probabilities", probabilities),
        Column::slices::<Float32Type>("scores", scores),
        Column::slices::<UInt32Type>("rated", scored_classes),
    ]);
    if has_embeddings {
        let embeddings = rows.iter().map(|row| &*row.prediction.embedding);
        columns.push(Column::slices::<Float32Type>("embedding", embeddings));
    }
    let lineages = rows.iter().map(|row| (row.sample, samples.lineage(row.row as usize)));
    columns.extend(samples.layout().lineage_columns(lineages));
    columns
}
