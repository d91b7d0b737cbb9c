//! The figures that fit some results, where the manifest names none.

use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::Unit;

use super::plot::MOST_SERIES;
use super::{Chart, Plot, Style};
use crate::frame::{Record, View};
use crate::seeds::{SEED, is_name};
use crate::stage::{Measured, Sweeps};

/// How many nodes' details and rankings are drawn, and how many bars a ranking has.
const MOST_NODES: usize = 3 * MOST_SERIES;
const MOST_RANKINGS: usize = 3;
const TOP: usize = 10;

/// The metrics that stand for an attack's success.
const SUCCESS: [&str; 3] = ["multi_tpr", "accuracy", "mean_tpr"];

fn plot(name: &str, title: &str, x: &str, y: &str) -> Plot {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let view = View { name: given(name), title: given(title), ..View::default() };
    Plot { x: words(x), y: words(y), view, ..Plot::default() }
}

fn words(text: &str) -> Vec<String> {
    text.split_terminator('\t').map(String::from).collect()
}

/// Whatever does not fit these results is left out.
pub fn pick(measured: &[Measured], sweeps: &Sweeps) -> Vec<Chart> {
    let all = Vec::from_iter(measured);
    let charts = |plot: &Plot| plot.frame(&all, sweeps).and_then(|frame| plot.charts(frame));
    let headlines = headlines(measured).into_iter().chain(costs(measured));
    let mut picked = headlines.flat_map(|plot| charts(&plot).unwrap_or_default()).collect_vec();
    for (detail, plot) in details() {
        picked.extend(of_detail(detail, plot, measured, sweeps));
    }
    picked
}

/// Each main figure against each swept number, or else by the named things that it was measured on.
fn headlines(measured: &[Measured]) -> Vec<Plot> {
    let metrics = measured.iter().flat_map(|node| &node.metrics.metrics);
    let metrics =
        metrics.filter(|own| own.headline && own.unit == Unit::Fraction).map(|own| &own.name);
    let mut plots = Vec::new();
    let metrics = metrics.unique().collect_vec();
    for &metric in &metrics {
        let nodes = measured
            .iter()
            .filter(|node| node.metrics.metrics.iter().any(|own| own.name == *metric));
        let labels = |axis: &String| {
            nodes.clone().filter_map(|node| node.labels.get(axis)).unique().collect_vec()
        };
        let axes = nodes.clone().flat_map(|node| node.labels.keys()).unique();
        let axes = axes.filter(|&axis| axis != SEED && labels(axis).len() > 1).collect_vec();
        let numbers = axes.iter().filter(|&axis| !labels(axis).iter().any(|own| is_name(own)));
        let before = plots.len();
        plots.extend(numbers.map(|axis| {
            let values = labels(axis).into_iter().filter_map(|own| own.parse::<f64>().ok());
            let log_x = values
                .minmax()
                .into_option()
                .is_some_and(|(low, high)| low > 0.0 && high >= 20.0 * low);
            Plot { log_x, ..plot("", "", axis, metric) }
        }));
        plots.extend(
            axes.first().filter(|_| plots.len() == before).map(|axis| plot("", "", axis, metric)),
        );
    }
    if plots.is_empty() && !metrics.is_empty() {
        plots.push(plot("results", "The main results", "", &metrics.iter().join("\t")));
    }
    plots
}

fn costs(measured: &[Measured]) -> Vec<Plot> {
    let having = |name: &str| {
        measured
            .iter()
            .filter(|node| node.metrics.metrics.iter().any(|own| own.name == name))
            .collect_vec()
    };
    let axes = having("data_overhead").into_iter().flat_map(|node| node.labels.keys());
    let defenses = axes.filter(|&axis| axis != SEED).unique().cloned().collect_vec();
    let success = SUCCESS.into_iter().find(|name| !having(name).is_empty() && !defenses.is_empty());
    let plots = success.into_iter().cartesian_product(["data", "time"]).map(|(success, cost)| {
        let title = format!("Each attack's success against each defense's {cost} overhead");
        Plot {
            series: defenses.clone(),
            ..plot(&format!("{cost}-overhead"), &title, &format!("{cost}_overhead"), success)
        }
    });
    plots.collect()
}

