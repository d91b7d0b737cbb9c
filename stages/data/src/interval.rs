//! Confidence intervals for rates. Every interval is at 95%, and is given as `[low, high]`.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The normal distribution's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

/// Wilson's interval for a rate of independent trials, or `None` if there were none.
pub fn wilson(hits: f64, total: f64) -> Option<[f64; 2]> {
    // The upper end for the hits mirrors the lower end for the misses.
    let low = |hits: f64| {
        let spread = Z * (hits * (total - hits) / total + Z * Z / 4.0).sqrt();
        ((hits + Z * Z / 2.0 - spread) / (total + Z * Z)).max(0.0)
    };
    (total > 0.0).then(|| [low(hits), 1.0 - low(total - hits)])
}

/// The 97.5th percentile of Student's distribution, for the mean of `count` values.
pub fn student(count: usize) -> Option<f64> {
    StudentsT::new(0.0, 1.0, count as f64 - 1.0).ok().map(|t| t.inverse_cdf(0.975))
}

/// What one group of dependent trials adds to a rate. A group is a user, or a trace that was tested
/// several times.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// What the group adds to the rate's numerator.
    pub hits: f64,
    /// What the group adds to the rate's denominator.
    pub total: f64,
}

/// The precision of a rate that is not a count of independent trials.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Uncertainty {
    /// How many independent samples the rate rests on, such as users.
    pub samples: u64,
    /// The confidence interval, or `None` if there is only one sample.
    pub interval: Option<[f64; 2]>,
}

impl Uncertainty {
    /// The uncertainty of the rate that pools `shares`, each of which is an independent group of
    /// trials. `trials` is the number of trials in all groups.
    ///
    /// The jackknife leaves out each group in turn, which gives the ratio's variance.
    pub fn over_groups(shares: impl IntoIterator<Item = Share>, trials: u64) -> Self {
        let shares = Vec::from_iter(shares.into_iter().filter(|share| share.total > 0.0));
        let groups = shares.len() as f64;
        let hits: f64 = shares.iter().map(|share| share.hits).sum();
        let total: f64 = shares.iter().map(|share| share.total).sum();
        let rate = (hits / total).clamp(0.0, 1.0);
        let rates_without_one =
            shares.iter().map(|share| (hits - share.hits) / (total - share.total));
        let mean = rates_without_one.clone().sum::<f64>() / groups;
        let squares: f64 = rates_without_one.map(|rate| (rate - mean).powi(2)).sum();
        let variance = squares * (groups - 1.0) / groups;
        Self::with_variance(rate, variance, shares.len(), trials)
    }

    /// The uncertainty of a `rate` whose `variance` was estimated from so many independent `groups`
    /// of dependent `trials`.
    ///
    /// The interval is Wilson's for as many independent trials as would have that variance, widened
    /// for few groups by Student's t (Korn and Graubard, 1998). Where every trial came out alike,
    /// nothing shows how much a group's trials hang together, and each group counts as one.
    pub fn with_variance(rate: f64, variance: f64, groups: usize, trials: u64) -> Self {
        let interval = student(groups).and_then(|t| {
            let variance_of_one_trial = rate * (1.0 - rate);
            let effective_trials = if variance_of_one_trial == 0.0 {
                groups as f64
            } else {
                (variance_of_one_trial / variance * (Z / t).powi(2)).min(trials as f64)
            };
            wilson(rate * effective_trials, effective_trials)
        });
        Self { samples: groups as u64, interval }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::{Rng, normal};

    /// The expected values are SciPy's.
    #[test]
    fn a_rate_of_zero_still_has_an_upper_end() {
        let rounded = |hits, total| wilson(hits, total).map(|ends| ends.map(|e| (e * 1e6).round()));
        assert_eq!(rounded(80.0, 100.0), Some([711_171.0, 866_633.0]));
        assert_eq!(rounded(0.0, 900.0), Some([0.0, 4250.0]));
        assert_eq!(rounded(0.0, 0.0), None);
    }

    /// Users differ in their rates, whose mean is 1/3, and some send far more queries than others.
    #[test]
    fn an_interval_over_users_covers_the_truth_95_times_in_100() {
        let rng = &mut Rng::seed_from_u64(1);
        for users in [10, 60] {
            let (mut covered, mut covered_by_wilson) = (0, 0);
            for _ in 0..1000 {
                let shares = Vec::from_iter((0..users).map(|_| {
                    let rate = rng.random::<f64>().powi(2);
                    let total = (30.0 * normal(rng, 0.0, 0.8).exp()).ceil();
                    let hits = (0..total as usize).filter(|_| rng.random_bool(rate)).count();
                    Share { hits: hits as f64, total }
                }));
                let hits: f64 = shares.iter().map(|share| share.hits).sum();
                let total: f64 = shares.iter().map(|share| share.total).sum();
                let covers =
                    |[low, high]: [f64; 2]| usize::from((low..high).contains(&(1.0 / 3.0)));
                covered += covers(Uncertainty::over_groups(shares, total as u64).interval.unwrap());
                covered_by_wilson += covers(wilson(hits, total).unwrap());
            }
            assert!((925..=975).contains(&covered), "{covered} for {users} users");
            assert!(covered_by_wilson < 500, "{covered_by_wilson}");
        }
    }

    #[test]
    fn one_user_gives_no_interval() {
        let one = Uncertainty::over_groups([Share { hits: 3.0, total: 500.0 }], 500);
        assert_eq!((one.samples, one.interval), (1, None));
    }
}
