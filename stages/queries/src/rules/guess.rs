//! `attack.guess`: what an attacker achieves without looking at the queries.

use anyhow::Result;
use pipe_data::{Predictions, Queries, Split};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::write_predictions;

/// Takes every query for real, or a random part of each joined query. An attack with a lower F1
/// does worse than guessing. It finds nothing where the sender is hidden.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Guess {
    /// The log, which comes from an `obfuscate.*` stage.
    queries: Input<Queries>,
    /// The split of that log, which comes from `split.decoys`.
    split: Input<Split>,
}

impl Stage for Guess {
    const KIND: &str = "attack.guess";
    type Output = Predictions;

    fn run(&self, job: &Job) -> Result<()> {
        // Of a joined query only the first part stays picked, and the parts are in random order.
        write_predictions(job, &self.queries.open()?, &self.split.open()?, |_| true)
    }
}
