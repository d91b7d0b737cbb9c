//! What every stage that fits a model does around the fitting itself: it reads a split and
//! features, writes each problem's predictions, and stores what `predict` needs to apply its models
//! again.
//!
//! - A *node* is a stage with its parameters set, and a *job* is one run of it.
//! - A *problem* is the training, validation and test rows of one model, such as a fold.
//! - A *copy* is one simulation of a random defense. Models train on all, and predict only copy 0.
//! - A *recipe* is the kind and parameters of the one stage that made an artifact.
//! - A model's *findings* are what it reports about itself, such as whether its solver converged.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::{IndexMap, IndexSet};
use itertools::Either;
use pipe_engine::{Artifact, Input, Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Class, CopyRotation, Features, Metrics, ModelCard, Part, Prediction, PredictionInfo,
    PredictionRow, Predictions, Pretraining, RANKED_CLASSES, Role, SCORED_CLASSES, Samples, Split,
    TieBreaker,
};

/// A node that would store more probabilities than this, which fill 128 MiB, stores
/// [compact](Prediction::compact) predictions.
const MAX_PROBABILITIES: usize = 1 << 25;

/// The parameters of every stage that fits a model.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FitParams {
    /// The rows to train, validate and test on.
    pub split: Input<Split>,
    /// Whether a split of several problems keeps its models, for `predict`. The model of a split
    /// with one problem is always kept.
    #[serde(default)]
    pub keep_models: bool,
}

/// Where the model of one problem comes from.
pub enum ModelOrigin {
    /// The model was fitted earlier, and is read from this file.
    Stored(PathBuf),
    /// The model is to be fitted. If it is to be kept, it is then saved in this file.
    Fitted(Option<PathBuf>),
}

/// The predictions for a problem's validation rows and then its test rows, and what its model
/// reports about itself.
pub type Solution = (Vec<Prediction<'static>>, Metrics);

/// The problems that one node has to solve. A stage uses it in three steps:
///
/// 1. [`Self::new`] opens the split. A learner that trains on the validation rows too must move
///    them into the training rows of [`Self::split`] now, since step 2 adds further copies only to
///    the training rows.
/// 2. [`Self::features`] opens the features and applies the split to them. From here on, every row
///    number in the task is a row of the features.
/// 3. [`Self::answer`] takes a solution for each problem, and writes the node's output.
///
/// The stage `predict` runs a model's stage again on other data. The task's problems then have no
/// training rows, and [`Self::origin`] points at the stored models.
pub struct TrainingTask<'a> {
    /// The problems to solve.
    pub split: Split,
    /// The classes that the models choose among.
    pub classes: IndexSet<Class>,
    /// The position in `classes` of each row's class. It is a placeholder for a row whose class is
    /// not among them, and for every row if there are `label_sets`.
    pub labels: Vec<usize>,
    /// If the rows have sets of labels, the positions in `classes` of each row's labels.
    pub label_sets: Option<Vec<Vec<usize>>>,
    /// Orders classes of equal score, by a draw for each sample. A stage sets this to `None` if the
    /// first class is to win.
    pub tie_breaker: Option<TieBreaker>,
    /// Whether there are so many predictions that each stores only the scores of its best classes.
    pub is_compact: bool,
    job: &'a Job<'a>,
    /// Whether the model can learn from rows that have several labels.
    accepts_label_sets: bool,
    /// The split that the models trained on, if they are only applied here.
    training_split: Option<Split>,
    /// Whether the fitted models are stored, along with their split and their `card`.
    keeps_models: bool,
    /// How the models are made, which `predict` checks other features against.
    card: ModelCard,
    /// The card of the models whose weights the training starts from, if any.
    parent: Option<ModelCard>,
}

impl<'a> TrainingTask<'a> {
    /// Opens the split for a model that needs one label for each row.
    pub fn new(params: &FitParams, job: &'a Job) -> Result<Self> {
        let task = Self::accepting_label_sets(params, job)?;
        task.split.samples.ensure_one_label()?;
        Ok(Self { accepts_label_sets: false, ..task })
    }

    /// Opens the split for a model that can also learn from [sets of labels](Self::label_sets).
    pub fn accepting_label_sets(params: &FitParams, job: &'a Job) -> Result<Self> {
        let split = params.split.open()?;
        let stored_models = job.reused();
        let training_split = stored_models.map(Split::open).transpose()?;
        let classes = training_split.as_ref().unwrap_or(&split).classes();
        let is_fitting = training_split.is_none();
        let mut task = Self {
            labels: Vec::new(),
            label_sets: None,
            is_compact: false,
            tie_breaker: Some(TieBreaker::new(&classes)),
            classes,
            job,
            accepts_label_sets: true,
            training_split,
            keeps_models: is_fitting && (params.keep_models || split.problems.len() == 1),
            card: ModelCard {
                recipe: job.recipe().clone(),
                inputs: IndexMap::new(),
                input_lengths: Vec::new(),
                pretraining: Vec::new(),
            },
            parent: None,
            split,
        };
        task.describe_rows();
        Ok(task)
    }

