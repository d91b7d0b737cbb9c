//! A finished chart, which holds only points and text.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most series in one chart: as many as can be told apart by their markers, without colour.
pub const MAX_SERIES: usize = 8;

/// All that one figure shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chart {
    /// The name that goes into the names of the figure's files.
    pub name: String,
    pub title: String,
    /// Sentences that follow the title in the caption.
    pub notes: Vec<String>,
    pub style: ChartStyle,
    pub x: ChartAxis,
    pub y: ChartAxis,
    /// The names along x, if x is categorical. Each point's x is then an index into them.
    pub categories: Vec<String>,
    pub series: Vec<Series>,
}

/// How the points of a series are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChartStyle {
    /// Markers with their intervals are joined in order of x. If x has names and not numbers, the
    /// names go down the side, each with a bar or a marker.
    Lines,
    /// A line runs through the rows of a detail table, in their order. Only the first seed is
    /// drawn.
    Curve,
    /// Markers are drawn with no line. A series may have several at one x.
    Points,
    /// Each category's points are small dots, spread in their order over its height. The second
    /// series is a baseline for each point of the first. Only the figure of leakage has this style.
    #[schemars(skip)]
    Strips,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChartAxis {
    pub label: String,
    pub is_log: bool,
    /// Whether the values are fractions, to be shown as percentages.
    pub is_percent: bool,
}

/// The points that share one entry of the legend.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    /// The position among the report's `results` of the stage that measured the values, or `None`
    /// for values from a paper.
    #[serde(rename = "input")]
    pub stage_index: Option<usize>,
    pub label: String,
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The low and the high end of the 95% interval of y.
    pub interval: Option<[f64; 2]>,
    /// What tells the point from the others of its series, where x does not. It appears only in the
    /// figure's CSV file.
    pub label: String,
}

impl Chart {
    pub fn is_categorical(&self) -> bool {
        !self.categories.is_empty()
    }

    /// Returns the points of all series.
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.series.iter().flat_map(|series| &series.points)
    }

    /// Whether this chart has every series of `other`, so that `other` would add nothing.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |wanted: &Series| self.series.iter().any(|series| series.points == wanted.points);
        self.y.label == other.y.label && other.series.iter().all(has)
    }

    /// Puts each series' stage into its label, if two series would otherwise look the same.
    pub fn add_stage_names(&mut self, stage_names: &[&str]) {
        if self.series.iter().map(|series| &series.label).all_unique() {
            return;
        }
        for series in &mut self.series {
            let stage = series.stage_index.map_or("", |index| stage_names[index]);
            series.label = format!("{stage} {}", series.label).trim().to_owned();
        }
    }
}
