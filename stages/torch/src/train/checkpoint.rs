//! The format of a checkpoint: the history as one line of JSON, and then the trainer's state.

use anyhow::{Context, Result};

use super::backend::Trainer;
use super::history::EpochRecord;

/// How far a training has come, apart from what its trainer holds.
pub struct Checkpoint<Weights> {
    pub history: Vec<EpochRecord>,
    /// The weights that would be the model if training ended now.
    pub kept: Weights,
}

impl<Weights> Checkpoint<Weights> {
    pub fn encode(&self, trainer: &impl Trainer<Weights>) -> Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(&self.history)?;
        bytes.push(b'\n');
        trainer.write_state(&self.kept, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads a checkpoint, and has `trainer` go on from it.
    pub fn decode(bytes: &[u8], trainer: &mut impl Trainer<Weights>) -> Result<Self> {
        let line_end = bytes.iter().position(|&byte| byte == b'\n');
        let line_end = line_end.context("the checkpoint has no history")?;
        let history = serde_json::from_slice(&bytes[..line_end])?;
        Ok(Self { history, kept: trainer.read_state(&bytes[line_end + 1..])? })
    }
}
