//! Which points a node has kept, for the stages that run `at` it.

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::{Job, Labels};

const FILE: &str = "choice.json";
const VERSION: u32 = 1;

/// What a stage that [chooses](crate::StageProperties::chooses) writes beside its output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Choice {
    version: u32,
    /// Every axis that some candidate had, whether it was kept or not.
    axes: IndexSet<String>,
    /// Each kept point's label on each of its axes.
    kept: Vec<IndexMap<String, String>>,
}

impl Choice {
    /// Describes a choice of the points `kept`, among candidates that had these `axes`.
    pub fn new(axes: IndexSet<String>, kept: Vec<IndexMap<String, String>>) -> Self {
        Self { version: VERSION, axes, kept }
    }

    /// Writes the choice into the job's output.
    pub fn write(&self, job: &Job) -> Result<()> {
        Ok(fs_err::write(job.out().join(FILE), serde_json::to_vec(self)?)?)
    }

    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let choice: Self = serde_json::from_slice(&fs_err::read(folder.join(FILE))?)?;
        ensure!(choice.version == VERSION, "the choice has format {}", choice.version);
        Ok(choice)
    }

    /// Whether a node with these `labels` is at a kept point.
    ///
    /// Axes that no candidate had, such as the seed, do not count. On the others, the node must
    /// have all the labels of a kept point, or only labels of one. Agreeing on the shared axes
    /// would not do, since the points of two searches may share none.
    pub(crate) fn keeps(&self, labels: &Labels) -> bool {
        let deciding = labels.iter().filter(|(axis, _)| self.axes.contains(**axis));
        let deciding = Vec::from_iter(deciding);
        self.kept.iter().any(|point| {
            let is_shared = |(axis, label): &&(&&str, &&str)| {
                point.get(**axis).is_some_and(|kept| kept == **label)
            };
            let shared = deciding.iter().filter(is_shared).count();
            shared == point.len() || shared == deciding.len()
        })
    }
}
