//! The user's `torch.nn.Module`, as a backend of the training loop.
//!
//! The module lives in a Python process, where it is plain PyTorch on its own device. This process
//! stays on the CPU, and never opens a GPU. It sends Python each batch, or only the positions of
//! rows that Python holds already, with the targets and the learning rate. Weights come back as
//! named tensors, so saving them, `start_from` and checkpoints are as for any other network.

mod remote_module;
mod wire;

use anyhow::Result;
use pipe_engine::Job;
use pipe_neural::PlateauParams;
use pipe_neural::python::Python;

use crate::optimizer::OptimizerKind;
use crate::plan::{LrSchedule, PaperPlan};
use crate::train::{self, Trainable, WeightShapes};
use remote_module::RemoteModule;

impl Trainable for Python {
    type Backend = RemoteModule;

    fn run_node(&self, job: &Job) -> Result<()> {
        // The cores are Python's. This process only puts batches together.
        tch::set_num_threads(1);
        train::run(self, job, |task| RemoteModule::open(self, task, job))
    }

    fn weight_shapes(&self, module: &RemoteModule, classes: i64) -> Result<WeightShapes> {
        let weights = module.build(0, classes as usize)?;
        Ok(weights.into_iter().map(|(name, tensor)| (name, tensor.size())).collect())
    }

    /// The plan's optimiser goes unused, since Python has the one that `optimizer` names.
    fn plan(&self) -> PaperPlan {
        let schedule = match self.patience {
            Some(patience) => LrSchedule::OnPlateau(PlateauParams { patience, extra_epoch: false }),
            None => LrSchedule::Constant,
        };
        let weight_decay = self.weight_decay.unwrap_or_default();
        PaperPlan { weight_decay, ..PaperPlan::new(OptimizerKind::Adam, schedule) }
    }
}
