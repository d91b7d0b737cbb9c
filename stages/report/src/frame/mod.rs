//! Results laid out as a data frame, from which custom tables and all charts are made.
//!
//! A manifest refers to everything by a bare name, which may be any of these:
//!
//! - an axis, such as `defense`;
//! - a swept field, such as `scale.per_site`;
//! - a metric, such as `accuracy`;
//! - a column of a detail table. A detail table is a table that a metrics node stores beside its
//!   metrics, such as `sites`. Its text columns (`site`) are groups, which label a row as axes do,
//!   and its numeric columns (`recall`) are measurements.
//!
//! A [`Frame`] resolves those names. It has a [`Record`] for each node, or for each row of one
//! detail table of each node.

mod detail;
mod metrics;
mod record;
mod source;
mod view;

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};
use pipe_engine::SEED;
use serde_json::Value;

pub use record::Record;
pub use view::ViewOptions;

use crate::measurement::Measurement;
use crate::node::{NodeResults, Sweeps, axis_of};
use record::{is_same_label, label_text};

/// The records behind one table or plot.
pub struct Frame<'a> {
    pub records: Vec<Record<'a>>,
    /// Whether the records are rows of a detail table, and not nodes with their metrics.
    pub is_detail: bool,
    /// The axis of which [`Self::keep_highest`] has left one label at each point of the others.
    reduced_axis: Option<String>,
}

impl<'a> Frame<'a> {
    /// Builds the records that have the fields `names` and those that `view` mentions. Adds the
    /// view's published values, and keeps only the records that its `only` allows.
    pub fn new(
        nodes: &[&'a NodeResults],
        sweeps: &'a Sweeps,
        view: &'a ViewOptions,
        names: &[&'a str],
    ) -> Result<Self> {
        let view_names = chain!(view.only.keys(), &view.sort, &view.highest).map(String::as_str);
        let names: IndexSet<&str> = names.iter().copied().chain(view_names).collect();

        let detail = source::choose_detail(nodes, sweeps, view.from.as_deref(), &names)?;
        let mut records = match detail {
            Some(detail) => detail::records(nodes, detail, &names),
            None => metrics::records(nodes, &names),
        };
        let published = view.published.iter().map(|fields| published_record(fields, &records));
        records.extend(published.collect::<Result<Vec<_>>>()?);

        for (field, values) in sweeps.iter().filter(|(field, _)| names.contains(field.as_str())) {
            for record in &mut records {
                let label = record.labels.get(axis_of(field));
                if let Some(value) = label.and_then(|label| values.get(label.as_ref())) {
                    record.swept_fields.insert(field, label_text(value));
                }
            }
        }
        for (name, allowed) in &view.only {
            records.retain(|record| {
                // A record that lacks the field stays, as an overhead does under `only.attack`.
                let Some(label) = record.text(name) else { return true };
                allowed.iter().any(|value| is_same_label(&label_text(value), &label))
            });
        }
        Ok(Self { records, is_detail: detail.is_some(), reduced_axis: None })
    }

    /// At each point of the other axes, keeps only the label of `axis` whose mean `metric` over the
    /// seeds is highest. That is how a defense is shown against its strongest attack. Of equal
    /// means, the first wins. Values from a paper have no say in it.
    pub fn keep_highest(&mut self, axis: &str, metric: &str) {
        let point_of = |record: &Record<'a>| {
            let mut point = BTreeMap::from_iter(record.labels.clone());
            point.remove(axis);
            point.remove(SEED);
            point
        };
        let mut values_by_point = IndexMap::<_, IndexMap<Cow<str>, Vec<f64>>>::new();
        for record in self.records.iter().filter(|record| record.nodes().next().is_some()) {
            if let (Some(label), Some(value)) = (record.labels.get(axis), record.number(metric)) {
                let values_by_label = values_by_point.entry(point_of(record)).or_default();
                values_by_label.entry(label.clone()).or_default().push(value);
            }
        }
        let point_order: IndexSet<_> = self.records.iter().map(point_of).collect();
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        self.records.retain(|record| {
            let Some(label) = record.labels.get(axis) else { return true };
            let Some(rivals) = values_by_point.get(&point_of(record)) else { return true };
            // `max_by` returns the last of equal items.
            let best = rivals.iter().rev().max_by(|(_, a), (_, b)| mean(a).total_cmp(&mean(b)));
            best.is_some_and(|(best_label, _)| best_label == label)
        });
        // The points keep their order, whichever label won at each.
        self.records.sort_by_cached_key(|record| point_order.get_index_of(&point_of(record)));
        self.reduced_axis = Some(axis.to_owned());
    }

    /// Whether `name` is that of a measurement, and not of a label.
    pub fn is_metric(&self, name: &str) -> bool {
        self.records.iter().any(|record| record.measurements.contains_key(name))
    }

    /// Whether the field `name` can go on a numeric axis of a chart. A group of a detail table
    /// never can: a site may be called 17, and that is still a name.
    pub fn is_numeric(&self, name: &str) -> bool {
        self.records.iter().all(|record| {
            let is_group = self.is_detail
                && record.labels.contains_key(name)
                && record.nodes().any(|node| !node.labels.contains_key(name));
            let is_absent = record.text(name).is_none();
            !is_group && (is_absent || record.number(name).is_some())
        })
    }

    /// Returns the axes and groups that are needed, besides the fields `named`, to tell the records
    /// apart. Tables and plots add them, so that nothing but seeds is ever averaged.
    pub fn axes_to_add(&self, named: &[&str]) -> Vec<&'a str> {
        let all_axes = self.records.iter().flat_map(|record| record.labels.keys().copied());
        let mut known = named.to_vec();
        let mut missing = Vec::new();
        let reduced_axis = self.reduced_axis.as_deref();
        for axis in all_axes.unique().filter(|&axis| axis != SEED && Some(axis) != reduced_axis) {
            if !self.is_determined_by(axis, &known) {
                known.push(axis);
                missing.push(axis);
            }
        }
        missing
    }

    /// Whether records that agree on all of `fields` also agree on `axis`, where they have it.
    fn is_determined_by(&self, axis: &str, fields: &[&str]) -> bool {
        let mut label_by_key = IndexMap::new();
        for record in &self.records {
            let Some(label) = record.labels.get(axis) else { continue };
            let key = fields.iter().map(|field| record.text(field)).collect_vec();
            if *label_by_key.entry(key).or_insert(label) != label {
                return false;
            }
        }
        true
    }
}

/// Makes a record of one entry of a view's `published`. Its metrics take their headings and units
/// from the `measured` records, and its labels their spelling, so that the two line up.
fn published_record<'a>(
    fields: &'a BTreeMap<String, Value>,
    measured: &[Record<'a>],
) -> Result<Record<'a>> {
    let mut published = Record::default();
    for (name, value) in fields {
        let name = name.as_str();
        if let Some(template) = measured.iter().find_map(|record| record.measurements.get(name)) {
            let value = value
                .as_f64()
                .with_context(|| format!("the published `{name}` is not a number"))?;
            let measurement = Measurement {
                name,
                label: template.label,
                value: Some(value),
                unit: template.unit,
                counts: None,
                uncertainty: None,
                node: None,
            };
            published.measurements.insert(name, measurement);
        } else {
            let mut labels = measured.iter().filter_map(|record| record.labels.get(name));
            ensure!(
                labels.clone().next().is_some(),
                "the published `{name}` is none of the axes or metrics shown"
            );
            let given = label_text(value);
            let label = labels.find(|label| is_same_label(label, &given)).cloned();
            published.labels.insert(name, label.unwrap_or(given));
        }
    }
    Ok(published)
}
