//! The backend of the built-in networks, which computes in this process.

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Rng, TrainingTask};
use pipe_engine::Job;
use tch::{Device, Tensor};

use super::backend::{Backend, TestOutputs, Trainable, Trainer, WeightShapes};
use super::model::Model;
use super::node::{self, choose_objective};
use super::step::BuiltInTrainer;
use crate::hardware::Hardware;
use crate::inputs::{Dimensions, InputRows};
use crate::network::Architecture;
use crate::objective::Objective;
use crate::parameters::{WeightLayout, Weights};
use crate::plan::{PaperPlan, TrainingPlan};
use crate::shim;

impl<A: Architecture> Trainable for A {
    type Backend = Model;

    fn run_node(&self, job: &Job) -> Result<()> {
        let hardware = Hardware::set_up(self.training(), job)?;
        node::run(self, job, |task| {
            let mut inputs = InputRows::open(&self.inputs(), task, hardware.device)?;
            let mut layout = WeightLayout::default();
            let (dimensions, classes) = (dimensions_of(&inputs), task.classes.len() as i64);
            let network = match node::is_for_label_sets(task, job)? {
                true => self.build_for_label_sets(&mut layout, &dimensions, classes)?,
                false => self.build(&mut layout, &dimensions, classes)?,
            };
            let row_device = place_rows(&mut inputs, task, hardware.device, job)?;
            let objective = choose_objective(task, job, row_device)?;
            job.stat("parameters", layout.parameter_count());
            Ok(Model { network, layout, inputs, objective, hardware, row_device })
        })
    }

    fn weight_shapes(&self, model: &Model, classes: i64) -> Result<WeightShapes> {
        weight_shapes(self, &dimensions_of(&model.inputs), classes)
    }

    fn plan(&self) -> PaperPlan {
        self.paper_plan()
    }
}

fn dimensions_of(inputs: &[InputRows]) -> Vec<Dimensions> {
    inputs.iter().map(|input| input.dimensions.clone()).collect()
}

/// The shapes of the weights of `stage`'s network, for these inputs and so many classes.
pub fn weight_shapes(
    stage: &impl Architecture,
    inputs: &[Dimensions],
    classes: i64,
) -> Result<WeightShapes> {
    let mut layout = WeightLayout::default();
    stage.build(&mut layout, inputs, classes)?;
    let named = layout.named(&layout.zeros(Device::Cpu));
    Ok(named.into_iter().map(|(name, view)| (name.to_owned(), view.size())).collect())
}

/// Copies the rows to the GPU, if `device` is one and they take at most half of its free memory.
/// Returns the device that the rows are on.
fn place_rows(
    inputs: &mut [InputRows],
    task: &TrainingTask,
    device: Device,
    job: &Job,
) -> Result<Device> {
    if !device.is_cuda() {
        return Ok(device);
    }
    let is_used = task.split.used();
    let used_rows = || is_used.iter().positions(|&is_used| is_used);
    let values: usize = inputs.iter().map(|input| input.count_values(used_rows())).sum();
    let fits = 2 * size_of::<f32>() * values < shim::free_gpu_memory()?;
    job.stat("rows_on_device", fits);
    if !fits {
        return Ok(Device::Cpu);
    }
    for input in inputs {
        input.copy_to_device(&is_used);
    }
    Ok(device)
}

impl Backend for Model {
    type Weights = Weights;

    fn objective(&self) -> &dyn Objective {
        &*self.objective
    }

    fn inputs(&self) -> &[InputRows] {
        &self.inputs
    }

    fn inputs_mut(&mut self) -> &mut [InputRows] {
        &mut self.inputs
    }

    fn row_device(&self) -> Device {
        self.row_device
    }

    fn prepare_for_steps(&mut self, rows: &[u32]) -> Result<()> {
        self.limit_threads(rows.len());
        self.ensure_room_for_step(rows)
    }

    fn initial_weights(&self, rng: &mut Rng) -> Result<Weights> {
        Ok(self.layout.init(rng, self.hardware.device))
    }

    fn blank_weights(&self) -> Result<Weights> {
        Ok(self.layout.zeros(self.hardware.device))
    }

    fn named<'a>(&'a self, weights: &'a Weights) -> Vec<(&'a str, Tensor)> {
        self.layout.named(weights)
    }

    fn trainer<'a>(
        &'a self,
        plan: &'a TrainingPlan,
        initial: Weights,
    ) -> Result<impl Trainer<Weights> + 'a> {
        Ok(BuiltInTrainer::new(self, plan, initial))
    }

    fn measure_statistics(&self, weights: &mut Weights, batches: &[&[u32]]) -> Result<()> {
        // All rows go to the device at once, so that no batch waits for the host.
        let lengths = batches.iter().map(|rows| rows.len() as i64).collect_vec();
        let batches = self.row_tensor(&batches.concat()).split_with_sizes(lengths, 0);
        self.average_statistics(weights, &batches);
        Ok(())
    }

    fn test(&self, weights: &Weights, rows: &[u32]) -> Result<TestOutputs> {
        Ok(self.test_outputs(weights, &self.row_tensor(rows)))
    }
}
