//! `net.laserbeak`.

use pipe_data::Features;
use pipe_engine::{Input, Invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::stage::NetworkStage;
use crate::training::{PaperDefaults, TrainingParams};

/// Laserbeak (Mathews et al., 2024): convolutions over the six channels of `features.laserbeak`.
/// The authors train with AdamW on batches of 64 for 50 epochs, with label smoothing of 0.1. The
/// rate rises to 0.002 over the first fifth of the steps, and then falls to zero. They test the
/// weights with the lowest validation loss.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Laserbeak {
    /// The channels to read, as `features.laserbeak` makes them.
    pub features: Input<Features>,
    /// Which of the authors' networks to train.
    #[serde_inline_default(Variant::DfMulti)]
    pub variant: Variant,
    /// AdamW's weight decay. In each step a parameter loses the share of itself that is this times
    /// the learning rate.
    #[serde_inline_default(0.001)]
    #[schemars(range(min = 0, max = 1))]
    pub weight_decay: f64,
    /// How the network is trained.
    #[serde(flatten)]
    pub training: TrainingParams,
}

/// Laserbeak's networks, from the cheapest to the costliest.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    /// The four blocks and the dense layers of Deep Fingerprinting, on all channels.
    DfMulti,
    /// Five wider stages with GELUs and shortcuts, also known as Laserbeak without attention.
    Tuned,
    /// The tuned network, with two transformer blocks before each stage but the first.
    Attention,
}

impl NetworkStage for Laserbeak {
    const KIND: &str = "net.laserbeak";
    const ARCHITECTURE: &[&str] = &["variant"];

    fn training(&self) -> &TrainingParams {
        &self.training
    }

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.training.resolve_defaults(PaperDefaults {
            epochs: 50,
            batch_size: 64,
            learning_rate: 0.002,
            reshuffle: true,
        })
    }
}
