//! `metrics.closed-world`.

use anyhow::{Result, ensure};
use pipe_data::{Metric, Metrics, Predictions, Role};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How often an attack names the right site, when every visit is to a monitored one.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClosedWorld {
    /// The attack's answers.
    predictions: Input<Predictions>,
}

impl Stage for ClosedWorld {
    const KIND: &str = "metrics.closed-world";
    type Output = Metrics;

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.predictions.open()?;
        ensure!(
            !predictions.classes.contains(&None),
            "the data has unmonitored pages; use metrics.open-world, or select `unmonitored = 0`"
        );
        let (mut right, mut total) = (0, 0);
        for answer in predictions.of(Role::Test) {
            right += u64::from(predictions.classes[answer.best().0] == answer.sample.class);
            total += 1;
        }
        let metrics = Metrics {
            synthetic: predictions.samples.synthetic,
            metrics: vec![Metric::rate("accuracy", "Accuracy", right, total).headline()],
            details: Default::default(),
        };
        metrics.write(job)
    }
}
