//! A finished chart, which holds only points and text.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::Names;

/// The most series in one chart: as many as can be told apart by their markers, without colour.
pub const MAX_SERIES: usize = 24;

/// The most series that are easy to read together. A plot with more is parted into panels, where
/// its axes allow that.
pub const EASY_SERIES: usize = 8;

/// All that one figure shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// The part of the page that shows the chart.
    #[serde(default)]
    pub section: Section,
    /// Whether the chart is among those that the page may open with.
    #[serde(default)]
    pub is_main: bool,
    /// Whether each point's label is written beside it.
    #[serde(default)]
    pub has_point_labels: bool,
    /// The figure's width in inches, if it is not that of a column.
    pub width_in: Option<f64>,
    /// The height of its plot in inches, if it is not the usual one.
    pub height_in: Option<f64>,
}

/// The parts of the page that hold figures, in their order there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Section {
    Custom,
    #[default]
    Results,
    Leakage,
    Thresholds,
    Classes,
    Traces,
    Models,
    Log,
}

impl Section {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Custom => "The manifest's figures",
            Self::Results => "Results and costs",
            Self::Leakage => "Leakage",
            Self::Thresholds => "Thresholds",
            Self::Classes => "Results by site or user",
            Self::Traces => "Sample traces",
            Self::Models => "Models and their training",
            Self::Log => "The query log",
        }
    }
}

/// How the points of a series are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChartStyle {
    /// Markers with their intervals are joined in order of x. If x has names and not numbers, the
    /// names go down the side, each with a bar or a marker.
    #[default]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ChartAxis {
    pub label: String,
    pub is_log: bool,
    /// Whether the values are fractions, to be shown as percentages.
    pub is_percent: bool,
    /// The values at the two ends of the axis, if the manifest gives them.
    pub range: Option<[f64; 2]>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The low and the high end of the 95% interval of y.
    pub interval: Option<[f64; 2]>,
    /// The standard deviation of y over the seeds, if the whisker shows that and not the interval.
    pub deviation: Option<f64>,
    /// What tells the point from the others of its series, where x does not.
    pub label: String,
}

impl Point {
    /// The low and the high end of the point's whisker.
    pub fn whisker(&self) -> Option<[f64; 2]> {
        whisker(self.y, self.deviation, self.interval)
    }
}

/// The ends of the whisker of a value `y`: one `deviation` to either side, or else its `interval`.
pub fn whisker(y: f64, deviation: Option<f64>, interval: Option<[f64; 2]>) -> Option<[f64; 2]> {
    deviation.map(|deviation| [y - deviation, y + deviation]).or(interval)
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

    /// Puts each series' stage into its label, if two series would otherwise look the same. A
    /// series that alone has no label, as the results of a `predict` may, gets its stage's too.
    pub fn add_stage_names(&mut self, stage_names: &[&str], names: &Names) {
        let are_unique = self.series.iter().map(|series| &series.label).all_unique();
        let has_one_stage = self.series.iter().filter_map(|series| series.stage_index).all_equal();
        for series in &mut self.series {
            let is_ambiguous = !are_unique || (series.label.is_empty() && !has_one_stage);
            if let Some(index) = series.stage_index.filter(|_| is_ambiguous) {
                let parts = [names.stage(stage_names[index]), std::mem::take(&mut series.label)];
                series.label = parts.iter().filter(|part| !part.is_empty()).join(", ");
            }
        }
    }

    /// Returns the chart, or several of at most [`MAX_SERIES`] series if it has more.
    pub fn in_parts(mut self) -> Vec<Self> {
        if self.series.len() <= MAX_SERIES {
            return vec![self];
        }
        let series = std::mem::take(&mut self.series);
        let parts = series.chunks(MAX_SERIES);
        let part_count = parts.len();
        let chart_of = |(number, series): (usize, &[Series])| Self {
            name: if number == 1 { self.name.clone() } else { format!("{}-{number}", self.name) },
            title: format!("{}, part {number} of {part_count}", self.title),
            series: series.to_vec(),
            ..self.clone()
        };
        (1..).zip(parts).map(chart_of).collect()
    }
}
