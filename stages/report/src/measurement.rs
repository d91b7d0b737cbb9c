//! A measured value with what a reader needs to judge it, and such values over several seeds.

use pipe_data::{Metric, UNCONVERGED, Uncertainty, Unit};
use pipe_engine::SEED;

use crate::names::Names;
use crate::node::{NodeResults, SampleKind};
use crate::statistics::Estimate;
use crate::style::Spread;

/// With fewer test samples than this, a single one moves a rate by more than a percentage point.
pub const ENOUGH_SAMPLES: u64 = 100;

/// The mark of a rate over fewer than [`ENOUGH_SAMPLES`].
pub const FEW_SAMPLES: char = '†';

/// The mark of a value whose solver stopped before it converged.
pub const NOT_CONVERGED: char = '‡';

/// The two counts that a rate is the ratio of.
#[derive(Clone, Copy)]
pub struct Counts {
    pub hits: u64,
    pub total: u64,
}

/// One value: a node's metric, a number in a node's detail table, or a value from a paper.
#[derive(Clone, Copy)]
pub struct Measurement<'a> {
    /// The name of the metric, such as `multi_tpr`.
    pub name: &'a str,
    /// The heading of the metric, such as "Multi-TPR".
    pub label: &'a str,
    /// `None` if the value is undefined, as a rate over no samples is.
    pub value: Option<f64>,
    pub unit: Unit,
    pub counts: Option<Counts>,
    /// The sampling uncertainty of a rate. Other values have none.
    pub uncertainty: Option<Uncertainty>,
    /// The node that measured the value, or `None` if the value is from a paper.
    pub node: Option<&'a NodeResults>,
}

impl<'a> Measurement<'a> {
    pub fn of_metric(metric: &'a Metric, node: &'a NodeResults) -> Self {
        Self {
            name: &metric.name,
            label: &metric.label,
            value: metric.value,
            unit: metric.unit,
            counts: metric.counts.map(|(hits, total)| Counts { hits, total }),
            uncertainty: metric.precision(),
            node: Some(node),
        }
    }

    /// Returns the metric's heading, as the manifest may have renamed it.
    pub fn heading(&self, names: &Names) -> String {
        names.metric(self.name, self.label)
    }

    /// Returns the node's label on the `seed` axis, if seeds are swept.
    pub fn seed(&self) -> Option<&'a String> {
        self.node?.labels.get(SEED)
    }

    /// Returns the position of the node's stage in the report, or `None` for a value from a paper.
    pub fn stage_index(&self) -> Option<usize> {
        self.node.map(|node| node.stage_index)
    }

    /// Whether the value is from a paper, and was not measured.
    pub fn is_published(&self) -> bool {
        self.node.is_none()
    }

    /// Combines two values for a table's total. Rates with counts are pooled, and counts and
    /// durations are added. Anything else, such as a mean of rates, has an undefined total.
    pub fn pooled_with(self, other: Self) -> Self {
        let counts = (self.counts.zip(other.counts))
            .map(|(a, b)| Counts { hits: a.hits + b.hits, total: a.total + b.total });
        let pooled_rate = counts
            .filter(|counts| counts.total > 0)
            .map(|counts| counts.hits as f64 / counts.total as f64);
        let sum = match (self.unit, self.value, other.value) {
            (Unit::Count | Unit::Seconds, Some(a), Some(b)) => Some(a + b),
            _ => None,
        };
        let uncertainty = (self.uncertainty.zip(other.uncertainty))
            .map(|(a, b)| Uncertainty { samples: a.samples + b.samples, interval: None });
        Self { value: pooled_rate.or(sum), counts, uncertainty, ..self }
    }
}

/// Measurements of one quantity that differ only in their seed. They make one cell of a table, or
/// one point of a chart. Without a sweep over seeds there is just one.
#[derive(Clone, Default)]
pub struct Replicates<'a> {
    /// At least one must be added before the replicates are shown.
    pub measurements: Vec<Measurement<'a>>,
}

