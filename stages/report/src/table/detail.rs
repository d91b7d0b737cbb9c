//! One detail table of all of a report's nodes, shown as it is stored.

use anyhow::{Result, bail};
use indexmap::IndexSet;
use itertools::{Itertools, chain};
use serde_json::Value;

use super::model::{ColumnHeading, ResultRow, ResultTable};
use crate::format::format_number;
use crate::names::Names;
use crate::node::NodeResults;

/// The most rows that are shown of each node. The detail's CSV file has them all.
const MAX_ROWS_PER_NODE: usize = 50;

/// Stacks the nodes' detail tables called `name`. A node whose table has other columns than the
/// first node's is left out.
pub fn detail_table(name: &str, nodes: &[NodeResults], names: &Names) -> Result<ResultTable> {
    let mut details = (nodes.iter())
        .filter_map(|node| Some((node, node.metrics.details.get(name)?)))
        .collect_vec();
    let Some(&(_, first)) = details.first() else {
        let known = nodes.iter().flat_map(|node| node.metrics.details.keys()).unique();
        bail!("no result has the detail `{name}`; there are: {}", known.format(", "));
    };
    details.retain(|(_, detail)| detail.columns == first.columns);

    let axes: IndexSet<_> = details.iter().flat_map(|(node, _)| node.labels.keys()).collect();
    // The leading columns without numbers label the rows, as the axes do.
    let has_no_number = |&column: &usize| !first.rows.iter().any(|row| row[column].is_number());
    let label_count = (0..first.columns.len()).take_while(has_no_number).count();

    let mut rows = Vec::new();
    for (node, detail) in details {
        for row in detail.rows.iter().take(MAX_ROWS_PER_NODE) {
            let (groups, values) = row.split_at(label_count);
            let node_labels = axes.iter().map(|&axis| {
                node.labels.get(axis).map(|label| names.label(axis, label)).unwrap_or_default()
            });
            rows.push(ResultRow {
                labels: node_labels.chain(groups.iter().map(cell_text)).collect(),
                cells: values.iter().map(|value| cell_text(value).into()).collect(),
            });
        }
    }

    let (group_columns, value_columns) = first.columns.split_at(label_count);
    let headings = value_columns.iter().map(|label| ColumnHeading {
        stage_index: None,
        group: String::new(),
        label: names.metric(label, label),
    });
    Ok(ResultTable {
        name: name.to_owned(),
        axes: chain(axes, group_columns).map(|field| names.heading(field)).collect(),
        columns: headings.collect(),
        rows,
        ..ResultTable::default()
    })
}

fn cell_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.as_f64().map_or_else(|| other.to_string(), format_number),
    }
}
