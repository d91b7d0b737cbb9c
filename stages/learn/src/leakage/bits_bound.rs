//! `metrics.bits-bound`.
//!
//! For any probabilities q that do not depend on the test rows, the sites' entropy plus the mean of
//! log₂ q(true site) is at most the leakage (Barber and Agakov, 2003). The bound is loose where q
//! is too sure or not sure enough, and a loose bound makes a defense look safe. So q is also
//! recalibrated, on one half of the test rows for use on the other.

use anyhow::Result;
use itertools::{Itertools, iproduct, izip};
use pipe_data::{Metric, Metrics, PROBABILITIES, Predictions, Uncertainty};
use pipe_engine::{Input, Job, Stage, StageProperties};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::site_entropy;
use super::test_rows::{TestRow, TestSet, mean_of};
use crate::bayes_bound::guessing_error;

/// A recalibration raises the probabilities to one of these powers, and normalises them. Each power
/// is twice the one before, so that it is had by squaring.
const POWERS: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];

/// A recalibration then mixes in one of these shares of the uniform distribution, so that one
/// confident mistake does not cost infinitely many bits.
const UNIFORM_SHARES: [f64; 8] = [0.0001, 0.001, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9];

/// The recalibration that leaves the model's probabilities nearly as they are.
const PLAIN: Recalibration = Recalibration { power_index: 2, uniform_share: 0.01 };

/// Gives a lower bound on the bits that traces leak about their site, from any model's predictions.
/// A stronger attack may prove more. The bound is the highest of three: from the model's
/// probabilities, from those after recalibration, and Fano's from its accuracy. The sites are
/// equally likely, and unmonitored pages are left out.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BitsBound {
    /// The attack's predictions.
    predictions: Input<Predictions>,
}

impl Stage for BitsBound {
    const KIND: &str = "metrics.bits-bound";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        StageProperties { request: Some(PROBABILITIES), ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.predictions.open()?;
        let sets = TestSet::of_each_model(&predictions)?;
        let bounds = LowerBounds::mean_over(&sets);
        let loads = sets.iter().flat_map(|set| &set.rows).map(|row| row.group).unique().count();
        let highest = Metric::bits("lower_bound_bits", "Leaks at least", bounds.highest())
            .with_uncertainty(Uncertainty { samples: loads as u64, interval: None });
        let mut metrics = Metrics::new(predictions.samples.synthetic);
        metrics.metrics = vec![
            highest.headline(),
            Metric::bits("plain_bound_bits", "Bound from probabilities", bounds.plain),
            Metric::bits("recalibrated_bound_bits", "Bound, recalibrated", bounds.recalibrated),
            Metric::bits("fano_bound_bits", "Bound from accuracy", bounds.fano),
            site_entropy(mean_of(&sets, TestSet::entropy)),
        ];
        // The findings say whether a solver stopped short, which would loosen the bound.
        metrics.metrics.extend(predictions.findings.metrics.iter().cloned());
        metrics.write(job)
    }
}

/// Three lower bounds on the leakage, in bits. The first two are negative for misleading
/// probabilities.
pub struct LowerBounds {
    plain: f64,
    recalibrated: f64,
    fano: f64,
}

impl LowerBounds {
    /// The mean of each bound over the models of a split.
    pub fn mean_over(sets: &[TestSet]) -> Self {
        let bounds = sets.iter().map(Self::of).collect_vec();
        Self {
            plain: mean_of(&bounds, |bounds| bounds.plain),
            recalibrated: mean_of(&bounds, |bounds| bounds.recalibrated),
            fano: mean_of(&bounds, |bounds| bounds.fano),
        }
    }

    pub fn highest(&self) -> f64 {
        self.plain.max(self.recalibrated).max(self.fano)
    }

    fn of(set: &TestSet) -> Self {
        let of_true_sites: Vec<_> =
            set.rows.par_iter().map(|row| true_site_probabilities(set, row)).collect();
        // What the rows of each half add to the mean of log₂ q(true site).
        let log_likelihoods = |Recalibration { power_index, uniform_share }| {
            let mut by_half = [0.0; 2];
            for (row, by_power) in izip!(&set.rows, &of_true_sites) {
                let uniform = uniform_share / set.sites.len() as f64;
                let probability = (1.0 - uniform_share) * by_power[power_index] + uniform;
                by_half[usize::from(row.is_in_second_half)] += set.weight(row) * probability.log2();
            }
            by_half
        };
        let candidates = iproduct!(0..POWERS.len(), UNIFORM_SHARES)
            .map(|(power_index, uniform_share)| Recalibration { power_index, uniform_share })
            .collect_vec();
        let scores: Vec<_> = candidates.into_par_iter().map(log_likelihoods).collect();
        let best_for = |half: usize| {
            let best = scores.iter().max_by(|a, b| a[half].total_cmp(&b[half]));
            best.expect("there are candidates")
        };
        Self {
            plain: set.entropy() + log_likelihoods(PLAIN).iter().sum::<f64>(),
            recalibrated: set.entropy() + best_for(0)[1] + best_for(1)[0],
            fano: fano_bound(set.error(), set.sites.len()),
        }
    }
}

