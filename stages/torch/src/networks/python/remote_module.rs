//! The module in the Python process, with its input and its objective.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Rng, TrainingTask};
use pipe_engine::Job;
use pipe_neural::Precision;
use pipe_neural::python::{Python, TorchOptimizer};
use rand::RngExt;
use serde_json::json;
use tch::{Device, Tensor};

use super::wire::{Server, Tensors, read_tensors, write_tensors};
use crate::hardware::{cpu_has_bfloat16, uses_bfloat16, uses_gpu};
use crate::inputs::{InputRows, InputSpec};
use crate::objective::Objective;
use crate::optimizer::StepSettings;
use crate::plan::TrainingPlan;
use crate::train::{Backend, Epoch, TestOutputs, Trainer, choose_objective};

/// On a CPU, Python holds rows of at most this size. That saves a small network's step from sending
/// its batch. A larger data set stays in its mapped file.
const MAX_BYTES_HELD_ON_CPU: usize = 128 << 20;

/// About how many bytes of the rows that Python is to hold go into one message.
const BYTES_PER_MESSAGE: usize = 8 << 20;

/// The user's module, as the loop sees it. Its weights are its `state_dict`.
pub struct RemoteModule {
    server: Server,
    input: [InputRows; 1],
    objective: Box<dyn Objective>,
    classes: usize,
    optimizer: TorchOptimizer,
    /// The number of rows in a batch that is tested.
    batch_size: usize,
    gives_embeddings: bool,
    /// The position of each row that Python holds on its device. It holds all or none.
    held_positions: HashMap<u32, i64>,
}

impl RemoteModule {
    /// Opens the features, and sets Python up to compute on them.
    pub fn open(stage: &Python, task: &mut TrainingTask, job: &Job) -> Result<Self> {
        let spec = InputSpec::as_stored("features", &stage.features);
        let input = InputRows::open(&[spec], task, Device::Cpu)?.remove(0);
        let params = &stage.training;
        let mut module = Self {
            server: Server::inherited()?,
            input: [input],
            objective: choose_objective(task, job, Device::Cpu)?,
            classes: task.classes.len(),
            optimizer: stage.optimizer,
            batch_size: params.batch_size.unwrap_or(1),
            gives_embeddings: params.embeddings,
            held_positions: HashMap::new(),
        };

        let is_gpu = uses_gpu(params.device);
        let threads = params.cores(is_gpu);
        let device =
            module.server.call("open_device", json!({ "is_gpu": is_gpu, "threads": threads }))?;
        let (has_bfloat16, room_bytes) = match is_gpu {
            true => (device.value("has_bfloat16")?, device.value::<usize>("free_bytes")? / 2),
            false => (cpu_has_bfloat16(), MAX_BYTES_HELD_ON_CPU),
        };
        job.stat("device", if is_gpu { "cuda" } else { "cpu" });
        job.stat("threads", threads);
        module.try_out(task, has_bfloat16, params.precision, job)?;

        // A stored model reads each row once, so holding the rows would gain nothing.
        if job.reused().is_none() {
            module.hold_rows(task, room_bytes)?;
            job.stat("rows_on_device", !module.held_positions.is_empty());
        }
        Ok(module)
    }

    /// Has Python try the module on two rows, and choose how to call it.
    fn try_out(
        &self,
        task: &TrainingTask,
        has_bfloat16: bool,
        precision: Precision,
        job: &Job,
    ) -> Result<()> {
        let problem = &task.split.problems[0];
        let rows = problem.train.iter().chain(&problem.test).copied().cycle().take(2).collect_vec();
        let arguments = json!({
            "classes": self.classes,
            "uses_bfloat16": uses_bfloat16(has_bfloat16, precision)?,
            "insists_on_bfloat16": precision == Precision::Bfloat16,
        });
        let chosen = self.server.call_with("try_out", &self.batch(&rows), arguments)?;
        job.stat("precision", if chosen.value("uses_bfloat16")? { "bfloat16" } else { "float32" });
        job.stat("channels_last", chosen.value::<bool>("has_channels_last")?);
        job.stat("parameters", chosen.value::<u64>("parameters")?);
        for note in chosen.value::<Vec<String>>("notes")? {
            job.note(note);
        }
        Ok(())
    }

