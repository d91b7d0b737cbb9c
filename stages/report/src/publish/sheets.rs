//! `results.csv`, and a file for each kind of curve or detailed table.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_engine::Plan;
use serde_json::Value;

use super::Results;
use crate::stage::Measured;

/// Every CSV file by name. Each row starts with its node's labels and stage.
pub fn all(plan: &Plan, results: &Results) -> Result<IndexMap<String, Vec<u8>>> {
    let Results { stages, measured } = results;
    let used = |axis: &&str| measured.iter().any(|node| node.labels.contains_key(*axis));
    let axes = plan.axes().filter(used).collect_vec();
    let sheet = |columns: &[&str], rows: &dyn Fn(&Measured) -> Vec<Vec<Value>>| -> Result<_> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(axes.iter().chain(&["stage"]).chain(columns).map(|name| text(name)))?;
        for node in measured {
            let labels = axes.iter().map(|&axis| node.labels.get(axis).map_or("", String::as_str));
            let lead = labels.chain([stages[node.input]]).map(text).collect_vec();
            for row in rows(node) {
                csv.write_record(lead.iter().cloned().chain(row.iter().map(field)))?;
            }
        }
        Ok(csv.into_inner()?)
    };

    let figures = |node: &Measured| {
        let metrics = node.metrics.metrics.iter();
        metrics.map(|metric| vec![metric.name.as_str().into(), metric.value.into()]).collect()
    };
    let mut files =
        IndexMap::from([("results.csv".to_owned(), sheet(&["metric", "value"], &figures)?)]);

    let mut details = IndexMap::<_, IndexSet<_>>::new();
    for (name, detail) in measured.iter().flat_map(|node| &node.metrics.details) {
        details.entry(name).or_default().extend(detail.columns.iter().map(String::as_str));
    }
    for (name, columns) in details {
        let rows = |node: &Measured| {
            let Some(detail) = node.metrics.details.get(name) else {
                return Vec::new();
            };
            let places =
                columns.iter().map(|name| detail.columns.iter().position(|own| own == name));
            let places = places.collect_vec();
            let aligned = |row: &Vec<Value>| {
                places.iter().map(|p| p.map_or(Value::Null, |p| row[p].clone())).collect()
            };
            detail.rows.iter().map(aligned).collect()
        };
        files.insert(format!("{name}.csv"), sheet(&Vec::from_iter(columns.clone()), &rows)?);
    }
    Ok(files)
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(string) => text(string),
        other => other.to_string(),
    }
}

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
fn text(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text.to_owned() }
}
