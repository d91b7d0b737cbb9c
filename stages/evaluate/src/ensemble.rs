//! `ensemble`.

use anyhow::{Result, ensure};
use pipe_data::{Prediction, Predictions};
use pipe_engine::{Input, Invalid, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Averages the probabilities of several models, as Var-CNN does for direction and time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ensemble {
    /// The models, all on one split.
    predictions: Vec<Input<Predictions>>,
}

impl Stage for Ensemble {
    const KIND: &str = "ensemble";
    type Output = Predictions;

    fn settle(&mut self) -> Result<(), Invalid> {
        let several = self.predictions.len() > 1;
        Invalid::unless(several, "predictions", "an ensemble needs at least two models")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let models: Vec<_> = self.predictions.iter().map(Input::open).collect::<Result<_>>()?;
        let first = &models[0];
        for model in &models {
            let part = |model: &Predictions, row| (model.get(row).problem, model.get(row).role);
            let same = model.classes.iter().eq(&first.classes)
                && model.samples[..] == first.samples[..]
                && (0..first.samples.len()).all(|row| part(model, row) == part(first, row));
            ensure!(same, "the models of `predictions` were not all trained on one split");
        }
        let averaged = (0..first.samples.len()).map(|row| {
            let mut mean = vec![0.0; first.classes.len()];
            for model in &models {
                for (sum, probability) in mean.iter_mut().zip(&*model.get(row).probabilities) {
                    *sum += probability / models.len() as f32;
                }
            }
            Ok(Prediction { probabilities: mean.into(), ..first.get(row) })
        });
        Predictions::write(job, first.samples.synthetic, first.classes.clone(), averaged)
    }
}
