//! What a running stage sees of the engine.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::reads::Recorder;
use crate::{Artifact, Debugging, Digest, program, write_atomically};

/// One node while it runs: where its stage writes, and how the stage reports to the engine.
pub struct Job<'a> {
    pub(crate) out: &'a Path,
    /// The folder for checkpoints and scratch files. It is not created until it is used.
    pub(crate) checkpoint_folder: &'a Path,
    /// The folder of the manifest that defines the stage.
    pub(crate) folder: &'a Path,
    /// The node's own GPUs, as `CUDA_VISIBLE_DEVICES` names them.
    pub(crate) gpus: &'a [String],
    /// The digest of the code that the node's key names.
    pub(crate) code: &'a str,
    pub(crate) recipe: &'a Recipe,
    /// Each input's folder, with the name of its type.
    pub(crate) inputs: &'a [(PathBuf, String)],
    pub(crate) reused: Option<&'a Path>,
    pub(crate) runner: &'a dyn StageRunner,
    /// Set if the stage runs a user's program.
    pub(crate) recorder: Option<&'a Recorder<'a>>,
    pub(crate) debugging: Option<&'a Debugging>,
    pub(crate) listener: &'a (dyn Fn(Event) + Sync),
}

/// Lets a job run a stage of another kind. The [`Registry`](crate::Registry) implements it.
pub(crate) trait StageRunner: Sync {
    /// Has the stage that `job.recipe` describes do the job. Each of the `inputs` is a parameter's
    /// name, with the folders that it gets.
    fn run_recipe(&self, job: &Job, inputs: &[(&str, Vec<&Path>)]) -> Result<()>;
}

/// How an output was made, apart from its data and its machine: a stage's kind and its parameters,
/// without inputs and resources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The kind of the stage.
    pub kind: String,
    /// The parameters, with defaults filled in.
    pub params: Map<String, Value>,
}

/// What a stage tells the engine. None of it is part of the output.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// See [`Job::progress`].
    Progress(Progress),
    /// See [`Job::milestone`].
    Milestone(String),
    /// See [`Job::print`].
    Printed(String),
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
    /// The number of units that are finished.
    pub done: usize,
    /// The number of units in all. A node may end before it reaches this.
    pub total: usize,
}

impl Job<'_> {
    /// The empty folder that becomes the node's output.
    pub fn out(&self) -> &Path {
        self.out
    }

    /// A folder for files that are no part of the output. The cache removes it in the end.
    pub fn scratch(&self) -> Result<&Path> {
        fs_err::create_dir_all(self.checkpoint_folder)?;
        Ok(self.checkpoint_folder)
    }

    /// Stores `state` under `name` for a later attempt at this node, should this one not finish.
    pub fn save_checkpoint(&self, name: &str, state: &[u8]) -> Result<()> {
        // The file is not synced, so a checksum at its end shows whether it survived a power cut.
        let checksum = Digest::of(state).to_string();
        write_atomically(&self.checkpoint_folder.join(name), &[state, checksum.as_bytes()].concat())
    }

    /// Reads the state that an earlier attempt last stored under `name`, if it is whole.
    pub fn checkpoint(&self, name: &str) -> Option<Vec<u8>> {
        let mut state = std::fs::read(self.checkpoint_folder.join(name)).ok()?;
        let checksum = state.split_off(state.len().checked_sub(Digest::DIGITS)?);
        (checksum == Digest::of(&state).to_string().as_bytes()).then_some(state)
    }

    /// The folder of the manifest that defines the stage.
    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// Opens each distinct input whose stage makes a `T`.
    ///
    /// A stage that takes edges of any type must not find out by trying: a user's program may have
    /// written a file of the same name, and outputs are opened without being validated.
    pub fn inputs_of<T: Artifact>(&self) -> Result<Vec<T>> {
        let inputs = self.inputs.iter().filter(|(_, artifact)| artifact == T::NAME);
        inputs.map(|(folder, _)| folder).unique().map(|folder| T::open(folder)).collect()
    }

    /// How many GPUs the node has to itself.
    pub fn gpus(&self) -> usize {
        self.gpus.len()
    }

    /// Lets `command` see only the node's own GPUs, if the node has any.
    pub fn lend_gpus(&self, command: &mut std::process::Command) {
        if !self.gpus.is_empty() {
            command.env("CUDA_VISIBLE_DEVICES", self.gpus.join(","));
        }
    }

    /// Set if the node runs under `pipe debug`. A stage then uses one process, and takes its
    /// samples in order.
    pub fn debugging(&self) -> Option<&Debugging> {
        self.debugging
    }

    /// Runs the user's program to its end, passes on what it prints, and records what it reads.
    /// Under `pipe debug` the program has the terminal instead.
    pub fn supervise(&self, command: std::process::Command) -> Result<()> {
        if self.debugging.is_some() {
            return program::run_in_foreground(command);
        }
        let recorder = self.recorder.expect("the stage has declared its `reading`");
        let spawn = |command: &mut std::process::Command| recorder.spawn(command);
        let ended = program::supervise(command, spawn, |line| self.print(line));
        ended.map_err(|error| match recorder.privileged_program() {
            None => error,
            Some(privileged) => anyhow!(
                "{error:#}\n{} does not get its owner's rights while pipe records what it reads; \
                 set `record_reads = false`, and list its `files`",
                privileged.display()
            ),
        })
    }

    /// The kind and parameters with which the output is being made.
    pub fn recipe(&self) -> &Recipe {
        self.recipe
    }

    /// The folder of a trained model, if the stage was called through [`Self::reuse`]. The stage is
    /// then to apply that model, and not to train one.
    pub fn reused(&self) -> Option<&Path> {
        self.reused
    }

    /// Applies the trained model in the folder `output` to other data.
    ///
    /// The stage that made the model by `recipe` does this job, and finds the model through
    /// [`Self::reused`]. Each of the `inputs` is the name of one of that stage's edges, with the
    /// folders that it gets.
    pub fn reuse(
        &self,
        output: &Path,
        recipe: &Recipe,
        inputs: &[(&str, Vec<&Path>)],
    ) -> Result<()> {
        self.runner.run_recipe(&Job { recipe, reused: Some(output), ..*self }, inputs)
    }

    /// Moves the node's progress bar.
    pub fn progress(&self, done: usize, total: usize) {
        (self.listener)(Event::Progress(Progress { done, total }));
    }

    /// Says something that is worth a line in a log, such as how an epoch went.
    pub fn milestone(&self, message: String) {
        (self.listener)(Event::Milestone(message));
    }

    /// Passes on a line that the node's program printed.
    pub fn print(&self, line: &str) {
        (self.listener)(Event::Printed(line.to_owned()));
    }

    /// Adds a value to the node's `stats` in `run.json`.
    pub fn stat(&self, name: &str, value: impl Into<Value>) {
        (self.listener)(Event::Stat(name.to_owned(), value.into()));
    }

    /// States a fact that a reader of the results needs, in each run that uses the node.
    pub fn note(&self, message: String) {
        (self.listener)(Event::Note(message));
    }

    /// Warns of something that may be wrong, in each run that uses the node.
    pub fn warn(&self, message: String) {
        (self.listener)(Event::Warning(message));
    }
}
