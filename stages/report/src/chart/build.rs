//! From a plot and the results to charts.
//!
//! - A [`Frame`] is a data frame of results, and a [`Record`] is one of its rows.
//! - An *axis* is something that the experiment varies, such as `defense`, and its values are
//!   *labels*. The x and y of a figure are a [`ChartAxis`] each.
//! - A *field* is anything that a record has by name: an axis, a metric or a column of details.
//! - A *detail table* breaks one result down, with a row for each site or threshold, for example.
//! - A *published* value is one that the manifest quotes from a paper.
//!
//! Every label of a record plays one of four parts. It chooses the panel (a figure of its own), the
//! series within the panel, or the point within the series; or it is the seed, over which a point
//! is averaged. Labels that the plot does not mention are given a part too, so that two results
//! never fall on one point by accident.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, chain};
use pipe_data::Unit;
use pipe_engine::SEED;

use super::model::{Chart, ChartAxis, ChartStyle, EASY_SERIES};
use super::panel::{Panel, PointKey, SeriesKey};
use super::plot::Plot;
use crate::frame::{Frame, Record};
use crate::glossary::caption_definitions;
use crate::measurement::Measurement;
use crate::names::Names;
use crate::node::is_name;
use crate::style::Style;

/// A plot that would make more figures is refused.
const MAX_PANELS: usize = 200;

/// How a plot maps the fields of a frame's records to panels, series and points.
struct Mapping<'a> {
    style: ChartStyle,
    /// The field along x if it is a single numeric one. Otherwise x is categorical.
    numeric_x: Option<&'a str>,
    panel_fields: Vec<&'a str>,
    series_fields: Vec<&'a str>,
    /// Whether x is a node's metric, such as an overhead, and so differs from seed to seed.
    is_x_measured: bool,
    /// The fields that tell the points of one series apart, where x does not.
    point_fields: Vec<&'a str>,
}

/// The labels that choose a panel.
#[derive(PartialEq, Eq, Hash)]
struct PanelKey {
    /// The labels as the manifest spells them, for the names of files.
    in_name: String,
    /// Their display names, for the caption.
    in_title: String,
}

/// Makes a chart for each panel of `plot` from the records that [`Plot::frame`] gathered, or says
/// why there is none.
pub fn build_charts(plot: &Plot, mut frame: Frame, report_style: &Style) -> Result<Vec<Chart>> {
    ensure!(
        !plot.y.is_empty() && plot.y.iter().all(|name| frame.is_metric(name)),
        "`y` must name metrics that were measured"
    );
    ensure!(
        plot.view.sort.as_ref().is_none_or(|name| plot.y.contains(name)),
        "`sort` must be one of `y`"
    );
    let mut notes = Vec::new();
    if let Some(axis) = &plot.view.highest {
        notes.push(format!("Each point shows its strongest {}.", report_style.names.field(axis)));
        // The winner has the highest mean over the seeds, so all seeds keep the same label.
        frame.keep_highest(axis, &plot.y[0]);
    }
    let numeric_x = match &plot.x[..] {
        [x] if frame.is_numeric(x) => Some(x.as_str()),
        _ => None,
    };
    let style = plot.style.unwrap_or_else(|| default_style(&frame, numeric_x));

    // The curves of two seeds have different points along x, so they cannot be averaged.
    if style == ChartStyle::Curve
        && let Some(seed) = keep_first_seed(&mut frame)
    {
        notes.push(format!("Seed {seed} only."));
    }
    let mapping = Mapping::new(plot, &frame, style, numeric_x);
    if plot.point_labels == Some(true) && !mapping.point_fields.is_empty() {
        let mut fields = mapping.point_fields.iter().map(|field| report_style.names.field(field));
        notes.push(format!("The text beside a point gives its {}.", fields.join(" and ")));
    }
    let panels = gather_panels(plot, &frame, &mapping, &report_style.names)?;
    let panel_count = panels.len();
    ensure!(panel_count <= MAX_PANELS, "it has {panel_count} panels; keep some with `only`");

    let template = Chart { notes, ..empty_chart(plot, &frame, &mapping, &report_style.names) };
    let metrics = chain(&plot.y, &plot.x).filter_map(|name| any_measurement(&frame, name));
    let definitions = caption_definitions(
        metrics.map(|metric| (metric.name, metric.heading(&report_style.names))),
    );
    let mut charts = Vec::new();
    for (PanelKey { in_name, in_title }, panel) in panels {
        let mut chart = template.clone();
        if !in_name.is_empty() {
            chart.name = format!("{}-{in_name}", chart.name);
            chart.title = format!("{}: {in_title}", chart.title);
        }
        // This averages each point over its seeds, and applies `sort` and `top`.
        let x_is_numeric = numeric_x.is_some();
        panel.fill(&mut chart, &plot.view, x_is_numeric, report_style.spread);
        // The columns of detail tables may share a metric's name, and not its meaning.
        if !frame.is_detail {
            chart.notes.extend(definitions.clone());
        }
        if !chart.series.is_empty() {
            charts.extend(chart.in_parts());
        }
    }
    ensure!(!charts.is_empty(), "it has no value to draw");
    Ok(charts)
}

