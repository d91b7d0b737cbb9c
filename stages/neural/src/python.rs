//! `net.python`.
//!
//! Its node runs as two processes, which `pipe` starts and connects. Python holds the user's
//! module, and is watched for what it reads. The worker runs the one training loop, and has Python
//! do each step. So the interpreter needs no shared library, and may have any recent PyTorch.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use pipe_data::Features;
use pipe_engine::python::{PythonCall, PythonOptions, inherit};
use pipe_engine::{Input, Invalid, Job, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::install;
use crate::stage::NetworkStage;
use crate::training::{PaperDefaults, Schedule, TrainingParams};

/// The environment variable that tells the worker which file descriptor leads to Python.
pub const CHANNEL_VARIABLE: &str = "PIPE_MODULE_CHANNEL";

/// With these, glibc's `malloc` keeps freed memory instead of returning it to the kernel. Each
/// training step would otherwise page in all of its activations anew.
const KEEP_FREED_MEMORY: [(&str, &str); 2] =
    [("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "1099511627776")];

/// Your own network, as a `torch.nn.Module` that is built as `Module(classes, **params)`. It gets
/// `[batch, channels, length]` or `[batch, columns]`, and returns logits, or a tuple that starts
/// with them. Its `paper` schedule is 30 epochs at a constant rate of 0.001, on batches of 128.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Python {
    /// The features to read. The module gets their values as they are, and a sequence as one
    /// channel.
    pub features: Input<Features>,
    /// The module's class, as `FILE.py:NAME` or `package.module:NAME`.
    module: String,
    #[serde(flatten)]
    options: PythonOptions,
    /// The optimiser of `torch.optim` to train with.
    #[serde_inline_default(TorchOptimizer::Adam)]
    pub optimizer: TorchOptimizer,
    /// The optimiser's `weight_decay`. By default it is PyTorch's: 0.01 for `adamw`, and else 0.
    #[schemars(range(min = 0, max = 10))]
    pub weight_decay: Option<f64>,
    /// Makes the `paper` schedule follow the validation score. The learning rate then falls after
    /// this many epochs without a better score. After twice as many, training stops and the best
    /// weights are tested.
    #[schemars(range(min = 1, max = 10_000))]
    pub patience: Option<usize>,
    /// How the network is trained.
    #[serde(flatten)]
    pub training: TrainingParams,
}

/// The optimisers of `torch.optim` that published attacks use.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TorchOptimizer {
    /// Adam.
    Adam,
    /// Adam with decoupled weight decay, as for ARES.
    AdamW,
    /// Adamax, as for DF and Tik-Tok.
    Adamax,
    /// RMSprop, as for AWF.
    RmsProp,
}

impl Python {
    fn call(&self) -> PythonCall<'_> {
        PythonCall {
            module: "_net.server",
            key: "module",
            target: &self.module,
            arguments: &["classes"],
            options: &self.options,
        }
    }
}

impl NetworkStage for Python {
    const KIND: &str = "net.python";
    /// Nothing tells which `params` shape the layers, and a subclass may freeze some of them. So
    /// the other model only has to have each of this one's weights, in the same shape.
    const ARCHITECTURE: &[&str] = &[];

    fn training(&self) -> &TrainingParams {
        &self.training
    }

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.call().validate()?;
        let is_decoupled = self.optimizer == TorchOptimizer::AdamW;
        self.weight_decay.get_or_insert(if is_decoupled { 0.01 } else { 0.0 });
        Invalid::unless(
            self.patience.is_none() || self.training.schedule == Schedule::Paper,
            "patience",
            "`patience` needs `schedule = \"paper\"`",
        )?;
        self.training.resolve_defaults(PaperDefaults {
            epochs: 30,
            batch_size: 128,
            learning_rate: 0.001,
            reshuffle: true,
        })
    }

    fn properties(&self, of_any_network: StageProperties) -> StageProperties {
        self.call().properties(of_any_network)
    }

    fn with_worker(&self, job: &Job, run: impl FnOnce(Command) -> Result<()>) -> Result<()> {
        let mut worker = install::worker()?;
        if job.debugging().is_some() {
            // An interrupt at the terminal is for Python's debugger.
            worker.process_group(0);
        }
        let configure = |interpreter: &mut Command| {
            interpreter.envs(KEEP_FREED_MEMORY);
        };
        self.call().run(job, 1, configure, |mut channels| {
            let descriptor = inherit(&mut worker, channels.remove(0).into());
            worker.env(CHANNEL_VARIABLE, descriptor.to_string());
            run(worker)
        })
    }
}
