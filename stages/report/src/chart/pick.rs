//! The standard figures, which a report draws without being asked.
//!
//! Each is an ordinary [`Plot`]. All are tried, and one whose names do not fit the results is left
//! out silently. So is one that would make too many figures: it never shows only some series.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::Unit;
use pipe_engine::SEED;

use super::build::build_charts;
use super::leakage::leakage_charts;
use super::model::{Chart, ChartStyle, EASY_SERIES, Section};
use super::plot::Plot;
use crate::frame::Record;
use crate::glossary::OVERHEADS;
use crate::node::{NodeResults, Sweeps, is_name};
use crate::style::Style;
use crate::table::ATTACK;

/// The most figures that one standard plot makes.
const MAX_FIGURES: usize = 12;

/// The most nodes, not counting seeds, that get a ranking each. Of more, only the first gets one.
const MAX_RANKED_NODES: usize = 3;

/// The most points of a standard figure that are labelled.
const MAX_LABELLED_POINTS: usize = 12;

/// The number of bars in a ranking.
const RANKING_LENGTH: usize = 10;

/// A swept axis is logarithmic if its largest value is at least this many times its smallest.
const LOG_AXIS_RATIO: f64 = 20.0;

/// The metrics that stand for an attack's success, in order of preference. For queries it is F1,
/// because an attack that takes every query for real has the highest TPR.
const SUCCESS_METRICS: [&str; 5] = ["multi_tpr", "accuracy", "mean_f1", "mean_tpr", "map_at_k"];

/// Returns the standard charts that fit the results of `nodes`.
pub fn pick_charts(nodes: &[NodeResults], sweeps: &Sweeps, style: &Style) -> Vec<Chart> {
    let all_nodes = nodes.iter().collect_vec();
    let charts_of = |plot: &Plot| {
        let charts =
            plot.frame(&all_nodes, sweeps).and_then(|frame| build_charts(plot, frame, style));
        charts.ok().filter(|charts| charts.len() <= MAX_FIGURES).unwrap_or_default()
    };
    let mut charts = Vec::new();
    // The first plot of each list is a main one, if it makes a single figure.
    for plots in [overhead_plots(nodes), headline_plots(nodes)] {
        for (position, plot) in plots.iter().enumerate() {
            let mut drawn = charts_of(plot);
            if drawn.iter().any(is_too_full_for_labels) {
                drawn = charts_of(&Plot { point_labels: None, ..plot.clone() });
            }
            if let [only] = &mut drawn[..] {
                only.is_main = position == 0;
            }
            charts.extend(drawn);
        }
    }
    charts.extend(leakage_charts(nodes, sweeps, style));
    for detail_plot in detail_plots() {
        charts.extend(detail_plot.charts(nodes, sweeps, style));
    }
    charts
}

