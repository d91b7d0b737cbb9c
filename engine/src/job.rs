//! What a running stage sees of the engine.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Registry, Type};

/// One node, while it runs.
pub struct Job<'a> {
    pub(crate) out: &'a Path,
    /// The digest of the code that the node's key names.
    pub(crate) code: &'a str,
    pub(crate) recipe: &'a Recipe,
    pub(crate) reused: Option<&'a Path>,
    pub(crate) registry: &'a Registry,
    pub(crate) listener: &'a (dyn Fn(Event) + Sync),
}

/// How an output was made, whatever from and wherever: the parameters less inputs and resources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The kind of its stage.
    pub kind: String,
    /// With defaults filled in.
    pub params: Map<String, Value>,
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
    /// See [`Job::note`].
    Note(String),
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

    /// How the output is being made.
    pub fn recipe(&self) -> &Recipe {
        self.recipe
    }

    /// The output of an earlier node, if [`Self::reuse`] asks for its model to be applied.
    pub fn reused(&self) -> Option<&Path> {
        self.reused
    }

    /// Has the stage that made `output` by `recipe` do this job, with these folders as its inputs.
    pub fn reuse(
        &self,
        output: &Path,
        recipe: &Recipe,
        inputs: &[(&str, Vec<&Path>)],
    ) -> Result<()> {
        let kind = self.registry.get(&recipe.kind);
        let kind = kind.with_context(|| format!("unknown kind `{}`", recipe.kind))?;
        let mut params = Value::from(recipe.params.clone());
        for (name, folders) in inputs {
            params[name] = match kind.param(name).map(|param| &param.ty) {
                Some(Type::List(_)) => json!(folders),
                _ => json!(folders.first()),
            };
        }
        (kind.run)(params, &Job { code: kind.code, recipe, reused: Some(output), ..*self })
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

    /// States a fact that a reader of the results needs, in each run that uses the node.
    pub fn note(&self, message: String) {
        (self.listener)(Event::Note(message));
    }

    /// As [`Self::note`], for something that may be wrong.
    pub fn warn(&self, message: String) {
        (self.listener)(Event::Warning(message));
    }
}
