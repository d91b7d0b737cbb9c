//! The exact GELU, x Φ(x), on sixteen numbers at once. The standard library has no vectorised erf.
//!
//! The normal distribution's tail comes from formula 7.1.28 of Abramowitz and Stegun, which needs
//! no exponential: 1 − erf(z) is P(z)⁻¹⁶ to within 3e-7, for a polynomial P of degree six.

use std::f32::consts::FRAC_1_SQRT_2;

use super::lanes::Lanes;

/// The coefficients of P, from that of z⁰ on.
const COEFFICIENTS: [f32; 7] =
    [1.0, 0.070_523_08, 0.042_282_01, 0.009_270_527, 1.520_143e-4, 2.765_672e-4, 4.306_38e-5];

/// The tail is below a float's precision from here on, and further out its powers would underflow.
const LARGEST_Z: f32 = 5.0;

/// The standard normal distribution at sixteen points.
struct Normal {
    /// Φ(x).
    cumulative: Lanes,
    /// Its derivative, φ(x).
    density: Lanes,
}

#[inline(always)]
fn normal(x: Lanes) -> Normal {
    let z = Lanes::from_fn(|lane| x.0[lane].abs()) * FRAC_1_SQRT_2;
    let z = z.if_greater(LARGEST_Z.into(), LARGEST_Z.into(), z);
    // Horner's rule gives the polynomial and its derivative together.
    let mut derivative = Lanes::from(COEFFICIENTS[6]);
    let mut polynomial = derivative.mul_add(z, COEFFICIENTS[5].into());
    for power in (0..5).rev() {
        derivative = derivative.mul_add(z, polynomial);
        polynomial = polynomial.mul_add(z, COEFFICIENTS[power].into());
    }
    let reciprocal = Lanes::from_fn(|lane| 1.0 / polynomial.0[lane]);
    let mut both_tails = reciprocal;
    for _ in 0..4 {
        both_tails = both_tails * both_tails;
    }
    let tail = both_tails * 0.5;
    Normal {
        cumulative: x.if_greater(Lanes::ZERO, Lanes::from(1.0) - tail, tail),
        density: tail * reciprocal * derivative * (16.0 * FRAC_1_SQRT_2),
    }
}

#[inline(always)]
pub fn gelu(x: Lanes) -> Lanes {
    x * normal(x).cumulative
}

/// The derivative of [`gelu`].
#[inline(always)]
pub fn gelu_slope(x: Lanes) -> Lanes {
    let Normal { cumulative, density } = normal(x);
    x.mul_add(density, cumulative)
}

#[cfg(test)]
mod tests {
    use tch::{Kind, Tensor};

    use super::*;

    #[test]
    fn gelu_and_its_slope_agree_with_libtorch() {
        for step in -40..40 {
            let x = Lanes::from_fn(|lane| (step as f32 + lane as f32 / 16.0).powi(3) / 400.0);
            let exact_x = Tensor::from_slice(&x.0).to_kind(Kind::Double);
            let slope = exact_x.gelu_backward(&exact_x.ones_like(), "none");
            for (ours, exact) in [(gelu(x), exact_x.gelu("none")), (gelu_slope(x), slope)] {
                let ours = Tensor::from_slice(&ours.0).to_kind(Kind::Double);
                assert!(ours.allclose(&exact, 1e-6, 5e-6, false), "{ours} {exact}");
            }
        }
        assert!(gelu(f32::NAN.into()).0[0].is_nan());
    }
}
