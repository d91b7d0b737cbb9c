//! The standard figures, which a report draws without being asked.
//!
//! Each is an ordinary [`Plot`]. All are tried, and one whose names do not fit the results is left
//! out silently.

use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};
use pipe_data::Unit;
use pipe_engine::SEED;

use super::build::build_charts;
use super::leakage::leakage_charts;
use super::model::{Chart, ChartStyle, MAX_SERIES};
use super::plot::Plot;
use crate::frame::Record;
use crate::node::{NodeResults, Sweeps, is_name};

/// The most nodes, not counting seeds, whose detail tables one plot draws.
const MAX_NODES: usize = 3 * MAX_SERIES;

/// The same limit for a ranking, which takes a figure for each node.
const MAX_RANKED_NODES: usize = 3;

/// The number of bars in a ranking.
const RANKING_LENGTH: usize = 10;

/// A swept axis is logarithmic if its largest value is at least this many times its smallest.
const LOG_AXIS_RATIO: f64 = 20.0;

/// The metrics that stand for an attack's success, in order of preference.
const SUCCESS_METRICS: [&str; 4] = ["multi_tpr", "accuracy", "mean_tpr", "map_at_k"];

/// Returns the standard charts that fit the results of `nodes`.
pub fn pick_charts(nodes: &[NodeResults], sweeps: &Sweeps) -> Vec<Chart> {
    let all_nodes = nodes.iter().collect_vec();
    let mut charts = Vec::new();
    for plot in chain(headline_plots(nodes), overhead_plots(nodes)) {
        if let Ok(frame) = plot.frame(&all_nodes, sweeps) {
            charts.extend(build_charts(&plot, frame).unwrap_or_default());
        }
    }
    charts.extend(leakage_charts(nodes, sweeps));
    for detail_plot in detail_plots() {
        charts.extend(detail_plot.charts(nodes, sweeps));
    }
    charts
}

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// Returns a plot of the metric `y` against the fields `x`.
fn plot_of(y: &str, x: &[&str]) -> Plot {
    Plot { x: strings(x), y: vec![y.to_owned()], ..Plot::default() }
}

fn titled(name: &str, title: &str, mut plot: Plot) -> Plot {
    plot.view.name = Some(name.to_owned());
    plot.view.title = Some(title.to_owned());
    plot
}

/// Plots each headline rate against each numeric axis, or if it has none against its first axis of
/// names. If nothing varies at all, one plot has a bar for each rate.
fn headline_plots(nodes: &[NodeResults]) -> Vec<Plot> {
    let rates = (nodes.iter().flat_map(|node| &node.metrics.metrics))
        .filter(|metric| metric.headline && metric.unit == Unit::Fraction)
        .map(|metric| metric.name.as_str())
        .unique()
        .collect_vec();
    let mut plots = rates.iter().flat_map(|rate| plots_of_rate(rate, nodes)).collect_vec();
    if plots.is_empty() && !rates.is_empty() {
        let bars = Plot { y: strings(&rates), ..Plot::default() };
        plots.push(titled("results", "The main results", bars));
    }
    plots
}

fn plots_of_rate(rate: &str, nodes: &[NodeResults]) -> Vec<Plot> {
    let mut labels_by_axis = IndexMap::<&str, IndexSet<&str>>::new();
    for node in nodes.iter().filter(|node| node.metric(rate).is_some()) {
        for (axis, label) in &node.labels {
            labels_by_axis.entry(axis).or_default().insert(label);
        }
    }
    labels_by_axis.retain(|&axis, labels| axis != SEED && labels.len() > 1);

    let mut plots = Vec::new();
    for (axis, labels) in &labels_by_axis {
        let numbers: Option<Vec<f64>> = labels.iter().map(|label| label.parse().ok()).collect();
        let Some(numbers) = numbers else { continue };
        let range = numbers.into_iter().minmax().into_option();
        let log_x = range.is_some_and(|(low, high)| low > 0.0 && high >= LOG_AXIS_RATIO * low);
        plots.push(Plot { log_x, ..plot_of(rate, &[axis]) });
    }
    if plots.is_empty()
        && let Some((axis, _)) = labels_by_axis.first()
    {
        plots.push(plot_of(rate, &[axis]));
    }
    plots
}

