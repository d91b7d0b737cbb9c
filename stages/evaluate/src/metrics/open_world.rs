//! `metrics.open-world`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{
    Class, Metric, Metrics, PROBABILITIES, PredictionRow, Predictions, Role, THRESHOLD,
    Uncertainty, Unit,
};
use pipe_engine::{Input, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::json;

use super::confusion;
use super::curve::{
    Alarm, Curve, FPR, MULTI_PRECISION, MULTI_TPR, OpenWorldCounts, PRECISION, Rate, TWO_TPR, WPR,
    r_precision,
};
use super::part::MeasuredPart;
use super::tallies::{Tallies, ensure_scorable};
use crate::hints::WITHOUT_PROBABILITIES;

/// Measures how well an attack finds visits to monitored sites among those to other pages. It gives
/// the rates of the attack's own decisions or at one threshold, and those at every other threshold
/// in `curve.csv`.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OpenWorld {
    /// The attack's predictions.
    predictions: Input<Predictions>,
    /// A monitored site with a lower probability than this counts as unmonitored. At 0 the
    /// model's own decision stands. Var-CNN's authors use 0.5.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1))]
    threshold: f64,
    /// Wang's r, for `r_precision`: the unmonitored visits to expect for each monitored one.
    #[serde_inline_default(10.0)]
    #[schemars(range(min = 0))]
    base_rate: f64,
    /// If given, the stage also reports the rates at the lowest threshold whose FPR on the
    /// validation rows is at most this.
    #[schemars(range(min = 0, max = 1))]
    target_fpr: Option<f64>,
    #[serde(flatten)]
    part: MeasuredPart,
}

impl Stage for OpenWorld {
    const KIND: &str = "metrics.open-world";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        StageProperties {
            request: self.has_threshold().then_some(PROBABILITIES),
            ..self.part.properties::<Self>()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.part.open(&self.predictions, job)?;
        ensure_scorable(&predictions, job)?;
        ensure!(
            !self.has_threshold() || predictions.have_probabilities(),
            "`threshold` and `target_fpr` need probabilities, and `predictions` has none; \
             {WITHOUT_PROBABILITIES}"
        );
        let curve = Curve::new(&predictions, predictions.scored());
        let has_unmonitored = curve.without_alarms.unmonitored > 0;
        if !has_unmonitored {
            job.warn("no unmonitored page was tested, so FPR and precision are undefined".into());
        }
        // The threshold has 32 bits like the probabilities, or 0.7 would fall short of 0.7. Without
        // one, even an alarm with a negative margin stands.
        let threshold = if self.threshold > 0.0 { self.threshold as f32 } else { f32::MIN };
        let tallies = tally(&predictions, |_| threshold);
        let mut metrics = Metrics {
            metrics: self.rates(&tallies, has_unmonitored),
            ..predictions.findings.clone()
        };
        if let Some(target_fpr) = self.target_fpr {
            add_rates_at_target(&predictions, target_fpr, &mut metrics, job)?;
        }
        metrics.metrics.extend(predictions.findings.metrics.clone());
        metrics.details.insert("curve".to_owned(), curve.to_table(self.base_rate));
        const UNMONITORED: &Class = &None;
        confusion::add_tables(&mut metrics, &predictions, |row| {
            Some(alarm_at(threshold, &predictions, row).unwrap_or(UNMONITORED))
        });
        self.part.write(metrics, &predictions.findings, job)
    }
}

impl OpenWorld {
    fn has_threshold(&self) -> bool {
        self.threshold > 0.0 || self.target_fpr.is_some()
    }

    fn rates(&self, tallies: &Tallies<OpenWorldCounts>, has_unmonitored: bool) -> Vec<Metric> {
        let measure = |rate: Rate| {
            if rate.needs_unmonitored && !has_unmonitored {
                return Metric::new(rate.name, rate.label, f64::NAN);
            }
            tallies.rate(rate.name, rate.label, rate.ratio)
        };
        let (tpr, fpr) = (measure(MULTI_TPR), measure(FPR));
        let r_precision = r_precision_metric(&tpr, &measure(WPR), &fpr, self.base_rate);
        let threshold = Metric {
            unit: Unit::Setting,
            headline: self.threshold > 0.0,
            ..Metric::new(THRESHOLD, "Threshold", self.threshold)
        };
        vec![
            measure(TWO_TPR),
            tpr.headline(),
            fpr.headline(),
            measure(PRECISION),
            measure(MULTI_PRECISION),
            r_precision,
            threshold,
        ]
    }
}

/// The monitored site that is predicted for `row` with at least this confidence, if any is.
fn alarm_at<'a>(
    threshold: f32,
    predictions: &'a Predictions,
    row: &PredictionRow,
) -> Option<&'a Class> {
    let alarm = Alarm::of(predictions, row)?;
    (alarm.confidence >= threshold).then_some(alarm.site)
}

/// Counts the outcomes of the test rows. `threshold` gives the threshold of each problem.
fn tally(
    predictions: &Predictions,
    threshold: impl Fn(u32) -> f32,
) -> Tallies<'_, OpenWorldCounts> {
    Tallies::of(predictions, |counts: &mut OpenWorldCounts, row| {
        let truth = &row.sample.class;
        counts.add_visit(truth);
        if let Some(site) = alarm_at(threshold(row.problem), predictions, row) {
            counts.add_alarm(truth, site);
        }
    })
}

