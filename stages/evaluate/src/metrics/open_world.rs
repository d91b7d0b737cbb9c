//! `metrics.open-world`.

use anyhow::Result;
use pipe_data::{Detail, Metric, Metrics, Predictions, Role};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::json;

/// How well an attack finds visits to monitored sites among those to other pages: its rates at one
/// threshold, and at every other in `curve.csv`.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OpenWorld {
    /// The attack's answers.
    predictions: Input<Predictions>,
    /// A monitored site with a lower probability than this is answered as unmonitored.
    #[serde_inline_default(0.5)]
    #[schemars(range(min = 0, max = 1))]
    threshold: f64,
    /// Wang's r, for `r_precision`: the unmonitored visits to expect for each monitored one.
    #[serde_inline_default(10.0)]
    #[schemars(range(min = 0))]
    base_rate: f64,
}

impl Stage for OpenWorld {
    const KIND: &str = "metrics.open-world";
    type Output = Metrics;

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.predictions.open()?;
        let curve = Curve::new(&predictions, Role::Test);
        // In 32 bits, or a probability of 0.7 would fall short of a threshold of 0.7.
        let counts = curve.at(self.threshold as f32);
        if counts.unmonitored == 0 {
            job.warn("no unmonitored page was tested, so FPR and precision are undefined".into());
        }
        let metrics = Metrics {
            synthetic: predictions.samples.synthetic,
            metrics: counts.metrics(self.base_rate),
            details: [("curve".to_owned(), curve.detail(self.base_rate))].into(),
        };
        metrics.write(job)
    }
}

/// The outcome of testing at one threshold.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    monitored: u64,
    unmonitored: u64,
    /// Monitored, and answered as the right site.
    tp: u64,
    /// Monitored, and answered as another monitored site.
    wp: u64,
    /// Unmonitored, and answered as a monitored site.
    fp: u64,
}

impl Counts {
    fn metrics(self, base_rate: f64) -> Vec<Metric> {
        let Self { monitored, unmonitored, tp, wp, fp } = self;
        // With no page that could be a false positive, a precision of 1 would mean nothing.
        let precision = |name, label, hits| match unmonitored {
            0 => Metric::new(name, label, f64::NAN),
            _ => Metric::rate(name, label, hits, hits + fp),
        };
        let false_alarms = base_rate * fp as f64 / unmonitored as f64 * monitored as f64;
        let r_precision = tp as f64 / ((tp + wp) as f64 + false_alarms);
        vec![
            Metric::rate("two_tpr", "Two-TPR", tp + wp, monitored),
            Metric::rate("multi_tpr", "Multi-TPR", tp, monitored).headline(),
            Metric::rate("fpr", "FPR", fp, unmonitored).headline(),
            precision("precision", "Precision", tp + wp),
            precision("multi_precision", "Multi-precision", tp),
            Metric::new("r_precision", "r-precision", r_precision),
        ]
    }
}

/// The counts at each threshold where they change, the highest first.
struct Curve {
    /// Above every such threshold.
    none: Counts,
    steps: Vec<(f32, Counts)>,
}

impl Curve {
    fn new(predictions: &Predictions, role: Role) -> Self {
        let (mut none, mut alarms) = (Counts::default(), Vec::new());
        for answer in predictions.of(role) {
            let truth = &answer.sample.class;
            none.monitored += u64::from(truth.is_some());
            none.unmonitored += u64::from(truth.is_none());
            let (class, probability) = answer.best();
            if let Some(site) = &predictions.classes[class] {
                alarms.push((probability, truth.as_ref().map(|truth| truth == site)));
            }
        }
        alarms.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut counts = none;
        let steps = alarms.chunk_by(|a, b| a.0 == b.0).map(|tied| {
            for (_, right) in tied {
                match right {
                    Some(true) => counts.tp += 1,
                    Some(false) => counts.wp += 1,
                    None => counts.fp += 1,
                }
            }
            (tied[0].0, counts)
        });
        let steps = steps.collect();
        Self { none, steps }
    }

    fn at(&self, threshold: f32) -> Counts {
        let passed = self.steps.iter().take_while(|(step, _)| *step >= threshold);
        passed.last().map_or(self.none, |(_, counts)| *counts)
    }

    fn detail(&self, base_rate: f64) -> Detail {
        let counted = ["threshold", "tp", "wp", "fp", "monitored", "unmonitored"].map(String::from);
        let rates = self.none.metrics(base_rate).into_iter().map(|rate| rate.name);
        let from_zero = [(0.0, self.at(0.0))].into_iter().chain(self.steps.iter().rev().copied());
        let rows = from_zero.map(|(threshold, c)| {
            let counted = [c.tp, c.wp, c.fp, c.monitored, c.unmonitored].map(|n| json!(n));
            let rates = c.metrics(base_rate).into_iter().map(|rate| json!(rate.value));
            [json!(threshold)].into_iter().chain(counted).chain(rates).collect()
        });
        Detail { columns: counted.into_iter().chain(rates).collect(), rows: rows.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(counts: Counts) -> Vec<Option<f64>> {
        let rounded = |metric: Metric| metric.value.map(|value| (value * 1e6).round() / 1e6);
        counts.metrics(10.0).into_iter().map(rounded).collect()
    }

    #[test]
    fn rates_follow_their_definitions() {
        let counts = Counts { monitored: 100, unmonitored: 1000, tp: 80, wp: 5, fp: 10 };
        assert_eq!(values(counts), [0.85, 0.8, 0.01, 0.894737, 0.888889, 0.842105].map(Some));
    }

    #[test]
    fn a_rate_of_nothing_is_undefined() {
        let silent = Counts { monitored: 10, unmonitored: 10, ..Counts::default() };
        assert_eq!(values(silent), [Some(0.0), Some(0.0), Some(0.0), None, None, None]);
        let closed = Counts { monitored: 10, tp: 5, ..Counts::default() };
        assert_eq!(values(closed), [Some(0.5), Some(0.5), None, None, None, None]);
    }
}
