//! The standard figures of leakage: the headline estimates in bits side by side, and the bits of
//! each feature beside those for shuffled sites.

use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::{DetailTable, Unit};
use pipe_engine::SEED;

use super::build::build_charts;
use super::model::{Chart, ChartAxis, ChartStyle, Point, Section, Series};
use super::plot::Plot;
use crate::node::{NodeResults, Sweeps, is_name};
use crate::style::Style;

/// The detail table of `metrics.wefde` that has a row for each feature.
const FEATURES_DETAIL: &str = "leakage";

/// The most nodes that get a figure of their features.
const MAX_FIGURES: usize = 12;

/// Features of more categories than this get no figure.
const MAX_CATEGORIES: usize = 48;

const BITS_LABEL: &str = "Leakage, bits";

/// Returns the figures of leakage that fit the results of `nodes`.
pub fn leakage_charts(nodes: &[NodeResults], sweeps: &Sweeps, style: &Style) -> Vec<Chart> {
    let mut charts = headline_charts(nodes, sweeps, style).unwrap_or_default();
    let mut measured = nodes.iter().collect_vec();
    measured.retain(|node| node.metrics.details.contains_key(FEATURES_DETAIL));
    let first_seed = measured.iter().find_map(|node| node.labels.get(SEED));
    measured.retain(|node| node.labels.get(SEED).is_none_or(|seed| Some(seed) == first_seed));
    for node in measured.iter().take(MAX_FIGURES) {
        let Some(mut chart) = features_chart(node, style) else { continue };
        chart.notes.extend(node.labels.get(SEED).map(|seed| format!("Seed {seed} only.")));
        if measured.len() > MAX_FIGURES {
            chart.notes.push(format!("The other nodes are in {FEATURES_DETAIL}.csv."));
        }
        charts.push(chart);
    }
    for (position, chart) in charts.iter_mut().enumerate() {
        (chart.section, chart.is_main) = (Section::Leakage, position == 0);
    }
    charts
}

/// Plots all headline metrics in bits against the first axis that their nodes share. Of an axis
/// that only some have, such as that of the attacks, the label with the most leakage is drawn.
fn headline_charts(nodes: &[NodeResults], sweeps: &Sweeps, style: &Style) -> Option<Vec<Chart>> {
    let mut measured = Vec::new();
    for node in nodes {
        let metrics = node.metrics.metrics.iter();
        let in_bits = metrics.filter(|metric| metric.headline && metric.unit == Unit::Bits);
        measured.extend(in_bits.map(|metric| (&node.labels, &metric.name)));
    }
    let mut names: IndexSet<String> = measured.iter().map(|&(_, name)| name.clone()).collect();
    let is_shared = |axis: &String| measured.iter().all(|(labels, _)| labels.contains_key(axis));
    let (first_labels, _) = measured.first()?;
    let axis = first_labels.keys().find(|&axis| axis != SEED && is_shared(axis))?;
    let mut highest = None;
    for &(labels, name) in &measured {
        if let Some(unshared) = labels.keys().find(|&axis| axis != SEED && !is_shared(axis)) {
            // A plot's first metric chooses the label.
            names.shift_insert(0, name.clone());
            highest = Some(unshared.clone());
            break;
        }
    }
    let mut plot = Plot {
        x: vec![axis.clone()],
        y: names.into_iter().collect(),
        y_label: Some(BITS_LABEL.to_owned()),
        ..Plot::default()
    };
    plot.view.name = Some("leakage".to_owned());
    let strongest = highest.as_ref().map(|unshared| format!(", at the strongest {unshared}"));
    let title = format!("Estimates of the leakage by {axis}{}", strongest.unwrap_or_default());
    plot.view.title = Some(title);
    plot.view.highest = highest;
    let frame = plot.frame(&nodes.iter().collect_vec(), sweeps).ok()?;
    build_charts(&plot, frame, style).ok()
}

/// Returns the figure of one node's features, with a strip for each category.
fn features_chart(node: &NodeResults, style: &Style) -> Option<Chart> {
    let DetailTable { columns, rows } = &node.metrics.details[FEATURES_DETAIL];
    let column = |name: &str| columns.iter().position(|column| column == name);
    let (category_column, feature_column) = (column("category")?, column("feature")?);
    let mut categories = IndexSet::new();
    let mut series = Vec::new();
    for (label, bits_column) in [("True sites", "bits"), ("Shuffled sites", "shuffled_bits")] {
        let bits_column = column(bits_column)?;
        let mut points = Vec::new();
        for row in rows {
            let (category, _) = categories.insert_full(row[category_column].as_str()?);
            if category == MAX_CATEGORIES {
                return None;
            }
            let (y, label) = (row[bits_column].as_f64()?, row[feature_column].as_str()?.into());
            points.push(Point { x: category as f64, y, label, ..Point::default() });
        }
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        series.push(Series { stage_index: Some(node.stage_index), label: label.into(), points });
    }
    // The entropy also gives the figures of all defenses one scale.
    let entropy = node.metric("site_bits")?.value?;
    let at_entropy = |x| Point { x: x as f64, y: entropy, ..Point::default() };
    let points = (0..categories.len()).map(at_entropy).collect();
    series.push(Series { stage_index: None, label: "Entropy".into(), points });

    let notes = vec![
        "Each dot is one feature, in order from top to bottom. Markers show each category's best."
            .to_owned(),
        "Shuffled sites show what chance gives. Features together leak more than any one does."
            .to_owned(),
    ];
    let mut name = "leakage-by-feature".to_owned();
    let mut title = "The bits that each feature leaks".to_owned();
    let labels = node.labels.iter().filter(|&(axis, _)| axis != SEED);
    if labels.clone().next().is_some() {
        let mut in_name = labels.clone().map(|(axis, label)| {
            if is_name(label) { label.clone() } else { format!("{axis} {label}") }
        });
        let names = &style.names;
        let mut in_title =
            labels.map(|(axis, label)| names.with_field(axis, names.label(axis, label)));
        name += &format!("-{}", in_name.join(", "));
        title += &format!(": {}", in_title.join(", "));
    }
    let axis = |label: &str| ChartAxis { label: label.into(), ..ChartAxis::default() };
    Some(Chart {
        name,
        title,
        notes,
        style: ChartStyle::Strips,
        x: axis("category"),
        y: axis(BITS_LABEL),
        categories: categories.into_iter().map(String::from).collect(),
        series,
        ..Chart::default()
    })
}
