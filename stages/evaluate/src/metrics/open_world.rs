//! `metrics.open-world`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Class, Detail, Metric, Metrics, Prediction, Predictions, Role};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::json;

use super::confusion;

/// How well an attack finds visits to monitored sites among those to other pages: its rates at one
/// threshold, and at every other in `curve.csv`.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OpenWorld {
    /// The attack's answers.
    predictions: Input<Predictions>,
    /// A monitored site with a lower probability than this is answered as unmonitored. It has no
    /// effect on a model that only decides, such as an SVM.
    #[serde_inline_default(0.5)]
    #[schemars(range(min = 0, max = 1))]
    threshold: f64,
    /// Wang's r, for `r_precision`: the unmonitored visits to expect for each monitored one.
    #[serde_inline_default(10.0)]
    #[schemars(range(min = 0))]
    base_rate: f64,
    /// Also gives the rates at the lowest threshold whose FPR on the validation rows is at most this.
    #[schemars(range(min = 0, max = 1))]
    target_fpr: Option<f64>,
}

impl Stage for OpenWorld {
    const KIND: &str = "metrics.open-world";
    type Output = Metrics;

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.predictions.open()?;
        let curve = Curve::new(&predictions, predictions.of(Role::Test));
        // In 32 bits, or a probability of 0.7 would fall short of a threshold of 0.7.
        let threshold = self.threshold as f32;
        let counts = curve.at(threshold);
        if counts.unmonitored == 0 {
            job.warn("no unmonitored page was tested, so FPR and precision are undefined".into());
        }
        let mut metrics =
            Metrics { metrics: counts.metrics(self.base_rate), ..predictions.findings.clone() };
        if let Some(target) = self.target_fpr {
            at_target(&predictions, target, &mut metrics, job)?;
        }
        metrics.metrics.extend(predictions.findings.metrics.clone());
        metrics.details.insert("curve".to_owned(), curve.detail(self.base_rate));
        const UNMONITORED: &Class = &None;
        confusion::add(&mut metrics, &predictions, |prediction| {
            let alarm = alarm(&predictions, prediction).filter(|(_, sure)| *sure >= threshold);
            Some(alarm.map_or(UNMONITORED, |(site, _)| site))
        });
        metrics.write(job)
    }
}

/// The monitored site that was answered, if any was, and how sure the model is of it.
fn alarm<'a>(predictions: &'a Predictions, prediction: &Prediction) -> Option<(&'a Class, f32)> {
    let site = predictions.answered(prediction).filter(|class| class.is_some())?;
    Some((site, prediction.answer.probability(prediction.answer.class()?)))
}

/// Each problem has its own threshold, since one fold validates on rows that another tests on.
fn at_target(
    predictions: &Predictions,
    target: f64,
    metrics: &mut Metrics,
    job: &Job,
) -> Result<()> {
    let mut validation = predictions.of(Role::Validation).into_group_map_by(|p| p.problem);
    let (mut sum, mut fewest) = (Counts::default(), u64::MAX);
    for (problem, tested) in &predictions.of(Role::Test).chunk_by(|p| p.problem) {
        let validated = Curve::new(predictions, validation.remove(&problem).into_iter().flatten());
        fewest = fewest.min(validated.none.unmonitored);
        ensure!(
            fewest > 0,
            "`target_fpr` needs answers for unmonitored validation rows; a `learn.*` stage gives \
             them with `validate = true`"
        );
        let threshold = validated.lowest_threshold(target);
        metrics.add_rows(
            "thresholds",
            &["problem", "threshold"],
            [vec![json!(problem), json!(threshold)]],
        );
        sum += Curve::new(predictions, tested).at(threshold);
    }
    if target > 0.0 && (fewest as f64) < 1.0 / target {
        job.warn(format!("{fewest} unmonitored validation rows cannot show an FPR of {target}"));
    }
    let Counts { monitored, unmonitored, tp, wp, fp } = sum;
    metrics.metrics.extend([
        Metric::rate("two_tpr_at_target", "Two-TPR at target", tp + wp, monitored),
        Metric::rate("multi_tpr_at_target", "Multi-TPR at target", tp, monitored).headline(),
        Metric::rate("fpr_at_target", "FPR at target", fp, unmonitored).headline(),
    ]);
    Ok(())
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

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.monitored += other.monitored;
        self.unmonitored += other.unmonitored;
        self.tp += other.tp;
        self.wp += other.wp;
        self.fp += other.fp;
    }
}

