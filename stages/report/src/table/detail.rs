//! One kind of detail from all of a report's nodes, as a table to read.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use itertools::{Itertools, chain};
use serde_json::Value;

use super::{Column, Row, Table};
use crate::figure::number;
use crate::stage::Measured;

/// The rows shown of each node. Its file has them all.
const MOST_ROWS: usize = 50;

impl Table {
    pub(crate) fn detail(name: &str, measured: &[Measured]) -> Result<Self> {
        let nodes =
            measured.iter().filter_map(|node| Some((node, node.metrics.details.get(name)?)));
        let (_, first) = nodes.clone().next().with_context(|| {
            let names = measured.iter().flat_map(|node| node.metrics.details.keys()).unique();
            format!("no result has the detail `{name}`; there are: {}", names.format(", "))
        })?;
        let nodes = nodes.filter(|(_, detail)| detail.columns == first.columns);
        let axes: IndexSet<_> = nodes.clone().flat_map(|(node, _)| node.labels.keys()).collect();
        // The columns of text at the front label the rows, as the axes do.
        let is_text = |&column: &usize| !first.rows.iter().any(|row| row[column].is_number());
        let labels = (0..first.columns.len()).take_while(is_text).count();
        let mut rows = Vec::new();
        for (node, detail) in nodes {
            for row in detail.rows.iter().take(MOST_ROWS) {
                let own =
                    axes.iter().map(|&axis| node.labels.get(axis).cloned().unwrap_or_default());
                let cells = row[labels..].iter().map(cell).collect();
                rows.push(Row {
                    labels: own.chain(row[..labels].iter().map(cell)).collect(),
                    cells,
                });
            }
        }
        let column =
            |label: &String| Column { input: None, group: String::new(), label: label.clone() };
        Ok(Self {
            name: name.to_owned(),
            title: String::new(),
            axes: chain(axes, &first.columns[..labels]).cloned().collect(),
            columns: first.columns[labels..].iter().map(column).collect(),
            rows,
        })
    }
}

fn cell(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => text.clone(),
        (Value::Null, _) => String::new(),
        (_, Some(value)) => number(value),
        (other, None) => other.to_string(),
    }
}
