//! Runs a `net.*` node: one model for each problem of its split.

mod checkpoint;
mod course;
mod fit;
mod model;
mod optimiser;
mod step;

use std::time::Instant;

use anyhow::Result;
use pipe_data::{Answer, Assignment, Metrics, Origin};
use pipe_engine::Job;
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
    let mut assignment = Assignment::new(&training.fitting, job)?;
    let inputs = stage.edges().into_iter().map(|edge| Rows::load(&edge, &mut assignment, device));
    let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    let widths: Vec<_> = inputs.iter().map(|rows| rows.width).collect();
    let labels = on_device(&Vec::from_iter(assignment.labels.iter().map(|&n| n as u32)), device);
    let (classes, problems) = (assignment.classes.len(), assignment.split.problems.len());
    let mut layout = Layout::default();
    let mut model = Model {
        network: stage.build(&mut layout, &widths, classes as i64)?,
        layout,
        inputs: inputs.iter().map(|rows| (rows, None)).collect(),
        labels: &labels,
        hardware,
    };
    job.stat("parameters", model.layout.len(..));

    let (mut histories, mut testing) = (Vec::new(), 0.0);
    assignment.answer(assignment.split.problems.iter().enumerate().map(
        |(position, problem)| {
            let mut findings = Metrics::new(false);
            let weights = match assignment.origin(position) {
                Origin::Stored(file) => model.restore(&file)?,
                Origin::Fitted(file) => {
                    let course = Course::new(training, recipe, problem)?;
                    let rng =
                        |purpose: &str| training.random.rng::<S>(&format!("{position} {purpose}"));
                    let progress = |done: f64| {
                        job.progress(
                            ((position as f64 + done) * TICKS as f64) as usize,
                            problems * TICKS,
                        );
                    };
                    model.fit_scales(&on_device(&problem.train, device));
                    let fitted = fit(
                        &model,
                        (position, problem),
                        (recipe.rule, course),
                        rng,
                        (job, progress),
                    )?;
                    file.map_or(Ok(()), |file| model.save(&fitted.weights, &file))?;
                    findings.add_rows(
                        "training",
                        &Epoch::COLUMNS,
                        fitted.history.iter().map(Epoch::row),
                    );
                    histories.push(fitted.history);
                    fitted.weights
                }
            };
            let started = Instant::now();
            let answers = model.probabilities(&weights, &on_device(&problem.asked(), device));
            let answers = Vec::<f32>::try_from(answers.flatten(0, 1))?;
            testing += started.elapsed().as_secs_f64();
            Ok((
                answers.chunks(classes).map(|row| Answer::by_probabilities(row.to_vec())).collect(),
                findings,
            ))
        },
    ))?;
    job.stat("testing_seconds", testing);
    if !histories.is_empty() {
        job.stat("epochs", histories.iter().map(Vec::len).max());
        job.stat("traces_per_second", traces_per_second(&histories));
        job.stat(
            "training_seconds",
            histories.iter().flatten().map(|epoch| epoch.seconds).sum::<f64>(),
        );
    }
    Ok(())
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
