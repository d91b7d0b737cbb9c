//! A finished table, whose values have been written as text.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::measurement::{ENOUGH_SAMPLES, FEW_SAMPLES, NOT_CONVERGED};
use crate::names::Names;
use crate::node::SampleKind;

/// A table of results. Each row starts with its labels, and goes on with formatted values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResultTable {
    /// The name that goes into the names of the table's files.
    pub name: String,
    /// The caption, which may be empty.
    pub title: String,
    /// The headings of the label columns, at the left.
    pub axes: Vec<String>,
    /// The headings of the value columns.
    pub columns: Vec<ColumnHeading>,
    /// The rows, from top to bottom.
    pub rows: Vec<ResultRow>,
    /// The heading of the axes that go across, which the table shows only once it is transposed.
    #[serde(default)]
    pub across: String,
    /// Whether the table is long and only for looking things up, so that the terminal leaves it out.
    #[serde(default)]
    pub is_appendix: bool,
    /// What the caption must explain.
    #[serde(default)]
    pub notation: Notation,
}

/// The sentences that explain how to read a table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notation {
    /// These say what the cells' text means.
    pub notes: Vec<String>,
    /// This says what bold means, if any cell is bold.
    pub bold: Option<String>,
    /// These define the metrics.
    pub definitions: Vec<String>,
    /// What the values that are marked as resting on few samples have few of.
    pub few_of: SampleKind,
}

/// The heading of one column of values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnHeading {
    /// The position among the report's `results` of the stage that measured the values. It is
    /// `None` for values from a paper, and in a detail table.
    #[serde(rename = "input")]
    pub stage_index: Option<usize>,
    /// The upper heading that the column shares with its neighbours, such as an attack's name. It
    /// may be empty.
    pub group: String,
    /// The lower heading, which names the metric.
    pub label: String,
}

/// One row of a [`ResultTable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultRow {
    /// The row's label on each of the table's axes, which is empty where the row lacks the axis.
    pub labels: Vec<String>,
    /// The row's cell in each value column.
    pub cells: Vec<Cell>,
}

/// One value of a [`ResultTable`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredCell")]
pub struct Cell {
    /// The text, which is empty where nothing was measured.
    pub text: String,
    /// Whether the value is the best of its kind, or cannot be told from the best.
    pub is_best: bool,
    /// The ends of the 95% interval of the mean, if there are several seeds.
    pub interval: Option<[f64; 2]>,
}

/// A cell as a report's output stores it. The first release stored only the text.
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredCell {
    Text(String),
    Whole { text: String, is_best: bool, interval: Option<[f64; 2]> },
}

impl From<StoredCell> for Cell {
    fn from(stored: StoredCell) -> Self {
        match stored {
            StoredCell::Text(text) => text.into(),
            StoredCell::Whole { text, is_best, interval } => Self { text, is_best, interval },
        }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl ResultTable {
    /// Returns the sentences that explain the cells' text, with its marks such as †.
    pub fn footnotes(&self) -> Vec<String> {
        let mut footnotes = self.notation.notes.clone();
        let few_samples =
            format!("Based on fewer than {ENOUGH_SAMPLES} {}.", self.notation.few_of.noun());
        let not_converged = "A solver stopped before it converged.".to_owned();
        for (mark, text) in [(FEW_SAMPLES, few_samples), (NOT_CONVERGED, not_converged)] {
            if self.rows.iter().flat_map(|row| &row.cells).any(|cell| cell.text.contains(mark)) {
                footnotes.push(format!("{mark} {text}"));
            }
        }
        footnotes
    }

    /// Returns all the sentences that follow the title in a caption.
    pub(crate) fn caption_notes(&self) -> Vec<String> {
        let Notation { bold, definitions, .. } = self.notation.clone();
        [self.footnotes(), Vec::from_iter(bold), definitions].concat()
    }

    /// Puts a column's stage into its heading, if the heading would not tell it from a column of
    /// another stage. That is so if the two are the same, and if they show the same metric and this
    /// one has no upper heading, as for the results of a `predict` beside those of several attacks.
    pub(crate) fn add_stage_names(&mut self, stage_names: &[&str], names: &Names) {
        let is_ambiguous = |column: &ColumnHeading| {
            self.columns.iter().any(|other| {
                other.stage_index != column.stage_index
                    && other.label == column.label
                    && (other.group == column.group || column.group.is_empty())
            })
        };
        let ambiguous = self.columns.iter().filter(|column| is_ambiguous(column));
        let stages = ambiguous.filter_map(|column| column.stage_index).unique().collect_vec();
        for column in &mut self.columns {
            if let Some(index) = column.stage_index.filter(|index| stages.contains(index)) {
                let parts = [names.stage(stage_names[index]), std::mem::take(&mut column.group)];
                column.group = parts.iter().filter(|part| !part.is_empty()).join(", ");
            }
        }
    }
}
