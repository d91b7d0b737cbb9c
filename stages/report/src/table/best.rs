//! Finding the best values of a table, which it sets in bold.
//!
//! Only an attack's success is compared, and only between results that differ on one axis: the
//! attacks on one defense, for example. The highest is best, unless the axis is one of defenses.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use itertools::Itertools;
use pipe_engine::SEED;

use crate::glossary::{OVERHEADS, is_success};
use crate::measurement::Replicates;
use crate::node::{Labels, NodeResults, is_name};
use crate::style::Style;

/// The usual name of the axis of attacks.
pub const ATTACK: &str = "attack";

/// The usual names of an axis of defenses.
const DEFENSE_AXES: [&str; 2] = ["defense", "obfuscator"];

/// What the results that compete with one another share: the stage, the metric, and the labels on
/// the other axes.
type Contest<'a> = (usize, &'a str, BTreeMap<&'a str, &'a str>);

/// The best of each set of competing results in one table.
pub struct BestValues<'a> {
    axis: &'a str,
    is_lowest_best: bool,
    /// The axes that only some labels of `axis` have, such as one defense's parameter. Results that
    /// differ on these compete too.
    sub_axes: Vec<&'a str>,
    winners: HashMap<Contest<'a>, &'a Replicates<'a>>,
}

impl<'a> BestValues<'a> {
    /// Finds the best among `cells`, or returns `None` if none of them compete. `across` is the
    /// axis that goes across the table, and `nodes` are all those of the report.
    pub fn among(
        cells: &[&'a Replicates<'a>],
        across: Option<&'a str>,
        nodes: &[NodeResults],
        style: &'a Style,
    ) -> Option<Self> {
        let mut cells = cells.to_vec();
        cells.retain(|cell| is_success(cell.first().name) && cell.estimate().mean.is_some());
        let axis = style.best_of.as_deref().or(default_axis(&cells, across))?;
        cells.retain(|cell| labels_of(cell).is_some_and(|labels| labels.contains_key(axis)));

        let all_labels = cells.iter().filter_map(|cell| labels_of(cell)).collect_vec();
        let sub_axes = sub_axes_of(axis, &all_labels);
        let has_overhead =
            |node: &&NodeResults| OVERHEADS.iter().any(|name| node.metric(name).is_some());
        let is_lowest_best = DEFENSE_AXES.contains(&axis)
            || nodes.iter().filter(has_overhead).any(|node| node.labels.contains_key(axis));
        let mut best = Self { axis, is_lowest_best, sub_axes, winners: HashMap::new() };

        let contests = cells.into_iter().filter_map(|cell| Some((best.contest_of(cell)?, cell)));
        for (contest, rivals) in contests.into_group_map() {
            // A table may repeat one result in several cells.
            if !rivals.iter().map(|cell| labels_of(cell)).all_equal() {
                best.winners.insert(contest, best_of(&rivals, is_lowest_best)?);
            }
        }
        (!best.winners.is_empty()).then_some(best)
    }

    /// Returns the axis along which results compete.
    pub fn axis(&self) -> &str {
        self.axis
    }

    fn contest_of(&self, cell: &Replicates<'a>) -> Option<Contest<'a>> {
        let first = cell.first();
        let node = first.node.filter(|node| node.labels.contains_key(self.axis))?;
        let labels = node.labels.iter().map(|(axis, label)| (axis.as_str(), label.as_str()));
        let is_shared = |axis| ![self.axis, SEED].contains(&axis) && !self.sub_axes.contains(&axis);
        let labels = labels.filter(|&(axis, _)| is_shared(axis)).collect();
        Some((node.stage_index, first.name, labels))
    }

    /// Whether `cell` is the best of its competitors, or cannot be told from the best.
    pub fn includes(&self, cell: &Replicates<'a>) -> bool {
        let winner = self.contest_of(cell).and_then(|contest| self.winners.get(&contest));
        winner.is_some_and(|winner| cell.is_indistinguishable_from(winner))
    }

    /// Returns the sentence that tells a caption's reader what bold means.
    pub fn note(&self, style: &Style) -> String {
        let headings = self.winners.values().map(|cell| cell.first().heading(&style.names));
        let metrics = headings.sorted().dedup().join(" and ");
        let extreme = if self.is_lowest_best { "lowest" } else { "highest" };
        bold_note(&format!("the {extreme} {metrics} of any {}", style.names.field(self.axis)))
    }
}

/// Returns the sentence that says that bold marks `the_best`, and its equals.
pub fn bold_note(the_best: &str) -> String {
    format!("Bold marks {the_best}, and values that cannot be told from it at the 95% level.")
}

/// Returns the one of `rivals` with the lowest mean, or with the highest.
pub fn best_of<'a, 'b>(
    rivals: &[&'b Replicates<'a>],
    is_lowest_best: bool,
) -> Option<&'b Replicates<'a>> {
    let sign = if is_lowest_best { 1.0 } else { -1.0 };
    let losses = rivals.iter().filter_map(|&cell| Some((sign * cell.estimate().mean?, cell)));
    losses.min_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, cell)| cell)
}

fn labels_of<'a>(cell: &Replicates<'a>) -> Option<&'a Labels> {
    cell.first().node.map(|node| &node.labels)
}

/// Returns the axes that a result has or lacks according to its label on `axis` alone.
fn sub_axes_of<'a>(axis: &str, all_labels: &[&'a Labels]) -> Vec<&'a str> {
    let is_sub_axis = |other: &&str| {
        let presence = all_labels.iter().map(|labels| (&labels[axis], labels.contains_key(*other)));
        let presence = presence.unique().collect_vec();
        presence.iter().any(|(_, is_present)| !is_present)
            && presence.iter().map(|(label, _)| label).all_unique()
    };
    let axes = all_labels.iter().flat_map(|labels| labels.keys()).map(String::as_str);
    axes.unique().filter(is_sub_axis).collect()
}

/// Chooses the axis of the attacks, or else that which goes across, or else the only one of names.
fn default_axis<'a>(cells: &[&Replicates<'a>], across: Option<&'a str>) -> Option<&'a str> {
    let labels = cells.iter().filter_map(|cell| labels_of(cell)).flatten();
    let named: IndexSet<_> = labels.filter(|(_, label)| is_name(label)).collect();
    let varying: IndexSet<&str> =
        named.iter().map(|(axis, _)| axis.as_str()).duplicates().collect();
    let usual = [Some(ATTACK), across].into_iter().flatten().find(|axis| varying.contains(axis));
    usual.or(varying.into_iter().exactly_one().ok())
}
