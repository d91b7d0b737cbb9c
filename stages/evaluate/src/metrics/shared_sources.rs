//! The uncertainty of a rate over merged rows, which share page loads with each other.
//!
//! A load that is hard to recognise is hard in every trace that it was merged into, so those traces
//! are not independent. They cannot be put into independent groups either: each has several loads,
//! and through those nearly all of them hang together. So the variance is summed over every pair of
//! rows that share a load, as in multiway clustering (Cameron, Gelbach and Miller, 2011).

use indexmap::IndexMap;
use pipe_data::{Share, Uncertainty};
use rustc_hash::FxBuildHasher;

/// What the test rows that were made from the same loaded samples add to a rate.
pub struct SourcedShare<'a> {
    /// The ids of those samples.
    pub sources: &'a [&'a str],
    pub share: Share,
}

/// The uncertainty of the rate that pools `shares`, which hold so many `trials` in all.
pub fn uncertainty(mut shares: Vec<SourcedShare>, trials: u64) -> Uncertainty {
    shares.retain(|row| row.share.total > 0.0);
    let hits: f64 = shares.iter().map(|row| row.share.hits).sum();
    let total: f64 = shares.iter().map(|row| row.share.total).sum();
    let rate = (hits / total).clamp(0.0, 1.0);

    // The square of the sum of a source's residuals holds the product of each pair of its rows. It
    // holds each row's own square too, which is thus counted once for each of the row's sources.
    let mut residual_sums = IndexMap::<&str, f64, FxBuildHasher>::default();
    let (mut row_squares, mut repeated_squares) = (0.0, 0.0);
    for SourcedShare { sources, share } in &shares {
        let residual = share.hits - rate * share.total;
        for source in *sources {
            *residual_sums.entry(source).or_default() += residual;
        }
        row_squares += residual.powi(2);
        repeated_squares += (sources.len() - 1) as f64 * residual.powi(2);
    }
    let source_squares: f64 = residual_sums.values().map(|sum| sum.powi(2)).sum();
    // By chance the pairs can add up to less than nothing, but sharing a load never adds precision.
    let squares = (source_squares - repeated_squares).max(row_squares);
    let groups = shares.len().min(residual_sums.len());
    let variance = squares / total.powi(2) * groups as f64 / (groups as f64 - 1.0);
    Uncertainty::with_variance(rate, variance, groups, trials)
}

#[cfg(test)]
mod tests {
    use pipe_data::Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Each of 100 loads is recognised either always or never, and 500 rows have two of them each.
    #[test]
    fn the_interval_covers_the_truth_where_grouping_by_the_first_source_does_not() {
        let rng = &mut Rng::seed_from_u64(1);
        let ids = Vec::from_iter((0..100).map(|load| load.to_string()));
        let (mut covered, mut covered_by_first_source) = (0, 0);
        for _ in 0..400 {
            let is_recognised = Vec::from_iter(ids.iter().map(|_| rng.random_bool(0.7)));
            let mut rows = Vec::new();
            let mut by_first_source = vec![Share::default(); ids.len()];
            for _ in 0..500 {
                let first = rng.random_range(0..100);
                let loads = [first, (first + rng.random_range(1..100)) % 100];
                let hits = loads.iter().filter(|&&load| is_recognised[load]).count() as f64;
                rows.push((loads.map(|load| ids[load].as_str()), Share { hits, total: 2.0 }));
                by_first_source[first].hits += hits;
                by_first_source[first].total += 2.0;
            }
            let covers = |uncertainty: Uncertainty| {
                let [low, high] = uncertainty.interval.unwrap();
                usize::from((low..high).contains(&0.7))
            };
            let shares =
                rows.iter().map(|(sources, share)| SourcedShare { sources, share: *share });
            covered += covers(uncertainty(shares.collect(), 1000));
            covered_by_first_source += covers(Uncertainty::over_groups(by_first_source, 1000));
        }
        assert!((368..=392).contains(&covered), "{covered}");
        assert!(covered_by_first_source < 340, "{covered_by_first_source}");
    }
}
