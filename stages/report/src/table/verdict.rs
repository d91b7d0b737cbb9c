//! The headline table of a search over several defenses, which compares them at the same cost.

use itertools::Itertools;

use super::best::{best_of, bold_note};
use super::budgets::{Budget, Budgets};
use super::cells::CellWriter;
use super::model::{Cell, ColumnHeading, ResultRow, ResultTable};
use super::search::labels_of;
use crate::frontier::FrontierView;
use crate::style::Style;

/// The text of a cell whose defense has no setting within the budget.
const NONE_FITS: &str = "–";

/// Returns a table with a row for each budget and a column for each frontier. A cell has the test
/// result of that frontier's best setting within the budget. There is no such table unless several
/// frontiers were tested.
pub fn verdict_table(
    view: &FrontierView,
    budgets: &[Budget],
    style: &Style,
) -> Option<ResultTable> {
    let (candidates, names) = (&view.frontier.candidates, &style.names);
    let (groups, budgets) = (view.searched_groups(), Budgets::new(view, budgets, names));
    let mut metric = view.any_test()?.results.first().heading(names);
    if groups.len() < 2 || budgets.labelled.is_empty() {
        return None;
    }
    let result_within = |budget: &Budget, members: &[usize]| {
        Some(view.test(view.best_within(budget, members)?)?.results)
    };
    let results_by_budget = (budgets.labelled.iter())
        .map(|(budget, _)| {
            groups.iter().map(|members| result_within(budget, members)).collect_vec()
        })
        .collect_vec();
    let all_results = results_by_budget.iter().flatten().flatten().copied();
    let writer = CellWriter::new(all_results.collect(), style);

    let is_lowest_best = !view.success.is_maximized;
    let mut rows = Vec::new();
    for ((_, label), results) in budgets.labelled.iter().zip(&results_by_budget) {
        let rivals = results.iter().flatten().copied().collect_vec();
        let best = best_of(&rivals, is_lowest_best).filter(|_| style.bold);
        let cells = results.iter().map(|result| match result {
            Some(result) => Cell {
                is_best: best.is_some_and(|best| result.is_indistinguishable_from(best)),
                ..writer.write(result)
            },
            None => NONE_FITS.to_owned().into(),
        });
        rows.push(ResultRow { labels: vec![label.clone()], cells: cells.collect() });
    }

    let mut notation = writer.notation();
    notation.notes.insert(0, budgets.note + " The table shows the test set.");
    notation.notes.splice(..0, view.attacks_note(names));
    if results_by_budget.iter().flatten().any(Option::is_none) {
        notation.notes.push("A dash means that no setting was within the budget.".to_owned());
    }
    for members in view.groups().into_values().filter(|members| view.is_baseline(members)) {
        if let Some(test) = view.test(members[0]) {
            let baseline = labels_of(view, &candidates[members[0]], names).join(", ");
            notation.notes.push(format!("{baseline}: {}.", writer.write(test.results).text));
        }
    }
    let extreme = if is_lowest_best { "lowest" } else { "highest" };
    notation.bold = style.bold.then(|| bold_note(&format!("the {extreme} value in each row")));

    if view.names_attacks() {
        metric += " of the strongest attack";
    }
    let columns = groups.iter().map(|members| ColumnHeading {
        stage_index: Some(view.node.stage_index),
        group: metric.clone(),
        label: labels_of(view, &candidates[members[0]], names).join(", "),
    });
    Some(ResultTable {
        name: "headline".to_owned(),
        axes: vec![names.heading("budget")],
        columns: columns.collect(),
        rows,
        notation,
        ..ResultTable::default()
    })
}
