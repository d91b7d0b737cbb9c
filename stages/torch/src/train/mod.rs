//! Runs a `net.*` node: one model for each problem of its split.

mod course;
mod fit;
mod model;
mod optimiser;
mod step;

use anyhow::Result;
use pipe_data::{Prediction, Predictions, Role, to_versioned_json};
use pipe_engine::Job;
use serde_json::json;
use tch::{Device, Tensor};

use course::Course;
pub use course::Recipe;
use fit::{Epoch, fit};
use model::Model;
pub use optimiser::Rule;

use crate::hardware::Hardware;
use crate::inputs::Rows;
use crate::networks::{Network, Trainable};
use crate::parameters::Layout;

/// The steps of the progress bar for each problem.
const TICKS: usize = 10_000;

pub fn run<S: Trainable>(stage: &S, job: &Job) -> Result<()> {
    let (training, recipe) = (stage.training(), stage.recipe());
    let hardware = Hardware::claim(training, job)?;
    let device = hardware.device;
    let split = training.split.open()?;
    let (samples, classes) = (&split.samples, split.classes());
    let inputs = stage.edges().into_iter().map(|edge| Rows::load(&edge, samples, device));
    let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    let widths: Vec<_> = inputs.iter().map(|rows| rows.width).collect();
    // Only a row that no problem uses has no class.
    let labels = samples.iter().map(|s| classes.get_index_of(&s.class).unwrap_or(0) as u32);
    let labels = on_device(&Vec::from_iter(labels), device);

    let (mut predictions, mut histories) = (Vec::new(), Vec::new());
    for (position, problem) in split.problems.iter().enumerate() {
        let course = Course::new(training, recipe, problem)?;
        let train = on_device(&problem.train, device);
        let mut layout = Layout::default();
        let model = Model {
            network: stage.build(&mut layout, &widths, classes.len() as i64)?,
            layout,
            inputs: inputs.iter().map(|rows| (rows, rows.scale(&train))).collect(),
            labels: &labels,
            hardware,
        };
        job.stat("parameters", model.layout.len(..));
        let rng = |purpose: &str| training.random.rng::<S>(&format!("{position} {purpose}"));
        let progress = |done: f64| {
            let done = (position as f64 + done) * TICKS as f64;
            job.progress(done as usize, split.problems.len() * TICKS);
        };
        let fitted = fit(&model, problem, (recipe.rule, course), rng, (job, progress))?;

        for (role, rows) in [(Role::Validation, &problem.validation), (Role::Test, &problem.test)] {
            if rows.is_empty() {
                continue;
            }
            let answers = model.probabilities(&fitted.weights, &on_device(rows, device));
            let answers = Vec::<f32>::try_from(answers.flatten(0, 1))?;
            predictions.extend(rows.iter().zip(answers.chunks(classes.len())).map(|(&row, p)| {
                Prediction {
                    sample: &samples[row as usize],
                    problem: position as u32,
                    role,
                    probabilities: p.to_vec().into(),
                }
            }));
        }
        model.save(&fitted.weights, &job.out().join(format!("model-{position}.safetensors")))?;
        histories.push(fitted.history);
    }

    job.stat("epochs", histories.iter().map(Vec::len).max());
    job.stat("traces_per_second", traces_per_second(&histories));
    let curves = to_versioned_json(&json!({ "problems": histories }))?;
    fs_err::write(job.out().join("training.json"), curves)?;
    Predictions::write(job, samples.synthetic, classes, predictions.into_iter().map(Ok))
}

/// Leaves out each first epoch, which has the libraries' warm-up, unless it is the only one.
fn traces_per_second(histories: &[Vec<Epoch>]) -> f64 {
    let warm = histories.iter().flat_map(|epochs| &epochs[usize::from(epochs.len() > 1)..]);
    let seconds_per_trace: Vec<_> = warm.map(|epoch| 1.0 / epoch.traces_per_second).collect();
    seconds_per_trace.len() as f64 / seconds_per_trace.iter().sum::<f64>()
}

fn on_device(numbers: &[u32], device: Device) -> Tensor {
    let numbers: Vec<_> = numbers.iter().map(|&number| i64::from(number)).collect();
    Tensor::from_slice(&numbers).to(device)
}
