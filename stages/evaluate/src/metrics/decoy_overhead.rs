//! `metrics.decoy-overhead`.

use anyhow::{Context, Result};
use pipe_data::{Metric, Metrics, Queries, Timestamp};
use pipe_engine::{Input, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Measures what an obfuscator costs: the decoys that it sends for each real query, from its start
/// on.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DecoyOverhead {
    /// The obfuscated log, which comes from an `obfuscate.*` stage.
    queries: Input<Queries>,
}

impl Stage for DecoyOverhead {
    const KIND: &str = "metrics.decoy-overhead";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        StageProperties { may_guide_choice: true, ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.queries.open()?;
        let start = queries.log.obfuscated_from.context("`queries` has no decoys")?;
        let (mut decoys, mut real) = (0usize, 0usize);
        // The last user is the attacker, whose decoys are sent by no one.
        for user in 0..queries.rows.len() - 1 {
            for row in queries.between(user, start, Timestamp::LAST) {
                if queries.is_decoy(row) { decoys += 1 } else { real += 1 }
            }
        }
        let overhead = decoys as f64 / real as f64;
        let metrics = vec![
            Metric::ratio("query_overhead", "Decoys per query", overhead).headline(),
            Metric::count("decoys", "Decoys", decoys),
        ];
        Metrics { metrics, ..Metrics::new(queries.samples.synthetic) }.write(job)
    }
}