/// Plots the attacks' success against the defenses' data overhead and time overhead, with a series
/// for each defense.
fn overhead_plots(nodes: &[NodeResults]) -> Vec<Plot> {
    let overheads = nodes.iter().filter(|node| node.metric("data_overhead").is_some());
    let axes = overheads.flat_map(|node| node.labels.keys());
    let defense_axes = axes.filter(|&axis| axis != SEED).unique().cloned().collect_vec();
    let is_measured = |name: &&str| nodes.iter().any(|node| node.metric(name).is_some());
    let Some(success) = SUCCESS_METRICS.into_iter().find(is_measured) else { return Vec::new() };
    if defense_axes.is_empty() {
        return Vec::new();
    }
    let mut plots = Vec::new();
    for cost in ["data", "time"] {
        let x = format!("{cost}_overhead");
        let plot = Plot { series: defense_axes.clone(), ..plot_of(success, &[&x]) };
        let title = format!("Each attack's success against each defense's {cost} overhead");
        plots.push(titled(&format!("{cost}-overhead"), &title, plot));
    }
    plots
}

/// A standard plot of one detail table.
struct DetailPlot {
    detail: &'static str,
    plot: Plot,
    /// The most nodes, not counting seeds, to draw.
    max_nodes: usize,
    /// Whether each node gets a figure, and not a series in a common one.
    panel_per_node: bool,
    /// Whether to draw the rows of all the split's problems, and not only the first problem's.
    all_problems: bool,
    /// Chooses the rows of the detail table to draw.
    keep_row: fn(&Record) -> bool,
}

/// Returns the standard plots of detail tables, in the order in which a report shows them.
fn detail_plots() -> Vec<DetailPlot> {
    let roc = Plot { log_x: true, ..plot_of("multi_tpr", &["fpr"]) };
    let precision_recall =
        Plot { x_label: Some("Recall (Two-TPR)".to_owned()), ..plot_of("precision", &["two_tpr"]) };
    let trace = Plot { series: strings(&["trace"]), ..plot_of("cells", &["seconds"]) };
    let bands = plot_of("pooled_tpr", &["category", "band"]);
    let confusion = Plot { x_separator: Some(" → "), ..plot_of("count", &["site", "answer"]) };
    let importances = plot_of("importance", &["feature"]);
    let words = Plot { panels: strings(&["user"]), ..plot_of("weight", &["word"]) };
    let accuracy = plot_of("validation_accuracy", &["epoch"]);
    let map_at_k = plot_of("validation_map_at_k", &["epoch"]);
    let histogram = Plot {
        panels: strings(&["measure"]),
        x_separator: Some(" to "),
        x_label: Some(String::new()),
        ..plot_of("users", &["from", "below"])
    };
    let stems = Plot {
        log_x: true,
        log_y: true,
        style: Some(ChartStyle::Points),
        ..plot_of("stems", &["occurrences"])
    };

    let from = DetailPlot::new;
    vec![
        from("curve", titled("roc", "TPR against FPR as the threshold moves", roc)),
        from("curve", titled("precision-recall", "Precision against recall", precision_recall)),
        DetailPlot {
            panel_per_node: true,
            ..from("trace", titled("trace", "A trace of median length", trace))
        },
        from("bands", titled("bands", "TPR by band", bands)),
        from("users", titled("users", "TPR by user", plot_of("tpr", &["user"]))),
        from("sites", titled("sites", "Recall by site", plot_of("recall", &["site"]))),
        DetailPlot {
            keep_row: is_misclassification,
            ..from("confusion", titled("confusion", "The most confused sites", confusion)).ranked()
        },
        from("importances", titled("importances", "The forest's top features", importances))
            .ranked(),
        // Each user has a panel already, and may be a problem of the split.
        DetailPlot {
            max_nodes: 1,
            all_problems: true,
            ..from("words", titled("words", "The heaviest words", words)).ranked()
        },
        from("training", titled("training", "Validation accuracy in training", accuracy)),
        from("training", titled("training-map", "Validation MAP@k in training", map_at_k)),
        from("training", titled("loss", "Loss in training", plot_of("loss", &["epoch"]))),
        from("histograms", titled("histogram", "Users", histogram)),
        from("stems", titled("stems", "Roots by how often they occur", stems)),
    ]
}

