//! Nodes that differ only in their seed, taken together.

use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::Metric;

use crate::stage::{Labels, Measured};
use crate::statistics::Estimate;

pub const SEED: &str = "seed";

/// One stage at one point of its other axes.
pub struct Repeated<'a> {
    pub input: usize,
    pub labels: Labels,
    /// Whether the stage has a seed axis at all.
    pub seeded: bool,
    /// By the metric's name.
    pub figures: IndexMap<&'a str, Figure<'a>>,
}

pub struct Figure<'a> {
    pub metric: &'a Metric,
    /// By seed, wherever it is defined.
    values: IndexMap<Option<&'a String>, f64>,
}

impl Figure<'_> {
    pub fn estimate(&self) -> Estimate {
        self.values.values().copied().collect()
    }

    /// Seed by seed, which cancels what the two have in common, such as their split.
    pub fn less(&self, other: &Self) -> Estimate {
        self.values.iter().filter_map(|(seed, own)| Some(own - other.values.get(seed)?)).collect()
    }
}

pub fn over_seeds(measured: &[Measured]) -> Vec<Repeated<'_>> {
    let mut all = IndexMap::new();
    for node in measured {
        let (mut labels, seed) = (node.labels.clone(), node.labels.get(SEED));
        labels.shift_remove(SEED);
        let point = (node.input, Vec::from_iter(labels.clone()));
        let (input, seeded, figures) = (node.input, seed.is_some(), IndexMap::new());
        let repeated = all.entry(point).or_insert(Repeated { input, labels, seeded, figures });
        for metric in &node.metrics.metrics {
            let figure = Figure { metric, values: IndexMap::new() };
            let figure = repeated.figures.entry(&metric.name).or_insert(figure);
            figure.values.extend(metric.value.map(|value| (seed, value)));
        }
    }
    all.into_values().collect()
}

/// Whether a label names a thing, such as an attack, and not an amount.
pub fn is_name(label: &str) -> bool {
    label.parse::<f64>().is_err()
}

/// Every two of a stage's points that differ in one named thing, with its axis: the later first.
pub fn rivals<'a, 'b>(all: &'a [Repeated<'b>]) -> Vec<(&'a str, [&'a Repeated<'b>; 2])> {
    let mut rivals = Vec::new();
    for stage in all.chunk_by(|a, b| a.input == b.input) {
        let common = stage[0]
            .labels
            .keys()
            .filter(|&axis| stage.iter().all(|p| p.labels.contains_key(axis)));
        for axis in common.clone().filter(|&axis| stage.iter().any(|p| is_name(&p.labels[axis]))) {
            let mut groups = IndexMap::<Vec<_>, Vec<_>>::new();
            for point in stage.iter().filter(|point| point.seeded) {
                let others = common.clone().filter(|&other| other != axis);
                groups
                    .entry(others.map(|other| &point.labels[other]).collect())
                    .or_default()
                    .push(point);
            }
            for (a, b) in groups.values().flat_map(|group| group.iter().tuple_combinations()) {
                let differs = |(axis, own): &(&String, &String)| {
                    b.labels.get(*axis).is_some_and(|l| l != *own)
                };
                if a.labels.iter().filter(differs).map(|(axis, _)| axis).eq([axis]) {
                    rivals.push((axis.as_str(), [*b, *a]));
                }
            }
        }
    }
    rivals
}
