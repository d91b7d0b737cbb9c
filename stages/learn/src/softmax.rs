//! A vectorised softmax, which turns scores into probabilities.

use std::f64::consts::LOG2_E;

/// The number of partial results that [`reduce`] keeps.
const LANES: usize = 8;

/// Turns scores into probabilities in place, and returns the logarithm of the sum of the scores'
/// exponentials.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq", "x86_64+avx2"))]
pub fn softmax(scores: &mut [f64]) -> f64 {
    let max = reduce(scores, f64::MIN, |a, b| if a > b { a } else { b });
    for score in scores.iter_mut() {
        *score = exp(*score - max);
    }
    let sum = reduce(scores, 0.0, |a, b| a + b);
    let inverse_sum = sum.recip();
    for score in scores.iter_mut() {
        *score *= inverse_sum;
    }
    max + sum.ln()
}

/// Folds `values` in a fixed number of independent lanes. That can be vectorised, and gives the
/// same bits with any instruction set.
#[inline(always)]
fn reduce(values: &[f64], identity: f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| combine(lanes[lane], chunk[lane]));
    }
    let used_lanes = if chunks.is_empty() { &[][..] } else { &lanes };
    used_lanes.iter().chain(rest).fold(identity, |a, &b| combine(a, b))
}

/// The exponential of an `x` that is at most 0. Unlike the library's, it can be vectorised.
///
/// It writes x as n ln 2 + r with a whole n, so that exp(x) = 2ⁿ exp(r). As r is small, a short
/// Taylor series gives exp(r), and 2ⁿ is made by writing n into a float's exponent.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    // Adding 1.5 × 2⁵² rounds a value to a whole number, and leaves that in the lowest bits.
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    // ln 2 in two parts, of which the first has so few bits that its multiples are exact.
    const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    const FACTORIAL_OF_12: f64 = 479_001_600.0;

    let n_in_low_bits = x * LOG2_E + ROUNDER;
    let n = n_in_low_bits - ROUNDER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let mut series = 0.0;
    let mut coefficient = 1.0 / FACTORIAL_OF_12;
    for order in (0..=12).rev() {
        series = series * r + coefficient;
        coefficient *= f64::from(order);
    }
    let two_to_the_n = f64::from_bits(n_in_low_bits.to_bits().wrapping_add(1023) << 52);
    // Not far below -700, n no longer fits in the exponent.
    if x < -700.0 { 0.0 } else { series * two_to_the_n }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exponential_agrees_with_the_librarys() {
        for x in (0..70_000).map(|step| f64::from(step) * -0.009_973) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
        assert_eq!(exp(f64::NEG_INFINITY), 0.0);
        assert!(exp(f64::NAN).is_nan());
    }

    #[test]
    fn scores_of_any_size_and_number_give_their_probabilities() {
        for count in [1, 2, 8, 19] {
            // The n-th score makes its class n times as likely as the first.
            let mut scores = Vec::from_iter((1..=count).map(|n| f64::from(n).ln() - 5000.0));
            let log_sum = softmax(&mut scores);
            let total = f64::from(count * (count + 1) / 2);
            assert!((log_sum + 5000.0 - total.ln()).abs() < 1e-9);
            for (n, probability) in (1..).zip(scores) {
                assert!((probability - f64::from(n) / total).abs() < 1e-9);
            }
        }
    }
}
