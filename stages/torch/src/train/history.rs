//! The record of a training's epochs.

use pipe_data::Metrics;
use pipe_engine::Job;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What happened in one epoch.
#[derive(Serialize, Deserialize)]
pub struct EpochRecord {
    /// The epoch's number, counted from 1.
    pub epoch: usize,
    /// The learning rate of its first step.
    pub learning_rate: f64,
    /// The mean training loss.
    pub loss: f64,
    /// The objective's score on the validation rows, if there are any.
    #[serde(rename = "validation_accuracy")]
    pub validation_score: Option<f64>,
    /// The mean loss on the validation rows, if the plan chooses an epoch by it.
    pub validation_loss: Option<f64>,
    /// The speed of the training steps alone.
    pub traces_per_second: f64,
    /// The time that the epoch took, with its validation.
    pub seconds: f64,
}

impl EpochRecord {
    /// What the scheduler judges the epoch by. Higher is better.
    pub fn merit(&self) -> Option<f64> {
        self.validation_loss.map(|loss| -loss).or(self.validation_score)
    }
}

/// Adds a training curve to a model's findings. Timings differ from run to run, so they stay out.
pub fn add_curve(findings: &mut Metrics, history: &[EpochRecord], score_name: &str) {
    let score_column = format!("validation_{score_name}");
    let rows = history.iter().map(|record| -> Vec<Value> {
        let &EpochRecord { epoch, learning_rate, loss, validation_score, .. } = record;
        vec![epoch.into(), learning_rate.into(), loss.into(), validation_score.into()]
    });
    findings.add_rows("training", &["epoch", "learning_rate", "loss", &score_column], rows);
}

/// Notes in a node's statistics how long and how fast its models trained, if any did.
pub fn add_timings(job: &Job, histories: &[Vec<EpochRecord>]) {
    let Some(most_epochs) = histories.iter().map(Vec::len).max() else { return };
    // A first epoch includes the libraries' warm-up, so it counts only if it is the only one.
    let warm = histories.iter().flat_map(|history| &history[usize::from(history.len() > 1)..]);
    let seconds_per_trace: Vec<_> = warm.map(|record| 1.0 / record.traces_per_second).collect();
    let traces_per_second = seconds_per_trace.len() as f64 / seconds_per_trace.iter().sum::<f64>();
    let seconds: f64 = histories.iter().flatten().map(|record| record.seconds).sum();
    job.stat("epochs", most_epochs);
    job.stat("traces_per_second", traces_per_second);
    job.stat("training_seconds", seconds);
}
