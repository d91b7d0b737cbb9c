//! Runs a `net.*` node. For each problem of the split it trains a model, or for `predict` loads
//! one, and then predicts the problem's validation and test rows.

use std::time::Instant;

use anyhow::{Context, Result};
use pipe_data::{Metrics, ModelOrigin, Prediction, Solution, Split, TrainingTask};
use pipe_engine::{Artifact, Job};
use pipe_neural::AsStage;
use tch::Device;

use super::backend::{Backend, Trainable};
use super::fit::{Fitted, PREDICTED_AT_ONCE, Training};
use super::history::{self, EpochRecord};
use super::saved;
use super::start_from::{Parent, Transfer};
use crate::objective::{LabelSets, Objective, OneLabel};
use crate::plan::TrainingPlan;

/// The weights of the networks of the stage `N`.
type WeightsOf<N> = <<N as Trainable>::Backend as Backend>::Weights;

/// Runs the node of `stage`, and writes its output. `open_backend` must open the task's features.
pub fn run<N: Trainable>(
    stage: &N,
    job: &Job,
    open_backend: impl FnOnce(&mut TrainingTask) -> Result<N::Backend>,
) -> Result<()> {
    let mut task = TrainingTask::accepting_label_sets(&stage.training().fitting, job)?;
    let open_parent = |edge| Parent::open::<N>(edge, job.recipe(), &mut task);
    let parent = stage.training().start_from.as_ref().map(open_parent);
    let parent = parent.transpose().context("`start_from`")?;
    let backend = open_backend(&mut task)?;

    let mut start = None;
    if let Some(parent) = parent {
        let shapes_for = |classes| stage.weight_shapes(&backend, classes);
        let class_positions = parent.positions_of(&task.classes);
        let transfer = Transfer::new(shapes_for, task.classes.len() as i64, class_positions)?;
        job.stat("new_last_layer", transfer.has_new_last_layer());
        start = Some((parent, transfer));
    }
    let mut node = NetworkNode {
        stage,
        job,
        task: &task,
        backend,
        start,
        histories: Vec::new(),
        testing_seconds: 0.0,
    };
    task.write_predictions((0..task.split.problems.len()).map(|position| node.solve(position)))?;
    job.stat("testing_seconds", node.testing_seconds);
    history::add_timings(job, &node.histories);
    Ok(())
}

/// The objective for the labels that the models train on. A stored model keeps the output
/// activation that it was trained with, whatever the rows that it is applied to have.
pub fn choose_objective(
    task: &TrainingTask,
    job: &Job,
    device: Device,
) -> Result<Box<dyn Objective>> {
    if !is_for_label_sets(task, job)? {
        return Ok(Box::new(OneLabel::new(&task.labels, device)));
    }
    // A stored model only predicts, so it needs no targets.
    let sets = task.label_sets.as_deref().unwrap_or_default();
    Ok(Box::new(LabelSets::new(sets, task.classes.len(), device)))
}

/// Whether the models train on sets of labels, or did so if they are stored ones.
pub fn is_for_label_sets(task: &TrainingTask, job: &Job) -> Result<bool> {
    Ok(match job.reused() {
        Some(stored) => Split::open(stored)?.samples.has_label_sets(),
        None => task.label_sets.is_some(),
    })
}

/// A node while it goes through its problems.
struct NetworkNode<'a, N: Trainable> {
    stage: &'a N,
    job: &'a Job<'a>,
    task: &'a TrainingTask<'a>,
    backend: N::Backend,
    /// The models of `start_from`, and how their weights are taken over.
    start: Option<(Parent, Transfer)>,
    /// The epochs of each model that has been trained so far.
    histories: Vec<Vec<EpochRecord>>,
    testing_seconds: f64,
}

impl<N: Trainable> NetworkNode<'_, N> {
    /// Gets the model of the problem at `position`, and predicts with it.
    fn solve(&mut self, position: usize) -> Result<Solution> {
        let mut findings = Metrics::new(false);
        let weights = match self.task.origin(position) {
            ModelOrigin::Stored(file) => saved::restore(&mut self.backend, &file)?,
            ModelOrigin::Fitted(file) => {
                let Fitted { weights, history } = self.train(position)?;
                if let Some(file) = file {
                    saved::save(&self.backend, &weights, &file)?;
                }
                history::add_curve(&mut findings, &history, self.backend.objective().score_name());
                self.histories.push(history);
                weights
            }
        };
        let started = Instant::now();
        let rows = self.task.split.problems[position].rows_to_predict();
        let predictions = self.predict(&weights, &rows)?;
        self.testing_seconds += started.elapsed().as_secs_f64();
        Ok((predictions, findings))
    }

    fn train(&mut self, position: usize) -> Result<Fitted<WeightsOf<N>>> {
        let (params, problems) = (self.stage.training(), &self.task.split.problems);
        let problem = &problems[position];
        let rotation = self.task.copy_rotation(&problem.train);
        let first_copies = rotation.rows(0);
        let has_validation = !problem.validation.is_empty();
        let plan = TrainingPlan::new(params, self.stage.plan(), rotation.len(), has_validation)?;
        let first_batch = &first_copies[plan.batches[0].clone()];
        self.backend.prepare_for_steps(first_batch)?;

        let rng = |purpose: &str| params.random.rng::<AsStage<N>>(&format!("{position} {purpose}"));
        let initial = self.backend.initial_weights(&mut rng("weights"))?;
        if let Some((parent, transfer)) = &self.start {
            let saved = parent.model(position)?;
            transfer.apply(&saved, self.backend.named(&initial)).context("`start_from`")?;
            // The parent's weights suit columns that are standardised as its own were.
            saved.restore_standardisation(self.backend.inputs_mut())?;
        } else {
            let train = self.backend.row_tensor(&first_copies);
            for input in self.backend.inputs_mut() {
                input.fit_standardisation(&train);
            }
        }
        let training = Training {
            backend: &self.backend,
            plan: &plan,
            rotation: &rotation,
            validation: &problem.validation,
            position,
            problem_count: problems.len(),
            rng: &rng,
            job: self.job,
        };
        training.fit(initial)
    }

    /// The predictions for `rows`, in the form in which they will be stored.
    fn predict(&self, weights: &WeightsOf<N>, rows: &[u32]) -> Result<Vec<Prediction<'static>>> {
        let mut predictions = Vec::new();
        for rows in rows.chunks(PREDICTED_AT_ONCE) {
            let outputs = self.backend.test(weights, rows)?;
            let probabilities = Vec::<f32>::try_from(outputs.probabilities.flatten(0, 1))?;
            let first = predictions.len();
            for (&row, of_row) in rows.iter().zip(probabilities.chunks(self.task.classes.len())) {
                let prediction = Prediction::by_probabilities(of_row.to_vec());
                predictions.push(self.task.stored(row, prediction));
            }
            if self.stage.training().embeddings {
                let embeddings = Vec::<f32>::try_from(outputs.embeddings.flatten(0, 1))?;
                let of_rows = embeddings.chunks(embeddings.len() / rows.len());
                for (prediction, of_row) in predictions[first..].iter_mut().zip(of_rows) {
                    prediction.embedding = of_row.to_vec().into();
                }
            }
        }
        Ok(predictions)
    }
}
