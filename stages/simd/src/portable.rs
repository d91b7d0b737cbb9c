//! An instruction set that every CPU has.

use crate::lanes::Int16Lanes;
use crate::product::InstructionSet;

/// Multiplies 16-bit integers in plain loops, which the compiler vectorises as far as it can.
#[derive(Clone, Copy, Debug)]
pub struct PortableInt16;

impl InstructionSet for PortableInt16 {
    type Block = Int16Lanes;
    type Vector = [u32; 8];
    const TILE_ROWS: usize = 4;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn run_vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Self::Vector {
        [word; 8]
    }

    #[inline(always)]
    fn dot(self, mut sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let low = |word: u32| i32::from(word as i16);
        let high = |word: u32| word as i32 >> 16;
        for lane in 0..sum.len() {
            sum[lane] = sum[lane]
                .wrapping_add_signed(low(a[lane]) * low(b[lane]))
                .wrapping_add_signed(high(a[lane]) * high(b[lane]));
        }
        sum
    }
}
