//! The loop over epochs.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use pipe_data::{Problem, Rng};
use pipe_engine::Job;
use rand::RngExt;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Tensor;

use super::course::Course;
use super::step::Stepper;
use super::{Model, Network, checkpoint};
use crate::parameters::Weights;

/// The batches that batch norm's statistics are measured on for testing. Each epoch's validation
/// makes do with an eighth of its batches, and at most half as many as this.
const MEASURED: usize = 64;

/// One line of a training curve.
#[derive(Serialize, Deserialize)]
pub struct Epoch {
    epoch: usize,
    learning_rate: f64,
    loss: f64,
    validation_accuracy: Option<f64>,
    /// Of its training steps. Timings differ from run to run, so they stay out of the output.
    pub traces_per_second: f64,
    /// With validation.
    pub seconds: f64,
}

impl Epoch {
    pub const COLUMNS: [&str; 4] = ["epoch", "learning_rate", "loss", "validation_accuracy"];

    pub fn row(&self) -> Vec<Value> {
        vec![
            self.epoch.into(),
            self.learning_rate.into(),
            self.loss.into(),
            self.validation_accuracy.into(),
        ]
    }
}

pub struct Fitted {
    pub weights: Weights,
    pub history: Vec<Epoch>,
}

/// `rng` gives the generator for a purpose. `progress` is told the fraction that is done.
pub fn fit<N: Network>(
    model: &Model<N>,
    (position, problem): (usize, &Problem),
    mut course: Course,
    rng: impl Fn(&str) -> Rng,
    (job, progress): (&Job, impl Fn(f64)),
) -> Result<Fitted> {
    let device = model.hardware.device;
    let start = model.layout.draw(&mut rng("weights"), device);
    let mut stepper = Stepper::new(model, start, &course);
    let mut fitted = Fitted { weights: stepper.weights(), history: Vec::new() };
    let (epochs, per_epoch) = (course.epochs, course.batches.len());
    let traces = course.batches[per_epoch - 1].end as f64;
    let validation = (!problem.validation.is_empty()).then(|| model.rows(&problem.validation));
    let (train, batches) = (model.rows(&problem.train), course.batches.clone());
    let measure = |weights: &Weights, count: usize| {
        let rows = |batch: &Range<usize>| train.narrow(0, batch.start as i64, batch.len() as i64);
        // A short last batch would count as much as a full one.
        let full = batches.iter().filter(|batch| batch.len() >= batches[0].len());
        model.measure(weights, full.take(count).map(rows));
    };

    let (name, mut stop) = (format!("problem-{position}"), false);
    if let Some(bytes) = job.checkpoint(&name) {
        fitted.history = checkpoint::decode(&bytes, &mut stepper.tensors(&fitted.weights))?;
        // The rate and the patience follow from the accuracies.
        fitted.history.iter().for_each(|past| stop = course.judge(past.validation_accuracy).stop);
        job.milestone(format!("resuming after epoch {}", fitted.history.len()));
    }

    while !stop && fitted.history.len() < epochs {
        let epoch = fitted.history.len() + 1;
        let started = Instant::now();
        let mut rng = rng(&format!("epoch {epoch}"));
        tch::manual_seed(rng.random_range(0..i64::MAX));
        let mut order = problem.train.clone();
        if course.reshuffle {
            order.shuffle(&mut rng);
        }
        // The whole epoch goes to the device at once, so that no step waits for the host.
        let rows = model.rows(&order);
        let steps = (epoch - 1) * per_epoch..epoch * per_epoch;
        let learning_rate = course.at(steps.start).0;
        let coefficients = steps.clone().flat_map(|step| {
            let (rate, decay) = course.at(step);
            course.recipe.rule.coefficients(step + 1, rate, decay)
        });
        let coefficients = Tensor::from_slice(&Vec::from_iter(coefficients)).to(device).split(2, 0);
        for ((step, batch), coefficients) in steps.zip(&course.batches).zip(&coefficients) {
            progress(step as f64 / (epochs * per_epoch) as f64);
            model.prefetch(&order[batch.end..order.len().min(batch.end + batch.len())]);
            stepper.step(&rows.narrow(0, batch.start as i64, batch.len() as i64), coefficients)?;
        }
        let loss = stepper.take_loss() / traces;
        let traces_per_second = traces / started.elapsed().as_secs_f64();
        ensure!(loss.is_finite(), "training diverged in epoch {epoch}; lower `learning_rate`");

        let weights = stepper.weights();
        let validation_accuracy = validation.as_ref().map(|rows| {
            measure(&weights, (per_epoch / 8).clamp(4, MEASURED / 2));
            model.accuracy(&weights, rows)
        });
        fitted.history.push(Epoch {
            epoch,
            learning_rate,
            loss,
            validation_accuracy,
            traces_per_second,
            seconds: started.elapsed().as_secs_f64(),
        });
        let verdict = course.judge(validation_accuracy);
        stop = verdict.stop;
        if verdict.keep {
            fitted.weights = weights;
        }
        let state = checkpoint::encode(&fitted.history, &stepper.tensors(&fitted.weights))?;
        job.save_checkpoint(&name, &state)?;
        let validated = validation_accuracy.map(|a| format!(", validation accuracy {a:.3}"));
        let validated = validated.unwrap_or_default();
        job.milestone(format!("epoch {epoch}/{epochs}, loss {loss:.3}{validated}"));
    }
    measure(&fitted.weights, MEASURED);
    Ok(fitted)
}
