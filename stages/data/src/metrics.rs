//! Measured results.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Uncertainty, from_versioned_json, to_versioned_json, wilson};

const FILE: &str = "metrics.json";

/// The name of the rate at which a solver stopped short. Reports mark the values beside it.
pub const UNCONVERGED: &str = "unconverged";

/// The name of the threshold at which a node's rates were taken. Tables state it beside them.
pub const THRESHOLD: &str = "decision_threshold";

/// How a value is shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// The value is shown as a percentage.
    Fraction,
    /// The value says how many there are of one thing for each of another, and may be far above 1.
    Ratio,
    /// The value is shown as a whole number.
    Count,
    /// The value is shown as a duration.
    Seconds,
    /// The value is an amount of information.
    Bits,
    /// The value is a delay in milliseconds, which has no sum. Its heading names the unit.
    Milliseconds,
    /// The value was chosen rather than measured, and is shown as it is.
    Setting,
}

/// One measured value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metric {
    /// The metric's name in `results.csv`.
    pub name: String,
    /// The metric's heading in a table.
    pub label: String,
    /// The value, or `None` if it is undefined.
    pub value: Option<f64>,
    /// How the value is shown.
    pub unit: Unit,
    /// For a rate, the hits and the total of which it is the ratio.
    pub counts: Option<(u64, u64)>,
    /// The value's uncertainty, if that does not follow from `counts` as independent trials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertainty: Option<Uncertainty>,
    /// Whether the metric belongs in a report's first table.
    pub headline: bool,
}

impl Metric {
    /// A metric that is a fraction. It is undefined unless `value` is finite.
    pub fn new(name: &str, label: &str, value: f64) -> Self {
        Self {
            name: name.to_owned(),
            label: label.to_owned(),
            value: value.is_finite().then_some(value),
            unit: Unit::Fraction,
            counts: None,
            uncertainty: None,
            headline: false,
        }
    }

    /// A metric that is the share of `hits` in `total`.
    pub fn rate(name: &str, label: &str, hits: u64, total: u64) -> Self {
        Self { counts: Some((hits, total)), ..Self::new(name, label, hits as f64 / total as f64) }
    }

    /// A metric that is a count.
    pub fn count(name: &str, label: &str, count: usize) -> Self {
        Self { unit: Unit::Count, ..Self::new(name, label, count as f64) }
    }

    /// A metric that is an amount of information.
    pub fn bits(name: &str, label: &str, bits: f64) -> Self {
        Self { unit: Unit::Bits, ..Self::new(name, label, bits) }
    }

    /// A metric that is the number of one thing for each of another.
    pub fn ratio(name: &str, label: &str, ratio: f64) -> Self {
        Self { unit: Unit::Ratio, ..Self::new(name, label, ratio) }
    }

    /// Gives the value an uncertainty that does not follow from its counts.
    pub fn with_uncertainty(self, uncertainty: Uncertainty) -> Self {
        Self { uncertainty: Some(uncertainty), ..self }
    }

    /// The metric's stated uncertainty, or else that of its counts as independent trials.
    pub fn precision(&self) -> Option<Uncertainty> {
        self.uncertainty.or_else(|| {
            let (hits, total) = self.counts?;
            Some(Uncertainty { samples: total, interval: wilson(hits as f64, total as f64) })
        })
    }

    /// Puts the metric in a report's first table.
    pub fn headline(self) -> Self {
        Self { headline: true, ..self }
    }
}

/// A curve or a table that is published as a file of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DetailTable {
    /// The columns' names.
    pub columns: Vec<String>,
    /// The rows, which hold numbers, text, and nulls where a value is undefined.
    pub rows: Vec<Vec<Value>>,
}

/// What one node measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metrics {
    /// Whether the data was simulated.
    pub synthetic: bool,
    /// The measured values.
    pub metrics: Vec<Metric>,
    /// The curves and tables, by the name of their file.
    pub details: IndexMap<String, DetailTable>,
}

impl Artifact for Metrics {
    const NAME: &str = "metrics";

    fn open(folder: &Path) -> Result<Self> {
        from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)
    }
}

impl Metrics {
    /// Starts with nothing measured.
    pub fn new(synthetic: bool) -> Self {
        Self { synthetic, metrics: Vec::new(), details: IndexMap::new() }
    }

    /// The value of each metric, by its name.
    pub fn by_name(&self) -> IndexMap<String, Option<f64>> {
        self.metrics.iter().map(|metric| (metric.name.clone(), metric.value)).collect()
    }

    /// Adds rows to the detail table `name`, which is made with these `columns` if it is new.
    pub fn add_rows(
        &mut self,
        name: &str,
        columns: &[impl ToString],
        rows: impl IntoIterator<Item = Vec<Value>>,
    ) {
        let columns = columns.iter().map(ToString::to_string).collect();
        let detail = self.details.entry(name.to_owned());
        detail.or_insert(DetailTable { columns, rows: Vec::new() }).rows.extend(rows);
    }

    /// Takes in the metrics of one `part` of a whole, such as a fold. A rate is pooled with the one
    /// of the same name. Each row of a detail table gets a first `column` with the part's
    /// `position`.
    pub fn absorb(&mut self, part: Self, (column, position): (&str, usize)) {
        for metric in part.metrics {
            let earlier = self.metrics.iter_mut().find(|earlier| earlier.name == metric.name);
            if let Some(earlier) = earlier
                && let Some((earlier_hits, earlier_total)) = earlier.counts
                && let Some((hits, total)) = metric.counts
            {
                let (hits, total) = (earlier_hits + hits, earlier_total + total);
                let pooled = Metric::rate(&earlier.name, &earlier.label, hits, total);
                *earlier = Metric { headline: earlier.headline || metric.headline, ..pooled };
            } else {
                self.metrics.push(metric);
            }
        }
        for (name, DetailTable { columns, rows }) in part.details {
            let rows = rows.into_iter().map(|row| [vec![position.into()], row].concat());
            self.add_rows(&name, &[vec![column.to_owned()], columns].concat(), rows);
        }
    }

    /// Writes the metrics into the job's output.
    pub fn write(&self, job: &Job) -> Result<()> {
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(self)?)?)
    }
}
