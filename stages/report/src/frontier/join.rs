//! From the nodes that `pareto` gathers to one list of results for each point.
//!
//! The nodes are averaged over their seeds, reduced to the strongest on the axes in `highest`, and
//! then joined: a result holds for every point that has all its labels.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::{Metric, Uncertainty};

use super::model::VALIDATION_PREFIX;
use crate::measurement::Replicates;
use crate::node::{Labels, NodeResults};
use crate::seeds::{SeedGroup, group_over_seeds};

/// What one stage has measured at one point, or all stages together.
#[derive(Default)]
pub struct PointResults {
    pub labels: Labels,
    /// The labels on the axes in `highest` that gave these results.
    pub strongest: Labels,
    pub metrics: Vec<Metric>,
}

/// How to join the results.
pub struct Join<'a> {
    /// The metrics that the choice rests on, in the order in which the manifest names them.
    pub used: &'a [&'a str],
    pub minimize: &'a [String],
    pub per: &'a [String],
    pub highest: &'a [String],
}

impl Join<'_> {
    /// Returns the results of each point, in the order of the `nodes`.
    pub fn points(&self, nodes: &[NodeResults]) -> Result<Vec<PointResults>> {
        let results = self.strongest_of(&group_over_seeds(nodes));
        let by_labels: HashMap<_, Vec<_>> =
            results.iter().into_group_map_by(|result| BTreeMap::from_iter(&result.labels));
        // There are far fewer sets of axes than results.
        let axis_sets: IndexSet<Vec<&String>> =
            results.iter().map(|result| result.labels.keys().sorted().collect()).collect();

        let mut parts_by_point = IndexMap::new();
        let mut are_coarser = HashSet::new();
        for result in &results {
            let mut parts = Vec::<&PointResults>::new();
            for axes in &axis_sets {
                let labels = axes.iter().map(|&axis| result.labels.get_key_value(axis));
                let Some(labels) = labels.collect::<Option<BTreeMap<_, _>>>() else { continue };
                parts.extend(by_labels.get(&labels).into_iter().flatten());
                if labels.len() < result.labels.len() {
                    are_coarser.insert(labels);
                }
            }
            parts_by_point.entry(BTreeMap::from_iter(&result.labels)).or_insert((result, parts));
        }
        parts_by_point.retain(|labels, _| !are_coarser.contains(labels));
        parts_by_point.values().map(|(finest, parts)| self.merge(&finest.labels, parts)).collect()
    }

    /// Keeps, for each stage and point, the group that is highest in the first metric that is used.
    /// Groups with no such metric are left out.
    fn strongest_of(&self, groups: &[SeedGroup]) -> Vec<PointResults> {
        let mut best_by_point = IndexMap::<_, (Option<f64>, PointResults)>::new();
        for group in groups {
            let Some(deciding) = self.used.iter().find_map(|name| group.metrics.get(name)) else {
                continue;
            };
            let height = deciding.estimate().mean;
            let (strongest, labels): (Labels, Labels) =
                group.labels.clone().into_iter().partition(|(axis, _)| self.highest.contains(axis));
            let key = (group.stage_index, Vec::from_iter(labels.clone()));
            if best_by_point.get(&key).is_none_or(|(best, _)| height > *best) {
                let mean = |(name, replicates)| self.mean_metric(name, replicates, group);
                let metrics = group.metrics.iter().map(|(&name, all)| mean((name, all))).collect();
                best_by_point.insert(key, (height, PointResults { labels, strongest, metrics }));
            }
        }
        best_by_point.into_values().map(|(_, results)| results).collect()
    }

    fn mean_metric(&self, name: &str, replicates: &Replicates, group: &SeedGroup) -> Metric {
        let first = &replicates.measurements[0];
        let counts = first.counts.filter(|_| replicates.measurements.len() == 1);
        let interval = replicates.interval();
        Metric {
            value: replicates.estimate().mean,
            unit: first.unit,
            counts: counts.map(|counts| (counts.hits, counts.total)),
            uncertainty: first.uncertainty.map(|first| Uncertainty { interval, ..first }),
            headline: self.used.contains(&name) || group.headline_metrics.contains(name),
            ..Metric::new(name, first.label, f64::NAN)
        }
    }

    /// Puts together the `parts` that hold for the point with these `labels`.
    fn merge(&self, labels: &Labels, parts: &[&PointResults]) -> Result<PointResults> {
        let mut point = PointResults { labels: labels.clone(), ..PointResults::default() };
        for part in parts {
            self.refuse_choice_of_attack(part, parts)?;
            point.strongest.extend(part.strongest.clone());
            for metric in &part.metrics {
                let name = metric.name.as_str();
                match point.metrics.iter().find(|earlier| earlier.name == name) {
                    Some(earlier) => ensure!(
                        earlier.value == metric.value || !self.used.contains(&name),
                        "two of `results` give `{name}`; make them variants of one stage, and name \
                         its axis in `highest`"
                    ),
                    None => point.metrics.push(metric.clone()),
                }
            }
        }
        Ok(point)
    }

    /// Fails if an attack's success is minimized along an axis that another result of the point
    /// lacks. Such an axis changes the attack and not the defense, so the weakest attack would win.
    fn refuse_choice_of_attack(&self, part: &PointResults, parts: &[&PointResults]) -> Result<()> {
        let mut names = part.metrics.iter().map(|metric| &metric.name);
        let is_minimized_success =
            |name: &&String| name.starts_with(VALIDATION_PREFIX) && self.minimize.contains(name);
        let Some(success) = names.find(is_minimized_success) else { return Ok(()) };
        for axis in part.labels.keys().filter(|axis| !self.per.contains(axis)) {
            if parts.iter().any(|other| !other.labels.contains_key(axis)) {
                bail!(
                    "`{success}` varies with `{axis}` and the costs do not, so the weakest attack \
                     would be chosen; set `highest = \"{axis}\"`, or `per` for a frontier of each"
                );
            }
        }
        Ok(())
    }
}
