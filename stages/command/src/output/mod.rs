//! Checks what a program wrote, and stores it as the built-in stages would have.

mod features;
mod predictions;
mod queries;
mod sheet;
mod traces;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pipe_data::{Class, Features, Name, Predictions, Queries, Sample, Samples, Traces};
use pipe_engine::{Artifact, Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stage::Files;
use sheet::Sheet;

/// What a program writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// Anything, for other commands.
    Files,
    /// `traces.arrow`, with `id` and the lists `time_ns`, `direction` and `dummy`.
    Traces,
    /// `queries.arrow`, with the `user`, `time` and `text` of decoys for the log among its inputs.
    Queries,
    /// `features.arrow`, with `id` and the list `values`.
    Features,
    /// `predictions.arrow`, with `id` and either `answer` or the list `probabilities`, for the test rows
    /// of the split among its inputs.
    Predictions,
}

impl Output {
    pub fn artifact(self) -> &'static str {
        match self {
            Self::Files => Files::NAME,
            Self::Traces => Traces::NAME,
            Self::Queries => Queries::NAME,
            Self::Features => Features::NAME,
            Self::Predictions => Predictions::NAME,
        }
    }

    /// Makes the job's output of what is in `written`, by a program that `read` these folders.
    pub fn take(self, written: &Path, read: &[&Path], job: &Job) -> Result<()> {
        let take = match self {
            Self::Files => return Ok(()),
            Self::Traces => traces::take,
            Self::Queries => queries::take,
            Self::Features => features::take,
            Self::Predictions => predictions::take,
        };
        let name = format!("{}.arrow", self.artifact());
        let file = written.join(&name);
        ensure!(file.exists(), "the program wrote no $PIPE_OUT/{name}");
        take(&Sheet(&file), read, job).context(name)?;
        fs_err::remove_file(file)?;
        Ok(fs_err::rename(written, job.out().join("files"))?)
    }
}

/// The samples of a program's inputs, which alone say what an id's class is.
struct Known {
    classes: HashMap<Name, Class>,
    synthetic: bool,
    seen: HashSet<Name>,
}

impl Known {
    fn new(read: &[&Path]) -> Self {
        let all = Vec::from_iter(read.iter().filter_map(|folder| Samples::in_folder(folder)));
        let samples = all.iter().flat_map(|samples| samples.iter().cloned());
        Self {
            classes: samples.map(|sample| (sample.id, sample.class)).collect(),
            synthetic: all.iter().any(|samples| samples.synthetic),
            seen: HashSet::new(),
        }
    }

    /// The sample of a row. A program without samples to read makes `new` ones, and gives their classes.
    fn sample(
        &mut self,
        id: &str,
        class: Option<Class>,
        new: impl FnOnce(Class) -> Sample,
    ) -> Result<Sample> {
        ensure!(self.seen.insert(id.into()), "it is there twice");
        if self.classes.is_empty() {
            return Ok(new(class.context("new samples need the column `class`")?));
        }
        let own = self.classes.get(id).context("no input has this id")?;
        ensure!(class.is_none_or(|class| class == *own), "its class is not that of the input");
        Ok(Sample { id: id.into(), class: own.clone() })
    }
}
