//! The Rayleigh distribution, from which FRONT and Palette draw the times of cells.

use pipe_data::Rng;
use rand::RngExt;

/// `count` draws from the Rayleigh distribution of this scale, in nanoseconds and in rising order.
///
/// A Rayleigh draw is `scale * sqrt(2 E)` for a standard exponential draw `E`. Among `n` sorted
/// exponential draws, the gap up to the next is itself exponential, with the number still to come
/// as its rate. So the draws come out in order with no sort, and a caller that stops early makes no
/// further draws.
pub fn sorted_rayleigh_ns(count: usize, scale_ns: f64, rng: &mut Rng) -> impl Iterator<Item = i64> {
    let mut exponential = 0.0;
    (1..=count).rev().map(move |remaining| {
        exponential -= libm::log(1.0 - rng.random::<f64>()) / remaining as f64;
        (scale_ns * (2.0 * exponential).sqrt()) as i64
    })
}
