//! The parameters that all networks have.
//!
//! - A *stage* is one step of an experiment, and a *row* is one sample, such as a trace.
//! - A *split* says which rows are for training, for validation and for testing.
//! - A network stage's output, [`Predictions`], is stored together with the trained weights.
//! - A result is cached under a *key*, a hash that covers its stage's parameters.
//! - `x-resource` marks a parameter that says where or how fast to run, and is not in the key.
//! - `x-added` marks one that an earlier release lacked, and lists the values at which the stage
//!   behaves as that release did.

use pipe_data::{FitParams, Predictions, Random};
use pipe_engine::{Input, Invalid, ResourceNeeds, Threads, machine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// How a network is trained, and on what hardware.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TrainingParams {
    /// The split that the network is trained and tested on.
    #[serde(flatten)]
    pub fitting: FitParams,
    /// A network whose weights the training starts from. It must have the same layers, and must not
    /// have seen this stage's test rows. Its features must come from the same kinds of stage, with
    /// the same parameters. If its classes differ, the last layer starts anew.
    #[schemars(extend("x-added" = [null]))]
    pub start_from: Option<Input<Predictions>>,
    /// How the learning rate moves, and when training ends.
    #[serde_inline_default(Schedule::Paper)]
    pub schedule: Schedule,
    /// The largest number of epochs. By default it is the paper's, or 10 for `one-cycle`.
    #[schemars(range(min = 1, max = 100_000))]
    pub epochs: Option<usize>,
    /// The number of rows in a training step. By default it is the paper's.
    #[schemars(range(min = 2))]
    pub batch_size: Option<usize>,
    /// The initial learning rate, which by default is the paper's. For `one-cycle` it is the peak
    /// rate, by default 0.003.
    #[schemars(range(min = 0, max = 1))]
    pub learning_rate: Option<f64>,
    /// Whether the training rows are shuffled again for each epoch. By default they are, except on
    /// the `paper` schedule of `net.var-cnn` and `net.mlp`.
    pub reshuffle: Option<bool>,
    /// The L2 penalty. The sum of all squared kernel weights times this is added to the loss, as
    /// with Keras's `l2`.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1))]
    pub l2: f64,
    /// The largest norm that a step's gradient may have. A larger gradient is scaled down to it, as
    /// by PyTorch's `clip_grad_norm_`. By default there is no limit, except for `net.wfcat`'s 5.
    #[schemars(range(min = 0), extend("x-added" = [null]))]
    pub clip_norm: Option<f64>,
    /// Whether the model is that of the epoch with the best validation score, and not of the last.
    /// On the `paper` schedule of `net.var-cnn`, `net.mlp` and `net.ares` it always is. On that of
    /// `net.laserbeak`, the model is otherwise that of the epoch with the lowest validation loss.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    pub keep_best: bool,
    /// Whether to store the last hidden layer's values for each predicted row. A stage that needs
    /// them, such as `metrics.deep-se`, turns this on. A network whose output does not come from a
    /// dense layer, such as `net.rf`, stores its logits.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    pub embeddings: bool,
    /// The number type to compute in. Weights, statistics, the loss, and the first and last layers
    /// always keep 32 bits.
    #[serde_inline_default(Precision::Auto)]
    pub precision: Precision,
    /// Whether to train on the CPU or on a GPU.
    #[serde_inline_default(Device::Auto)]
    #[schemars(extend("x-resource" = true))]
    pub device: Device,
    /// The number of cores to train on. By default all are used, or one when training on a GPU.
    #[schemars(range(min = 1, max = 4096), extend("x-resource" = true))]
    pub threads: Option<usize>,
    /// Seeds the initial weights, the order of the rows, augmentation and dropout.
    #[serde(flatten)]
    pub random: Random,
}

/// The parameters of Var-CNN's schedule, which follows the validation score. Where each row has one
/// class, that score is the accuracy on the validation rows.
#[serde_inline_default]
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct PlateauParams {
    /// On the `paper` schedule, the learning rate falls after this many epochs without a better
    /// validation score. After twice as many, training stops and the best weights are tested.
    #[serde_inline_default(5)]
    #[schemars(range(min = 1, max = 10_000))]
    pub patience: usize,
    /// Whether the rate falls and training stops one epoch later than `patience` says, as in the
    /// authors' code. With a `patience` of 5, the rate first falls after 6 epochs without a better
    /// score, and training stops after 11.
    #[serde_inline_default(true)]
    pub extra_epoch: bool,
}

/// How the learning rate changes during training.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Schedule {
    /// The schedule that the network's authors used.
    Paper,
    /// A short schedule: the rate rises for a fifth of the steps and then falls, with label
    /// smoothing of 0.1. The last weights are tested, unless `keep_best` is set.
    OneCycle,
}

/// The number type of a network's activations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Precision {
    /// bfloat16 where the hardware has it, and otherwise float32.
    Auto,
    /// 32 bits throughout.
    Float32,
    /// bfloat16. The stage fails on hardware that does not have it.
    Bfloat16,
}

/// What a network runs on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    /// The GPU if the machine has an NVIDIA driver, and otherwise the CPU.
    Auto,
    /// The CPU.
    Cpu,
    /// One of the GPUs that CUDA sees.
    Cuda,
}

/// The values that a network's paper gives to the parameters that the user leaves out.
pub(crate) struct PaperDefaults {
    pub epochs: usize,
    pub batch_size: usize,
    pub learning_rate: f64,
    pub reshuffle: bool,
}

impl PaperDefaults {
    /// Those of the Var-CNN paper, which both `net.var-cnn` and `net.mlp` use.
    pub const VAR_CNN: Self =
        Self { epochs: 150, batch_size: 50, learning_rate: 0.001, reshuffle: false };
}

impl TrainingParams {
    /// Fills in the defaults that depend on the network and on `schedule`, so that a parameter has
    /// the same cache key whether it is left out or is set to its default.
    pub(crate) fn resolve_defaults(&mut self, paper: PaperDefaults) -> Result<(), Invalid> {
        let (epochs, rate) = match self.schedule {
            Schedule::Paper => (paper.epochs, paper.learning_rate),
            Schedule::OneCycle => (10, 0.003),
        };
        self.epochs.get_or_insert(epochs);
        self.reshuffle.get_or_insert(paper.reshuffle || self.schedule == Schedule::OneCycle);
        self.batch_size.get_or_insert(paper.batch_size);
        let is_positive = self.clip_norm.is_none_or(|norm| norm > 0.0);
        Invalid::unless(is_positive, "clip_norm", "`clip_norm` must be above 0")?;
        let rate = *self.learning_rate.get_or_insert(rate);
        Invalid::unless(rate > 0.0, "learning_rate", "`learning_rate` must be above 0")
    }

    /// How many cores to train on.
    pub fn cores(&self, on_gpu: bool) -> usize {
        self.threads.unwrap_or(if on_gpu { 1 } else { machine().cores })
    }

    /// What a training needs of the machine. The memory is for LibTorch and one batch's
    /// activations, since the features stay in their mapped files.
    ///
    /// The engine fits this to the machine: it grants no GPU where there is none, and makes
    /// [`Threads::All`] one core if it grants one. It estimates the memory from the size of the
    /// inputs, between `memory` and `most_memory`.
    pub(crate) fn needs(&self) -> ResourceNeeds {
        ResourceNeeds {
            threads: self.threads.map_or(Threads::All, Threads::Exclusive),
            gpus: usize::from(self.device != Device::Cpu),
            memory: 1 << 30,
            max_memory: 6 << 30,
        }
    }
}
