//! Sixteen channels of one position. The compiler makes each operation on them a vector instruction.

use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{Pod, Zeroable};

pub const LANES: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

/// The same in bfloat16, which is the upper half of a float.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Halves([u16; LANES]);

/// Lanes as they are stored. A product takes them a 32-bit word at a time.
pub trait Block: Pod + Send + Sync {
    const PER_WORD: usize;

    fn get(&self) -> Lanes;
    fn put(lanes: Lanes) -> Self;

    /// A word for each lane, from that lane of the first [`Self::PER_WORD`] of these.
    fn words(first: &Self, second: &Self) -> Lanes;
}

#[inline(always)]
fn each<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut all = [T::default(); LANES];
    for (lane, own) in all.iter_mut().enumerate() {
        *own = value(lane);
    }
    all
}

/// Keeps the compiler from making vectors across a row's blocks, by gathering, instead of within each.
#[inline(always)]
pub fn stand_apart() {
    std::hint::black_box(());
}

impl Block for Lanes {
    const PER_WORD: usize = 1;

    #[inline(always)]
    fn get(&self) -> Lanes {
        stand_apart();
        *self
    }

    #[inline(always)]
    fn put(lanes: Lanes) -> Self {
        lanes
    }

    #[inline(always)]
    fn words(first: &Self, _: &Self) -> Lanes {
        *first
    }
}

impl Block for Halves {
    const PER_WORD: usize = 2;

    #[inline(always)]
    fn get(&self) -> Lanes {
        stand_apart();
        Lanes::of(|lane| f32::from_bits(u32::from(self.0[lane]) << 16))
    }

    /// To the nearest, and a tie to the even one.
    #[inline(always)]
    fn put(lanes: Lanes) -> Self {
        stand_apart();
        let round = |bits: u32| (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16;
        Self(each(|lane| round(lanes.0[lane].to_bits())))
    }

    #[inline(always)]
    fn words(first: &Self, second: &Self) -> Lanes {
        Lanes::of(|lane| f32::from_bits(u32::from(first.0[lane]) | u32::from(second.0[lane]) << 16))
    }
}

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub fn of(value: impl Fn(usize) -> f32) -> Self {
        Self(each(value))
    }

    /// So many blocks of a value for each channel, with zeros beyond the last.
    pub fn channels(blocks: usize, channels: usize, value: impl Fn(usize) -> f32) -> Vec<Self> {
        let padded = |channel| if channel < channels { value(channel) } else { 0.0 };
        (0..blocks).map(|block| Self::of(|lane| padded(block * LANES + lane))).collect()
    }

    /// `above` where this is greater than `bound`, and else `otherwise`.
    #[inline(always)]
    pub fn if_over(self, bound: Self, above: Self, otherwise: Self) -> Self {
        Self::of(|n| if self.0[n] > bound.0[n] { above.0[n] } else { otherwise.0[n] })
    }

    /// exp(x) − 1 for x up to 0, to a float's precision. The library's function is not a vector's.
    #[inline(always)]
    pub fn exp_m1(self) -> Self {
        // Adding this leaves a whole number in the lowest bits.
        const ROUND: f32 = 12_582_912.0;
        let x = self.if_over(Self::from(-80.0), self, Self::from(-80.0));
        let shifted = x * std::f32::consts::LOG2_E + ROUND;
        let rest = x - (shifted - ROUND) * std::f32::consts::LN_2;
        let mut series = Self::ZERO;
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0] {
            series = (series + 1.0 / factorial) * rest;
        }
        let power = Self::of(|n| f32::from_bits(shifted.0[n].to_bits().wrapping_add(127) << 23));
        series * power + (power - 1.0)
    }
}

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<T: Into<Lanes>> $name<T> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.into();
                Self::of(|lane| self.0[lane].$method(other.0[lane]))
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
    fn the_exponential_is_the_librarys() {
        let x = Lanes::of(|lane| -(lane as f32).powi(4) / 400.0);
        for (ours, x) in x.exp_m1().0.into_iter().zip(x.0) {
            assert!((ours - x.exp_m1()).abs() <= 5e-7 * x.exp_m1().abs(), "{x}");
        }
    }
}
