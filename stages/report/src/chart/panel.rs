//! The measurements of one figure, and how they become its points.
//!
//! A *panel* is one figure of a plot, and a *series* is one entry of its legend. A point is the
//! mean of measurements that differ only in their seed.

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};

use super::model::{Chart, ChartAxis, ChartStyle, Point, Series};
use crate::frame::ViewOptions;
use crate::measurement::{Measurement, Replicates};
use crate::style::Spread;

/// With more categories than this, a chart shows values by their rank and leaves out the names.
const MAX_CATEGORIES: usize = 24;

/// A curve is thinned to about this many points, which is more than a figure's width can show.
const MAX_CURVE_POINTS: usize = 600;

/// The measurements of one figure, by series and by point, each in order of first appearance.
#[derive(Default)]
pub struct Panel<'a> {
    series: IndexMap<SeriesKey, IndexMap<PointKey, PointValues<'a>>>,
}

/// What identifies a series within a panel.
#[derive(PartialEq, Eq, Hash)]
pub struct SeriesKey {
    pub stage_index: Option<usize>,
    pub label: String,
}

/// What identifies a point within a series.
#[derive(PartialEq, Eq, Hash)]
pub struct PointKey {
    /// The point's position along x, as text. For a categorical x this is the category's name.
    pub x: String,
    /// The labels that tell the point from others with the same `x`.
    pub label: String,
}

/// The values of one point at each seed.
#[derive(Default)]
struct PointValues<'a> {
    /// An x is `None` if it is categorical or undefined.
    xs: Vec<Option<f64>>,
    ys: Replicates<'a>,
}

impl PointValues<'_> {
    /// Returns `None` unless x is a number at every seed.
    fn mean_x(&self) -> Option<f64> {
        let mut sum = 0.0;
        for &x in &self.xs {
            sum += x?;
        }
        Some(sum / self.xs.len() as f64)
    }

    fn mean_y(&self) -> Option<f64> {
        self.ys.estimate().mean
    }
}

impl<'a> Panel<'a> {
    /// Adds one seed's values to a point. Fails if the point already has that seed.
    pub fn add(
        &mut self,
        series: SeriesKey,
        point: PointKey,
        x: Option<f64>,
        y: Measurement<'a>,
    ) -> Result<()> {
        let values = self.series.entry(series).or_default().entry(point).or_default();
        ensure!(
            !values.ys.has_seed(y.seed()),
            "one point has several values; add to `x` or `series`"
        );
        values.xs.push(x);
        values.ys.measurements.push(y);
        Ok(())
    }

    /// Gives an empty `chart` its series and categories, and notes on how to read them. A point
    /// whose x or y is undefined is left out.
    pub fn fill(self, chart: &mut Chart, view: &ViewOptions, x_is_numeric: bool, spread: Spread) {
        let max_categories = view.top.unwrap_or(usize::MAX);
        let mut categories = IndexSet::new();
        let mut whiskers_note = None;

        for (series, mut values_by_point) in self.series {
            if view.sort.is_some() {
                let height = |values: &PointValues| values.mean_y().unwrap_or(f64::MIN);
                values_by_point.sort_by(|_, a, _, b| height(b).total_cmp(&height(a)));
            }
            let mut points = Vec::new();
            for (key, values) in values_by_point {
                let Some(y) = values.mean_y() else { continue };
                let x = if x_is_numeric {
                    let Some(x) = values.mean_x() else { continue };
                    x
                } else {
                    let (category, _) = categories.insert_full(key.x);
                    category as f64
                };
                if values.xs.len() > 1 {
                    whiskers_note = Some(spread.whiskers_note());
                } else if values.ys.interval().is_some() {
                    whiskers_note.get_or_insert_with(|| values.ys.sample_kind().whiskers_note());
                }
                if x_is_numeric || x < max_categories as f64 {
                    let mut point = Point { x, y, label: key.label, ..Point::default() };
                    if chart.style != ChartStyle::Curve {
                        point.interval = values.ys.interval();
                        point.deviation = values.ys.whisker_deviation(spread);
                    }
                    points.push(point);
                }
            }
            if chart.style == ChartStyle::Lines {
                points.sort_by(|a, b| a.x.total_cmp(&b.x));
            }
            if !points.is_empty() {
                let SeriesKey { stage_index, label } = series;
                chart.series.push(Series { stage_index, label, points });
            }
        }

        chart.categories = categories.into_iter().take(max_categories).collect();
        if chart.categories.len() > MAX_CATEGORIES {
            replace_categories_by_ranks(chart);
        }
        if chart.style == ChartStyle::Curve {
            for series in &mut chart.series {
                series.points = thinned(&series.points);
            }
        }
        add_reading_notes(chart, whiskers_note);
    }
}

/// Turns a categorical chart into curves of value against rank, highest first. Each series is
/// ranked on its own, and each point keeps its category as its label.
fn replace_categories_by_ranks(chart: &mut Chart) {
    let categories = std::mem::take(&mut chart.categories);
    for series in &mut chart.series {
        series.points.sort_by(|a, b| b.y.total_cmp(&a.y));
        for (rank, point) in (1..).zip(&mut series.points) {
            point.label = categories[point.x as usize].clone();
            point.x = f64::from(rank);
            (point.interval, point.deviation) = (None, None);
        }
    }
    chart.style = ChartStyle::Curve;
    chart.x.label += ", by rank";
}

/// Returns evenly spaced points of a curve, including its first and last.
fn thinned(points: &[Point]) -> Vec<Point> {
    let Some((last, others)) = points.split_last() else { return Vec::new() };
    let step = points.len().div_ceil(MAX_CURVE_POINTS);
    others.iter().step_by(step).chain([last]).cloned().collect()
}

/// Says what the whiskers mean, and which points are drawn at an edge.
fn add_reading_notes(chart: &mut Chart, whiskers_note: Option<String>) {
    if chart.points().any(|point| point.whisker().is_some()) {
        chart.notes.extend(whiskers_note);
    }
    let is_outside = |axis: &ChartAxis, value: f64| {
        axis.range.is_some_and(|[low, high]| !(low..=high).contains(&value))
    };
    let is_clamped = |point: &Point| {
        is_outside(&chart.y, point.y) || (!chart.is_categorical() && is_outside(&chart.x, point.x))
    };
    if chart.points().any(is_clamped) {
        chart.notes.push("Points beyond the axes are drawn at their edge.".to_owned());
    }
    let is_off_scale =
        |point: &Point| (chart.x.is_log && point.x <= 0.0) || (chart.y.is_log && point.y <= 0.0);
    if chart.points().any(is_off_scale) {
        chart.notes.push("Zero is drawn at the edge.".to_owned());
    }
}