/// Whether a row of the confusion table is off its diagonal. The column `answer` has the predicted
/// site.
fn is_misclassification(row: &Record) -> bool {
    row.labels.get("answer").is_some_and(|predicted| *predicted != row.labels["site"])
}

impl DetailPlot {
    fn new(detail: &'static str, mut plot: Plot) -> Self {
        plot.view.from = Some(detail.to_owned());
        Self {
            detail,
            plot,
            max_nodes: MAX_NODES,
            panel_per_node: false,
            all_problems: false,
            keep_row: |_| true,
        }
    }

    /// Makes the plot a ranking: bars for the highest few values. Nodes rank different things, so
    /// each needs a figure.
    fn ranked(mut self) -> Self {
        self.plot.view.sort = self.plot.y.first().cloned();
        self.plot.view.top = Some(RANKING_LENGTH);
        Self { max_nodes: MAX_RANKED_NODES, panel_per_node: true, ..self }
    }

    fn charts(mut self, nodes: &[NodeResults], sweeps: &Sweeps) -> Vec<Chart> {
        let (nodes, omits_nodes) = self.choose_nodes(nodes);
        if self.panel_per_node {
            let axes = nodes.iter().flat_map(|node| node.labels.keys());
            self.plot.panels.splice(..0, axes.filter(|&axis| axis != SEED).unique().cloned());
        }
        let Ok(mut frame) = self.plot.frame(&nodes, sweeps) else { return Vec::new() };

        let row_count = frame.records.len();
        if !self.all_problems {
            frame.records.retain(|row| row.labels.get("problem").is_none_or(|index| index == "0"));
        }
        let omits_problems = frame.records.len() < row_count;
        frame.records.retain(self.keep_row);

        let mut charts = build_charts(&self.plot, frame).unwrap_or_default();
        // A single bar compares nothing.
        charts.retain(|chart| chart.categories.len() != 1);
        for chart in &mut charts {
            if omits_problems {
                chart.notes.push("The split's first problem only.".to_owned());
            }
            if omits_nodes {
                chart.notes.push(format!("The other nodes are in {}.csv.", self.detail));
            }
        }
        charts
    }

    /// Returns the nodes to draw, and whether `max_nodes` leaves any out.
    fn choose_nodes<'a>(&self, nodes: &'a [NodeResults]) -> (Vec<&'a NodeResults>, bool) {
        let mut chosen = Vec::<&NodeResults>::new();
        let mut omits_nodes = false;
        // Nodes that differ only in their seed count as one.
        let mut seed_groups = IndexSet::new();
        for node in nodes.iter().filter(|node| node.metrics.details.contains_key(self.detail)) {
            if chosen.iter().any(|earlier| repeats_detail(earlier, node, self.detail)) {
                continue;
            }
            let labels = node.labels.iter().filter(|&(axis, _)| axis != SEED).collect_vec();
            let (group_index, _) = seed_groups.insert_full((node.stage_index, labels));
            if group_index < self.max_nodes {
                chosen.push(node);
            } else {
                omits_nodes = true;
            }
        }
        (chosen, omits_nodes)
    }
}

/// Whether two nodes differ only on numeric axes other than the seed, and have the same table
/// `detail`. A swept threshold, for example, changes neither the ROC curve nor the training, and
/// those should be drawn once.
fn repeats_detail(a: &NodeResults, b: &NodeResults, detail: &str) -> bool {
    let is_name_or_seed = |&(axis, label): &(&String, &String)| axis == SEED || is_name(label);
    a.stage_index == b.stage_index
        && a.labels.iter().filter(is_name_or_seed).eq(b.labels.iter().filter(is_name_or_seed))
        && a.metrics.details[detail].rows == b.metrics.details[detail].rows
}
