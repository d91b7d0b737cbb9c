//! The results of one node, which are all that a report knows of it.
//!
//! A *node* is one computation of the experiment, such as scoring one attack on one defense. An
//! *axis* is something that the experiment varies, and the node has a *label* on each of its axes.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use pipe_data::{Metric, Metrics, THRESHOLD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::frontier::Frontier;

/// A node's label on each of its axes, such as `defense` → `tamaraw`.
pub type Labels = IndexMap<String, String>;

/// For each swept field, such as `scale.per_site`, its value at each label of its axis.
pub type Sweeps = BTreeMap<String, BTreeMap<String, Value>>;

/// The metrics of one node, and its place in the experiment.
pub struct NodeResults {
    /// The position of the node's stage among the stages that the report shows. It stands in for
    /// the stage's name, which a cached output must not depend on.
    pub stage_index: usize,
    pub labels: Labels,
    pub metrics: Metrics,
    pub origin: Origin,
}

/// What a [`NodeResults`] stands for.
pub enum Origin {
    /// A node that has measured something.
    Node,
    /// A `pareto` node. It has no metrics of its own, and its kept points follow it.
    Pareto(Box<Frontier>),
    /// One point that a `pareto` node has kept.
    KeptPoint,
}

/// The independent samples that a rate and its interval rest on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SampleKind {
    #[default]
    Samples,
    Users,
}

impl SampleKind {
    /// What a caption calls them.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Samples => "test samples",
            Self::Users => "users",
        }
    }

    /// How a caption explains the whiskers of a single run.
    pub fn whiskers_note(self) -> String {
        format!("Whiskers are 95% confidence intervals over the {}.", self.noun())
    }
}

impl NodeResults {
    /// Returns the node's metric called `name`, if it has one.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.metrics.iter().find(|metric| metric.name == name)
    }

    /// What the node's rates count as independent samples. For queries those are the users.
    pub fn sample_kind(&self) -> SampleKind {
        let is_of_queries = ["mean_tpr", "identified", "users"].map(|name| self.metric(name));
        if is_of_queries.iter().any(Option::is_some) {
            SampleKind::Users
        } else {
            SampleKind::Samples
        }
    }

    /// Whether the node's rates were taken at a decision threshold that none of its labels states.
    /// A table must then show the threshold beside the rates.
    pub fn has_unlabelled_threshold(&self) -> bool {
        let Some(threshold) = self.metric(THRESHOLD).and_then(|metric| metric.value) else {
            return false;
        };
        let labelled = self.labels.get("threshold").and_then(|label| label.parse().ok());
        threshold > 0.0 && labelled != Some(threshold)
    }
}

/// Whether a label names a thing, such as an attack, and is not a number.
pub fn is_name(label: &str) -> bool {
    label.parse::<f64>().is_err()
}

/// Returns the axis of a swept field: `scale` for `scale.per_site`. An axis is returned as it is.
pub fn axis_of(field: &str) -> &str {
    field.split_once('.').map_or(field, |(axis, _)| axis)
}
