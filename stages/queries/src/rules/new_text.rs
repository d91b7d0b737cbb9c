//! `attack.new-text`: tells real queries from decoys by whether their texts were sent before.

use std::collections::HashSet;

use anyhow::{Context, Result};
use pipe_data::{Predictions, Queries, Split};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::write_predictions;

/// Takes a query for real if its exact text is new to the attacker, and any other for a decoy. That
/// defeats an obfuscator which copies its decoys from earlier queries. The attacker knows all
/// users' queries from before the obfuscator started, and the decoys of its own run. It finds
/// nothing where the sender is hidden.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewText {
    /// The log, which comes from an `obfuscate.*` stage.
    queries: Input<Queries>,
    /// The split of that log, which comes from `split.decoys`.
    split: Input<Split>,
    /// The log that the obfuscator read. It can have more users than `queries`, whose earlier
    /// queries the obfuscator may have copied too.
    original: Input<Queries>,
}

impl Stage for NewText {
    const KIND: &str = "attack.new-text";
    type Output = Predictions;

    fn run(&self, job: &Job) -> Result<()> {
        let (queries, original) = (self.queries.open()?, self.original.open()?);
        let start = queries.log.obfuscated_from.context("`queries` has no decoys")?;
        let earlier_rows = (0..original.samples.len()).filter(|&row| original.time(row) < start);
        let mut known: HashSet<&str> = earlier_rows.map(|row| original.text(row)).collect();
        // The log's last user is the attacker's own run of the obfuscator.
        let attackers_rows = queries.rows.last().cloned().unwrap_or_default();
        known.extend(attackers_rows.map(|row| queries.text(row)));

        let is_new = |row| !known.contains(queries.text(row));
        write_predictions(job, &queries, &self.split.open()?, is_new)
    }
}