impl Counts {
    /// Each one's name, label and value, and the counts that it is the ratio of.
    fn rates(self, base_rate: f64) -> [Rate; 6] {
        let Self { monitored, unmonitored, tp, wp, fp } = self;
        let rate = |name, label, hits, total| {
            (name, label, hits as f64 / total as f64, Some((hits, total)))
        };
        // With no page that could be a false positive, a precision of 1 would mean nothing.
        let precision = |name, label, hits| match unmonitored {
            0 => (name, label, f64::NAN, None),
            _ => rate(name, label, hits, hits + fp),
        };
        let false_alarms = base_rate * fp as f64 / unmonitored as f64 * monitored as f64;
        [
            rate("two_tpr", "Two-TPR", tp + wp, monitored),
            rate("multi_tpr", "Multi-TPR", tp, monitored),
            rate("fpr", "FPR", fp, unmonitored),
            precision("precision", "Precision", tp + wp),
            precision("multi_precision", "Multi-precision", tp),
            ("r_precision", "r-precision", tp as f64 / ((tp + wp) as f64 + false_alarms), None),
        ]
    }

    fn metrics(self, base_rate: f64) -> Vec<Metric> {
        let metric = |(name, label, value, counts): Rate| Metric {
            counts,
            headline: matches!(name, "multi_tpr" | "fpr"),
            ..Metric::new(name, label, value)
        };
        self.rates(base_rate).map(metric).into()
    }
}

type Rate = (&'static str, &'static str, f64, Option<(u64, u64)>);

/// The counts at each threshold where they change, the highest first.
struct Curve {
    /// Above every such threshold.
    none: Counts,
    steps: Vec<(f32, Counts)>,
}

impl Curve {
    fn new<'a>(predictions: &Predictions, rows: impl Iterator<Item = Prediction<'a>>) -> Self {
        let (mut none, mut alarms) = (Counts::default(), Vec::new());
        for prediction in rows {
            let truth = &prediction.sample.class;
            none.monitored += u64::from(truth.is_some());
            none.unmonitored += u64::from(truth.is_none());
            if let Some((site, sure)) = alarm(predictions, &prediction) {
                alarms.push((sure, truth.is_some().then(|| truth == site)));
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

    /// Just above the step at which the FPR would pass `target`.
    fn lowest_threshold(&self, target: f64) -> f32 {
        let passes = |counts: &Counts| counts.fp as f64 / counts.unmonitored as f64 > target;
        self.steps.iter().find(|(_, counts)| passes(counts)).map_or(0.0, |(step, _)| step.next_up())
    }

    fn detail(&self, base_rate: f64) -> Detail {
        let counted = ["threshold", "tp", "wp", "fp", "monitored", "unmonitored"].map(String::from);
        let rates = self.none.metrics(base_rate).into_iter().map(|rate| rate.name);
        let from_zero = [(0.0, self.at(0.0))].into_iter().chain(self.steps.iter().rev().copied());
        let rows = from_zero.map(|(threshold, c)| {
            let counted = [c.tp, c.wp, c.fp, c.monitored, c.unmonitored].map(|n| json!(n));
            let rates = c.rates(base_rate).map(|(_, _, value, _)| json!(value));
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
    fn a_target_admits_as_many_false_positives_as_it_can() {
        let none = Counts { unmonitored: 100, ..Counts::default() };
        let steps =
            [(0.9, 0), (0.8, 1), (0.6, 2), (0.5, 5)].map(|(at, fp)| (at, Counts { fp, ..none }));
        let curve = Curve { none, steps: steps.into() };
        let admitted = [0.0, 0.01, 0.04, 0.05].map(|fpr| curve.at(curve.lowest_threshold(fpr)).fp);
        assert_eq!(admitted, [0, 1, 2, 5]);
    }

    #[test]
    fn a_rate_of_nothing_is_undefined() {
        let silent = Counts { monitored: 10, unmonitored: 10, ..Counts::default() };
        assert_eq!(values(silent), [Some(0.0), Some(0.0), Some(0.0), None, None, None]);
        let closed = Counts { monitored: 10, tp: 5, ..Counts::default() };
        assert_eq!(values(closed), [Some(0.5), Some(0.5), None, None, None, None]);
    }
}
