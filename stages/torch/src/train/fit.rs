//! The loop over the epochs of one model.
//!
//! A checkpoint is saved after each epoch, and a training that resumes from one ends with the same
//! weights. For that, an epoch depends on nothing but its number and the checkpoint: every random
//! generator is seeded anew from the number, which also chooses the copy of each trace, and the
//! scheduler is rebuilt from the history.

use std::time::Instant;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{CopyRotation, Rng};
use pipe_engine::Job;
use rand::RngExt;
use rand::seq::SliceRandom;
use tch::Kind;

use super::backend::{Backend, Epoch, Trainer};
use super::checkpoint::Checkpoint;
use super::history::EpochRecord;
use crate::plan::{KeptEpoch, Scheduler, TrainingPlan};

/// How many training batches batch norm's statistics are measured on for the final model.
const MEASURED_BATCHES: usize = 64;

/// How many rows' probabilities are held in memory at a time.
pub const PREDICTED_AT_ONCE: usize = 1 << 14;

/// The steps of the progress bar for each problem.
const TICKS_PER_PROBLEM: usize = 10_000;

/// The training of one problem's model.
pub struct Training<'a, B> {
    pub backend: &'a B,
    pub plan: &'a TrainingPlan,
    /// The training rows of each epoch, which has one copy of each trace.
    pub rotation: &'a CopyRotation,
    pub validation: &'a [u32],
    /// The problem's position in its split.
    pub position: usize,
    /// The number of problems in the split, for the progress bar.
    pub problem_count: usize,
    /// Gives the random generator for a named purpose.
    pub rng: &'a dyn Fn(&str) -> Rng,
    pub job: &'a Job<'a>,
}

/// The result of a training.
pub struct Fitted<Weights> {
    /// The weights that the plan keeps.
    pub weights: Weights,
    pub history: Vec<EpochRecord>,
}

