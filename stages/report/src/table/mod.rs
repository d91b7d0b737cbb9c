//! Figures as a reader sees them.

mod custom;
mod detail;
mod headline;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use custom::Tabulation;

use crate::figure::MARKS;

/// Rows of labels and cells.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// Part of its files' names.
    pub name: String,
    /// Its caption, which may be empty.
    pub title: String,
    /// The headings of the rows' labels.
    pub axes: Vec<String>,
    /// The headings of the figures.
    pub columns: Vec<Column>,
    /// From top to bottom.
    pub rows: Vec<Row>,
}

/// The heading of one figure.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// The position of its stage among the report's results, unless it was published.
    pub input: Option<usize>,
    /// The heading that it shares with its neighbours, such as an attack. It may be empty.
    pub group: String,
    /// The metric.
    pub label: String,
}

/// One point of a table's axes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// One for each axis, empty where the row lacks it.
    pub labels: Vec<String>,
    /// One for each column, empty where nothing was measured.
    pub cells: Vec<String>,
}

impl Table {
    /// What the marks in its cells mean.
    pub fn footnotes(&self) -> Vec<String> {
        let is_used =
            |mark| self.rows.iter().flat_map(|row| &row.cells).any(|cell| cell.contains(mark));
        MARKS
            .iter()
            .filter(|own| is_used(own.0))
            .map(|(mark, text)| format!("{mark} {text}"))
            .collect()
    }

    /// Heads the columns with their stages' names, where two stages have the same figure.
    pub(crate) fn name_stages(&mut self, stages: &[&str]) {
        if self.columns.iter().map(|column| (&column.group, &column.label)).all_unique() {
            return;
        }
        for column in &mut self.columns {
            let stage = column.input.map_or("", |input| stages[input]);
            column.group = format!("{stage} {}", column.group).trim().to_owned();
        }
    }
}
