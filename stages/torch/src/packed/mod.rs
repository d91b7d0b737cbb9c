//! A trunk on an x86 CPU, computing nothing twice for the padding and little but matrix products.

mod conv;
mod lanes;
mod pointwise;
mod product;
mod sheet;
mod stem;
mod tape;
mod taps;
#[cfg(test)]
mod tests;

use tch::{Kind, Tensor};

use crate::pass::Pass;
use crate::trunk::Trunk;
use product::{Avx2, Avx512, Bfloat16, Instructions};

/// The instructions to compute with.
#[derive(Clone, Copy, Debug)]
pub enum Kernels {
    Bfloat16(Bfloat16),
    Avx512(Avx512),
    Avx2(Avx2),
}

impl Kernels {
    /// All that this CPU has for activations of this kind, the fastest first.
    pub fn available(kind: Kind) -> Vec<Self> {
        match kind {
            Kind::BFloat16 => Vec::from_iter(Bfloat16::detect().map(Self::Bfloat16)),
            Kind::Float => {
                itertools::chain(Avx512::detect().map(Self::Avx512), Avx2::detect().map(Self::Avx2))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The fastest, unless LibTorch's own are likely to be faster.
    pub fn choose(kind: Kind) -> Option<Self> {
        Self::available(kind).into_iter().find(|own| match own {
            Self::Bfloat16(_) => !product::has_matrix_unit(),
            Self::Avx512(_) => !crate::hardware::is_limited_to_avx2(),
            Self::Avx2(_) => true,
        })
    }

    pub fn name(self) -> &'static str {
        if let Self::Avx2(_) = self { "avx2" } else { "avx512" }
    }

    /// As [`Trunk::apply`].
    pub fn apply(self, trunk: &Trunk, pass: &Pass, input: &Tensor) -> Tensor {
        match self {
            Self::Bfloat16(own) => tape::apply(own, trunk, pass, input),
            Self::Avx512(own) => tape::apply(own, trunk, pass, input),
            Self::Avx2(own) => tape::apply(own, trunk, pass, input),
        }
    }
}
