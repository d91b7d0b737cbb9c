//! The instruction sets of x86 CPUs.
#![expect(unsafe_code, reason = "vector instructions that only some CPUs have")]

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::lanes::{Bf16Lanes, Int16Lanes, Lanes};
use crate::product::InstructionSet;

/// Defines a type that stands for a set of instructions, and implements [`InstructionSet`] for it.
macro_rules! instruction_set {
    ($(#[$doc:meta])* $name:ident {
        features: [$($feature:tt),+],
        block: $block:ty,
        vector: $vector:ty,
        tile_rows: $tile_rows:literal,
        splat: $splat:ident,
        multiply_add: $multiply_add:ident,
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl InstructionSet for $name {
            type Block = $block;
            type Vector = $vector;
            const TILE_ROWS: usize = $tile_rows;

            fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            #[inline(always)]
            fn run_vectorised<T>(self, work: impl FnOnce() -> T) -> T {
                $(#[target_feature(enable = $feature)])+
                fn with_features<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: `self` was detected.
                unsafe { with_features(work) }
            }

            #[inline(always)]
            fn splat(self, word: u32) -> $vector {
                // SAFETY: `self` was detected.
                unsafe { $splat(f32::from_bits(word)) }
            }

            #[inline(always)]
            fn dot(self, sum: $vector, a: $vector, b: $vector) -> $vector {
                // SAFETY: `self` was detected, and a vector may hold any bits.
                unsafe { $multiply_add(a, b, sum) }
            }
        }
    };
}

/// `_mm512_dpbf16_ps`, with the types and the order of arguments of `_mm512_fmadd_ps`.
#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn multiply_add_bf16(a: __m512, b: __m512, sum: __m512) -> __m512 {
    // SAFETY: a vector may hold any bits.
    let [a, b] = unsafe { transmute::<[__m512; 2], [__m512bh; 2]>([a, b]) };
    _mm512_dpbf16_ps(sum, a, b)
}

/// Multiplies pairs of 16-bit integers and adds them to 32-bit ones, in the types of floats.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply_add_int16_avx2(a: __m256, b: __m256, sum: __m256) -> __m256 {
    let products = _mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b));
    _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sum), products))
}

/// As [`multiply_add_int16_avx2`], in one instruction on twice as many numbers.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn multiply_add_int16_avx512(a: __m512, b: __m512, sum: __m512) -> __m512 {
    let (a, b) = (_mm512_castps_si512(a), _mm512_castps_si512(b));
    _mm512_castsi512_ps(_mm512_dpwssd_epi32(_mm512_castps_si512(sum), a, b))
}

instruction_set! {
    /// Multiplies 32-bit floats on AVX2.
    Avx2 {
        features: ["avx2", "fma"],
        block: Lanes,
        vector: __m256,
        tile_rows: 6,
        splat: _mm256_set1_ps,
        multiply_add: _mm256_fmadd_ps,
    }
}

instruction_set! {
    /// Multiplies 32-bit floats on AVX-512.
    Avx512 {
        features: ["avx512f", "avx512dq", "avx512bw", "avx512vl"],
        block: Lanes,
        vector: __m512,
        tile_rows: 8,
        splat: _mm512_set1_ps,
        multiply_add: _mm512_fmadd_ps,
    }
}

instruction_set! {
    /// Multiplies bfloat16 on AVX-512.
    Avx512Bf16 {
        features: ["avx512bf16", "avx512dq", "avx512bw", "avx512vl"],
        block: Bf16Lanes,
        vector: __m512,
        tile_rows: 8,
        splat: _mm512_set1_ps,
        multiply_add: multiply_add_bf16,
    }
}

instruction_set! {
    /// Multiplies 16-bit integers on AVX2.
    Avx2Int16 {
        features: ["avx2"],
        block: Int16Lanes,
        vector: __m256,
        tile_rows: 4,
        splat: _mm256_set1_ps,
        multiply_add: multiply_add_int16_avx2,
    }
}

instruction_set! {
    /// Multiplies 16-bit integers on AVX-512.
    Avx512Int16 {
        features: ["avx512vnni", "avx512dq", "avx512bw", "avx512vl"],
        block: Int16Lanes,
        vector: __m512,
        tile_rows: 8,
        splat: _mm512_set1_ps,
        multiply_add: multiply_add_int16_avx512,
    }
}

/// Whether the CPU has AMX, Intel's matrix unit, which LibTorch uses and this product does not.
#[allow(unused_unsafe, reason = "it is safe only in newer compilers")]
pub fn has_amx() -> bool {
    const AMX_BF16_BIT: u32 = 22;
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { __cpuid_count(7, 0) }.edx >> AMX_BF16_BIT & 1 == 1
}
