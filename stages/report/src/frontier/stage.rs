//! `pareto`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};
use pipe_data::{Metrics, first_few};
use pipe_engine::{Choice, Gathered, Invalid, Job, SEED, Stage, StageProperties, suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::join::{Join, PointResults};
use super::model::{Candidate, Frontier, Objective, POINTS_DETAIL, Verdict};
use crate::format::format_number;
use crate::gather::read_gathered;
use crate::node::{Labels, NodeResults, Sweeps, is_name};

/// The most frontiers that a warning names.
const MAX_NAMED_GROUPS: usize = 5;

/// Keeps the points of a search or sweep that are within some limits, and that no other point
/// beats. A stage with `at` then runs only at those. It averages over seeds, and reads only
/// overheads and metrics with `part = "validation"`. The detail table `points` has its verdict on
/// every point.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pareto {
    /// The stages whose metrics decide. They are joined on their axes.
    results: Vec<Gathered<Metrics>>,
    /// The metrics in which lower is better. A point is dropped if another is no worse in any of
    /// these or of `maximize`, and better in one.
    #[serde(default)]
    minimize: Vec<String>,
    /// The metrics in which higher is better, as when an attack's settings are searched.
    #[serde(default)]
    maximize: Vec<String>,
    /// The highest value allowed of each metric named here. An overhead of 100% is 1.
    #[serde(default)]
    limits: BTreeMap<String, f64>,
    /// The axes whose labels each get a frontier of their own, such as that of the defenses.
    #[serde(default)]
    per: Vec<String>,
    /// The axes, such as that of the attacks, to reduce to their best label: at each point, the one
    /// that is highest in the first metric named counts.
    #[serde(default)]
    highest: Vec<String>,
    /// Whether to keep the points in a search's `also` even if they are beaten or over a limit, so
    /// that published settings are tested beside the frontier.
    #[serde(default)]
    keep_also: bool,
    /// The value of each drawn or swept field at each label of its axis. By default these come from
    /// the manifest's `[search]` and `[sweep]`.
    #[serde(default)]
    #[schemars(extend("x-sweeps" = true))]
    sweeps: Sweeps,
}

impl Stage for Pareto {
    const KIND: &str = "pareto";
    type Output = Metrics;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.results.is_empty(), "results", "`results` needs at least one edge")?;
        let message = "it needs `minimize`, `maximize` or `limits`";
        Invalid::unless(!self.used_metrics().is_empty(), "kind", message)?;
        let is_clear = !self.maximize.iter().any(|metric| self.minimize.contains(metric));
        Invalid::unless(is_clear, "maximize", "a metric is in both `minimize` and `maximize`")?;
        for (param, axes) in [("per", &self.per), ("highest", &self.highest)] {
            let message = "seeds are averaged over, and cannot be in `per` or `highest`";
            Invalid::unless(axes.iter().all(|axis| axis != SEED), param, message)?;
        }
        let is_clear = !self.highest.iter().any(|axis| self.per.contains(axis));
        Invalid::unless(is_clear, "highest", "an axis is in both `per` and `highest`")
    }

    fn properties(&self) -> StageProperties {
        StageProperties { chooses: true, may_guide_choice: true, ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let nodes = read_gathered(&self.results)?;
        self.ensure_names_exist(&nodes)?;
        let used = self.used_metrics();
        let Self { minimize, per, highest, .. } = self;
        let points = Join { used: &used, minimize, per, highest }.points(&nodes)?;

        let objective = |metric: &String| Objective {
            metric: metric.clone(),
            is_maximized: self.maximize.contains(metric),
        };
        let mut frontier = Frontier {
            objectives: chain(minimize, &self.maximize).unique().map(objective).collect(),
            limits: self.limits.clone(),
            per: per.clone(),
            candidates: points.into_iter().map(|point| self.candidate(point, &used)).collect(),
        };
        mark_beaten(&mut frontier);
        for candidate in &mut frontier.candidates {
            let is_wanted_anyway = self.keep_also && candidate.is_fixed;
            candidate.is_kept = candidate.verdict == Verdict::Unbeaten || is_wanted_anyway;
        }
        comment_on(&frontier, &used, job)?;

        let axes = frontier.candidates.iter().flat_map(|candidate| candidate.labels.keys());
        let kept = frontier.kept().map(|candidate| candidate.labels.clone());
        Choice::new(axes.cloned().collect(), kept.collect()).write(job)?;
        frontier.write(job)?;
        let mut metrics = Metrics::new(nodes.iter().any(|node| node.metrics.synthetic));
        metrics.metrics = frontier.flat_metrics();
        add_table_of_points(&frontier, &used, &mut metrics);
        metrics.write(job)
    }
}

