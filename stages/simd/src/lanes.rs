//! Sixteen numbers that are computed on together, usually sixteen channels of one position.
//!
//! These are plain arrays and loops. Once they are inlined into a function that is compiled for a
//! set of vector instructions, the compiler makes each operation one or two such instructions.

use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// How many numbers a [`Lanes`] holds.
pub const LANES: usize = 16;

/// 1.5 × 2²³. Adding it rounds a float to a whole number, which lands in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Sixteen 32-bit floats, which is what all arithmetic is done in.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

/// Sixteen numbers in bfloat16, which is the upper half of a 32-bit float.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Bf16Lanes([u16; LANES]);

/// Sixteen whole numbers of 16 bits. Their products are exact, and so the same on every CPU.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Int16Lanes([i16; LANES]);

/// Sixteen numbers as they are stored in memory, in 32 or in 16 bits.
///
/// The matrix product reads them a *word* at a time. A word is 32 bits, and so holds one float or
/// two numbers of 16 bits.
pub trait Block: Pod + Send + Sync {
    /// How many numbers one word holds.
    const PER_WORD: usize;

    /// Widens the numbers to 32 bits.
    fn load(&self) -> Lanes;

    /// Rounds the numbers to the stored type.
    fn store(lanes: Lanes) -> Self;

    /// Makes a word for each lane. In 16 bits it holds that lane of `first` and of `second`; in 32
    /// bits it holds that of `first` alone.
    fn interleave(first: &Self, second: &Self) -> Lanes;
}

/// As `std::array::from_fn`, which the compiler does not always inline.
#[inline(always)]
fn array_from_fn<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut array = [T::default(); LANES];
    for (lane, item) in array.iter_mut().enumerate() {
        *item = value(lane);
    }
    array
}

/// Keeps the compiler from vectorising the loop around this call, and costs no instruction.
///
/// In a loop over blocks, the compiler would otherwise gather one lane from each of several blocks
/// into a vector, which is far slower than making each block a vector.
#[inline(always)]
pub fn vectorisation_barrier() {
    std::hint::black_box(());
}

impl Block for Lanes {
    const PER_WORD: usize = 1;

    #[inline(always)]
    fn load(&self) -> Lanes {
        vectorisation_barrier();
        *self
    }

    #[inline(always)]
    fn store(lanes: Lanes) -> Self {
        lanes
    }

    #[inline(always)]
    fn interleave(first: &Self, _: &Self) -> Lanes {
        *first
    }
}

impl Block for Bf16Lanes {
    const PER_WORD: usize = 2;

    #[inline(always)]
    fn load(&self) -> Lanes {
        vectorisation_barrier();
        Lanes::from_fn(|lane| f32::from_bits(u32::from(self.0[lane]) << 16))
    }

    /// Rounds to the nearest number, and a tie to the even one.
    #[inline(always)]
    fn store(lanes: Lanes) -> Self {
        vectorisation_barrier();
        let round = |bits: u32| (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16;
        Self(array_from_fn(|lane| round(lanes.0[lane].to_bits())))
    }

    #[inline(always)]
    fn interleave(first: &Self, second: &Self) -> Lanes {
        Lanes::from_fn(|lane| {
            f32::from_bits(u32::from(first.0[lane]) | u32::from(second.0[lane]) << 16)
        })
    }
}

impl Block for Int16Lanes {
    const PER_WORD: usize = 2;

    #[inline(always)]
    fn load(&self) -> Lanes {
        Lanes::from_fn(|lane| f32::from(self.0[lane]))
    }

    /// Rounds to the nearest whole number, which must fit in 16 bits.
    #[inline(always)]
    fn store(lanes: Lanes) -> Self {
        vectorisation_barrier();
        Self(array_from_fn(|lane| (lanes.0[lane] + ROUNDER).to_bits() as i16))
    }

    #[inline(always)]
    fn interleave(first: &Self, second: &Self) -> Lanes {
        vectorisation_barrier();
        Lanes::from_fn(|lane| {
            f32::from_bits(u32::from(first.0[lane] as u16) | u32::from(second.0[lane] as u16) << 16)
        })
    }
}

impl Lanes {
    /// Zero in every lane.
    pub const ZERO: Self = Self([0.0; LANES]);

    /// Takes each lane's value from a function of its number.
    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> f32) -> Self {
        Self(array_from_fn(value))
    }

    /// Lays out a value for each of `channels` in `blocks` blocks, with zeros after the last.
    pub fn per_channel(blocks: usize, channels: usize, value: impl Fn(usize) -> f32) -> Vec<Self> {
        let padded = |channel| if channel < channels { value(channel) } else { 0.0 };
        (0..blocks).map(|block| Self::from_fn(|lane| padded(block * LANES + lane))).collect()
    }

    /// Lane by lane, `if self > bound { then } else { otherwise }`.
    #[inline(always)]
    pub fn if_greater(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self::from_fn(|n| if self.0[n] > bound.0[n] { then.0[n] } else { otherwise.0[n] })
    }

    /// `self * factor + term` in one instruction, with one rounding.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self::from_fn(|lane| self.0[lane].mul_add(factor.0[lane], term.0[lane]))
    }

    /// exp(x) − 1 for x up to 0, to a float's precision. The standard library's is not vectorised.
    ///
    /// It writes x as k ln 2 + r with a whole k, so that exp(x) = 2ᵏ exp(r), and takes six terms of
    /// the Taylor series of exp(r) − 1.
    #[inline(always)]
    pub fn exp_m1(self) -> Self {
        // Below this the result is −1 anyway, and 2ᵏ would leave the range of floats.
        let lowest = Self::from(-80.0);
        let x = self.if_greater(lowest, self, lowest);
        let k_plus_rounder = x * std::f32::consts::LOG2_E + ROUNDER;
        let remainder = x - (k_plus_rounder - ROUNDER) * std::f32::consts::LN_2;
        let mut series = Self::ZERO;
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0] {
            series = (series + 1.0 / factorial) * remainder;
        }
        // 2ᵏ is the float whose exponent field is k + 127.
        let power_of_two = Self::from_fn(|lane| {
            f32::from_bits(k_plus_rounder.0[lane].to_bits().wrapping_add(127) << 23)
        });
        series * power_of_two + (power_of_two - 1.0)
    }
}

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

/// Implements an arithmetic operator lane by lane, for lanes or one float on its right.
macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<T: Into<Lanes>> $name<T> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.into();
                Self::from_fn(|lane| self.0[lane].$method(other.0[lane]))
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_m1_agrees_with_the_standard_library() {
        let x = Lanes::from_fn(|lane| -(lane as f32).powi(4) / 400.0);
        for (ours, x) in x.exp_m1().0.into_iter().zip(x.0) {
            assert!((ours - x.exp_m1()).abs() <= 5e-7 * x.exp_m1().abs(), "{x}");
        }
    }
}
