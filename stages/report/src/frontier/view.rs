//! A frontier together with the tests of its points, from which its tables and figures are made.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::Metric;

use super::model::{Candidate, Frontier, Objective, VALIDATION_PREFIX, Verdict};
use crate::measurement::Replicates;
use crate::names::Names;
use crate::node::{Labels, NodeResults, Origin};
use crate::seeds::SeedGroup;

/// One `pareto` node that has objectives, as a report sees it.
pub struct FrontierView<'a> {
    pub frontier: &'a Frontier,
    /// The `pareto` node. It has labels if its own parameters are swept.
    pub node: &'a NodeResults,
    /// What the attack achieves: the first objective on validation rows, or else the first of all.
    pub success: &'a Objective,
    /// The other metrics that are minimized or, if there are none, those that are limited.
    pub costs: Vec<&'a str>,
    /// The test of each candidate that has one, by its position.
    tests: HashMap<usize, Test<'a>>,
}

/// What the strongest attack achieves on the test rows at one point.
pub struct Test<'a> {
    pub results: &'a Replicates<'a>,
    /// The labels that tell that attack from the others. It is empty if there are no others.
    attack: Labels,
    /// The same labels of every attack that was tested at the point.
    tried: Vec<Labels>,
}

impl Test<'_> {
    /// The display name of the attack.
    pub fn attack_name(&self, names: &Names) -> String {
        name_of_attack(&self.attack, names)
    }
}

fn name_of_attack(attack: &Labels, names: &Names) -> String {
    attack.iter().map(|(axis, label)| names.label(axis, label)).join(" ")
}

impl<'a> FrontierView<'a> {
    /// Returns a view of each frontier among `nodes`, which `groups` has grouped over their seeds.
    pub fn all(nodes: &'a [NodeResults], groups: &'a [SeedGroup<'a>]) -> Vec<Self> {
        nodes.iter().filter_map(|node| Self::of(node, groups)).collect()
    }

    fn of(node: &'a NodeResults, groups: &'a [SeedGroup<'a>]) -> Option<Self> {
        let Origin::Pareto(frontier) = &node.origin else { return None };
        let objectives = &frontier.objectives;
        let on_validation = objectives.iter().find(|one| one.metric.starts_with(VALIDATION_PREFIX));
        let success = on_validation.or(objectives.first())?;

        let minimized = objectives.iter().filter(|objective| !objective.is_maximized);
        let mut costs = minimized.map(|objective| objective.metric.as_str()).collect_vec();
        costs.retain(|&cost| cost != success.metric);
        if costs.is_empty() {
            costs.extend(frontier.limits.keys().map(String::as_str));
            costs.retain(|&cost| cost != success.metric);
        }

        let mut tests = HashMap::new();
        if let Some(metric) = success.metric.strip_prefix(VALIDATION_PREFIX) {
            for (position, candidate) in frontier.candidates.iter().enumerate() {
                if candidate.is_kept {
                    let test = strongest_test(metric, &candidate.labels, &node.labels, groups);
                    tests.extend(test.map(|test| (position, test)));
                }
            }
        }
        Some(Self { frontier, node, success, costs, tests })
    }

    /// The test of the candidate at this position, if it has been tested.
    pub fn test(&self, position: usize) -> Option<&Test<'a>> {
        self.tests.get(&position)
    }

    /// Some candidate's test, which shows what the tests measure.
    pub fn any_test(&self) -> Option<&Test<'a>> {
        self.tests.iter().min_by_key(|(position, _)| **position).map(|(_, test)| test)
    }

    /// Whether the tests had several attacks to take the strongest of, or at least name theirs.
    pub fn names_attacks(&self) -> bool {
        self.tests.values().any(|test| !test.attack.is_empty())
    }

    /// Names the attacks of which the tests show the strongest, so that no reader of a caption
    /// assumes others.
    pub fn attacks_note(&self, names: &Names) -> Option<String> {
        let tests = self.tests.iter().sorted_by_key(|(position, _)| **position);
        let tried = tests.flat_map(|(_, test)| &test.tried);
        let mut attacks = tried.map(|attack| name_of_attack(attack, names)).unique();
        self.names_attacks().then(|| format!("Attacks tried: {}.", attacks.join(", ")))
    }

