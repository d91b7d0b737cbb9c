//! `net.wfcat`.

use pipe_data::Features;
use pipe_engine::{Input, Invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::stage::NetworkStage;
use crate::training::{PaperDefaults, TrainingParams};

/// WFCAT (Gong et al., 2026): parallel convolutions of several sizes over the counts of
/// `features.wfcat`. The paper trains with Adam on batches of 64 for 50 epochs, with a `clip_norm`
/// of 5, while the rate falls from 0.001 to a fifth of that.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Wfcat {
    /// The channels to read, as `features.wfcat` makes them.
    pub features: Input<Features>,
    /// The number of channels in the first layer. The later layers grow in proportion.
    #[serde_inline_default(32)]
    #[schemars(range(min = 2, max = 512))]
    pub width: usize,
    /// The weight decay. Each parameter times this is added to its gradient, as in PyTorch's Adam.
    #[serde_inline_default(0.0005)]
    #[schemars(range(min = 0, max = 1))]
    pub weight_decay: f64,
    /// How the network is trained.
    #[serde(flatten)]
    pub training: TrainingParams,
}

impl NetworkStage for Wfcat {
    const KIND: &str = "net.wfcat";
    const ARCHITECTURE: &[&str] = &["width"];

    fn training(&self) -> &TrainingParams {
        &self.training
    }

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.training.clip_norm.get_or_insert(5.0);
        self.training.resolve_defaults(PaperDefaults {
            epochs: 50,
            batch_size: 64,
            learning_rate: 0.001,
            reshuffle: true,
        })
    }
}