impl Pareto {
    /// The metrics that the choice rests on.
    fn used_metrics(&self) -> Vec<&str> {
        let names = chain!(&self.minimize, &self.maximize, self.limits.keys());
        names.map(String::as_str).unique().collect()
    }

    fn ensure_names_exist(&self, nodes: &[NodeResults]) -> Result<()> {
        let metrics = nodes.iter().flat_map(|node| &node.metrics.metrics);
        let metrics: IndexSet<&str> = metrics.map(|metric| metric.name.as_str()).collect();
        for name in self.used_metrics() {
            let hint = suggest(name, &metrics).unwrap_or_default();
            ensure!(metrics.contains(name), "none of `results` has a metric `{name}`; {hint}");
        }
        let axes: IndexSet<&String> = nodes.iter().flat_map(|node| node.labels.keys()).collect();
        for name in chain(&self.per, &self.highest) {
            let hint = suggest(name, &axes).unwrap_or_else(|| "they have no axis".to_owned());
            ensure!(axes.contains(name), "none of `results` has an axis `{name}`; {hint}");
        }
        Ok(())
    }

    /// Makes the candidate of a point, with the verdict of the limits alone.
    fn candidate(&self, point: PointResults, used: &[&str]) -> Candidate {
        let PointResults { labels, strongest, metrics } = point;
        let settings = self.settings_at(&labels);
        let mut candidate = Candidate {
            is_fixed: settings.keys().any(|search| is_name(&labels[search])),
            labels,
            strongest,
            settings,
            metrics,
            verdict: Verdict::Unbeaten,
            is_kept: false,
        };
        let exceeds = |(name, &limit): (&String, &f64)| candidate.value(name) > Some(limit);
        if self.limits.iter().any(exceeds) {
            candidate.verdict = Verdict::OverLimit;
        } else if used.iter().any(|name| candidate.value(name).is_none()) {
            candidate.verdict = Verdict::Unmeasured;
        }
        candidate
    }

    /// The fields of each search at these `labels`. A search is a sweep of tables that are
    /// numbered.
    fn settings_at(&self, labels: &Labels) -> IndexMap<String, IndexMap<String, Value>> {
        let mut settings = IndexMap::<_, IndexMap<_, _>>::new();
        for (path, values) in &self.sweeps {
            if let Some((axis, field)) = path.split_once('.')
                && let Some(value) = labels.get(axis).and_then(|label| values.get(label))
                && values.keys().any(|label| !is_name(label))
            {
                settings
                    .entry(axis.to_owned())
                    .or_default()
                    .insert(field.to_owned(), value.clone());
            }
        }
        settings
    }
}

/// Changes the verdict on each unbeaten candidate that another of its group beats.
fn mark_beaten(frontier: &mut Frontier) {
    let Frontier { objectives, candidates, .. } = &*frontier;
    if objectives.is_empty() {
        return;
    }
    let positions = candidates.iter().positions(|candidate| candidate.verdict == Verdict::Unbeaten);
    let groups = positions.into_group_map_by(|&position| frontier.group_of(&candidates[position]));
    let mut verdicts = Vec::new();
    for members in groups.into_values() {
        let losses_of = |&member: &usize| {
            objectives.iter().map(|objective| objective.loss(&candidates[member])).collect_vec()
        };
        let losses = members.iter().map(losses_of).collect_vec();
        for (&member, beater) in members.iter().zip(find_beaters(&losses)) {
            verdicts.extend(beater.map(|beater| (member, Verdict::BeatenBy(members[beater]))));
        }
    }
    for (position, verdict) in verdicts {
        frontier.candidates[position].verdict = verdict;
    }
}

/// For each point, given its `losses` in all objectives, returns an unbeaten point that beats it:
/// the one with the least loss in the first objective. Equal points do not beat each other.
///
/// In lexicographic order a point can be beaten only by earlier ones, and then also by an unbeaten
/// one. So each is compared only with the frontier so far.
pub fn find_beaters(losses: &[Vec<f64>]) -> Vec<Option<usize>> {
    let order = |&a: &usize, &b: &usize| losses[a].partial_cmp(&losses[b]).expect("no loss is NaN");
    let mut beaters = vec![None; losses.len()];
    let mut unbeaten = Vec::new();
    for point in (0..losses.len()).sorted_by(order) {
        beaters[point] = unbeaten.iter().copied().find(|&rival: &usize| {
            losses[rival] != losses[point]
                && losses[rival].iter().zip(&losses[point]).all(|(rival, point)| rival <= point)
        });
        if beaters[point].is_none() {
            unbeaten.push(point);
        }
    }
    beaters
}