fn is_too_full_for_labels(chart: &Chart) -> bool {
    chart.has_point_labels && chart.points().count() > MAX_LABELLED_POINTS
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

/// Plots the attacks' success against each of the defenses' overheads, with a series for each
/// defense and a point for each of its settings. If there are several attacks, the first plot shows
/// only the strongest.
fn overhead_plots(nodes: &[NodeResults]) -> Vec<Plot> {
    let measuring =
        |name: &'static str| nodes.iter().filter(move |node| node.metric(name).is_some());
    let is_measured = |name: &&'static str| measuring(name).next().is_some();
    let Some(success) = SUCCESS_METRICS.into_iter().find(is_measured) else { return Vec::new() };
    let costs = OVERHEADS.into_iter().filter(is_measured).collect_vec();
    let Some(&first_cost) = costs.first() else { return Vec::new() };

    let labels_of = |name| {
        let labels = measuring(name).flat_map(|node| &node.labels);
        labels.filter(|&(axis, _)| axis != SEED).collect_vec()
    };
    let defense_labels = labels_of(first_cost);
    if defense_labels.is_empty() {
        return Vec::new();
    }
    let is_setting =
        |axis: &String| defense_labels.iter().any(|&(of, label)| of == axis && !is_name(label));
    let defense_axes = defense_labels.iter().map(|&(axis, _)| axis).unique().collect_vec();
    let series = defense_axes.iter().filter(|axis| !is_setting(axis)).map(|&axis| axis.clone());
    let series = series.collect_vec();
    let attack_axes = (labels_of(success).into_iter())
        .filter(|&(axis, label)| is_name(label) && !defense_axes.contains(&axis))
        .unique()
        .map(|(axis, _)| axis)
        .duplicates()
        .collect_vec();
    let attack_axis = attack_axes.iter().find(|&&axis| axis == ATTACK).or(attack_axes.first());
    let has_settings = series.len() < defense_axes.len();

    let against = |cost: &str| Plot { series: series.clone(), ..plot_of(success, &[cost]) };
    // With one point for each setting, a line can join a defense's settings.
    let as_trade_off = |plot: Plot| Plot {
        style: has_settings.then_some(ChartStyle::Lines),
        point_labels: Some(true),
        ..plot
    };
    let mut plots = Vec::new();
    if let Some(&axis) = attack_axis {
        let mut plot = as_trade_off(against(first_cost));
        plot.view.highest = Some(axis.clone());
        let title = "What each defense costs, and how well attacks do against it";
        plots.push(titled("trade-off", title, plot));
    }
    for cost in costs {
        let plot = if attack_axis.is_some() { against(cost) } else { as_trade_off(against(cost)) };
        let cost_in_words = cost.replace('_', " ");
        let title = format!("Each attack's success against each defense's {cost_in_words}");
        plots.push(titled(cost, &title, plot));
    }
    plots
}

/// A standard plot of one detail table.
struct DetailPlot {
    detail: &'static str,
    plot: Plot,
    section: Section,
    /// The most nodes, not counting seeds, that get a ranking each. Other plots draw all or none.
    max_ranked_nodes: Option<usize>,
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
            max_ranked_nodes: Some(1),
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
        let section = match detail {
            "curve" => Section::Thresholds,
            "trace" => Section::Traces,
            "importances" | "words" | "training" => Section::Models,
            "histograms" | "stems" => Section::Log,
            _ => Section::Classes,
        };
        Self {
            detail,
            plot,
            section,
            max_ranked_nodes: None,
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
        Self { max_ranked_nodes: Some(MAX_RANKED_NODES), panel_per_node: true, ..self }
    }

    fn charts(mut self, nodes: &[NodeResults], sweeps: &Sweeps, style: &Style) -> Vec<Chart> {
        let mut groups = self.nodes_over_seeds(nodes);
        let omits_nodes = self.max_ranked_nodes.is_some_and(|most| groups.len() > most);
        if omits_nodes {
            groups.truncate(1);
        }
        if groups.len() > MAX_FIGURES * EASY_SERIES {
            return Vec::new();
        }
        let nodes = groups.concat();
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

        let mut charts = build_charts(&self.plot, frame, style).unwrap_or_default();
        // Each figure of a ranking names its node or user, and stands without the others.
        if self.max_ranked_nodes.is_some() {
            charts.truncate(MAX_FIGURES);
        } else if charts.len() > MAX_FIGURES {
            return Vec::new();
        }
        // A single bar compares nothing.
        charts.retain(|chart| chart.categories.len() != 1);
        for chart in &mut charts {
            chart.section = self.section;
            if omits_problems {
                chart.notes.push(
                    "Only the first fold, or for queries the first model, is shown.".to_owned(),
                );
            }
            if omits_nodes {
                chart.notes.push(format!("The other models' rankings are in {}.csv.", self.detail));
            }
        }
        charts
    }

    /// Returns the nodes that have the detail table, with those that differ only in their seed
    /// together.
    fn nodes_over_seeds<'a>(&self, nodes: &'a [NodeResults]) -> Vec<Vec<&'a NodeResults>> {
        let mut groups = IndexMap::<_, Vec<&NodeResults>>::new();
        for node in nodes.iter().filter(|node| node.metrics.details.contains_key(self.detail)) {
            // Past the limit nothing is drawn, and comparing all pairs would be slow.
            if groups.len() > MAX_FIGURES * EASY_SERIES {
                break;
            }
            if !groups.values().flatten().any(|earlier| repeats_detail(earlier, node, self.detail))
            {
                let labels = node.labels.iter().filter(|&(axis, _)| axis != SEED).collect_vec();
                groups.entry((node.stage_index, labels)).or_default().push(node);
            }
        }
        groups.into_values().collect()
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
