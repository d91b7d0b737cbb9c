//! The parts of a transformer block that several networks have, all from LibTorch's operations.
//!
//! A sequence is `[batch, positions, channels]` here, which is how a trunk returns it.

use tch::Tensor;

use crate::parameters::{Init, ParameterGroup, ParameterId, WeightLayout};
use crate::pass::ForwardPass;

/// PyTorch's `LayerNorm` over the channels.
pub struct LayerNorm {
    scale: ParameterId,
    shift: ParameterId,
}

impl LayerNorm {
    pub fn new(layout: &mut WeightLayout, name: &str, channels: i64) -> Self {
        let mut add = |part: &str, value| {
            let (name, group) = (format!("{name}.{part}"), ParameterGroup::FullPrecision);
            layout.add_parameter(name, &[channels], Init::Constant(value), group)
        };
        Self { scale: add("weight", 1.0), shift: add("bias", 0.0) }
    }

    /// Normalises `x` in 32 bits, and returns it in the activations' type.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let (scale, shift) = (pass.parameter(self.scale), pass.parameter(self.shift));
        let (epsilon, may_use_cudnn) = (1e-5, true);
        let x = x.to_kind(scale.kind());
        x.layer_norm(scale.size(), Some(scale), Some(shift), epsilon, may_use_cudnn)
            .to_kind(pass.kind)
    }
}

/// Views a sequence as `[batch, heads, positions, channels of a head]`.
pub fn split_heads(x: &Tensor, heads: i64) -> Tensor {
    x.unflatten(2, [heads, -1]).transpose(1, 2)
}

/// The reverse of [`split_heads`].
pub fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten(2, 3)
}