/// Chooses the style of a plot that names none, by what goes along x.
fn default_style(frame: &Frame, numeric_x: Option<&str>) -> ChartStyle {
    let x_is_measured = numeric_x.is_some_and(|x| frame.is_metric(x));
    if x_is_measured && frame.is_detail {
        // An example is precision against recall, with a row for each threshold.
        ChartStyle::Curve
    } else if x_is_measured {
        // An example is a scatter plot of accuracy against overhead.
        ChartStyle::Points
    } else {
        // An example is accuracy against a swept size, or against the defenses' names.
        ChartStyle::Lines
    }
}

/// Drops the records of all seeds but the first, and returns that seed if seeds are swept.
fn keep_first_seed(frame: &mut Frame) -> Option<String> {
    let first = frame.records.iter().find_map(|record| record.labels.get(SEED))?.to_string();
    frame.records.retain(|record| record.labels.get(SEED).is_none_or(|seed| *seed == first));
    Some(first)
}

impl<'a> Mapping<'a> {
    fn new(
        plot: &'a Plot,
        frame: &Frame<'a>,
        style: ChartStyle,
        numeric_x: Option<&'a str>,
    ) -> Self {
        let mut panel_fields = plot.panels.iter().map(String::as_str).collect_vec();
        let mut series_fields = plot.series.iter().map(String::as_str).collect_vec();
        let mut point_fields = Vec::new();
        let x_labels = plot.x.iter().map(String::as_str).filter(|name| !frame.is_metric(name));
        let named = chain!(x_labels, panel_fields.clone(), series_fields.clone()).collect_vec();
        let mut unnamed_axes = frame.axes_to_add(&named);
        let measured_x = numeric_x
            .filter(|x| frame.is_metric(x) && !frame.is_detail && style != ChartStyle::Curve);

        if style == ChartStyle::Points && !series_fields.is_empty() {
            // A scatter plot keeps the series that it asks for, and gets more points in each.
            // With `highest`, each point is also labelled with its winner, such as the attack.
            point_fields = chain(unnamed_axes, plot.view.highest.as_deref()).unique().collect();
        } else {
            if let Some(x) = measured_x {
                point_fields = setting_axes(frame, x, &unnamed_axes, !series_fields.is_empty());
                unnamed_axes.retain(|axis| !point_fields.contains(axis));
                point_fields.extend(plot.view.highest.as_deref());
            }
            // While there are too many series, the first field moves to the panels. The axes that
            // the plot does not name are put first, so that they move before any that it does.
            series_fields.splice(..0, unnamed_axes);
            // Each metric has series of its own. But without an `x`, as in the standard bar chart,
            // the metrics are the categories along x of a single series.
            let series_per_combination =
                if plot.x.is_empty() { 1 } else { plot.y.len().min(EASY_SERIES) };
            while series_fields.len() > 1
                && count_combinations(frame, &series_fields) * series_per_combination > EASY_SERIES
            {
                panel_fields.push(series_fields.remove(0));
            }
        }
        let is_x_measured = measured_x.is_some();
        Self { style, numeric_x, panel_fields, series_fields, is_x_measured, point_fields }
    }
}

/// Returns those of the `unnamed_axes` along which a line against the metric `x` runs: a defense's
/// settings, if x is its overhead. They are axes that x depends on. Unless the plot names its
/// series, an axis of names makes series instead, where one of numbers can make the points.
fn setting_axes<'a>(
    frame: &Frame,
    x: &str,
    unnamed_axes: &[&'a str],
    names_series: bool,
) -> Vec<&'a str> {
    let x_nodes = frame.records.iter().filter_map(|record| record.measurements.get(x)?.node);
    let labels_on = |axis: &'a str| x_nodes.clone().filter_map(move |node| node.labels.get(axis));
    let mut axes = unnamed_axes.to_vec();
    axes.retain(|axis| labels_on(axis).next().is_some());
    let has_numbers = |axis: &&'a str| labels_on(axis).any(|label| !is_name(label));
    if !names_series && axes.iter().any(has_numbers) {
        axes.retain(has_numbers);
    }
    axes
}

/// Counts the distinct combinations of labels that the records have in `fields`.
fn count_combinations(frame: &Frame, fields: &[&str]) -> usize {
    frame.records.iter().map(|record| describe(record, fields)).unique().count()
}

/// Lists a record's labels in `fields`, as in `tamaraw, epochs 30`. A number alone would say
/// nothing, so it follows the name of its field.
fn describe(record: &Record, fields: &[&str]) -> String {
    let mut parts = fields.iter().filter_map(|field| {
        let label = record.text(field)?;
        Some(if is_name(&label) { label.into_owned() } else { format!("{field} {label}") })
    });
    parts.join(", ")
}

