//! `learn.ridge`: ridge regression on the classes' indicators, with weighted columns.
//!
//! Unlike the other learners, it never holds its rows in memory. It reads them from their file in a
//! few passes, so that its memory is that of one Gram matrix, however many rows there are.
//! `docs/design/ridge.md` describes the passes.

mod cholesky;
mod design;
mod gram;
mod held_out;
mod labels;
mod model;
mod probabilities;
mod solve;
mod source;
mod statistics;
#[cfg(test)]
mod tests;
mod triangle;

use std::time::Instant;

use anyhow::{Result, ensure};
use pipe_data::{
    Features, FitParams, Metrics, ModelOrigin, Predictions, Problem, Shape, Solution, TrainingTask,
};
use pipe_engine::{Input, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::tensors::{Stored, Tensors};
use crate::vocabulary::Weighting;
use design::Design;
use held_out::Relatives;
use labels::Labels;
use model::Model;
use probabilities::Probabilities;
use solve::Solved;
use source::Source;

/// A linear classifier that is fitted by least squares, after each column is weighted by how well
/// it tells the classes apart. On `features.rocket` this is a strong attack that trains in seconds.
/// It also learns sets of labels. Its probabilities are calibrated on leave-one-out scores.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ridge {
    /// The features of each sample. Those of any shape are read as flat columns.
    features: Input<Features>,
    #[serde(flatten)]
    fitting: FitParams,
    /// Whether to predict the validation rows, as `target_fpr` and `fit_weights` require.
    /// Otherwise the model trains on them too.
    #[serde(default)]
    validate: bool,
    /// The penalty on the squared weights, as a multiple of the mean squared length of a training
    /// row.
    #[serde_inline_default(0.01)]
    #[schemars(range(min = 0.0001, max = 10_000))]
    penalty: f64,
    /// Each standardised column is multiplied by its Fisher score to this power. That score is the
    /// column's variance between the classes over its variance within them. With 0, all columns
    /// weigh the same.
    #[serde_inline_default(0.75)]
    #[schemars(range(min = 0, max = 4))]
    fisher_power: f64,
    /// If there are more training rows than this, only this many columns are used: those with the
    /// highest Fisher scores. The memory is about twice its square in bytes.
    #[serde_inline_default(12_288)]
    #[schemars(range(min = 1, max = 100_000))]
    max_columns: usize,
    /// For word features, the value that a word's column holds.
    #[serde(default)]
    weighting: Weighting,
}

impl Stage for Ridge {
    const KIND: &str = "learn.ridge";
    type Output = Predictions;

    fn properties(&self) -> StageProperties {
        let mut properties = StageProperties::of::<Self>();
        properties.needs.max_memory = solve::memory(self.max_columns) as u64;
        properties
    }

    fn run(&self, job: &Job) -> Result<()> {
        let is_training = job.reused().is_none();
        let mut task = TrainingTask::accepting_label_sets(&self.fitting, job)?;
        if is_training && !self.validate {
            for Problem { train, validation, .. } in &mut task.split.problems {
                train.append(validation);
            }
        }
        let features = task.features(&[("features", &self.features)])?.remove(0);
        let mut node = Node {
            stage: self,
            job,
            task: &task,
            features: &features,
            training_seconds: 0.0,
            testing_seconds: 0.0,
        };
        task.write_predictions((0..task.split.problems.len()).map(|problem| node.solve(problem)))?;
        if is_training {
            job.stat("training_seconds", node.training_seconds);
        }
        job.stat("testing_seconds", node.testing_seconds);
        Ok(())
    }
}

/// What all the problems of one node share.
struct Node<'a> {
    stage: &'a Ridge,
    job: &'a Job<'a>,
    task: &'a TrainingTask<'a>,
    features: &'a Features,
    training_seconds: f64,
    testing_seconds: f64,
}

impl<'a> Node<'a> {
    /// Fits or restores the model of the problem at this position in the split, and applies it.
    fn solve(&mut self, problem: usize) -> Result<Solution> {
        let (source, model) = match self.task.origin(problem) {
            ModelOrigin::Stored(file) => {
                let tensors = Tensors::read(&file)?;
                (Source::restore(self.features, &tensors)?, Model::restore(&tensors)?)
            }
            ModelOrigin::Fitted(file) => {
                let started = Instant::now();
                let (source, model) = self.fit(problem)?;
                self.training_seconds += started.elapsed().as_secs_f64();
                if let Some(file) = file {
                    let mut tensors = Tensors::default();
                    source.store(&mut tensors, &self.features.shape);
                    model.store(&mut tensors);
                    tensors.write(&file)?;
                }
                (source, model)
            }
        };
        let started = Instant::now();
        let rows = self.task.split.problems[problem].rows_to_predict();
        source.ensure_finite(&rows)?;
        let predictions = model.predict(&source, &rows, |row, whole| self.task.stored(row, whole));
        self.testing_seconds += started.elapsed().as_secs_f64();
        Ok((predictions, Metrics::new(false)))
    }

    fn fit(&self, problem: usize) -> Result<(Source<'a>, Model)> {
        let Self { stage, job, task, features, .. } = *self;
        // In the order of the file, each pass reads the rows as one stream.
        let mut rows = task.split.problems[problem].train.clone();
        rows.sort_unstable();
        let labels = Labels::of(task, &rows);
        ensure!(labels.class_sizes.len() > 1, "the training rows are all of one class");
        let source = Source::fit(features, &rows, stage.weighting)?;
        source.ensure_finite(&rows)?;

        let options = design::Options {
            fisher_power: stage.fisher_power,
            max_columns: (rows.len() > stage.max_columns).then_some(stage.max_columns),
            shares_unit: source.is_bytes() || !matches!(features.shape, Shape::Columns { .. }),
        };
        let design = Design::fit(&statistics::of_columns(&source, &rows, &labels), &options);
        if design.width() < source.width() && problem == 0 {
            job.note(format!(
                "with {} training rows, the model uses the best {} of {} columns; `max_columns` \
                 sets that",
                rows.len(),
                design.width(),
                source.width()
            ));
        }
        let progress = |fraction: f64| {
            let problems = task.split.problems.len();
            job.progress(((problem as f64 + fraction) * 1000.0) as usize, problems * 1000);
        };
        let solved = Solved::new(design.rows(&source, &rows), &labels, stage.penalty, &progress)?;

        let sets = Relatives::of(&task.split.samples, &rows).sets_to_hold_out(&labels);
        let held_out = solved.held_out_scores(&sets);
        if held_out.is_empty() {
            job.warn(
                "the probabilities are not calibrated, since no training trace can be left out \
                 without leaving out its whole class"
                    .into(),
            );
        }
        let probabilities = Probabilities::fit(&held_out, &labels);
        let linear = solved.linear;
        let has_every_class = labels.task_classes.len() == task.classes.len();
        let classes = (!has_every_class).then_some(labels.task_classes);
        Ok((source, Model { design, linear, probabilities, classes }))
    }
}
