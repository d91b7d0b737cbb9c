//! What the values in a row of features mean.

use serde::{Deserialize, Serialize};

/// How the values of a row are arranged. A network reads the [dimensions](Self::dimensions), and a
/// classical learner reads any shape as flat columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "shape", rename_all = "kebab-case")]
pub enum Shape {
    /// One value for each cell, in order of time. Rows are stored without the zeros that pad them.
    Sequence {
        /// The length of a padded row.
        length: usize,
    },
    /// Several series of equal length, such as the two directions of a TAM. A row holds the whole
    /// of the first channel, then the whole of the second, and so on. Where the model chooses the
    /// length, each channel is stored without the zeros that pad it.
    Channels {
        /// The channels' names.
        channels: Vec<String>,
        /// The number of values in each channel.
        length: usize,
    },
    /// One value in each column.
    Columns {
        /// The columns' names.
        columns: Vec<String>,
    },
    /// A few numbers, and then how often each word occurs. Rows hold only what is not zero.
    Words {
        /// The numbers' names, and then the words in order.
        columns: Vec<String>,
        /// How many of the columns are numbers.
        numbers: usize,
        /// Whether results may show the words.
        shown: bool,
    },
}

impl Shape {
    /// Two channels of this length: one for the outgoing cells, and then one for the incoming.
    pub fn per_direction(length: usize) -> Self {
        Self::Channels { channels: vec!["outgoing".into(), "incoming".into()], length }
    }

    /// The number of values in a padded row.
    pub fn width(&self) -> usize {
        match self {
            Self::Sequence { length } => *length,
            Self::Channels { channels, length } => channels.len() * length,
            Self::Columns { columns } | Self::Words { columns, .. } => columns.len(),
        }
    }

    /// The size of a padded row as a tensor: `[channels, length]` or `[columns]`. A sequence is one
    /// channel.
    pub fn dimensions(&self) -> Vec<usize> {
        match self {
            Self::Sequence { length } => vec![1, *length],
            Self::Channels { channels, length } => vec![channels.len(), *length],
            Self::Columns { columns } | Self::Words { columns, .. } => vec![columns.len()],
        }
    }

    /// The name of a flat column in results, or `None` for a word of someone's queries that results
    /// may not show.
    pub fn name(&self, column: usize) -> Option<String> {
        match self {
            Self::Sequence { .. } => Some(format!("cell_{column}")),
            Self::Channels { channels, length } => {
                Some(format!("{}_{}", channels[column / length], column % length))
            }
            Self::Words { numbers, shown: false, .. } if column >= *numbers => None,
            Self::Columns { columns } | Self::Words { columns, .. } => {
                Some(columns[column].clone())
            }
        }
    }
}
