//! What a stage knows of `pipe debug`, and what it leaves for it when it fails.

use std::fmt;

/// Says that a node runs in the foreground, with the user at the terminal.
#[derive(Debug)]
pub struct Debugging {
    /// The name of the one sample that the user's function is to be called on, if not on all.
    pub sample: Option<String>,
}

/// The context of an error that one sample caused. `pipe debug --sample` repeats just that call.
#[derive(Clone, Debug)]
pub struct FailedSample {
    /// What the sample is, such as `trace` or `user`.
    pub noun: &'static str,
    /// The name by which the stage finds the sample again.
    pub name: String,
}

impl fmt::Display for FailedSample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.noun, self.name)
    }
}
