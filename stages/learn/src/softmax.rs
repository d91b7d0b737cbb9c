//! Scores as probabilities.

use std::f64::consts::LOG2_E;

const LANES: usize = 8;

/// Turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq", "x86_64+avx2"))]
pub fn softmax(scores: &mut [f64]) -> f64 {
    let greatest = reduce(scores, f64::MIN, |a, b| if a > b { a } else { b });
    for score in scores.iter_mut() {
        *score = exp(*score - greatest);
    }
    let sum = reduce(scores, 0.0, |a, b| a + b);
    let share = sum.recip();
    scores.iter_mut().for_each(|odds| *odds *= share);
    greatest + sum.ln()
}

/// Side by side, which gives the same bits with any vector instructions.
#[inline(always)]
fn reduce(values: &[f64], start: f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let ((whole, rest), mut lanes) = (values.as_chunks::<LANES>(), [start; LANES]);
    for own in whole {
        lanes = std::array::from_fn(|lane| join(lanes[lane], own[lane]));
    }
    let lanes = if whole.is_empty() { &[][..] } else { &lanes };
    lanes.iter().chain(rest).fold(start, |a, &b| join(a, b))
}

/// For x up to 0. The library's function takes one number at a time.
#[inline(always)]
fn exp(x: f64) -> f64 {
    // Adding this leaves a whole number in the lowest bits.
    const ROUND: f64 = 6_755_399_441_055_744.0;
    // ln 2, in a part whose multiples are exact and the rest.
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    let shifted = x * LOG2_E + ROUND;
    let rest = x - (shifted - ROUND) * LN_2[0] - (shifted - ROUND) * LN_2[1];
    let (mut series, mut coefficient) = (0.0, 1.0 / 479_001_600.0);
    for order in (0..=12).rev() {
        series = series * rest + coefficient;
        coefficient *= f64::from(order);
    }
    let power = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    if x < -700.0 { 0.0 } else { series * power }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_exponential_is_the_librarys() {
        for x in (0..70_000).map(|step| f64::from(step) * -0.009_973) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
        assert!(exp(f64::NEG_INFINITY) == 0.0 && exp(f64::NAN).is_nan());
    }

    #[test]
    fn scores_of_any_size_and_number_give_their_shares() {
        for count in [1, 2, 8, 19] {
            let mut scores = Vec::from_iter((1..=count).map(|n| f64::from(n).ln() - 5000.0));
            let (log, total) = (softmax(&mut scores), f64::from(count * (count + 1) / 2));
            assert!((log + 5000.0 - total.ln()).abs() < 1e-9);
            assert!((1..).zip(scores).all(|(n, p)| (p - f64::from(n) / total).abs() < 1e-9));
        }
    }
}