    /// Has Python keep all rows of the split on its device, if they take at most `room_bytes`.
    fn hold_rows(&mut self, task: &TrainingTask, room_bytes: usize) -> Result<()> {
        let rows = task.split.used().into_iter().positions(|is_used| is_used);
        let rows = rows.map(|row| row as u32).collect_vec();
        let row_bytes = self.input[0].dimensions.values() as usize * size_of::<f32>();
        if rows.len() * row_bytes > room_bytes {
            return Ok(());
        }
        let mut first = 0;
        for part in rows.chunks(BYTES_PER_MESSAGE.div_ceil(row_bytes)) {
            let arguments = json!({ "first": first, "count": rows.len() });
            self.server.call_with("hold_rows", &self.batch(part), arguments)?;
            first += part.len();
        }
        self.held_positions = rows.into_iter().zip(0..).collect();
        Ok(())
    }

    /// The tensors by which a request gives Python these rows.
    fn batch(&self, rows: &[u32]) -> Tensors {
        if self.held_positions.is_empty() {
            return Tensors::from([("batch".into(), self.input[0].batch(&self.row_tensor(rows)))]);
        }
        let positions = rows.iter().map(|row| self.held_positions[row]).collect_vec();
        Tensors::from([("positions".into(), Tensor::from_slice(&positions))])
    }

    /// The weights of a new module for so many classes.
    pub fn build(&self, seed: i64, classes: usize) -> Result<Tensors> {
        let arguments = json!({ "seed": seed, "classes": classes });
        Ok(self.server.call("initial_weights", arguments)?.tensors)
    }

    /// Gives Python's module these weights.
    fn load(&self, weights: &Tensors) -> Result<()> {
        self.server.call_with("load_weights", weights, json!({ "is_new": false })).map(drop)
    }

    /// The weights that Python's module has now.
    fn present_weights(&self) -> Result<Tensors> {
        Ok(self.server.call("weights", json!({}))?.tensors)
    }
}

impl Backend for RemoteModule {
    type Weights = Tensors;

    fn objective(&self) -> &dyn Objective {
        &*self.objective
    }

    fn inputs(&self) -> &[InputRows] {
        &self.input
    }

    fn inputs_mut(&mut self) -> &mut [InputRows] {
        &mut self.input
    }

    fn row_device(&self) -> Device {
        Device::Cpu
    }

    /// Nothing tells how much memory the module's activations will take.
    fn prepare_for_steps(&mut self, _: &[u32]) -> Result<()> {
        Ok(())
    }

    fn initial_weights(&self, rng: &mut Rng) -> Result<Tensors> {
        self.build(rng.random_range(0..i64::MAX), self.classes)
    }

    fn blank_weights(&self) -> Result<Tensors> {
        self.build(0, self.classes)
    }

