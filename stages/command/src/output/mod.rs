//! Checks what a program wrote, and stores it as a built-in stage would have.

mod arrow_file;
mod cast;
mod features;
mod files;
mod identity;
mod input_samples;
mod predictions;
mod queries;
mod traces;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pipe_data::{AllowedChanges, Features, Predictions, Queries, Traces};
use pipe_engine::{Artifact, Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use arrow_file::ArrowFile;
pub use files::Files;

/// What a program writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// The program writes any files, for other commands to read.
    Files,
    /// The program writes `traces.arrow`, with `id` and the lists `time_ns`, `direction` and
    /// `dummy`.
    Traces,
    /// The program writes `queries.arrow`, with the `user`, `time` and `text` of decoys for the log
    /// among its inputs.
    Queries,
    /// The program writes `features.arrow`, with `id` and the list `values`.
    Features,
    /// The program writes `predictions.arrow`, with `id` and either `answer` or the list
    /// `probabilities`, for the test rows of the split among its inputs.
    Predictions,
}

impl Output {
    /// The name of the artifact that the stage then makes.
    pub fn artifact_name(self) -> &'static str {
        match self {
            Self::Files => Files::NAME,
            Self::Traces => Traces::NAME,
            Self::Queries => Queries::NAME,
            Self::Features => Features::NAME,
            Self::Predictions => Predictions::NAME,
        }
    }

    /// Makes the job's output from the folder that the program has `written`. Whatever else the
    /// folder holds is kept under `files`. A defense may make the `allowed` changes to its traces.
    pub fn store(self, written: &Path, allowed: AllowedChanges, job: &Job) -> Result<()> {
        if self == Self::Files {
            return files::mark_if_made_from_samples(job);
        }
        let name = format!("{}.arrow", self.artifact_name());
        let path = written.join(&name);
        ensure!(path.exists(), "the program wrote no $PIPE_OUT/{name}");
        let file = ArrowFile { path: &path };
        let stored = match self {
            Self::Files => Ok(()),
            Self::Traces => traces::store(&file, allowed, job),
            Self::Queries => queries::store(&file, job),
            Self::Features => features::store(&file, job),
            Self::Predictions => predictions::store(&file, job),
        };
        stored.context(name)?;
        fs_err::remove_file(path)?;
        Ok(fs_err::rename(written, job.out().join("files"))?)
    }
}
