//! The two generations of TrackMeNot that are simulated.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A generation of the TrackMeNot extension. `docs/explanations/queries.md` compares the two.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Version {
    /// The old extension, which Peddinti and Saxena describe. It keeps one evolving list of
    /// queries, and mutates some of those that it sends.
    Classic,
    /// Version 0.10 of the extension. It keeps several pools of queries, and mutates none.
    Modern,
}

impl Version {
    /// Returns the extension's default for the mean time between timed decoys, in seconds.
    pub fn default_period_s(self) -> f64 {
        match self {
            Self::Classic => 60.0,
            Self::Modern => 6.0,
        }
    }
}