fn details() -> Vec<(&'static str, Plot)> {
    let ranking = |mut plot: Plot| {
        (plot.view.sort, plot.view.top) = (plot.y.first().cloned(), Some(TOP));
        plot
    };
    let recall = Some("Recall (Two-TPR)".to_owned());
    vec![
        (
            "curve",
            Plot {
                log_x: true,
                ..plot("roc", "TPR against FPR as the threshold moves", "fpr", "multi_tpr")
            },
        ),
        (
            "curve",
            Plot {
                x_label: recall,
                ..plot("precision-recall", "Precision against recall", "two_tpr", "precision")
            },
        ),
        (
            "trace",
            Plot {
                series: words("trace"),
                ..plot("trace", "A trace of median length", "seconds", "cells")
            },
        ),
        ("bands", plot("bands", "TPR by band", "category\tband", "pooled_tpr")),
        ("users", plot("users", "TPR by user", "user", "tpr")),
        ("sites", plot("sites", "Recall by site", "site", "recall")),
        (
            "confusion",
            Plot {
                joiner: Some(" → "),
                ..ranking(plot("confusion", "The most confused sites", "site\tanswer", "count"))
            },
        ),
        (
            "importances",
            ranking(plot("importances", "The forest's top features", "feature", "importance")),
        ),
        (
            "words",
            Plot {
                panels: words("user"),
                ..ranking(plot("words", "The heaviest words", "word", "weight"))
            },
        ),
        (
            "training",
            plot("training", "Validation accuracy in training", "epoch", "validation_accuracy"),
        ),
        ("training", plot("loss", "Loss in training", "epoch", "loss")),
        (
            "histograms",
            Plot {
                panels: words("measure"),
                joiner: Some(" to "),
                x_label: Some(String::new()),
                ..plot("histogram", "Users", "from\tbelow", "users")
            },
        ),
        (
            "stems",
            Plot {
                log_x: true,
                log_y: true,
                style: Some(Style::Points),
                ..plot("stems", "Roots by how often they occur", "occurrences", "stems")
            },
        ),
    ]
}

/// The nodes whose detail is worth drawing, and whether that leaves any out.
fn nodes_with<'a>(
    detail: &str,
    most: usize,
    measured: &'a [Measured],
) -> (Vec<&'a Measured>, bool) {
    let labels = |node: &'a Measured, keep: fn(&str, &str) -> bool| {
        (node.input, node.labels.iter().filter(|(axis, own)| keep(axis, own)).collect_vec())
    };
    let named = |node| labels(node, |axis, own| axis == SEED || is_name(own));
    let (mut nodes, mut points, mut is_partial) = (Vec::<&Measured>::new(), IndexSet::new(), false);
    for node in measured.iter().filter(|node| node.metrics.details.contains_key(detail)) {
        // A threshold changes neither the curve nor the training.
        let is_repeat = |&own: &&'a Measured| {
            named(own) == named(node)
                && own.metrics.details[detail].rows == node.metrics.details[detail].rows
        };
        if !nodes.iter().any(is_repeat) {
            let has_room = points.insert_full(labels(node, |axis, _| axis != SEED)).0 < most;
            nodes.extend(has_room.then_some(node));
            is_partial |= !has_room;
        }
    }
    (nodes, is_partial)
}

fn of_detail(detail: &str, mut plot: Plot, measured: &[Measured], sweeps: &Sweeps) -> Vec<Chart> {
    // Each node ranks other things, and so has a figure of its own.
    let (is_ranking, most) =
        (plot.view.top.is_some(), if detail == "words" { 1 } else { MOST_RANKINGS });
    let (nodes, is_partial) =
        nodes_with(detail, if is_ranking { most } else { MOST_NODES }, measured);
    if is_ranking || detail == "trace" {
        let axes = nodes.iter().flat_map(|node| node.labels.keys()).filter(|&axis| axis != SEED);
        plot.panels.splice(..0, axes.unique().cloned());
    }
    plot.view.from = Some(detail.to_owned());
    let Ok(mut frame) = plot.frame(&nodes, sweeps) else { return Vec::new() };
    let is_later = |own: &mut Record| {
        detail != "words" && own.labels.get("problem").is_some_and(|own| own != "0")
    };
    let has_later = frame.records.extract_if(.., is_later).count() > 0;
    let is_mistake =
        |own: &Record| own.labels.get("answer").is_some_and(|answer| *answer != own.labels["site"]);
    frame.records.retain(|own| detail != "confusion" || is_mistake(own));
    let mut charts = plot.charts(frame).unwrap_or_default();
    charts.retain(|chart| chart.categories.len() != 1);
    for chart in &mut charts {
        chart.notes.extend(has_later.then(|| "The split's first problem only.".to_owned()));
        chart.notes.extend(is_partial.then(|| format!("The other nodes are in {detail}.csv.")));
    }
    charts
}
