//! `report`.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use pipe_data::{Metrics, from_versioned_json, to_versioned_json};
use pipe_engine::{Artifact, Gathered, Invalid, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::seeds::SEED;

const FILE: &str = "report.json";

const OVER_SEEDS: &str =
    "Figures are the mean over seeds ± half its 95% interval (number of seeds).";

/// Sets the results of all its inputs' nodes side by side. A run obtains the reports unless it is
/// told otherwise.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The stages whose metrics to show.
    results: Vec<Gathered<Metrics>>,
    /// The details to show as tables too, by the names of their files, such as `bands`.
    #[serde(default)]
    details: Vec<String>,
    /// Paragraphs to show below the first table.
    #[serde(default)]
    notes: Vec<String>,
    /// Whether to add a table of how long the models took to train, and `times.csv`.
    #[serde(default)]
    training_times: bool,
}

impl Stage for Report {
    const KIND: &str = "report";
    type Output = Summary;

    fn settle(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.results.is_empty(), "results", "`results` needs at least one edge")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut measured = Vec::new();
        for (input, gathered) in self.results.iter().enumerate() {
            for (labels, metrics) in gathered.nodes() {
                measured.push(Measured { input, labels: labels.clone(), metrics: metrics.open()? });
            }
        }
        let mut summary = Summary { training_times: self.training_times, ..Summary::of(&measured) };
        let details = self.details.iter().map(|name| Table::detail(name, &measured));
        summary.details = details.collect::<Result<_>>()?;
        summary.notes.extend(self.notes.clone());
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(&summary)?)?)
    }
}

/// A node's label on each of its axes.
pub type Labels = IndexMap<String, String>;

/// The results of one node.
pub struct Measured {
    /// The position of its stage among those shown. Stages' names are never cached.
    pub input: usize,
    pub labels: Labels,
    pub metrics: Metrics,
}

/// What a report shows.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub headline: Table,
    pub details: Vec<Table>,
    pub notes: Vec<String>,
    pub training_times: bool,
}

impl Summary {
    pub fn of(measured: &[Measured]) -> Self {
        let seeded = measured.iter().any(|node| node.labels.contains_key(SEED));
        let notes = Vec::from_iter(seeded.then(|| OVER_SEEDS.to_owned()));
        Self {
            headline: Table::headline(measured),
            details: Vec::new(),
            notes,
            training_times: false,
        }
    }
}

impl Artifact for Summary {
    const NAME: &str = "report";

    fn open(folder: &Path) -> Result<Self> {
        from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)
    }
}
