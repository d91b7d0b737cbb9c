//! The headline table, which every report starts with and which needs no configuration.
//!
//! An *axis* is something that the experiment varies, such as `defense`, and its values are
//! *labels*. A *headline metric* is one that its stage marks as a main result.
//!
//! The table has a row for each combination of labels, and a column for each headline metric. One
//! axis may go across instead of down, which repeats the metrics under each of its labels.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::best::BestValues;
use super::cells::CellWriter;
use super::model::{Cell, ColumnHeading, ResultRow, ResultTable};
use crate::node::{NodeResults, is_name};
use crate::seeds::{SeedGroup, group_over_seeds};
use crate::style::Style;

/// An axis with more labels than this never goes across the table.
const MAX_LABELS_ACROSS: usize = 12;

/// A row's label on each axis that goes down the table, or `None` where its nodes lack the axis.
type RowKey<'a> = Vec<Option<&'a str>>;

/// A row's cells, by the index of their column.
type Cells = HashMap<usize, Cell>;

pub fn headline_table(nodes: &[NodeResults], style: &Style) -> ResultTable {
    headline_table_with_axes_down(nodes, &[], style)
}

/// Makes the headline table, in which none of the axes `down` goes across.
pub fn headline_table_with_axes_down(
    nodes: &[NodeResults],
    down: &[&str],
    style: &Style,
) -> ResultTable {
    let groups = group_over_seeds(nodes);
    let mut axes: IndexSet<&str> =
        groups.iter().flat_map(|group| group.labels.keys().map(String::as_str)).collect();
    let across = choose_axis_across(&axes, down, &groups);
    axes.retain(|&axis| Some(axis) != across);

    let mut shown = Vec::new();
    for group in &groups {
        shown.extend(group.headline_metrics.iter().map(|metric| &group.metrics[metric]));
    }
    let best = BestValues::among(&shown, across, nodes, style).filter(|_| style.bold);
    let mut writer = CellWriter::new(shown, style);
    writer.best = best;
    let names = &style.names;

    let mut columns = IndexSet::new();
    let mut rows = IndexMap::<RowKey, Cells>::new();
    for group in &groups {
        let label_on = |axis: &str| group.labels.get(axis).map(String::as_str);
        let cells = rows.entry(axes.iter().map(|axis| label_on(axis)).collect()).or_default();
        for metric in &group.headline_metrics {
            let replicates = &group.metrics[metric];
            let (column, _) = columns.insert_full(ColumnHeading {
                stage_index: Some(group.stage_index),
                group: (across.and_then(|axis| Some(names.label(axis, label_on(axis)?))))
                    .unwrap_or_default(),
                label: replicates.first().heading(names),
            });
            cells.insert(column, writer.write(replicates));
        }
    }

    let column_order = column_order(&columns);
    let rows = broadcast_rows(&rows).into_iter().map(|(key, mut cells)| ResultRow {
        labels: (axes.iter().zip(key))
            .map(|(axis, label)| names.label(axis, label.unwrap_or_default()))
            .collect(),
        cells: column_order.iter().map(|column| cells.remove(column).unwrap_or_default()).collect(),
    });
    ResultTable {
        name: "headline".to_owned(),
        title: String::new(),
        rows: rows.collect(),
        axes: axes.iter().map(|axis| names.heading(axis)).collect(),
        across: across.map(|axis| names.heading(axis)).unwrap_or_default(),
        notation: writer.notation(),
        is_appendix: false,
        columns: column_order.iter().map(|&column| columns[column].clone()).collect(),
    }
}

/// Chooses the axis to go across the table, among those whose labels are a few names.
///
/// The best is one that some stage lacks altogether. Overheads lack the attack, for example, so
/// with the attacks across, each defense has one row with its overhead in it once. Failing that,
/// the last such axis goes across if every node has every axis.
fn choose_axis_across<'a>(
    axes: &IndexSet<&'a str>,
    down: &[&str],
    groups: &[SeedGroup],
) -> Option<&'a str> {
    let has_few_names = |axis: &&str| {
        let labels: HashSet<_> =
            groups.iter().filter_map(|group| group.labels.get(*axis)).collect();
        labels.len() <= MAX_LABELS_ACROSS && labels.iter().any(|label| is_name(label))
    };
    let candidates = axes
        .iter()
        .copied()
        .filter(|axis| !down.contains(axis))
        .filter(has_few_names)
        .collect_vec();
    for &axis in &candidates {
        let mut stages = groups.chunk_by(|a, b| a.stage_index == b.stage_index);
        if stages.any(|stage| stage.iter().all(|group| !group.labels.contains_key(axis))) {
            return Some(axis);
        }
    }
    let is_full_grid = groups.iter().all(|group| group.labels.len() == axes.len());
    if axes.len() > 1 && is_full_grid { candidates.last().copied() } else { None }
}

/// Copies the cells of each row that lacks some axes into the rows that have them and agree with it
/// on the rest, and then drops it. An overhead has no threshold, for example, so it is repeated in
/// its defense's row for each threshold. A row that has nowhere to go stays.
fn broadcast_rows<'a>(rows: &IndexMap<RowKey<'a>, Cells>) -> Vec<(RowKey<'a>, Cells)> {
    // A pattern says which of the axes a row has. There are far fewer patterns than rows.
    let patterns: IndexSet<Vec<bool>> =
        rows.keys().map(|key| key.iter().map(Option::is_some).collect()).collect();
    let mut filled = Vec::new();
    let mut absorbed = HashSet::new();
    for (key, cells) in rows {
        let mut cells = cells.clone();
        for pattern in &patterns {
            let coarser_key: RowKey = (key.iter().zip(pattern))
                .map(|(&label, &has_axis)| if has_axis { label } else { None })
                .collect();
            if coarser_key == *key {
                continue;
            }
            let Some(coarser_cells) = rows.get(&coarser_key) else { continue };
            for (&column, cell) in coarser_cells {
                cells.entry(column).or_insert_with(|| cell.clone());
            }
            absorbed.insert(coarser_key);
        }
        filled.push((key.clone(), cells));
    }
    filled.retain(|(key, _)| !absorbed.contains(key));
    filled
}

/// Returns the columns' indices with those of one stage and group together. A column that only a
/// later node has, such as its threshold, would otherwise stand at the far right.
fn column_order(columns: &IndexSet<ColumnHeading>) -> Vec<usize> {
    let mut indices_by_group = IndexMap::<_, Vec<usize>>::new();
    for (index, column) in columns.iter().enumerate() {
        indices_by_group.entry((column.stage_index, &column.group)).or_default().push(index);
    }
    indices_by_group.into_values().flatten().collect()
}
