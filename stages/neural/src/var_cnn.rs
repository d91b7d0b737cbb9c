//! `net.var-cnn`.

use anyhow::Result;
use pipe_data::{Features, Predictions};
use pipe_engine::{Input, Invalid, Job, Stage, Threads};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::training::{Published, Training};

/// One network of Var-CNN (Bhat et al., 2019): a ResNet-18 of dilated causal convolutions, joined
/// with metadata. The attack is the `ensemble` of one on direction and one on time. The paper
/// trains with Adam at 0.001 on batches of 50, for at most 150 epochs.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VarCnn {
    /// The sequence to read.
    pub features: Input<Features>,
    /// The totals to read beside it. Without them the hidden dense layer goes too, as in the paper.
    pub metadata: Option<Input<Features>>,
    /// The channels of the first convolution. The later layers scale with it.
    #[serde_inline_default(64)]
    #[schemars(range(min = 1, max = 512))]
    pub width: usize,
    /// The share of the hidden dense layer that training drops.
    #[serde_inline_default(0.5)]
    #[schemars(range(min = 0, max = 0.99))]
    pub dropout: f64,
    /// How it is trained.
    #[serde(flatten)]
    pub training: Training,
}

impl Stage for VarCnn {
    const KIND: &str = "net.var-cnn";
    type Output = Predictions;

    fn settle(&mut self) -> Result<(), Invalid> {
        self.training.settle(Published { epochs: 150, batch_size: 50, learning_rate: 0.001 })
    }

    fn threads(&self) -> Threads {
        self.training.threads()
    }

    fn run(&self, job: &Job) -> Result<()> {
        crate::run_in_worker(self, job)
    }
}
