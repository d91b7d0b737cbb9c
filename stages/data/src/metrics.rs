//! Measured results.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{from_versioned_json, to_versioned_json};

const FILE: &str = "metrics.json";

/// One figure, as a fraction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metric {
    /// Its name in `results.csv`.
    pub name: String,
    /// Its heading in a table.
    pub label: String,
    /// Absent where it is undefined.
    pub value: Option<f64>,
    /// The counts that a rate is the ratio of.
    pub counts: Option<(u64, u64)>,
    /// Whether it belongs in a report's first table.
    pub headline: bool,
}

impl Metric {
    /// A figure that is undefined unless it is finite.
    pub fn new(name: &str, label: &str, value: f64) -> Self {
        Self {
            name: name.to_owned(),
            label: label.to_owned(),
            value: value.is_finite().then_some(value),
            counts: None,
            headline: false,
        }
    }

    /// The share that `hits` are of `total`.
    pub fn rate(name: &str, label: &str, hits: u64, total: u64) -> Self {
        Self { counts: Some((hits, total)), ..Self::new(name, label, hits as f64 / total as f64) }
    }

    /// Puts the figure in a report's first table.
    pub fn headline(self) -> Self {
        Self { headline: true, ..self }
    }
}

/// A curve or a table that is published as a file of its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Detail {
    /// The columns' names.
    pub columns: Vec<String>,
    /// Numbers, text, and nulls where a value is undefined.
    pub rows: Vec<Vec<Value>>,
}

/// What one node measured.
#[derive(Debug, Serialize, Deserialize)]
pub struct Metrics {
    /// Whether the data was simulated.
    pub synthetic: bool,
    /// The figures.
    pub metrics: Vec<Metric>,
    /// By the name of their file.
    pub details: IndexMap<String, Detail>,
}

impl Artifact for Metrics {
    const NAME: &str = "metrics";

    fn open(folder: &Path) -> Result<Self> {
        from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)
    }
}

impl Metrics {
    /// Writes the job's output.
    pub fn write(&self, job: &Job) -> Result<()> {
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(self)?)?)
    }
}
