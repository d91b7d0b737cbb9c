//! Records from the rows of a detail table.

use indexmap::IndexSet;
use pipe_data::{Uncertainty, Unit, wilson};
use serde_json::Value;

use super::record::{Record, label_text};
use crate::glossary::{MODEL_COLUMNS, RateColumn};
use crate::measurement::{Counts, Measurement};
use crate::node::NodeResults;

/// Returns a record for each row of each node's table `detail_name`, with measurements of the
/// columns `names`.
pub fn records<'a>(
    nodes: &[&'a NodeResults],
    detail_name: &str,
    names: &IndexSet<&str>,
) -> Vec<Record<'a>> {
    let mut records = Vec::new();
    for &node in nodes {
        let Some(detail) = node.metrics.details.get(detail_name) else { continue };
        let has_independent_trials = has_independent_trials(node);
        for values in &detail.rows {
            let row = DetailRow { node, columns: &detail.columns, values, has_independent_trials };
            records.push(row.record(names));
        }
    }
    records
}

/// Whether the counts of `node` are of independent trials, so that Wilson's interval holds. A rate
/// with both counts and an explicit uncertainty shows that they are not, as when one trace is
/// tested several times. The same then goes for the counts in the node's detail tables.
fn has_independent_trials(node: &NodeResults) -> bool {
    let mut metrics = node.metrics.metrics.iter();
    !metrics.any(|metric| metric.counts.is_some() && metric.uncertainty.is_some())
}

/// One row of a node's detail table.
struct DetailRow<'a> {
    node: &'a NodeResults,
    columns: &'a [String],
    values: &'a [Value],
    has_independent_trials: bool,
}

impl<'a> DetailRow<'a> {
    fn record(&self, names: &IndexSet<&str>) -> Record<'a> {
        let mut record = Record::labelled_as(self.node);
        for (column, value) in self.columns.iter().map(String::as_str).zip(self.values) {
            if value.is_string() || MODEL_COLUMNS.contains(&column) {
                // An axis of the same name wins over the column.
                record.labels.entry(column).or_insert(label_text(value));
            } else if names.contains(column) {
                record.measurements.insert(column, self.measurement(column, value.as_f64()));
            }
        }
        record
    }

    fn measurement(&self, column: &'a str, value: Option<f64>) -> Measurement<'a> {
        let node = Some(self.node);
        let Some(rate) = RateColumn::find(column) else {
            let unit = Unit::Count;
            return Measurement {
                name: column,
                label: column,
                value,
                unit,
                counts: None,
                uncertainty: None,
                node,
            };
        };
        let counts = self.counts(rate);
        let uncertainty = self.uncertainty(column, counts);
        let (label, unit) = (rate.heading, Unit::Fraction);
        Measurement { name: column, label, value, unit, counts, uncertainty, node }
    }

    fn counts(&self, rate: &RateColumn) -> Option<Counts> {
        let hits = self.number(rate.hits_column?)? as u64;
        let total = self.number(rate.total_column?)? as u64;
        Some(Counts { hits, total })
    }

    /// Returns the uncertainty of the rate in `column`.
    fn uncertainty(&self, column: &str, counts: Option<Counts>) -> Option<Uncertainty> {
        // A row about several users, such as a band, brings an interval over those users.
        if let Some(users) = self.number("users") {
            let low = self.number(&format!("{column}_low"));
            let high = self.number(&format!("{column}_high"));
            let interval = low.zip(high).map(|(low, high)| [low, high]);
            return Some(Uncertainty { samples: users as u64, interval });
        }
        let Counts { hits, total } = counts?;
        let interval = wilson(hits as f64, total as f64).filter(|_| self.has_independent_trials);
        Some(Uncertainty { samples: total, interval })
    }

    fn number(&self, column: &str) -> Option<f64> {
        let index = self.columns.iter().position(|name| name == column)?;
        self.values[index].as_f64()
    }
}