/// Fails if no point is within the limits, and otherwise says what has been left out unjudged.
fn comment_on(frontier: &Frontier, used: &[&str], job: &Job) -> Result<()> {
    let candidates = &frontier.candidates;
    let count = |verdict| candidates.iter().filter(|one| one.verdict == verdict).count();
    job.stat("points", candidates.len());
    job.stat("kept", frontier.kept().count());
    let needed = used.iter().map(|name| format!("`{name}`")).join(", ");
    if count(Verdict::Unbeaten) == 0 {
        ensure!(count(Verdict::OverLimit) > 0, "no point has a value for each of {needed}");
        let least = frontier.limits.keys().filter_map(|name| {
            let values = candidates.iter().filter_map(|candidate| candidate.value(name));
            Some(format!("`{name}` is {}", format_number(values.min_by(f64::total_cmp)?)))
        });
        bail!("no point is within all of `limits`; the least {}", least.format(", and the least "));
    }
    let unmeasured = count(Verdict::Unmeasured);
    if unmeasured > 0 {
        job.warn(format!("{unmeasured} points lack a value for one of {needed}, and are dropped"));
    }
    let mut empty_groups: IndexSet<_> =
        candidates.iter().map(|candidate| frontier.group_of(candidate).join(", ")).collect();
    for candidate in candidates.iter().filter(|one| one.verdict == Verdict::Unbeaten) {
        empty_groups.shift_remove(&frontier.group_of(candidate).join(", "));
    }
    if !empty_groups.is_empty() {
        let names = first_few(&Vec::from_iter(empty_groups), MAX_NAMED_GROUPS, ", ");
        job.warn(format!("no point of {names} is within the limits"));
    }
    Ok(())
}

/// Adds a detail table with each point's labels, settings, deciding results and verdict.
fn add_table_of_points(frontier: &Frontier, used: &[&str], metrics: &mut Metrics) {
    let mut rows = Vec::new();
    for candidate in &frontier.candidates {
        let labels = chain(&candidate.labels, &candidate.strongest);
        let mut row: IndexMap<String, Value> =
            labels.map(|(axis, label)| (axis.clone(), json!(label))).collect();
        for (search, fields) in &candidate.settings {
            row.extend(
                fields.iter().map(|(name, value)| (format!("{search}.{name}"), value.clone())),
            );
        }
        rows.push(row);
    }
    let described: IndexSet<&str> =
        rows.iter().flat_map(IndexMap::keys).map(String::as_str).collect();
    // The labels come before the fields.
    let described = described.into_iter().sorted_by_key(|name| name.contains('.')).collect_vec();
    let columns = chain!(described.clone(), used.iter().copied(), ["verdict"]).collect_vec();
    let rows = rows.iter().zip(&frontier.candidates).map(|(row, candidate)| {
        let verdict = match candidate.verdict {
            Verdict::Unbeaten => "kept",
            Verdict::BeatenBy(_) => "beaten",
            Verdict::OverLimit => "over a limit",
            Verdict::Unmeasured => "unmeasured",
        };
        let description = described.iter().map(|&name| json!(row.get(name)));
        let values = used.iter().map(|name| json!(candidate.value(name)));
        chain!(description, values, [json!(verdict)]).collect()
    });
    metrics.add_rows(POINTS_DETAIL, &columns, rows);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_dearer_and_weaker_point_is_beaten() {
        let points = [[0.2, 0.9], [0.5, 0.6], [0.6, 0.7], [1.0, 0.3]].map(Vec::from);
        assert_eq!(find_beaters(&points), [None, None, Some(1), None]);
    }

    proptest! {
        /// The values are few, so that many points tie.
        #[test]
        fn the_frontier_is_that_of_comparing_all_pairs(
            points in prop::collection::vec([0..4u8, 0..4u8, 0..4u8], 0..30)
        ) {
            let beats = |a: &[u8; 3], b: &[u8; 3]| a != b && (0..3).all(|axis| a[axis] <= b[axis]);
            let losses = points.iter().map(|point| point.map(f64::from).to_vec()).collect_vec();
            let beaters = find_beaters(&losses);
            for (point, beater) in points.iter().zip(&beaters) {
                prop_assert_eq!(beater.is_some(), points.iter().any(|rival| beats(rival, point)));
                if let Some(beater) = *beater {
                    prop_assert!(beats(&points[beater], point) && beaters[beater].is_none());
                }
            }
        }
    }
}