    /// Declares that training starts from the weights of the models that `parent` describes, before
    /// [`Self::features`] is called. The features must then be made like the parent's, and are read
    /// at its lengths. `pretraining` has, for each problem, the samples that the earlier models
    /// saw, on which `predict` must not test.
    pub fn start_from(&mut self, parent: &ModelCard, pretraining: Vec<Pretraining>) {
        self.parent = Some(parent.clone());
        self.card.pretraining = pretraining;
    }

    /// Sets the fields that depend on the split's rows.
    fn describe_rows(&mut self) {
        let Self { split: Split { samples, problems, .. }, classes, .. } = self;
        self.labels = samples.labels(classes);
        self.label_sets = samples.has_label_sets().then(|| {
            let positions = |row| {
                let labels = samples.label_set(row);
                labels.iter().filter_map(|label| classes.get_index_of(label)).collect()
            };
            (0..samples.len()).map(positions).collect()
        });
        let predicted =
            problems.iter().map(|problem| problem.validation.len() + problem.test.len());
        // This runs again for derived rows. A task that has become compact stays so.
        self.is_compact |= predicted.sum::<usize>() * classes.len() > MAX_PROBABILITIES;
    }

    /// Opens all the features that the models read, each given with the parameter that names it.
    /// One parameter may name several. This applies the split to their rows, and sets the length to
    /// which each sequence among them is cut or padded.
    pub fn features(&mut self, inputs: &[(&str, &Input<Features>)]) -> Result<Vec<Features>> {
        let mut all: Vec<Features> = Vec::new();
        for &(input_name, input) in inputs {
            let features = input.open()?;
            match all.first() {
                None => self.apply_split(&features.samples, input_name)?,
                Some(first) => {
                    features.samples.ensure_same(&first.samples, [input_name, inputs[0].0])?
                }
            }
            let recipes = self.card.inputs.entry(input_name.to_owned()).or_default();
            recipes.push(features.recipe.clone());
            all.push(features);
        }
        if let Some(parent) = &self.parent {
            for input_name in self.card.inputs.keys().chain(parent.inputs.keys()) {
                let given = self.card.inputs.get(input_name).map_or(&[][..], Vec::as_slice);
                parent.ensure_made_alike(input_name, given).context("`start_from`")?;
            }
        }

        let mut sequences = Vec::from_iter(all.iter_mut());
        sequences.retain(|features| features.is_per_cell());
        self.card.input_lengths = match (self.job.reused(), &self.parent) {
            (Some(stored_models), _) => ModelCard::open(stored_models)?.input_lengths,
            (None, Some(parent)) => parent.input_lengths.clone(),
            (None, None) => self.choose_lengths(&sequences),
        };
        for (sequence, &length) in sequences.into_iter().zip(&self.card.input_lengths) {
            sequence.set_length(length)?;
        }
        Ok(all)
    }

    /// Makes the split one of `rows`. Unless these or the split's own are derived (copies,
    /// sub-traces or merges), they must be the same rows in the same order.
    fn apply_split(&mut self, rows: &Samples, input_name: &str) -> Result<()> {
        if !self.accepts_label_sets {
            rows.ensure_one_label()?;
        }
        if self.training_split.is_some() {
            // `predict` has made the split for these very rows.
            return rows.ensure_same(&self.split.samples, [input_name, "split"]);
        }
        let is_derived = rows.is_derived() || self.split.samples.is_derived();
        self.split.apply_to(rows, input_name)?;
        if is_derived {
            // Derived rows may come in another order, or lack a class. The classes must be those
            // that `predict` will find in the stored split.
            self.classes = self.split.classes();
            if let Some(tie_breaker) = &mut self.tie_breaker {
                *tie_breaker = TieBreaker::new(&self.classes);
            }
            self.describe_rows();
        }
        Ok(())
    }

