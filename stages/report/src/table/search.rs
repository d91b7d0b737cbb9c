//! The tables of a report that shows a frontier: its results, its settings, and the best setting
//! within each budget.

use indexmap::IndexSet;
use itertools::{Itertools, chain};
use pipe_data::Metrics;
use serde_json::Value;

use super::budgets::{Budget, Budgets};
use super::cells::CellWriter;
use super::headline::headline_table_with_axes_down;
use super::model::{Cell, ColumnHeading, Notation, ResultRow, ResultTable};
use crate::frontier::{Candidate, FrontierView};
use crate::measurement::{Measurement, Replicates};
use crate::names::Names;
use crate::node::{Labels, NodeResults, Origin};
use crate::style::Style;

/// The heading under which the axes of all searches are shown as one.
const SETTING: &str = "setting";

const FRONTIER_NOTE: &str = "A setting is on the frontier if no other setting of its kind is as \
    good in every objective on the validation set, and better in one.";

/// Returns a headline table with each frontier's points in order of their cost. The axes of all
/// searches share one column, since each row has only those of its own defense.
pub fn points_table(nodes: &[NodeResults], views: &[FrontierView], style: &Style) -> ResultTable {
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
    headline_table_with_axes_down(&relabelled.collect_vec(), &down, style)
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
pub fn settings_table(view: &FrontierView, names: &Names) -> ResultTable {
    let mut rows = Vec::new();
    for position in view.groups().into_values().flatten() {
        let candidate = &view.frontier.candidates[position];
        if (candidate.is_kept || candidate.is_fixed) && !candidate.settings.is_empty() {
            let mut labels = labels_of(view, candidate, names);
            labels.extend([view.name_of(candidate), describe_fields(candidate)]);
            rows.push(ResultRow { labels, cells: vec![view.verdict_on(candidate).into()] });
        }
    }
    ResultTable {
        name: view.file_name("settings"),
        title: view.caption("The settings"),
        axes: headings(view, &[], &[SETTING, "values"], names),
        columns: vec![heading(view, "On the frontier".to_owned())],
        rows,
        notation: Notation { notes: vec![FRONTIER_NOTE.to_owned()], ..Notation::default() },
        ..ResultTable::default()
    }
}

/// Lists, for each budget and frontier, the point within the budget that is best on the validation
/// rows. The test rows only say how that point did.
pub fn budget_table(view: &FrontierView, budgets: &[Budget], style: &Style) -> ResultTable {
    let (candidates, names) = (&view.frontier.candidates, &style.names);
    let shown_metrics = chain(view.costs.iter().copied(), [&view.success.metric[..]]).collect_vec();
    let heading_of = |name: &&str| names.metric(name, &view.any_metric(name).label);
    let mut columns = shown_metrics.iter().map(heading_of).collect_vec();
    columns.extend(view.any_test().map(|test| test.results.first().heading(names)));
    columns.extend(view.names_attacks().then(|| "Strongest attack".to_owned()));

    let groups = view.searched_groups();
    let mut choices = Vec::new();
    let budgets = Budgets::new(view, budgets, names);
    for ((budget, label), members) in budgets.labelled.iter().cartesian_product(&groups) {
        let best = view.best_within(budget, members);
        let mut labels = vec![label.clone()];
        labels.extend(labels_of(view, &candidates[members[0]], names));
        labels.push(best.map_or("none fits".to_owned(), |best| view.name_of(&candidates[best])));
        let mut values = Vec::new();
        if let Some(best) = best {
            values.extend(shown_metrics.iter().map(|name| value_of(view, &candidates[best], name)));
            values.extend(view.test(best).map(|test| Some(test.results.clone())));
        }
        let attack = best.and_then(|best| view.test(best)).map(|test| test.attack_name(names));
        choices.push((labels, values, attack));
    }

    let all_values = choices.iter().flat_map(|(_, values, _)| values).flatten();
    let writer = CellWriter::new(all_values.collect(), style);
    let mut rows = Vec::new();
    for (labels, values, attack) in &choices {
        let cells = values.iter().map(|value| value.as_ref().map(|value| writer.write(value)));
        let cells = cells.map(Option::unwrap_or_default);
        let mut cells = chain(cells, attack.clone().map(Cell::from)).collect_vec();
        cells.resize(columns.len(), Cell::default());
        rows.push(ResultRow { labels: labels.clone(), cells });
    }
    let mut notation = writer.notation();
    notation.notes.insert(0, budgets.note);
    ResultTable {
        name: view.file_name("budgets"),
        title: view.caption("The best setting within each budget"),
        axes: headings(view, &["budget"], &[SETTING], names),
        columns: columns.into_iter().map(|label| heading(view, label)).collect(),
        rows,
        notation,
        ..ResultTable::default()
    }
}

/// The headings of the label columns: some `before` the axes in `per`, and some `after` them.
fn headings(view: &FrontierView, before: &[&str], after: &[&str], names: &Names) -> Vec<String> {
    let per = view.frontier.per.iter().map(String::as_str);
    let fields = chain!(before.iter().copied(), per, after.iter().copied());
    fields.map(|field| names.heading(field)).collect()
}

/// The candidate's label on each axis in `per`.
pub(super) fn labels_of(view: &FrontierView, candidate: &Candidate, names: &Names) -> Vec<String> {
    let label_on = |axis: &String| {
        candidate.labels.get(axis).map(|label| names.label(axis, label)).unwrap_or_default()
    };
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

fn value_of<'a>(
    view: &FrontierView<'a>,
    candidate: &'a Candidate,
    name: &str,
) -> Option<Replicates<'a>> {
    let measurement = Measurement::of_metric(candidate.metric(name)?, view.node);
    Some(Replicates { measurements: vec![measurement] })
}

fn heading(view: &FrontierView, label: String) -> ColumnHeading {
    ColumnHeading { stage_index: Some(view.node.stage_index), group: String::new(), label }
}