impl<B: Backend> Training<'_, B> {
    /// Trains from the `initial` weights, or from the checkpoint of an earlier attempt.
    pub fn fit(&self, initial: B::Weights) -> Result<Fitted<B::Weights>> {
        let Self { backend, plan, job, .. } = *self;
        let mut trainer = backend.trainer(plan, initial)?;
        let mut scheduler = Scheduler::new(plan);
        let mut so_far = Checkpoint { history: Vec::new(), kept: trainer.copy_of_weights()? };
        let mut has_stopped = false;

        let checkpoint_name = format!("problem-{}", self.position);
        if let Some(bytes) = job.checkpoint(&checkpoint_name) {
            so_far = Checkpoint::decode(&bytes, &mut trainer)?;
            for record in &so_far.history {
                has_stopped = scheduler.end_epoch(record.merit()).stop;
            }
            job.milestone(format!("resuming after epoch {}", so_far.history.len()));
        }

        while !has_stopped && so_far.history.len() < plan.epochs {
            let started = Instant::now();
            let mut record = self.train_epoch(so_far.history.len(), &mut trainer, &scheduler)?;
            let mut weights = trainer.copy_of_weights()?;
            self.validate(&mut weights, &mut record)?;
            record.seconds = started.elapsed().as_secs_f64();

            let verdict = scheduler.end_epoch(record.merit());
            has_stopped = verdict.stop;
            if verdict.keep_weights {
                so_far.kept = weights;
            }
            let summary = self.summary(&record);
            so_far.history.push(record);
            job.save_checkpoint(&checkpoint_name, &so_far.encode(&trainer)?)?;
            job.milestone(summary);
        }
        trainer.finish(job)?;
        let Checkpoint { history, kept: mut weights } = so_far;
        self.measure_statistics(&mut weights, MEASURED_BATCHES)?;
        Ok(Fitted { weights, history })
    }

    /// Takes the steps of the epoch at `index`, counted from 0. Its record has no validation yet.
    fn train_epoch(
        &self,
        index: usize,
        trainer: &mut impl Trainer<B::Weights>,
        scheduler: &Scheduler,
    ) -> Result<EpochRecord> {
        let Self { backend, plan, .. } = *self;
        let (epoch, started) = (index + 1, Instant::now());
        let mut rng = (self.rng)(&format!("epoch {epoch}"));
        let seed = rng.random_range(0..i64::MAX);
        let mut rows = self.rotation.rows(index);
        if plan.reshuffle {
            rows.shuffle(&mut rng);
        }
        let first_step = index * plan.batches.len();
        let steps = first_step..first_step + plan.batches.len();
        let settings = steps.map(|step| scheduler.settings(step)).collect_vec();

        let before_step = |position: usize| {
            self.show_progress(first_step + position);
            if let Some(next_batch) = plan.batches.get(position + 1) {
                for input in backend.inputs() {
                    input.prefetch(&rows[next_batch.clone()]);
                }
            }
        };
        let decided = Epoch { seed, rows: &rows, first_step, settings: &settings };
        let traces = plan.rows_per_epoch() as f64;
        let loss = trainer.train_epoch(&decided, &before_step)? / traces;
        ensure!(loss.is_finite(), "training diverged in epoch {epoch}; lower `learning_rate`");
        let seconds = started.elapsed().as_secs_f64();
        Ok(EpochRecord {
            epoch,
            learning_rate: settings[0].learning_rate,
            loss,
            validation_score: None,
            validation_loss: None,
            traces_per_second: traces / seconds,
            seconds,
        })
    }

    /// Notes in `record` how `weights` do on the validation rows, if there are any.
    fn validate(&self, weights: &mut B::Weights, record: &mut EpochRecord) -> Result<()> {
        if self.validation.is_empty() {
            return Ok(());
        }
        // This is paid in every epoch, so it makes do with an eighth of an epoch's batches.
        let batches = (self.plan.batches.len() / 8).clamp(4, MEASURED_BATCHES / 2);
        self.measure_statistics(weights, batches)?;

        let objective = self.backend.objective();
        let (mut score_sum, mut loss_sum) = (0.0, 0.0);
        for rows in self.validation.chunks(PREDICTED_AT_ONCE) {
            let probabilities = self.backend.test(weights, rows)?.probabilities;
            let targets =
                objective.targets(&self.backend.row_tensor(rows)).to(probabilities.device());
            let scores = objective.row_scores(&probabilities, &targets);
            score_sum += scores.sum(Kind::Double).double_value(&[]);
            let logits = objective.logits(&probabilities);
            let loss = objective.loss(&logits, &targets, self.plan.label_smoothing);
            loss_sum += loss.double_value(&[]) * rows.len() as f64;
        }
        let count = self.validation.len() as f64;
        record.validation_score = Some(score_sum / count);
        record.validation_loss =
            (self.plan.kept_epoch == KeptEpoch::LowestLoss).then_some(loss_sum / count);
        Ok(())
    }

    /// Measures batch norm's statistics for `weights` on at most `count` batches of training rows.
    /// They are of copy 0, whatever the epoch.
    fn measure_statistics(&self, weights: &mut B::Weights, count: usize) -> Result<()> {
        let rows = self.rotation.rows(0);
        let batches = &self.plan.batches;
        // A short last batch would count as much as a full one, so it is left out.
        let full = batches.iter().filter(|batch| batch.len() >= batches[0].len());
        let measured = full.take(count).map(|batch| &rows[batch.clone()]).collect_vec();
        self.backend.measure_statistics(weights, &measured)
    }

    fn show_progress(&self, step: usize) {
        let problems_done = self.position as f64 + step as f64 / self.plan.steps() as f64;
        let ticks = (problems_done * TICKS_PER_PROBLEM as f64) as usize;
        self.job.progress(ticks, self.problem_count * TICKS_PER_PROBLEM);
    }

    /// The line that the log gets for an epoch.
    fn summary(&self, record: &EpochRecord) -> String {
        let EpochRecord { epoch, loss, .. } = record;
        let mut line = format!("epoch {epoch}/{}, loss {loss:.3}", self.plan.epochs);
        if let Some(score) = record.validation_score {
            line += &format!(", validation {} {score:.3}", self.backend.objective().score_name());
        }
        if let Some(loss) = record.validation_loss {
            line += &format!(", validation loss {loss:.4}");
        }
        line
    }
}