    fn named<'a>(&'a self, weights: &'a Tensors) -> Vec<(&'a str, Tensor)> {
        weights.iter().map(|(name, tensor)| (name.as_str(), tensor.shallow_clone())).collect()
    }

    fn trainer<'a>(
        &'a self,
        plan: &'a TrainingPlan,
        initial: Tensors,
    ) -> Result<impl Trainer<Tensors> + 'a> {
        self.server.call_with("load_weights", &initial, json!({ "is_new": true }))?;
        let settings = json!({
            "optimizer": self.optimizer,
            "weight_decay": plan.weight_decay,
            "l2": plan.l2,
            "clip_norm": plan.clip_norm,
            "label_smoothing": plan.label_smoothing,
        });
        self.server.call("begin_training", settings)?;
        Ok(RemoteTrainer { module: self, plan })
    }

    fn measure_statistics(&self, weights: &mut Tensors, batches: &[&[u32]]) -> Result<()> {
        self.load(weights)?;
        for (position, rows) in batches.iter().enumerate() {
            let arguments = json!({ "is_first": position == 0 });
            let answer =
                self.server.call_with("measure_statistics", &self.batch(rows), arguments)?;
            if !answer.value::<bool>("has_statistics")? {
                return Ok(());
            }
        }
        *weights = self.present_weights()?;
        Ok(())
    }

    fn test(&self, weights: &Tensors, rows: &[u32]) -> Result<TestOutputs> {
        self.load(weights)?;
        let (mut logits, mut embeddings) = (Vec::new(), Vec::new());
        for rows in rows.chunks(self.batch_size) {
            // A module that calls `squeeze()` would lose the dimension of a batch of one row.
            let batch = self.batch(&rows.repeat(if rows.len() == 1 { 2 } else { 1 }));
            let arguments = json!({ "gives_embeddings": self.gives_embeddings });
            let outputs = self.server.call_with("test", &batch, arguments)?.tensors;
            logits.push(outputs["logits"].narrow(0, 0, rows.len() as i64));
            embeddings.push(outputs["embeddings"].narrow(0, 0, rows.len() as i64));
        }
        let probabilities = self.objective.probabilities(&Tensor::f_cat(&logits, 0)?);
        let has_nan = bool::try_from(probabilities.isnan().any())?;
        ensure!(!has_nan, "the module returns logits that are not numbers (NaN) in testing");
        Ok(TestOutputs { probabilities, embeddings: Tensor::f_cat(&embeddings, 0)? })
    }
}

/// One training of the module. Python has the weights and the optimiser.
struct RemoteTrainer<'a> {
    module: &'a RemoteModule,
    plan: &'a TrainingPlan,
}

impl Trainer<Tensors> for RemoteTrainer<'_> {
    fn train_epoch(&mut self, epoch: &Epoch, before_step: &dyn Fn(usize)) -> Result<f64> {
        let module = self.module;
        module.server.call("begin_epoch", json!({ "seed": epoch.seed }))?;
        for (position, batch) in self.plan.batches.iter().enumerate() {
            before_step(position);
            let rows = &epoch.rows[batch.clone()];
            let mut tensors = module.batch(rows);
            tensors.insert("targets".into(), module.objective.targets(&module.row_tensor(rows)));
            let StepSettings { learning_rate, beta1 } = epoch.settings[position];
            let settings = json!({ "learning_rate": learning_rate, "beta1": beta1 });
            module.server.call_with("step", &tensors, settings)?;
        }
        let ended = module.server.call("end_epoch", json!({}))?;
        Ok(ended.tensors["loss_sum"].double_value(&[0]))
    }

    fn copy_of_weights(&self) -> Result<Tensors> {
        self.module.present_weights()
    }

    fn write_state(&self, kept: &Tensors, bytes: &mut Vec<u8>) -> Result<()> {
        write_tensors(&self.module.present_weights()?, bytes)?;
        write_tensors(&self.module.server.call("optimizer_state", json!({}))?.tensors, bytes)?;
        write_tensors(kept, bytes)
    }

    fn read_state(&mut self, mut bytes: &[u8]) -> Result<Tensors> {
        self.module.load(&read_tensors(&mut bytes)?)?;
        self.module.server.call_with("load_optimizer", &read_tensors(&mut bytes)?, json!({}))?;
        read_tensors(&mut bytes)
    }

    /// Warns if training has changed something in the module that its weights do not hold.
    fn finish(self, job: &Job) -> Result<()> {
        if !self.module.server.call("compare_with_saved", json!({}))?.value::<bool>("agrees")? {
            job.warn(
                "training changes the module beyond its `state_dict`, so `predict`, `start_from` \
                 and a resumed training would compute something else; keep such state with \
                 `register_buffer`"
                    .to_owned(),
            );
        }
        Ok(())
    }
}
