//! How training alters a sequence each time that it sees it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// Visits to one page differ in the sizes of its objects, and in which of them are loaded.
#[serde_inline_default]
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Augmentation {
    /// How often in 1,000 cells training skips a run of cells, or repeats one.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1000))]
    pub jumps: f64,
    /// The most cells in such a run. Its length's logarithm is uniform.
    #[serde_inline_default(50)]
    #[schemars(range(min = 1, max = 100_000))]
    pub longest_jump: usize,
}
