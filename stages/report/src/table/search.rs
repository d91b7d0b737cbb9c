//! The tables of a report that shows a frontier: its results, its settings, and the best setting
//! within each budget.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use itertools::{Itertools, chain};
use pipe_data::Metrics;
use serde_json::Value;

use super::headline::headline_table_with_axes_down;
use super::model::{ColumnHeading, ResultRow, ResultTable};
use crate::format::format_number;
use crate::frontier::{Candidate, FrontierView, Verdict};
use crate::measurement::{Measurement, Replicates};
use crate::node::{Labels, NodeResults, Origin};

/// The highest value allowed of each cost.
pub type Budget = BTreeMap<String, f64>;

/// The heading under which the axes of all searches are shown as one.
const SETTING: &str = "setting";

/// The most budgets that a table has by default.
const MAX_BUDGETS: f64 = 5.0;

/// Returns the headline table, with each frontier's points in order of their cost. The axes of all
/// searches share one column, since each row has only those of its own defense.
pub fn search_headline(nodes: &[NodeResults], views: &[FrontierView]) -> ResultTable {
    let candidates = views.iter().flat_map(|view| &view.frontier.candidates);
    let searches: IndexSet<&str> =
        candidates.flat_map(|candidate| candidate.settings.keys()).map(String::as_str).collect();
    let is_heading_taken =
        !searches.contains(SETTING) && nodes.iter().any(|node| node.labels.contains_key(SETTING));
    let shares_a_column = searches.len() > 1 && !is_heading_taken;

    let mut order = Vec::new();
    for view in views {
        let in_order = view.groups().into_values().flatten();
        let kept = in_order.map(|position| &view.frontier.candidates[position]);
        order.extend(kept.filter(|candidate| candidate.is_kept).map(|candidate| &candidate.labels));
    }
    let rank = |node: &NodeResults| {
        let is_at = |point: &&Labels| {
            point.iter().all(|(axis, label)| node.labels.get(axis) == Some(label))
        };
        order.iter().position(is_at).unwrap_or(order.len())
    };
    let mut shown =
        nodes.iter().filter(|node| !matches!(node.origin, Origin::Pareto(_))).collect_vec();
    shown.sort_by_cached_key(|node| (node.stage_index, rank(node)));
    let relabelled = shown.into_iter().map(|node| NodeResults {
        stage_index: node.stage_index,
        labels: if shares_a_column {
            merge_searches(&node.labels, &searches)
        } else {
            node.labels.clone()
        },
        metrics: Metrics { metrics: node.metrics.metrics.clone(), ..Metrics::new(false) },
        origin: Origin::Node,
    });
    let per = views.iter().flat_map(|view| &view.frontier.per).map(String::as_str);
    let down = chain!(per, searches.iter().copied(), [SETTING]).collect_vec();
    headline_table_with_axes_down(&relabelled.collect_vec(), &down)
}

/// Replaces the labels on the axes of `searches` by one on [`SETTING`]. It names its search, unless
/// another label does, as `defense = "front"` names the search `front`.
fn merge_searches(labels: &Labels, searches: &IndexSet<&str>) -> Labels {
    let (searched, mut others): (Labels, Labels) =
        labels.clone().into_iter().partition(|(axis, _)| searches.contains(axis.as_str()));
    let mut points = searched.iter().map(|(search, point)| {
        if others.values().contains(search) { point.clone() } else { format!("{search} {point}") }
    });
    // A point without a search has an empty label. With none, it would count as holding for all.
    let setting = points.join(", ");
    others.insert(SETTING.to_owned(), setting);
    others
}

/// Lists the fields of each point that is kept or fixed, and whether it is on its frontier.
pub fn settings_table(view: &FrontierView) -> ResultTable {
    let mut rows = Vec::new();
    for position in view.groups().into_values().flatten() {
        let candidate = &view.frontier.candidates[position];
        if (candidate.is_kept || candidate.is_fixed) && !candidate.settings.is_empty() {
            let mut labels = labels_of(view, candidate);
            labels.extend([view.name_of(candidate), describe_fields(candidate)]);
            rows.push(ResultRow { labels, cells: vec![view.verdict_on(candidate)] });
        }
    }
    ResultTable {
        name: view.file_name("settings"),
        title: view.caption("The settings"),
        axes: chain(view.frontier.per.clone(), [SETTING, "values"].map(str::to_owned)).collect(),
        columns: vec![heading(view, "On the frontier")],
        rows,
    }
}

