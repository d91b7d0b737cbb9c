//! The CSV files of a run: its metrics, their intervals, their means and differences over seeds,
//! and each detail table.
//!
//! In every file, a row starts with a node's label on each axis and the name of its stage.

use std::borrow::Cow;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::{Itertools, chain};
use pipe_data::spreadsheet_text;
use pipe_engine::Plan;
use serde_json::{Value, json};

use super::files::Files;
use super::results::NamedResults;
use crate::node::{Labels, NodeResults};
use crate::seeds::{Comparison, SeedGroup, comparisons, group_over_seeds};
use crate::statistics::Estimate;

/// The columns that [`estimate_fields`] fills.
const ESTIMATE_COLUMNS: [&str; 5] = ["metric", "mean", "low", "high", "n"];

/// A CSV file before it is written.
struct CsvFile<'a> {
    /// The headings of the columns that follow the axes and the stage.
    columns: Vec<&'a str>,
    rows: Vec<CsvRow<'a>>,
}

struct CsvRow<'a> {
    stage_index: usize,
    labels: Cow<'a, Labels>,
    /// One value for each of the file's `columns`.
    fields: Vec<Value>,
}

/// Returns `results.csv`, and each other CSV file that has rows.
pub fn all(plan: &Plan, results: &NamedResults) -> Result<Files> {
    let groups = group_over_seeds(&results.nodes);
    let statistics = [
        ("intervals", intervals(&results.nodes)),
        ("seeds", means(&groups)),
        ("differences", differences(&groups)),
    ];
    let detail_names = results.nodes.iter().flat_map(|node| node.metrics.details.keys()).unique();
    let details = detail_names.map(|name| (name.as_str(), detail(name, &results.nodes)));

    let mut files = Files::from([("results.csv".to_owned(), metric_values(plan, results)?)]);
    for (name, file) in chain(statistics, details) {
        if !file.rows.is_empty() {
            files.insert(format!("{name}.csv"), file.write(plan, results)?);
        }
    }
    Ok(files)
}

/// Returns a CSV file with a row for each metric of each node.
pub fn metric_values(plan: &Plan, results: &NamedResults) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    for node in &results.nodes {
        for metric in &node.metrics.metrics {
            rows.push(CsvRow::of_node(node, vec![json!(metric.name), json!(metric.value)]));
        }
    }
    CsvFile { columns: vec!["metric", "value"], rows }.write(plan, results)
}

/// Lists each rate with its counts, and its 95% interval over the test samples.
fn intervals(nodes: &[NodeResults]) -> CsvFile<'_> {
    let mut rows = Vec::new();
    for node in nodes {
        for metric in &node.metrics.metrics {
            let Some(uncertainty) = metric.precision() else { continue };
            let (hits, total) = metric.counts.unzip();
            let mut fields =
                vec![json!(metric.name), json!(metric.value), json!(hits), json!(total)];
            fields.extend(interval_fields(uncertainty.interval));
            fields.push(json!(uncertainty.samples));
            rows.push(CsvRow::of_node(node, fields));
        }
    }
    CsvFile { columns: vec!["metric", "value", "hits", "total", "low", "high", "samples"], rows }
}

/// Lists the mean of each metric over the seeds, with its interval and standard deviation.
fn means<'a>(groups: &'a [SeedGroup]) -> CsvFile<'a> {
    let mut rows = Vec::new();
    for group in groups.iter().filter(|group| group.has_seeds) {
        for (metric, replicates) in &group.metrics {
            let estimate = replicates.estimate();
            rows.push(CsvRow {
                stage_index: group.stage_index,
                labels: Cow::Borrowed(&group.labels),
                fields: [estimate_fields(metric, &estimate), vec![json!(estimate.deviation)]]
                    .concat(),
            });
        }
    }
    CsvFile { columns: chain(ESTIMATE_COLUMNS, ["sd"]).collect(), rows }
}

/// Lists the mean paired difference in each metric between each two labels of an axis. A row has
/// the labels of the contender, and the column `less` has that of the baseline.
fn differences<'a>(groups: &'a [SeedGroup]) -> CsvFile<'a> {
    let mut rows = Vec::new();
    for Comparison { axis, baseline, contender } in comparisons(groups) {
        // The baseline may have axes that the contender lacks, such as a defense's parameter.
        let mut labels = baseline.labels.clone();
        labels.extend(contender.labels.clone());
        for (metric, replicates) in &contender.metrics {
            let Some(baseline_replicates) = baseline.metrics.get(metric) else { continue };
            let difference = replicates.paired_difference(baseline_replicates);
            let mut fields = vec![json!(axis), json!(baseline.labels[axis])];
            fields.extend(estimate_fields(metric, &difference));
            let labels = Cow::Owned(labels.clone());
            rows.push(CsvRow { stage_index: contender.stage_index, labels, fields });
        }
    }
    CsvFile { columns: chain(["axis", "less"], ESTIMATE_COLUMNS).collect(), rows }
}

fn estimate_fields(metric: &str, estimate: &Estimate) -> Vec<Value> {
    let [low, high] = interval_fields(estimate.interval());
    vec![json!(metric), json!(estimate.mean), low, high, json!(estimate.n)]
}

fn interval_fields(interval: Option<[f64; 2]>) -> [Value; 2] {
    match interval {
        Some([low, high]) => [json!(low), json!(high)],
        None => [Value::Null, Value::Null],
    }
}

/// Stacks the nodes' detail tables called `name`. The file has the columns of all of them, and a
/// node's rows are empty in those that its table lacks.
fn detail<'a>(name: &str, nodes: &'a [NodeResults]) -> CsvFile<'a> {
    let tables = nodes.iter().filter_map(|node| Some((node, node.metrics.details.get(name)?)));
    let columns: IndexSet<&str> =
        tables.clone().flat_map(|(_, table)| &table.columns).map(String::as_str).collect();
    let mut rows = Vec::new();
    for (node, table) in tables {
        let indices = (columns.iter())
            .map(|wanted| table.columns.iter().position(|column| column == wanted))
            .collect_vec();
        for row in &table.rows {
            let fields = indices.iter().map(|index| match *index {
                Some(index) => row[index].clone(),
                None => Value::Null,
            });
            rows.push(CsvRow::of_node(node, fields.collect()));
        }
    }
    CsvFile { columns: columns.into_iter().collect(), rows }
}

impl<'a> CsvRow<'a> {
    fn of_node(node: &'a NodeResults, fields: Vec<Value>) -> Self {
        Self { stage_index: node.stage_index, labels: Cow::Borrowed(&node.labels), fields }
    }
}

impl CsvFile<'_> {
    /// Writes the file, with a column for each of the plan's axes that some row has.
    fn write(&self, plan: &Plan, results: &NamedResults) -> Result<Vec<u8>> {
        let is_used = |axis: &&str| self.rows.iter().any(|row| row.labels.contains_key(*axis));
        let axes = plan.axes().filter(is_used).collect_vec();
        let mut csv = csv::Writer::from_writer(Vec::new());
        let headings = chain!(&axes, &["stage"], &self.columns);
        csv.write_record(headings.map(|heading| spreadsheet_text(heading)))?;
        for row in &self.rows {
            let labels = axes.iter().map(|&axis| row.labels.get(axis).map_or("", String::as_str));
            let stage = results.stage_names[row.stage_index];
            let node_fields = labels.chain([stage]).map(spreadsheet_text);
            csv.write_record(node_fields.chain(row.fields.iter().map(field_text)))?;
        }
        Ok(csv.into_inner()?)
    }
}

fn field_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => spreadsheet_text(text),
        other => other.to_string(),
    }
}
