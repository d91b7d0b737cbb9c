//! `attack.silence`: tells real queries from decoys by their times alone.

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Predictions, Queries, Split};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::write_predictions;

/// Takes a query for real if it ends a long silence of its user, and any other for a decoy. That
/// defeats an obfuscator which sends decoys only after real queries. It reads no text and learns
/// nothing. It finds nothing where the sender is hidden.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Silence {
    /// The log, which comes from an `obfuscate.*` stage.
    queries: Input<Queries>,
    /// The split of that log, which comes from `split.decoys`.
    split: Input<Split>,
    /// The number of seconds without any query, real or decoy, that counts as a silence. The
    /// default of half an hour is the usual gap between two sessions of searching.
    #[serde_inline_default(1800.0)]
    #[schemars(range(min = 0))]
    silence_s: f64,
}

impl Stage for Silence {
    const KIND: &str = "attack.silence";
    type Output = Predictions;

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.queries.open()?;
        let mut is_picked = Vec::with_capacity(queries.samples.len());
        for rows in &queries.rows {
            let times_ms = rows.clone().map(|row| queries.time(row).0).collect_vec();
            is_picked.extend(ends_silence(&times_ms, 1000.0 * self.silence_s));
        }
        write_predictions(job, &queries, &self.split.open()?, |row| is_picked[row])
    }
}

/// Says for each of a user's rising `times_ms` whether it is the first, or comes at least
/// `silence_ms` after the one before.
///
/// Equal times get the same answer. The log has a real query before any decoy of the same time, and
/// the attack must not gain from that order.
fn ends_silence(times_ms: &[i64], silence_ms: f64) -> Vec<bool> {
    let mut answers = Vec::with_capacity(times_ms.len());
    let mut previous_ms = None;
    for simultaneous in times_ms.chunk_by(i64::eq) {
        let time_ms = simultaneous[0];
        let answer = previous_ms.is_none_or(|previous| (time_ms - previous) as f64 >= silence_ms);
        answers.extend(simultaneous.iter().map(|_| answer));
        previous_ms = Some(time_ms);
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_ends_with_all_the_queries_of_one_time() {
        let answers = ends_silence(&[5, 14, 24, 24, 25, 25, 99], 10.0);
        assert_eq!(answers, [true, false, true, true, false, false, true]);
    }
}
