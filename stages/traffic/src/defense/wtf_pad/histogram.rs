//! Adaptive padding's histograms of the time until the next cell.

use pipe_data::{NANOS_PER_SECOND, Rng, normal};
use rand::RngExt;

/// Each finite bin is twice as wide as the one below. The bin after them stands for infinity.
const FINITE_BINS: usize = 30;
const LONGEST_NS: i64 = 10 * NANOS_PER_SECOND;
const DRAWS: usize = 10_000;

/// Tokens in bins. Sampling looks at them, and the gaps that then occur use them up.
#[derive(Clone, Debug)]
pub struct Histogram {
    full: [u32; FINITE_BINS + 1],
    tokens: [u32; FINITE_BINS + 1],
    total: u32,
}

impl Histogram {
    /// The positive draws of a normal distribution in seconds, and one token of infinity for each
    /// `per_infinity` of them.
    pub fn normal(mean: f64, deviation: f64, per_infinity: u32, rng: &mut Rng) -> Self {
        let mut tokens = [0; FINITE_BINS + 1];
        for _ in 0..DRAWS {
            let seconds = normal(rng, mean, deviation);
            if seconds > 0.0 {
                tokens[bin((seconds * NANOS_PER_SECOND as f64) as i64)] += 1;
            }
        }
        tokens[FINITE_BINS] = tokens.iter().sum::<u32>().div_ceil(per_infinity);
        Self::of(tokens)
    }

    fn of(tokens: [u32; FINITE_BINS + 1]) -> Self {
        let total = tokens.iter().sum();
        Self { full: tokens, tokens, total }
    }

    /// A time from a random token's bin, or `None` for infinity. Never 0.
    pub fn sample(&self, rng: &mut Rng) -> Option<i64> {
        let mut token = rng.random_range(0..self.total);
        // From the top, where most tokens are.
        let mut bin = FINITE_BINS;
        while token >= self.tokens[bin] {
            token -= self.tokens[bin];
            bin -= 1;
        }
        let lower = bin.checked_sub(1).map_or(1, upper_edge);
        (bin < FINITE_BINS).then(|| rng.random_range(lower..upper_edge(bin)))
    }

    /// Takes a token from the gap's bin, or else the nearest below, or else the lowest.
    pub fn remove(&mut self, gap_ns: i64) {
        let (own, held) = (bin(gap_ns), |&tokens: &u32| tokens > 0);
        let below = self.tokens[..=own].iter().rposition(held);
        let bin = below.or_else(|| self.tokens.iter().position(held));
        self.tokens[bin.expect("an empty histogram is refilled at once")] -= 1;
        self.total -= 1;
        if self.total == 0 {
            *self = Self::of(self.full);
        }
    }
}

fn upper_edge(bin: usize) -> i64 {
    LONGEST_NS >> (FINITE_BINS - 1).saturating_sub(bin)
}

fn bin(gap_ns: i64) -> usize {
    let above = (0..FINITE_BINS).rev().find(|&bin| upper_edge(bin) <= gap_ns);
    above.map_or(0, |bin| bin + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notation::rng;

    fn with_one_token_in(bins: &[usize]) -> Histogram {
        Histogram::of(std::array::from_fn(|bin| bins.contains(&bin).into()))
    }

    #[test]
    fn bins_halve_from_ten_seconds_down() {
        let bins = [0, 17, 19, LONGEST_NS / 2 - 1, LONGEST_NS / 2, LONGEST_NS + 1].map(bin);
        assert_eq!(bins, [0, 0, 1, 28, 29, 30]);
    }

    #[test]
    fn a_token_comes_from_below_then_from_above_and_the_last_refills() {
        let mut histogram = with_one_token_in(&[3, 5, 20, 25]);
        let gap = upper_edge(10);
        for left in [&[3, 20, 25][..], &[20, 25], &[25], &[3, 5, 20, 25]] {
            histogram.remove(gap);
            assert_eq!(histogram.tokens, with_one_token_in(left).tokens);
        }
    }

    #[test]
    fn samples_follow_the_tokens() {
        let (histogram, mut rng) = (with_one_token_in(&[28, 30]), rng(1));
        let finite: Vec<_> = (0..1000).filter_map(|_| histogram.sample(&mut rng)).collect();
        assert!((450..550).contains(&finite.len()));
        assert!(finite.iter().all(|ns| (LONGEST_NS / 4..LONGEST_NS / 2).contains(ns)));
    }
}
