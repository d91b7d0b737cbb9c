//! Figures: what they show, which to show, and how they are drawn.

mod draw;
mod pick;
mod plot;
mod scale;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use draw::pdf;
pub use pick::pick;
pub use plot::Plot;

/// All that one figure shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chart {
    /// Part of its files' names.
    pub name: String,
    pub title: String,
    /// Sentences that follow the title.
    pub notes: Vec<String>,
    pub style: Style,
    pub x: Axis,
    pub y: Axis,
    /// Where there are any, an x is a position among them.
    pub categories: Vec<String>,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// Marks with intervals, joined in order of x. Names go down the side, with bars or marks.
    Lines,
    /// A line through the rows of a detail, in their order, for the first seed.
    Curve,
    /// Marks alone. A series may have several at one x.
    Points,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Axis {
    pub label: String,
    pub is_log: bool,
    pub is_percent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    /// The position of its stage among the report's results, unless it was published.
    pub input: Option<usize>,
    pub label: String,
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub interval: Option<[f64; 2]>,
    /// What tells it from the others of its series, if x does not.
    pub label: String,
}

impl Chart {
    /// Whether it has all the series of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |series: &Series| self.series.iter().any(|own| own.points == series.points);
        self.y.label == other.y.label && other.series.iter().all(has)
    }

    /// Leads the series with their stages' names, where two stages have the same.
    pub fn name_stages(&mut self, stages: &[&str]) {
        if !self.series.iter().map(|series| &series.label).all_unique() {
            for series in &mut self.series {
                let stage = series.input.map_or("", |input| stages[input]);
                series.label = format!("{stage} {}", series.label).trim().to_owned();
            }
        }
    }
}
