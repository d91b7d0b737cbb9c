//! `net.ares`.

use pipe_data::Features;
use pipe_engine::{Input, Invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::stage::NetworkStage;
use crate::training::{PaperDefaults, TrainingParams};

/// ARES (Deng et al.), in WFlib's version of 2025: residual convolutions and then a transformer,
/// made for traces of several tabs. WFlib trains with AdamW on batches of 512 for 300 epochs, at a
/// rate of 0.002 that falls to 0.74 of itself every 30 epochs. It tests the weights with the best
/// validation score.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ares {
    /// The channels to read, as `features.ares` makes them.
    pub features: Input<Features>,
    /// The number of channels in the first block. The later layers grow in proportion.
    #[serde_inline_default(32)]
    #[schemars(range(min = 1, max = 512))]
    pub width: usize,
    /// AdamW's weight decay. In each step a parameter loses the share of itself that is this times
    /// the learning rate.
    #[serde_inline_default(0.01)]
    #[schemars(range(min = 0, max = 1))]
    pub weight_decay: f64,
    /// How the network is trained.
    #[serde(flatten)]
    pub training: TrainingParams,
}

impl NetworkStage for Ares {
    const KIND: &str = "net.ares";
    const ARCHITECTURE: &[&str] = &["width"];

    fn training(&self) -> &TrainingParams {
        &self.training
    }

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.training.resolve_defaults(PaperDefaults {
            epochs: 300,
            batch_size: 512,
            learning_rate: 0.002,
            reshuffle: true,
        })
    }
}
