//! The x86 vector instructions that the packed convolutions compute with.

pub mod gelu;

use pipe_simd::product::InstructionSet;
use pipe_simd::x86::{Avx2, Avx512, Avx512Bf16, has_amx};
pub use pipe_simd::{lanes, product};
use tch::Kind;

/// Which instructions the packed convolutions use. A value proves that this CPU has them.
#[derive(Clone, Copy, Debug)]
pub enum CpuKernels {
    Avx512Bf16(Avx512Bf16),
    Avx512(Avx512),
    Avx2(Avx2),
}

impl CpuKernels {
    /// All the kernels that this CPU can run on activations of type `kind`, the fastest first.
    pub fn available(kind: Kind) -> Vec<Self> {
        let mut available = Vec::new();
        if kind == Kind::BFloat16 {
            available.extend(Avx512Bf16::detect().map(Self::Avx512Bf16));
        } else if kind == Kind::Float {
            available.extend(Avx512::detect().map(Self::Avx512));
            available.extend(Avx2::detect().map(Self::Avx2));
        }
        available
    }

    /// The fastest kernels for `kind`, or `None` where LibTorch's are likely to be faster.
    pub fn choose(kind: Kind) -> Option<Self> {
        Self::available(kind).into_iter().find(|kernels| match kernels {
            Self::Avx512Bf16(_) => !has_amx(),
            Self::Avx512(_) => !is_limited_to_avx2(),
            Self::Avx2(_) => true,
        })
    }

    /// The name under which a node's statistics show these kernels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512Bf16(_) | Self::Avx512(_) => "avx512",
            Self::Avx2(_) => "avx2",
        }
    }
}

/// Whether the user has limited LibTorch to AVX2. The packed convolutions obey the same variable.
fn is_limited_to_avx2() -> bool {
    std::env::var("ATEN_CPU_CAPABILITY").is_ok_and(|capability| capability == "avx2")
}

/// Whether this CPU computes in bfloat16. LibTorch's test also passes on CPUs that only emulate it.
pub fn cpu_has_bfloat16() -> bool {
    is_x86_feature_detected!("avx512bf16") && !is_limited_to_avx2()
}