/// Like [`describe`], with display names.
fn display(record: &Record, fields: &[&str], names: &Names) -> String {
    let mut parts = (fields.iter())
        .filter_map(|field| Some(names.with_field(field, record.display_text(field, names)?)));
    parts.join(", ")
}

/// Sorts each measurement of `y` into its panel, series and point. A plot without panels has one
/// with no labels.
fn gather_panels<'a>(
    plot: &Plot,
    frame: &Frame<'a>,
    mapping: &Mapping,
    names: &Names,
) -> Result<IndexMap<PanelKey, Panel<'a>>> {
    let mut panels = IndexMap::<PanelKey, Panel>::new();
    for (record_index, record) in frame.records.iter().enumerate() {
        for metric in &plot.y {
            let Some(&measurement) = record.measurements.get(metric.as_str()) else { continue };
            // Two stages may measure a metric of the same name, and each gets its own series.
            let series = SeriesKey {
                stage_index: measurement.stage_index(),
                label: series_label(plot, mapping, record, &measurement, names),
            };
            let x_key = match mapping.style {
                _ if plot.x.is_empty() => measurement.heading(names),
                // A curve may pass the same x twice, so each record is a point.
                ChartStyle::Curve => record_index.to_string(),
                // Here x is measured too, as an overhead is, and differs from seed to seed. One key
                // for all keeps the seeds in one point, which is at the mean of both x and y.
                _ if mapping.is_x_measured => String::new(),
                _ => {
                    let mut parts =
                        plot.x.iter().filter_map(|name| record.display_text(name, names));
                    parts.join(plot.x_separator.unwrap_or(", "))
                }
            };
            let point = PointKey { x: x_key, label: display(record, &mapping.point_fields, names) };
            let x = mapping.numeric_x.and_then(|name| record.number(name));
            let panel_key = PanelKey {
                in_name: describe(record, &mapping.panel_fields),
                in_title: display(record, &mapping.panel_fields, names),
            };
            panels.entry(panel_key).or_default().add(series, point, x, measurement)?;
        }
    }
    Ok(panels)
}

/// Returns the legend's entry for the series of `measurement`.
fn series_label(
    plot: &Plot,
    mapping: &Mapping,
    record: &Record,
    measurement: &Measurement,
    names: &Names,
) -> String {
    let mut parts = vec![display(record, &mapping.series_fields, names)];
    if plot.y.len() > 1 && !plot.x.is_empty() {
        parts.push(measurement.heading(names));
    }
    if measurement.is_published() {
        parts.push("published".to_owned());
    }
    parts.retain(|part| !part.is_empty());
    parts.join(", ")
}

/// Returns some measurement of the metric `name`. All have the same heading and unit.
fn any_measurement<'a, 'b>(frame: &'b Frame<'a>, name: &str) -> Option<&'b Measurement<'a>> {
    frame.records.iter().find_map(|record| record.measurements.get(name))
}

/// Returns a chart with the name, title and axes that all of the plot's panels share.
fn empty_chart(plot: &Plot, frame: &Frame, mapping: &Mapping, names: &Names) -> Chart {
    let is_percent = |measurement: Option<&Measurement>| {
        measurement.is_some_and(|measurement| measurement.unit == Unit::Fraction)
    };
    let ends = |range: &Option<Vec<f64>>| range.as_deref()?.try_into().ok();

    let x_measurement = mapping.numeric_x.and_then(|name| any_measurement(frame, name));
    let default_x_label = match x_measurement {
        Some(measurement) => measurement.heading(names),
        None => plot.x.iter().map(|field| names.heading(field)).join(", "),
    };
    let x = ChartAxis {
        label: plot.x_label.clone().unwrap_or(default_x_label),
        is_log: plot.log_x,
        is_percent: is_percent(x_measurement),
        range: ends(&plot.x_range),
    };

    let y_measurement = any_measurement(frame, &plot.y[0]);
    let default_y_label = match y_measurement {
        Some(measurement) if plot.y.len() == 1 => measurement.heading(names),
        _ => String::new(),
    };
    let y = ChartAxis {
        label: plot.y_label.clone().unwrap_or(default_y_label),
        is_log: plot.log_y,
        is_percent: is_percent(y_measurement),
        range: ends(&plot.y_range),
    };

    let subject = if y.label.is_empty() { "Results" } else { &y.label };
    let varied = match (&plot.x_label, x_measurement) {
        (None, None) => plot.x.iter().map(|field| names.field(field)).join(" and "),
        _ => x.label.clone(),
    };
    Chart {
        name: plot.view.name.clone().unwrap_or_else(|| chain(&plot.y, &plot.x).join("-")),
        title: plot.view.title.clone().unwrap_or_else(|| format!("{subject} by {varied}")),
        style: mapping.style,
        x,
        y,
        has_point_labels: plot.point_labels == Some(true),
        width_in: plot.width_in,
        height_in: plot.height_in,
        ..Chart::default()
    }
}