#[derive(Clone, Copy)]
struct Recalibration {
    /// The position of the power among [`POWERS`].
    power_index: usize,
    uniform_share: f64,
}

/// The probability of a row's true site among the sites of its set, at each of the [`POWERS`].
fn true_site_probabilities(set: &TestSet, row: &TestRow) -> [f64; POWERS.len()] {
    let raised = |class: usize| {
        let mut value = f64::from(row.prediction.probability(class).max(0.0)).sqrt().sqrt();
        POWERS.map(|_| {
            let at_this_power = value;
            value *= value;
            at_this_power
        })
    };
    let mut totals = [0.0; POWERS.len()];
    for site in &set.sites {
        izip!(&mut totals, raised(site.class)).for_each(|(total, value)| *total += value);
    }
    let of_true_site = raised(set.sites[row.site].class);
    // A model that gives no site any probability has guessed among them all.
    let guess = 1.0 / set.sites.len() as f64;
    std::array::from_fn(|i| if totals[i] > 0.0 { of_true_site[i] / totals[i] } else { guess })
}

/// Fano's bound: the least that must leak for any attack to have as small an `error`.
fn fano_bound(error: f64, site_count: usize) -> f64 {
    if error >= guessing_error(site_count) {
        return 0.0;
    }
    let term = |share: f64| if share > 0.0 { -share * share.log2() } else { 0.0 };
    let sites = site_count as f64;
    (sites.log2() - term(error) - term(1.0 - error) - error * (sites - 1.0).log2()).max(0.0)
}

#[cfg(test)]
mod tests {
    use pipe_data::{Prediction, Rng};
    use proptest::{prop_assert, proptest};
    use rand::{RngExt, SeedableRng};

    use super::super::test_rows::Site;
    use super::*;
    use crate::test_data::fixed_cases;

    /// A set of sites with these numbers of rows. `predict` gives the probabilities for a site.
    fn test_set(sizes: &[usize], mut predict: impl FnMut(usize) -> Vec<f32>) -> TestSet<'static> {
        let mut set = TestSet { sites: Vec::new(), rows: Vec::new() };
        for (site, &rows) in sizes.iter().enumerate() {
            set.sites.push(Site { name: "", class: site, rows });
            set.rows.extend((0..rows).map(|visit| TestRow {
                site,
                group: 0,
                is_in_second_half: visit % 2 == 1,
                prediction: Prediction::by_probabilities(predict(site)),
            }));
        }
        set
    }

    #[test]
    fn the_plain_bound_weighs_sites_equally_and_leaves_out_other_classes() {
        // Without the third class, the true sites have probabilities of 3/4 and 1/2.
        let set = test_set(&[2, 10], |site| vec![[0.3, 0.2][site], [0.1, 0.2][site], 0.6]);
        let expected = 1.0 + ((0.99f64 * 0.75 + 0.005).log2() - 1.0) / 2.0;
        assert!((LowerBounds::of(&set).plain - expected).abs() < 1e-6);
    }

    #[test]
    fn a_timid_model_that_is_always_right_proves_that_everything_leaks() {
        let timid = |site| (0..4).map(|class| if class == site { 0.4 } else { 0.2 }).collect();
        let LowerBounds { plain, recalibrated, fano } = LowerBounds::of(&test_set(&[6; 4], timid));
        assert!(plain < 0.7 && recalibrated > 1.98 && fano == 2.0, "{plain} {recalibrated} {fano}");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 32, ..fixed_cases() })]

        /// The trace names its site, or else a random one. Fano's inequality is then an equality.
        #[test]
        fn the_bound_finds_a_known_leakage_however_sure_the_model_is(
            seed: u64,
            noise in 0.05..1.0f64,
            confidence in 0.2..1.0f32,
        ) {
            let rng = &mut Rng::seed_from_u64(seed);
            let set = test_set(&[2000; 8], |site| {
                let named = if rng.random_bool(noise) { rng.random_range(0..8) } else { site };
                let mut probabilities = vec![(1.0 - confidence) / 7.0; 8];
                probabilities[named] = confidence;
                probabilities
            });
            let (right, other) = (1.0 - noise * 7.0 / 8.0, noise / 8.0);
            let leakage = 3.0 + right * right.log2() + 7.0 * other * other.log2();
            let bounds = LowerBounds::of(&set);
            prop_assert!((bounds.highest() - leakage).abs() < 0.06);
            prop_assert!(bounds.recalibrated > leakage - 0.15);
        }
    }
}