/// The r-precision of these rates of true, wrong and false positives, with its uncertainty.
///
/// For the interval, each rate in turn is moved to the ends of its own interval, and the three
/// shifts in each direction are added in quadrature (Zou and Donner's MOVER). So no false positive
/// among a few pages still leaves room for many among all.
fn r_precision_metric(tpr: &Metric, wpr: &Metric, fpr: &Metric, base_rate: f64) -> Metric {
    let rates = [tpr, wpr, fpr].map(|rate| rate.value.unwrap_or(f64::NAN));
    let r_precision_at = |[tpr, wpr, fpr]: [f64; 3]| r_precision(tpr, wpr, fpr, base_rate);
    let metric = Metric::new("r_precision", "r-precision", r_precision_at(rates));
    let (Some(value), Some(tpr), Some(wpr), Some(fpr)) =
        (metric.value, tpr.precision(), wpr.precision(), fpr.precision())
    else {
        return metric;
    };
    let interval = || {
        let (mut down, mut up) = (0f64, 0f64);
        for (position, uncertainty) in [tpr, wpr, fpr].iter().enumerate() {
            for end in uncertainty.interval? {
                let mut moved_rates = rates;
                moved_rates[position] = end;
                let shift = r_precision_at(moved_rates) - value;
                if shift < 0.0 {
                    down = down.hypot(shift);
                } else if shift > 0.0 {
                    up = up.hypot(shift);
                }
            }
        }
        Some([(value - down).max(0.0), (value + up).min(1.0)])
    };
    // One unmonitored page weighs as much as `base_rate` monitored ones.
    let samples = tpr.samples.min((fpr.samples as f64 / base_rate) as u64);
    metric.with_uncertainty(Uncertainty { samples, interval: interval() })
}

/// Adds the test rows' rates at the lowest threshold that meets `target_fpr` on the validation
/// rows. Each problem has its own threshold, since one fold validates on rows that another tests
/// on.
fn add_rates_at_target(
    predictions: &Predictions,
    target_fpr: f64,
    metrics: &mut Metrics,
    job: &Job,
) -> Result<()> {
    let mut validation_rows = predictions.of(Role::Validation).into_group_map_by(|row| row.problem);
    let mut thresholds = BTreeMap::new();
    let mut min_unmonitored = u64::MAX;
    for problem in predictions.measured().map(|row| row.problem).dedup() {
        let rows = validation_rows.remove(&problem).unwrap_or_default();
        let curve = Curve::new(predictions, rows.into_iter());
        min_unmonitored = min_unmonitored.min(curve.without_alarms.unmonitored);
        ensure!(
            min_unmonitored > 0,
            "`target_fpr` needs answers for unmonitored validation rows; a `learn.*` stage gives \
             them with `validate = true`"
        );
        thresholds.insert(problem, curve.lowest_threshold(target_fpr));
    }
    if target_fpr > 0.0 && (min_unmonitored as f64) < 1.0 / target_fpr {
        job.warn(format!(
            "{min_unmonitored} unmonitored validation rows cannot show an FPR of {target_fpr}"
        ));
    }
    let rows = thresholds.iter().map(|(problem, threshold)| vec![json!(problem), json!(threshold)]);
    metrics.add_rows("thresholds", &["problem", "threshold"], rows);

    let tallies = tally(predictions, |problem| thresholds[&problem]);
    let measure = |Rate { name, label, ratio, .. }| {
        tallies.rate(&format!("{name}_at_target"), &format!("{label} at target"), ratio)
    };
    metrics.metrics.extend([
        measure(TWO_TPR),
        measure(MULTI_TPR).headline(),
        measure(FPR).headline(),
    ]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use pipe_data::Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The uncertainty of the r-precision at a base rate of 10, given so many true, wrong and false
    /// positives among 100 monitored visits and 200 others.
    fn uncertainty(tp: u64, wp: u64, fp: u64) -> Uncertainty {
        let rate = |hits, total| Metric::rate("", "", hits, total);
        let metric = r_precision_metric(&rate(tp, 100), &rate(wp, 100), &rate(fp, 200), 10.0);
        metric.uncertainty.unwrap()
    }

    #[test]
    fn no_false_positive_in_200_pages_is_far_from_a_sure_precision() {
        let Uncertainty { samples, interval } = uncertainty(80, 0, 0);
        let [low, high] = interval.unwrap();
        assert!(samples == 20 && (low - 0.804).abs() < 1e-3 && high == 1.0, "{low}");
    }

    #[test]
    fn the_interval_of_r_precision_covers_the_truth_95_times_in_100() {
        let rng = &mut Rng::seed_from_u64(1);
        let truth = r_precision(0.7, 0.1, 0.02, 10.0);
        let covers = |_: &i32| {
            let draws = Vec::from_iter((0..100).map(|_| rng.random::<f64>()));
            let tp = draws.iter().filter(|&&draw| draw < 0.7).count() as u64;
            let wp = draws.iter().filter(|&&draw| draw > 0.9).count() as u64;
            let fp = (0..200).filter(|_| rng.random_bool(0.02)).count() as u64;
            let [low, high] = uncertainty(tp, wp, fp).interval.unwrap();
            (low..high).contains(&truth)
        };
        let covered = (0..2000).filter(covers).count();
        assert!((1850..=1950).contains(&covered), "{covered}");
    }
}