/// Lists, for each budget and frontier, the point within the budget that is best on the validation
/// rows. The test rows only say how that point did.
pub fn budget_table(view: &FrontierView, budgets: &[Budget]) -> ResultTable {
    let candidates = &view.frontier.candidates;
    let budgets = if budgets.is_empty() { default_budgets(view) } else { budgets.to_vec() };
    let shown_metrics = chain(view.costs.iter().copied(), [&view.success.metric[..]]).collect_vec();
    let mut columns =
        shown_metrics.iter().map(|name| &view.any_metric(name).label[..]).collect_vec();
    columns.extend(view.any_test().map(|test| test.results.label()));
    columns.extend(view.names_attacks().then_some("Strongest attack"));

    let mut groups = view.groups().into_values().collect_vec();
    groups.retain(|members| !view.is_baseline(members));
    let mut rows = Vec::new();
    for (budget, members) in budgets.iter().cartesian_product(&groups) {
        let fits = |&position: &usize| {
            let candidate = &candidates[position];
            let is_within = |(cost, &limit): (&String, &f64)| {
                candidate.value(cost).is_some_and(|value| value <= limit)
            };
            candidate.verdict == Verdict::Unbeaten && budget.iter().all(is_within)
        };
        let loss = |&position: &usize| view.success.loss(&candidates[position]);
        let best = members.iter().copied().filter(fits).min_by(|a, b| loss(a).total_cmp(&loss(b)));

        let mut labels = vec![describe_budget(view, budget)];
        labels.extend(labels_of(view, &candidates[members[0]]));
        let mut cells = Vec::new();
        if let Some(best) = best {
            labels.push(view.name_of(&candidates[best]));
            cells.extend(shown_metrics.iter().map(|name| cell_of(view, &candidates[best], name)));
            if let Some(test) = view.test(best) {
                cells.extend([test.results.cell_text(false), test.attack.clone()]);
            }
        } else {
            labels.push("none fits".to_owned());
        }
        cells.resize(columns.len(), String::new());
        rows.push(ResultRow { labels, cells });
    }
    let axes = chain!(["budget".to_owned()], view.frontier.per.clone(), [SETTING.to_owned()]);
    ResultTable {
        name: view.file_name("budgets"),
        title: view.caption("The best setting within each budget"),
        axes: axes.collect(),
        columns: columns.into_iter().map(|label| heading(view, label)).collect(),
        rows,
    }
}

/// A few round budgets in equal steps, up to the dearest point of any frontier. Each bounds all the
/// costs alike.
fn default_budgets(view: &FrontierView) -> Vec<Budget> {
    let candidates = view.frontier.candidates.iter();
    let unbeaten = candidates.filter(|candidate| candidate.verdict == Verdict::Unbeaten);
    let costs =
        unbeaten.flat_map(|candidate| view.costs.iter().filter_map(|cost| candidate.value(cost)));
    let dearest = costs.fold(0.0, f64::max);
    if dearest <= 0.0 {
        return Vec::new();
    }
    let least_step = dearest / MAX_BUDGETS;
    let power = least_step.log10().floor() as i32;
    // Parsing gives the number nearest to the decimal, which multiplying would not.
    let tenths = |tenths: u32| format!("{tenths}e{}", power - 1).parse::<f64>().expect("a number");
    let step = [10, 25, 50].into_iter().find(|&step| tenths(step) >= least_step).unwrap_or(100);
    let count = (dearest / tenths(step)).ceil() as u32;
    let budget = |limit| view.costs.iter().map(|&cost| (cost.to_owned(), limit)).collect();
    (1..=count).map(|index| budget(tenths(index * step))).collect()
}

/// Writes a budget as `50%` if it bounds each cost alike, and otherwise with its costs' headings.
fn describe_budget(view: &FrontierView, budget: &Budget) -> String {
    let metrics = view.frontier.kept().flat_map(|candidate| &candidate.metrics);
    let metrics: HashMap<&str, _> = metrics.map(|metric| (&metric.name[..], metric)).collect();
    let limit_of = |(cost, &limit): (&String, &f64)| match metrics.get(&cost[..]) {
        Some(metric) if metric.unit == pipe_data::Unit::Fraction => {
            format!("{}%", format_number(100.0 * limit))
        }
        _ => format_number(limit),
    };
    let is_of_all_costs = budget.keys().map(String::as_str).eq(view.costs.iter().copied().sorted());
    match budget.iter().map(limit_of).all_equal_value() {
        Ok(limit) if is_of_all_costs => limit,
        _ => budget.iter().map(|entry| format!("{} {}", entry.0, limit_of(entry))).join(", "),
    }
}

/// The candidate's label on each axis in `per`.
fn labels_of(view: &FrontierView, candidate: &Candidate) -> Vec<String> {
    let label_on = |axis| candidate.labels.get(axis).cloned().unwrap_or_default();
    view.frontier.per.iter().map(label_on).collect()
}

fn describe_fields(candidate: &Candidate) -> String {
    let fields = candidate.settings.values().flatten();
    fields.map(|(field, value)| format!("{field} {}", field_text(value))).join(", ")
}

/// Writes the value of a search's field as a manifest would, but without quotes.
pub fn field_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}

fn cell_of(view: &FrontierView, candidate: &Candidate, name: &str) -> String {
    let Some(metric) = candidate.metric(name) else { return String::new() };
    Replicates { measurements: vec![Measurement::of_metric(metric, view.node)] }.cell_text(false)
}

fn heading(view: &FrontierView, label: &str) -> ColumnHeading {
    ColumnHeading {
        stage_index: Some(view.node.stage_index),
        group: String::new(),
        label: label.to_owned(),
    }
}
