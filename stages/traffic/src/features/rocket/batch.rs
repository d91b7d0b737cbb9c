//! One view of several traces in fixed point, with each trace in one lane of the vectors.

use std::sync::LazyLock;

use super::views::{Cells, Scale, View};

/// How many traces are described together. Their 16-bit values fill one AVX-512 register.
pub const BATCH_TRACES: usize = 32;

/// The whole number that stands for 1 in a view.
pub const ONE: f64 = 64.0;

/// A logarithm's argument is cut to 2 to this power. No count comes near that, and a sum of gaps
/// only after 20 months.
const MAX_EXPONENT: u32 = 30;

/// No value of a view is greater than this, which is a little more than `ONE` × ln 2³⁰.
pub const MAX_VALUE: i16 = 1331;

/// A logarithm is looked up by its argument's exponent and this many bits of its mantissa, which
/// is all that a result in 64ths needs.
const MANTISSA_BITS: u32 = 8;
const DROPPED_BITS: u32 = f32::MANTISSA_DIGITS - 1 - MANTISSA_BITS;

/// The logarithm of each float from 1 up that has only those bits.
static LOGARITHMS: LazyLock<Vec<i16>> = LazyLock::new(|| {
    let logarithm = |index: u32| {
        let argument = f32::from_bits(1f32.to_bits() + (index << DROPPED_BITS));
        (ONE * libm::log(argument.into())).round() as i16
    };
    (0..=MAX_EXPONENT << MANTISSA_BITS).map(logarithm).collect()
});

/// ln(1 + `sum`) in fixed point.
#[inline]
fn log_1p(logarithms: &[i16], sum: f32) -> i16 {
    let index = ((1.0 + sum).to_bits() - 1f32.to_bits()) >> DROPPED_BITS;
    logarithms[(index as usize).min(logarithms.len() - 1)]
}

/// One value for each trace of a batch.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes(pub [i16; BATCH_TRACES]);

impl Lanes {
    /// Combines two values lane by lane, which the compiler makes a vector instruction.
    #[inline(always)]
    pub fn zip(mut self, other: Self, combine: impl Fn(i16, i16) -> i16) -> Self {
        for lane in 0..BATCH_TRACES {
            self.0[lane] = combine(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, i16::wrapping_add)
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, i16::wrapping_sub)
    }
}

/// The values of one view for a batch of traces. It is reused, to save allocations.
#[derive(Default)]
pub struct ViewBatch {
    /// One whole channel after the other.
    values: Vec<Lanes>,
    /// The number of positions in each channel.
    length: usize,
    /// From this position on, every channel of every trace is zero.
    pub occupied: usize,
    /// The sums of the trace that is being added.
    sums: Vec<f32>,
}

impl ViewBatch {
    /// Replaces the values with this `view` of up to [`BATCH_TRACES`] `traces`.
    pub fn fill(&mut self, view: &View, traces: &[Cells]) {
        self.length = view.length();
        self.values.clear();
        self.values.resize(view.channels.len() * self.length, Lanes::default());
        self.occupied = 0;
        let logarithms = &LOGARITHMS[..];
        for (lane, &cells) in traces.iter().enumerate() {
            let occupied = view.sum(cells, &mut self.sums);
            self.occupied = self.occupied.max(occupied);
            let channels = self.values.chunks_mut(self.length).zip(self.sums.chunks(self.length));
            for ((values, sums), scale) in channels.zip(view.channels) {
                for (value, &sum) in values.iter_mut().zip(&sums[..occupied]) {
                    value.0[lane] = match scale {
                        Scale::Linear => (sum * ONE as f32) as i16,
                        Scale::Root => ((sum.sqrt() * ONE as f32) as i16).min(MAX_VALUE),
                        Scale::Log => log_1p(logarithms, sum),
                    };
                }
            }
        }
    }

    /// The values at each position of one channel.
    pub fn channel(&self, channel: usize) -> &[Lanes] {
        &self.values[channel * self.length..][..self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logarithm_is_right_to_a_64th_and_never_passes_the_greatest_value() {
        for sum in [0.0, 0.3, 1.0, 7.0, 1234.0, 1e7, 1e9] {
            let expected = ONE * f64::from(sum).ln_1p();
            assert!((f64::from(log_1p(&LOGARITHMS, sum)) - expected).abs() < 1.0, "{sum}");
        }
        assert_eq!(log_1p(&LOGARITHMS, 1e20), MAX_VALUE);
    }
}
