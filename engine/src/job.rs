//! What a running stage sees of the engine.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One node, while it runs.
pub struct Job<'a> {
    pub(crate) out: &'a Path,
    /// The digest of the code that the node's key names.
    pub(crate) code: &'a str,
    pub(crate) listener: &'a (dyn Fn(Event) + Sync),
}

/// What a stage tells the engine. None of it is part of the output.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// See [`Job::progress`].
    Progress(Progress),
    /// See [`Job::milestone`].
    Milestone(String),
    /// See [`Job::stat`].
    Stat(String, Value),
    /// See [`Job::warn`].
    Warning(String),
}

/// How far a node has come, in units of its own choosing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    /// The units finished.
    pub done: usize,
    /// The most that there will be.
    pub total: usize,
}

impl Job<'_> {
    /// The empty folder that becomes the node's output.
    pub fn out(&self) -> &Path {
        self.out
    }

    /// Moves the node's progress bar.
    pub fn progress(&self, done: usize, total: usize) {
        (self.listener)(Event::Progress(Progress { done, total }));
    }

    /// Says something that is worth a line in a log, such as how an epoch went.
    pub fn milestone(&self, message: String) {
        (self.listener)(Event::Milestone(message));
    }

    /// Adds a figure to the node's `stats` in `run.json`.
    pub fn stat(&self, name: &str, value: impl Into<Value>) {
        (self.listener)(Event::Stat(name.to_owned(), value.into()));
    }

    /// Tells the user something, in this run and in each that reuses the node.
    pub fn warn(&self, message: String) {
        (self.listener)(Event::Warning(message));
    }
}
