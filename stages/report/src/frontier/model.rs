//! What a `pareto` node stores: every point that it considered, and its verdict on each.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Metric, from_versioned_json, to_versioned_json};
use pipe_engine::Job;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FILE: &str = "frontier.json";

/// The name of the detail table that lists every point. Only a `pareto` node has it.
pub const POINTS_DETAIL: &str = "points";

/// How the names of results on validation rows start.
pub const VALIDATION_PREFIX: &str = "validation_";

/// All that a `pareto` node has found.
#[derive(Serialize, Deserialize)]
pub struct Frontier {
    /// With none, the node has only applied its limits.
    pub objectives: Vec<Objective>,
    /// The highest value allowed of each metric.
    pub limits: BTreeMap<String, f64>,
    /// The axes whose labels each have a frontier of their own.
    pub per: Vec<String>,
    /// The points, in the order of the plan.
    pub candidates: Vec<Candidate>,
}

#[derive(Serialize, Deserialize)]
pub struct Objective {
    pub metric: String,
    pub is_maximized: bool,
}

/// One point, with its results.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    /// The point's label on each axis but `seed` and those in `highest`.
    pub labels: IndexMap<String, String>,
    /// The labels on the axes in `highest` that gave the point's results.
    pub strongest: IndexMap<String, String>,
    /// For each search that the point is of, the value of each field.
    pub settings: IndexMap<String, IndexMap<String, Value>>,
    /// Whether the point is from a search's `also`.
    pub is_fixed: bool,
    /// The results, as means over the seeds.
    pub metrics: Vec<Metric>,
    pub verdict: Verdict,
    /// Whether the stages with `at` run at the point.
    pub is_kept: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The point is within the limits, and no other beats it.
    Unbeaten,
    /// The candidate at this position is on the frontier, and beats the point.
    BeatenBy(usize),
    OverLimit,
    /// The point lacks a value that the choice needs.
    Unmeasured,
}

impl Objective {
    /// The candidate's value, with its sign such that lower is better. A missing one is the worst.
    pub fn loss(&self, candidate: &Candidate) -> f64 {
        match candidate.value(&self.metric) {
            // Adding 0 turns -0 into 0, which would otherwise sort apart.
            Some(value) if self.is_maximized => -value + 0.0,
            Some(value) => value + 0.0,
            None => f64::INFINITY,
        }
    }
}

impl Candidate {
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// The value of a metric, unless the point lacks it or it is undefined.
    pub fn value(&self, name: &str) -> Option<f64> {
        self.metric(name)?.value
    }
}

impl Frontier {
    pub fn open(folder: &Path) -> Result<Self> {
        from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)
    }

    pub fn write(&self, job: &Job) -> Result<()> {
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(self)?)?)
    }

    pub fn kept(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.is_kept)
    }

    /// The labels that say which frontier a `candidate` competes for.
    pub fn group_of<'a>(&self, candidate: &'a Candidate) -> Vec<&'a str> {
        let labels = self.per.iter().filter_map(|axis| candidate.labels.get(axis));
        labels.map(String::as_str).collect()
    }

    /// The headline results of the kept points in one list, each with its point in its name, as in
    /// `data_overhead[setting=3]`. This is how `pipe show` and `pipe diff` see the node.
    pub fn flat_metrics(&self) -> Vec<Metric> {
        let mut flat = Vec::new();
        for candidate in self.kept() {
            let picks = candidate.labels.iter().map(|(axis, label)| format!("{axis}={label}"));
            let picks = picks.format(",").to_string();
            for metric in candidate.metrics.iter().filter(|metric| metric.headline) {
                flat.push(Metric { name: format!("{}[{picks}]", metric.name), ..metric.clone() });
            }
        }
        flat
    }
}
