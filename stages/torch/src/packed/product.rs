//! The one matrix product that convolutions and their gradients are made of. It reads its rows wherever
//! they are, so that nothing is copied to pad, stride or fold them.
#![expect(unsafe_code, reason = "vector instructions that only some CPUs have")]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::lanes::stand_apart;
use super::lanes::{Block, Halves, LANES, Lanes};

const MOST_ROWS: usize = 8;

/// For each row, one panel of sums.
pub type Tile = [[Lanes; 2]; MOST_ROWS];

pub type Rows<'a> = [&'a [u32]; MOST_ROWS];

/// A set of instructions. A value proves that this CPU has them.
pub trait Instructions: Copy + Send + Sync + 'static {
    type Block: Block;
    type Vector: Copy;

    /// As many as the registers hold sums for, with two vectors each.
    const ROWS: usize;
    /// The blocks that two vectors hold.
    const PANEL: usize = 2 * size_of::<Self::Vector>() / size_of::<Lanes>();

    fn detect() -> Option<Self>;

    /// Compiles `work`, and all that is inlined into it, for these instructions.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T;

    fn splat(self, word: u32) -> Self::Vector;

    /// Adds to each lane of `sum` the dot product of that word of `a` and of `b`.
    fn dot(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The sum of `rows` times `panel` over all terms. A row's words are `STEP` apart, and a panel has
    /// [`Self::PANEL`] blocks for each.
    #[inline(always)]
    fn product<'a, const STEP: usize>(
        self,
        terms: impl Iterator<Item = (Rows<'a>, &'a [Lanes])>,
    ) -> Tile {
        let mut sums = [[self.splat(0); 2]; MOST_ROWS];
        for (rows, panel) in terms {
            let words = panel.len() / Self::PANEL;
            for row in &rows[..Self::ROWS] {
                // One by one, or the compiler gathers the lengths, which is slower.
                stand_apart();
                assert!(row.len() + STEP > words * STEP);
            }
            for word in 0..words {
                // SAFETY: these blocks are two vectors, are aligned for them, and may hold any bits.
                let [left, right] =
                    unsafe { *panel.as_ptr().add(word * Self::PANEL).cast::<[Self::Vector; 2]>() };
                for row in 0..Self::ROWS {
                    // SAFETY: the row's length was checked above.
                    let own = self.splat(unsafe { *rows[row].get_unchecked(word * STEP) });
                    sums[row] =
                        [self.dot(sums[row][0], own, left), self.dot(sums[row][1], own, right)];
                }
            }
        }
        let mut tile = [[Lanes([0.0; LANES]); 2]; MOST_ROWS];
        for row in 0..Self::ROWS {
            // SAFETY: a row of a tile has room for two vectors, and is aligned for them.
            unsafe { tile[row].as_mut_ptr().cast::<[Self::Vector; 2]>().write(sums[row]) };
        }
        tile
    }
}

macro_rules! instructions {
    ($name:ident, [$($feature:tt),+], $block:ty, $vector:ty, $rows:literal, $splat:ident, $dot:expr) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl Instructions for $name {
            type Block = $block;
            type Vector = $vector;
            const ROWS: usize = $rows;

            fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            #[inline(always)]
            fn enter<T>(self, work: impl FnOnce() -> T) -> T {
                $(#[target_feature(enable = $feature)])+
                fn enter<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: `self` was detected.
                unsafe { enter(work) }
            }

            #[inline(always)]
            fn splat(self, word: u32) -> $vector {
                // SAFETY: `self` was detected.
                unsafe { $splat(f32::from_bits(word)) }
            }

            #[inline(always)]
            fn dot(self, sum: $vector, a: $vector, b: $vector) -> $vector {
                // SAFETY: `self` was detected, and a vector may hold any bits.
                unsafe { $dot(a, b, sum) }
            }
        }
    };
}

#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn dot_halves(a: __m512, b: __m512, sum: __m512) -> __m512 {
    // SAFETY: a vector may hold any bits.
    let [a, b] = unsafe { transmute::<[__m512; 2], [__m512bh; 2]>([a, b]) };
    _mm512_dpbf16_ps(sum, a, b)
}

instructions!(Avx2, ["avx2", "fma"], Lanes, __m256, 6, _mm256_set1_ps, _mm256_fmadd_ps);
instructions!(
    Avx512,
    ["avx512f", "avx512dq", "avx512bw", "avx512vl"],
    Lanes,
    __m512,
    8,
    _mm512_set1_ps,
    _mm512_fmadd_ps
);
instructions!(
    Bfloat16,
    ["avx512bf16", "avx512dq", "avx512bw", "avx512vl"],
    Halves,
    __m512,
    8,
    _mm512_set1_ps,
    dot_halves
);

/// Whether the CPU has Intel's matrix unit, which LibTorch uses and these products do not.
#[allow(unused_unsafe, reason = "it is safe only in newer compilers")]
pub fn has_matrix_unit() -> bool {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { __cpuid_count(7, 0) }.edx >> 22 & 1 == 1
}
