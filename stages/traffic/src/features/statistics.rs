//! The statistics that both k-FP's and WeFDE's features are made of. That of no values is 0.

use itertools::Itertools;
use pipe_data::{Cell, Direction, quantile};

/// Statistics of the gaps between a flow's cells, in seconds.
#[derive(Clone, Copy)]
pub struct GapStatistics {
    pub max: f64,
    pub moments: Moments,
    pub upper_quartile: f64,
}

impl GapStatistics {
    pub fn of(times: &[f64]) -> Self {
        let mut gaps = times.windows(2).map(|pair| pair[1] - pair[0]).collect_vec();
        Self {
            max: max_or_zero(&gaps),
            moments: Moments::of(&gaps),
            upper_quartile: select_quantile(&mut gaps, 0.75),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Moments {
    pub mean: f64,
    /// The standard deviation that divides by N.
    pub deviation: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
        let count = values.len().max(1) as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self { mean, deviation: (squares / count).sqrt() }
    }
}

pub fn count_outgoing(cells: &[Cell]) -> usize {
    cells.iter().filter(|cell| cell.direction == Direction::Out).count()
}

pub fn max_or_zero(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// The [`quantile`] of unsorted `values`, or 0 if there are none. It puts only the two values that
/// the quantile lies between in their sorted places.
pub fn select_quantile(values: &mut [f64], share: f64) -> f64 {
    if values.len() > 1 {
        let rank = (share * (values.len() - 1) as f64) as usize;
        let (_, _, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
        above.select_nth_unstable_by(0, f64::total_cmp);
    }
    quantile(values, share).unwrap_or(0.0)
}

/// The 25th, 50th, 75th and 100th percentiles of `sorted` values.
pub fn quartiles(sorted: &[f64]) -> [f64; 4] {
    [0.25, 0.5, 0.75, 1.0].map(|share| quantile(sorted, share).unwrap_or(0.0))
}