impl<'a> Replicates<'a> {
    /// Returns the first measurement, which has the name, heading and unit of all.
    pub fn first(&self) -> &Measurement<'a> {
        &self.measurements[0]
    }

    /// What the values count as independent samples.
    pub fn sample_kind(&self) -> SampleKind {
        self.first().node.map(NodeResults::sample_kind).unwrap_or_default()
    }

    /// Whether one of the measurements has this seed, or like it has none.
    pub fn has_seed(&self, seed: Option<&String>) -> bool {
        self.measurements.iter().any(|measurement| measurement.seed() == seed)
    }

    /// Estimates the mean over the seeds at which the value is defined.
    pub fn estimate(&self) -> Estimate {
        self.measurements.iter().filter_map(|measurement| measurement.value).collect()
    }

    /// Estimates `self` minus `baseline` from their differences seed by seed. Pairing cancels what
    /// the two share at a seed, such as their split.
    pub fn paired_difference(&self, baseline: &Self) -> Estimate {
        let difference = |measurement: &Measurement| {
            let seed = measurement.seed();
            let partner = baseline.measurements.iter().find(|other| other.seed() == seed)?;
            Some(measurement.value? - partner.value?)
        };
        self.measurements.iter().filter_map(difference).collect()
    }

    /// Returns the 95% interval: over the seeds if there are several, and otherwise over the test
    /// samples or users.
    pub fn interval(&self) -> Option<[f64; 2]> {
        match self.measurements[..] {
            [single] => single.uncertainty?.interval,
            _ => self.estimate().interval(),
        }
    }

    /// Returns the standard deviation over the seeds, if `spread` asks that whiskers show it in the
    /// place of the interval.
    pub fn whisker_deviation(&self, spread: Spread) -> Option<f64> {
        self.estimate().deviation.filter(|_| spread == Spread::StandardDeviation)
    }

    /// Whether chance could explain the difference from `other`, at the 95% level. Chance has two
    /// sources, and either is enough: the seeds, and the sampling of the test set. The spread over
    /// seeds does not show the second if all seeds share one test set.
    ///
    /// Values of the same seeds are compared seed by seed. Every other comparison combines the two
    /// values' own intervals, by Newcombe's method. Without intervals, only equal values are close.
    pub fn is_indistinguishable_from(&self, other: &Self) -> bool {
        let (Some(mean), Some(other_mean)) = (self.estimate().mean, other.estimate().mean) else {
            return false;
        };
        let overlaps = |interval_of: fn(&Self) -> Option<[f64; 2]>| {
            let [low, high] = interval_of(self).unwrap_or([mean; 2]);
            let [other_low, other_high] = interval_of(other).unwrap_or([other_mean; 2]);
            let reach = if mean >= other_mean {
                (mean - low).hypot(other_high - other_mean)
            } else {
                (high - mean).hypot(other_mean - other_low)
            };
            (mean - other_mean).abs() <= reach
        };
        let is_within_seeds = match self.paired_difference(other).interval() {
            Some([low, high]) => low <= 0.0 && 0.0 <= high,
            None => overlaps(Self::interval),
        };
        is_within_seeds || overlaps(Self::sampling_interval)
    }

    /// Returns the 95% interval over the test samples or users, with each end averaged over seeds.
    fn sampling_interval(&self) -> Option<[f64; 2]> {
        let intervals = self.measurements.iter().filter_map(|value| value.uncertainty?.interval);
        let mean_end =
            |end: usize| intervals.clone().map(|ends| ends[end]).collect::<Estimate>().mean;
        Some([mean_end(0)?, mean_end(1)?])
    }

    /// Returns the marks, such as [`FEW_SAMPLES`], that apply to this cell.
    pub fn footnote_marks(&self) -> String {
        let nodes = self.measurements.iter().filter_map(|measurement| measurement.node);
        let metrics = nodes.flat_map(|node| &node.metrics.metrics);
        let mut unconverged = metrics.filter(|metric| metric.name == UNCONVERGED);
        let mut marks = String::new();
        // The cell that shows the share of unconverged runs needs no warning about itself.
        if unconverged.clone().any(|metric| metric.label == self.first().label) {
            return marks;
        }
        let mut uncertainties = self.measurements.iter().filter_map(|value| value.uncertainty);
        if uncertainties.any(|uncertainty| uncertainty.samples < ENOUGH_SAMPLES) {
            marks.push(FEW_SAMPLES);
        }
        if unconverged.any(|metric| metric.value.is_some_and(|share| share > 0.0)) {
            marks.push(NOT_CONVERGED);
        }
        marks
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use pipe_data::Metrics;

    use super::*;
    use crate::node::Origin;

    /// Returns a node for each seed, with that many hits among `total` test samples.
    fn seeds_with(hits_by_seed: [u64; 3], total: u64) -> Vec<NodeResults> {
        let node = |(seed, hits): (usize, u64)| NodeResults {
            stage_index: 0,
            labels: [(SEED.to_owned(), seed.to_string())].into(),
            metrics: Metrics {
                metrics: vec![Metric::rate("accuracy", "Accuracy", hits, total)],
                ..Metrics::new(false)
            },
            origin: Origin::Node,
        };
        hits_by_seed.into_iter().enumerate().map(node).collect()
    }

    fn replicates(nodes: &[NodeResults]) -> Replicates<'_> {
        let measure =
            |node| Measurement::of_metric(NodeResults::metric(node, "accuracy").unwrap(), node);
        Replicates { measurements: nodes.iter().map(measure).collect_vec() }
    }

    #[test]
    fn a_difference_must_stand_out_from_both_the_seeds_and_the_test_set() {
        let are_close = |first, second, total| {
            let (first, second) = (seeds_with(first, total), seeds_with(second, total));
            replicates(&first).is_indistinguishable_from(&replicates(&second))
        };
        // Every seed shows two points, which 900 samples cannot resolve but 90,000 can.
        assert!(are_close([180, 181, 182], [198, 199, 201], 900));
        assert!(!are_close([18_000, 18_100, 18_200], [19_800, 19_900, 20_100], 90_000));
        // The same mean difference comes from one seed alone.
        assert!(are_close([18_000, 18_100, 18_200], [18_000, 18_100, 23_700], 90_000));
    }
}