    /// Some candidate's metric of this `name`, which shows its heading and unit.
    pub fn any_metric(&self, name: &str) -> &'a Metric {
        let mut candidates = self.frontier.candidates.iter();
        candidates.find_map(|candidate| candidate.metric(name)).expect("a kept point has it")
    }

    /// The positions of the candidates of each frontier, by that frontier's labels. Within one,
    /// the cheapest comes first.
    pub fn groups(&self) -> IndexMap<Vec<&'a str>, Vec<usize>> {
        let candidates = &self.frontier.candidates;
        let mut groups = IndexMap::<_, Vec<usize>>::new();
        for (position, candidate) in candidates.iter().enumerate() {
            groups.entry(self.frontier.group_of(candidate)).or_default().push(position);
        }
        let first_cost = |&position: &usize| {
            let cost = self.costs.first().and_then(|cost| candidates[position].value(cost));
            cost.unwrap_or(f64::INFINITY)
        };
        for members in groups.values_mut() {
            members.sort_by(|a, b| first_cost(a).total_cmp(&first_cost(b)));
        }
        groups
    }

    /// The members of each of [`Self::groups`] that is not a baseline.
    pub fn searched_groups(&self) -> Vec<Vec<usize>> {
        self.groups().into_values().filter(|members| !self.is_baseline(members)).collect()
    }

    /// The one of a frontier's `members` that is within `budget` and best on the validation rows.
    pub fn best_within(&self, budget: &BTreeMap<String, f64>, members: &[usize]) -> Option<usize> {
        let candidates = &self.frontier.candidates;
        let fits = |&position: &usize| {
            let candidate = &candidates[position];
            let is_within = |(cost, &limit): (&String, &f64)| {
                candidate.value(cost).is_some_and(|value| value <= limit)
            };
            candidate.verdict == Verdict::Unbeaten && budget.iter().all(is_within)
        };
        let loss = |&position: &usize| self.success.loss(&candidates[position]);
        members.iter().copied().filter(fits).min_by(|a, b| loss(a).total_cmp(&loss(b)))
    }

    /// Whether a group is one point that costs nothing, as the undefended traces are.
    pub fn is_baseline(&self, members: &[usize]) -> bool {
        let &[only] = members else { return false };
        let candidate = &self.frontier.candidates[only];
        candidate.settings.is_empty()
            && self.costs.iter().all(|cost| candidate.value(cost) == Some(0.0))
    }

    /// What tells a candidate from the others of its frontier, such as its number in a search.
    pub fn name_of(&self, candidate: &Candidate) -> String {
        let labels = candidate.labels.iter().filter(|(axis, _)| !self.frontier.per.contains(axis));
        labels.map(|(_, label)| label).join(" ")
    }

    /// Says whether a candidate is on its frontier, and if not then why.
    pub fn verdict_on(&self, candidate: &Candidate) -> String {
        match candidate.verdict {
            Verdict::Unbeaten => "yes".to_owned(),
            Verdict::BeatenBy(rival) => {
                format!("beaten by {}", self.name_of(&self.frontier.candidates[rival]))
            }
            Verdict::OverLimit => "over a limit".to_owned(),
            Verdict::Unmeasured => "unmeasured".to_owned(),
        }
    }

    /// A name for the files of one of the view's tables or figures.
    pub fn file_name(&self, subject: &str) -> String {
        [subject].into_iter().chain(self.node.labels.values().map(String::as_str)).join("-")
    }

    /// Adds the labels of the `pareto` node, if it has any, to a caption.
    pub fn caption(&self, text: &str) -> String {
        let labels = self.node.labels.iter().map(|(axis, label)| format!("{axis} {label}"));
        [text.to_owned()].into_iter().chain(labels).join(", ")
    }
}

/// Among the `groups` at the `point` of a frontier with the labels `of_frontier`, finds the one
/// whose mean `metric` is highest. Of equal means, the first wins.
fn strongest_test<'a>(
    metric: &str,
    point: &Labels,
    of_frontier: &Labels,
    groups: &'a [SeedGroup<'a>],
) -> Option<Test<'a>> {
    let mut strongest = None;
    let mut highest = None;
    let mut tried = Vec::new();
    for SeedGroup { labels, metrics, .. } in groups {
        let Some(results) = metrics.get(metric) else { continue };
        let is_at_point = point.iter().all(|(axis, label)| labels.get(axis) == Some(label))
            && of_frontier
                .iter()
                .all(|(axis, label)| labels.get(axis).is_none_or(|at| at == label));
        if !is_at_point {
            continue;
        }
        let mut attack = labels.clone();
        attack.retain(|axis, _| !point.contains_key(axis) && !of_frontier.contains_key(axis));
        tried.push(attack.clone());
        if results.estimate().mean > highest {
            highest = results.estimate().mean;
            strongest = Some((results, attack));
        }
    }
    strongest.map(|(results, attack)| Test { results, attack, tried })
}