    /// The length of each sequence. One that has no [`Features::extent`] keeps the length that its
    /// stage gave it. The others leave their length to the model, and all get the same: the
    /// greatest that [`Features::length_for`] asks for the training rows of any problem. Only copy
    /// 0 is measured, so that the length does not depend on the number of copies.
    fn choose_lengths(&self, sequences: &[&mut Features]) -> Vec<usize> {
        let mut common_length = None;
        for sequence in sequences {
            for problem in &self.split.problems {
                let rows = problem.train.iter().map(|&row| row as usize);
                let first_copies = rows.filter(|&row| sequence.samples.copy(row) == 0);
                common_length = common_length.max(sequence.length_for(first_copies));
            }
        }
        if let Some(length) = common_length {
            self.job.stat("input_length", length);
        }
        let length_of = |sequence: &&mut Features| match (sequence.extent, common_length) {
            (Some(_), Some(length)) => length,
            _ => sequence.length(),
        };
        sequences.iter().map(length_of).collect()
    }

    /// For each row, its group of related rows. A split within the training rows, as for a grid
    /// search, must keep a group on one side. See [`Samples::groups`].
    pub fn groups(&self) -> Vec<u32> {
        self.split.samples.groups()
    }

    /// Arranges a problem's training rows for a network, which in each epoch reads one copy of
    /// every trace, and takes the copies in turn.
    pub fn copy_rotation(&self, train: &[u32]) -> CopyRotation {
        CopyRotation::new(&self.split.samples, train)
    }

    /// Where the model of the problem at this position comes from.
    pub fn origin(&self, position: usize) -> ModelOrigin {
        let file = |folder: &Path| ModelCard::model_file(folder, position);
        match self.job.reused() {
            Some(stored_models) => ModelOrigin::Stored(file(stored_models)),
            None => ModelOrigin::Fitted(self.keeps_models.then(|| file(self.job.out()))),
        }
    }

    /// The prediction for `row` as it will be stored: with its ties broken, and compact if the
    /// task's predictions are. [`Self::answer`] does this too, so a stage calls it only to save
    /// memory earlier.
    pub fn stored(&self, row: u32, mut prediction: Prediction<'static>) -> Prediction<'static> {
        if let Some(tie_breaker) = &self.tie_breaker {
            tie_breaker.apply(&mut prediction, &self.split.samples[row as usize]);
        }
        if !self.is_compact {
            return prediction;
        }
        // A ranking has only the best `RANKED_CLASSES`. Probabilities are kept for more classes,
        // since an ensemble adds them up. Raw scores, such as an SVM's, are read only for ranked
        // classes.
        let has_probabilities = !prediction.probabilities.is_empty();
        prediction.compact(if has_probabilities { SCORED_CLASSES } else { RANKED_CLASSES })
    }

    /// The position in `classes` of the site or user with this name.
    pub fn class(&self, name: &str) -> Option<usize> {
        self.classes.get_index_of(&Some(name.into()))
    }

    /// Writes the job's output, taking one solution at a time so that they need not all be in
    /// memory. Returns what all the models report about themselves.
    pub fn write_predictions(
        &self,
        solutions: impl Iterator<Item = Result<Solution>>,
    ) -> Result<Metrics> {
        let Self { split, job, .. } = self;
        let mut findings = Metrics::new(split.samples.synthetic);
        let rows =
            (0..split.problems.len()).zip(solutions).flat_map(
                |(position, solution)| match solution {
                    Ok((predictions, problem_findings)) => {
                        findings.absorb(problem_findings, ("problem", position));
                        Either::Left(self.prediction_rows(position, predictions).map(Ok))
                    }
                    Err(error) => Either::Right(std::iter::once(Err(error))),
                },
            );
        let training_split = self.training_split.as_ref().unwrap_or(split);
        let has_training_rows = training_split.classes_in(&[Part::Train], &self.classes);
        let info = PredictionInfo::new(split, self.classes.clone(), &has_training_rows);
        Predictions::write(job, &split.samples, info, rows)?;
        findings.write(job)?;
        if self.keeps_models {
            split.write(job.out())?;
            self.card.write(job.out())?;
        }
        Ok(findings)
    }

    /// Pairs the predictions of the problem at `position` with its validation and test rows.
    fn prediction_rows(
        &self,
        position: usize,
        predictions: Vec<Prediction<'static>>,
    ) -> impl Iterator<Item = PredictionRow<'_>> {
        let problem = &self.split.problems[position];
        let validation = problem.validation.iter().map(|&row| (row, Role::Validation));
        let test = problem.test.iter().map(|&row| (row, Role::Test));
        validation.chain(test).zip(predictions).map(move |((row, role), prediction)| {
            PredictionRow {
                sample: &self.split.samples[row as usize],
                row,
                problem: position as u32,
                role,
                prediction: self.stored(row, prediction),
            }
        })
    }
}
