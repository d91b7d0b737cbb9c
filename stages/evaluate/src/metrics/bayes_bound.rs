//! `metrics.bayes-bound`.

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use pipe_data::{Features, Metric, Metrics, Sample, Samples, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nearest::misses;

/// What no attack can do better than, among equally likely classes. Unmonitored pages are left out.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BayesBound {
    /// Gives Cherubin's `error_bound`, from the leave-one-out error of the nearest neighbour. It is
    /// asymptotic, and holds only for attacks on these features.
    features: Option<Input<Features>>,
    /// Gives `best_accuracy`: that of knowing each trace's commonest site. It says something only of a
    /// constant-rate defense, which makes many traces the same.
    traces: Option<Input<Traces>>,
}

impl Stage for BayesBound {
    const KIND: &str = "metrics.bayes-bound";
    type Output = Metrics;

    fn settle(&mut self) -> Result<(), Invalid> {
        let any = self.features.is_some() || self.traces.is_some();
        Invalid::unless(any, "features", "give `features` or `traces`")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut metrics = Metrics::new(false);
        if let Some(features) = self.features.as_ref().map(Input::open).transpose()? {
            let (classes, rows) = weighed(&features.samples)?;
            let misses =
                misses(&features, &Vec::from_iter(rows.iter().map(|own| (own.row, own.class))));
            let error = izip!(&rows, misses).map(|(own, miss)| own.weight * miss).sum();
            let (bound, guessing) = bound(error, classes);
            metrics.synthetic |= features.samples.synthetic;
            metrics.metrics.extend([
                Metric::new("error_bound", "Error bound", bound).headline(),
                Metric::new("nearest_error", "Nearest neighbour's error", error),
                Metric::new("epsilon", "Bound over guessing", bound / guessing),
            ]);
        }
        if let Some(traces) = self.traces.as_ref().map(Input::open).transpose()? {
            let (_, rows) = weighed(&traces.samples)?;
            let signed = rows.par_iter().map(|own| {
                ((Sample::of_trace("", None, &traces.cells(own.row)).id, own.class), own.weight)
            });
            let joint = signed.collect::<Vec<_>>().into_iter().into_grouping_map().sum();
            let best = joint
                .into_iter()
                .map(|((signature, _), weight)| (signature, weight))
                .into_grouping_map()
                .reduce(|a, _, b| a.max(b));
            let accuracy = best.into_values().sorted_by(f64::total_cmp).sum::<f64>().min(1.0);
            metrics.synthetic |= traces.samples.synthetic;
            metrics
                .metrics
                .push(Metric::new("best_accuracy", "Best accuracy", accuracy).headline());
        }
        metrics.write(job)
    }
}

/// A monitored sample, with its chance under a uniform prior.
struct Weighed {
    row: usize,
    class: usize,
    weight: f64,
}

fn weighed(samples: &Samples) -> Result<(usize, Vec<Weighed>)> {
    let (sites, _) = samples.by_site();
    ensure!(sites.len() > 1, "it needs at least two classes");
    let rows = sites.values().enumerate().flat_map(|(class, rows)| {
        let weight = 1.0 / (sites.len() * rows.len()) as f64;
        rows.iter().map(move |&row| Weighed { row, class, weight })
    });
    Ok((sites.len(), rows.collect()))
}

/// The bound, and the error of guessing.
fn bound(error: f64, classes: usize) -> (f64, f64) {
    let guessing = (classes - 1) as f64 / classes as f64;
    (guessing * (1.0 - (1.0 - error.min(guessing) / guessing).sqrt()), guessing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_about_half_a_small_error_and_at_most_guessing() {
        assert!((bound(0.1, 100).0 - 0.05133).abs() < 1e-5);
        assert_eq!(bound(1.0, 4), (0.75, 0.75));
    }
}
