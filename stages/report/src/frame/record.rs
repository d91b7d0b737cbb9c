//! One row of a frame.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::Value;

use crate::format::format_number;
use crate::measurement::Measurement;
use crate::names::Names;
use crate::node::{NodeResults, axis_of};

/// The named fields of one node, of one row of a detail table, or of several nodes that were joined
/// on the axes that they share.
#[derive(Clone, Default)]
pub struct Record<'a> {
    /// What tells the record from others: its label on each axis, and in each group of its detail
    /// table.
    pub labels: IndexMap<&'a str, Cow<'a, str>>,
    /// The values of swept fields, such as `scale.per_site`, which follow from the labels.
    pub(super) swept_fields: IndexMap<&'a str, Cow<'a, str>>,
    /// The values of the metrics or detail columns that were asked for, by name.
    pub measurements: IndexMap<&'a str, Measurement<'a>>,
}

impl<'a> Record<'a> {
    /// Returns a record with the labels of `node`, and no measurements yet.
    pub(super) fn labelled_as(node: &'a NodeResults) -> Self {
        let labels = node.labels.iter().map(|(axis, label)| (axis.as_str(), label.into()));
        Self { labels: labels.collect(), ..Self::default() }
    }

    /// Returns any field as text, or `None` if the record lacks it or its value is undefined.
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        if let Some(label) = self.labels.get(name).or(self.swept_fields.get(name)) {
            return Some(Cow::Borrowed(label));
        }
        let value = self.measurements.get(name)?.value?;
        Some(format_number(value).into())
    }

    /// Like [`Self::text`], but returns a label under its display name.
    pub fn display_text(&self, name: &str, names: &Names) -> Option<String> {
        let text = self.text(name)?;
        let is_published = self.nodes().next().is_none();
        let is_axis = self.nodes().any(|node| node.labels.contains_key(axis_of(name)));
        Some(if is_axis || is_published {
            names.label(name, &text)
        } else {
            names.group_label(name, &text)
        })
    }

    /// Returns any field as a number, or `None` if the record lacks it or it is not a number.
    pub fn number(&self, name: &str) -> Option<f64> {
        if let Some(measurement) = self.measurements.get(name) {
            return measurement.value;
        }
        let parsed: f64 = self.text(name)?.parse().ok()?;
        parsed.is_finite().then_some(parsed)
    }

    /// Returns the node behind each measurement. A record of published values has none.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeResults> {
        self.measurements.values().filter_map(|measurement| measurement.node)
    }
}

/// Writes a JSON value as a label, which for a string means without its quotes.
pub(super) fn label_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Whether two labels are equal as text or as numbers, as `1e-3` and `0.001` are.
pub(super) fn is_same_label(a: &str, b: &str) -> bool {
    a == b || a.parse::<f64>().is_ok_and(|number| b.parse() == Ok(number))
}
