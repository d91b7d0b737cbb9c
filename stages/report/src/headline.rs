//! The first table of a report: a row for each point of the axes, and the main figures across.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::Unit;
use serde::{Deserialize, Serialize};

use crate::seeds::{Figure, Repeated, is_name, over_seeds};
use crate::stage::Measured;

/// An axis with more labels than this goes down the table.
const MOST_GROUPS: usize = 8;

/// Figures as a reader sees them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// The headings of the rows' labels.
    pub axes: Vec<String>,
    /// The headings of the figures.
    pub columns: Vec<Column>,
    /// From top to bottom.
    pub rows: Vec<Row>,
}

/// The heading of one figure.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// The position of its stage among the report's results.
    pub input: usize,
    /// The heading that it shares with its neighbours, such as an attack. It may be empty.
    pub group: String,
    /// The metric.
    pub label: String,
}

/// One point of a table's axes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// One for each axis, empty where the row lacks it.
    pub labels: Vec<String>,
    /// One for each column, empty where nothing was measured.
    pub cells: Vec<String>,
}

/// A label, or none, on each axis that goes down the table.
type Point<'a> = Vec<Option<&'a str>>;

impl Table {
    pub(crate) fn headline(measured: &[Measured]) -> Self {
        let measured = &over_seeds(measured);
        let all = measured.iter().flat_map(|node| node.labels.keys().map(String::as_str));
        let mut axes: IndexSet<_> = all.collect();
        let across = across(&axes, measured);
        axes.retain(|&axis| Some(axis) != across);

        let (mut columns, mut cells) = (IndexSet::new(), IndexMap::<Point, HashMap<_, _>>::new());
        for node in measured {
            let label = |axis: &str| node.labels.get(axis).map(String::as_str);
            let row = cells.entry(axes.iter().map(|axis| label(axis)).collect()).or_default();
            for figure in node.figures.values().filter(|figure| figure.metric.headline) {
                let (column, _) = columns.insert_full(Column {
                    input: node.input,
                    group: across.and_then(label).unwrap_or_default().to_owned(),
                    label: figure.metric.label.clone(),
                });
                row.insert(column, cell(figure, node.seeded));
            }
        }

        // A node that lacks an axis, as an overhead lacks the threshold, shows in each row of it.
        let masks: IndexSet<Vec<bool>> =
            cells.keys().map(|p| p.iter().map(Option::is_some).collect()).collect();
        let coarser = |point: &Point| {
            let masked = |mask: &Vec<bool>| {
                point.iter().zip(mask).map(|(l, &keep)| l.filter(|_| keep)).collect()
            };
            masks.iter().filter_map(|mask| cells.get_index_of::<Point>(&masked(mask))).collect_vec()
        };
        let sources = cells.keys().map(coarser).collect_vec();
        let others = sources
            .iter()
            .enumerate()
            .flat_map(|(own, all)| all.iter().filter(move |&&p| p != own));
        let covered: HashSet<_> = others.collect();
        let rows = cells.keys().zip(&sources).enumerate().filter(|(own, _)| !covered.contains(own));
        let rows = rows.map(|(own, (point, sources))| {
            let cell =
                |column| [own].iter().chain(sources).find_map(|&p| cells[p].get(&column)).cloned();
            Row {
                labels: point.iter().map(|label| label.unwrap_or_default().to_owned()).collect(),
                cells: (0..columns.len()).map(|column| cell(column).unwrap_or_default()).collect(),
            }
        });
        Self {
            rows: rows.collect(),
            axes: axes.into_iter().map(str::to_owned).collect(),
            columns: columns.into_iter().collect(),
        }
    }

    /// Heads the columns with their stages' names, where two stages have the same figure.
    pub(crate) fn name_stages(&mut self, stages: &[&str]) {
        if self.columns.iter().map(|column| (&column.group, &column.label)).all_unique() {
            return;
        }
        for column in &mut self.columns {
            column.group =
                format!("{} {}", stages[column.input], column.group).trim_end().to_owned();
        }
    }
}

/// An axis of a few named things: one that some stage lacks, as a defense's overheads lack the
/// attack, or else the last of a full grid.
fn across<'a>(axes: &IndexSet<&'a str>, measured: &[Repeated]) -> Option<&'a str> {
    let few_names = axes.iter().copied().filter(|&axis| {
        let labels: HashSet<_> = measured.iter().filter_map(|node| node.labels.get(axis)).collect();
        labels.len() <= MOST_GROUPS && labels.iter().any(|label| is_name(label))
    });
    let lacking = few_names.clone().find(|&axis| {
        let mut stages = measured.chunk_by(|a, b| a.input == b.input);
        stages.any(|nodes| nodes.iter().all(|node| !node.labels.contains_key(axis)))
    });
    let is_grid = axes.len() > 1 && measured.iter().all(|node| node.labels.len() == axes.len());
    lacking.or(few_names.clone().next_back().filter(|_| is_grid))
}

fn cell(figure: &Figure, seeded: bool) -> String {
    let show = match figure.metric.unit {
        Unit::Fraction => percent,
        Unit::Count => |count| format!("{count:.0}"),
        Unit::Seconds => |seconds| format!("{seconds:.1} s"),
    };
    let estimate = figure.estimate();
    let Some(mean) = estimate.mean.map(show) else { return "n/a".to_owned() };
    let margin = estimate.margin.map_or(String::new(), |margin| format!(" ± {}", show(margin)));
    if seeded { format!("{mean}{margin} ({})", estimate.n) } else { mean }
}

/// With more places where one would round a rate to nothing or to all.
fn percent(value: f64) -> String {
    let percent = 100.0 * value;
    let margin = percent.abs().min((100.0 - percent).abs());
    let places = if margin > 1e-6 && margin < 0.1 { 1 - margin.log10().floor() as i32 } else { 1 };
    format!("{percent:.*}%", places as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_event_is_not_rounded_away() {
        let shown = [0.0, 0.00004, 0.011, 0.99996, 1.0, 1.775].map(percent);
        assert_eq!(shown, ["0.0%", "0.0040%", "1.1%", "99.9960%", "100.0%", "177.5%"]);
    }
}
