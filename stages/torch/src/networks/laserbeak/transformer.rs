//! Laserbeak's transformer block. As in the Convolutional vision Transformer, a depthwise
//! convolution comes before each projection, and those of the keys and values have a stride.

use tch::Tensor;

use crate::attention::{LayerNorm, join_heads, split_heads};
use crate::layers::{Linear, LinearInit, as_channels_last};
use crate::parameters::{Init, ParameterGroup, ParameterId, WeightLayout};
use crate::pass::ForwardPass;

const HEAD_CHANNELS: i64 = 10;
const KERNEL: i64 = 7;

/// There is a key and a value for one in so many positions.
const KEY_STRIDE: i64 = 4;

/// The authors' configuration asks for 3, but that setting never reaches their layer.
const EXPANSION: i64 = 4;

const GROUP: ParameterGroup = ParameterGroup::MixedPrecision;

/// Gives the queries, the keys or the values.
struct Projection {
    /// The depthwise convolution's weights, as `[channels, kernel, 1]`.
    weight: ParameterId,
    bias: ParameterId,
    stride: i64,
    linear: Linear,
}

impl Projection {
    fn new(layout: &mut WeightLayout, name: &str, channels: i64, stride: i64) -> Self {
        let mut add = |part: &str, shape: &[i64], init| {
            layout.add_parameter(format!("{name}.conv.{part}"), shape, init, GROUP)
        };
        let weight = add("weight", &[channels, KERNEL, 1], Init::PyTorch);
        let bias = add("bias", &[channels], Init::PyTorchBias { fan_in: KERNEL });
        let (name, outputs) = (format!("{name}.linear"), in_whole_heads(channels));
        let linear = Linear::new(layout, &name, channels, outputs, GROUP, LinearInit::PyTorch);
        Self { weight, bias, stride, linear }
    }

    /// Projects a sequence to `[batch, heads, positions, channels of a head]`.
    fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let channels = x.size()[2];
        let weight = as_channels_last(pass.parameter(self.weight));
        let (bias, stride, padding) =
            (pass.parameter(self.bias), [1, self.stride], [0, KERNEL / 2]);
        let y = as_channels_last(x).conv2d(&weight, Some(bias), stride, padding, [1, 1], channels);
        let projected = self.linear.apply(pass, &y.squeeze_dim(2).transpose(1, 2));
        split_heads(&projected, channels / HEAD_CHANNELS)
    }
}

/// How many of `channels` the heads have together.
fn in_whole_heads(channels: i64) -> i64 {
    channels / HEAD_CHANNELS * HEAD_CHANNELS
}

pub struct TransformerBlock {
    attention_norm: LayerNorm,
    queries: Projection,
    keys: Projection,
    values: Projection,
    attention_output: Linear,
    feed_forward_norm: LayerNorm,
    expand: Linear,
    contract: Linear,
}

impl TransformerBlock {
    pub fn new(layout: &mut WeightLayout, name: &str, channels: i64) -> Self {
        let name = |part: &str| format!("{name}.{part}");
        let (hidden, unbiased) = (EXPANSION * channels, LinearInit::PyTorchWithoutBias);
        Self {
            attention_norm: LayerNorm::new(layout, &name("attention_norm"), channels),
            queries: Projection::new(layout, &name("queries"), channels, 1),
            keys: Projection::new(layout, &name("keys"), channels, KEY_STRIDE),
            values: Projection::new(layout, &name("values"), channels, KEY_STRIDE),
            attention_output: Linear::new(
                layout,
                &name("attention_output"),
                in_whole_heads(channels),
                channels,
                GROUP,
                LinearInit::PyTorch,
            ),
            feed_forward_norm: LayerNorm::new(layout, &name("feed_forward_norm"), channels),
            expand: Linear::new(layout, &name("expand"), channels, hidden, GROUP, unbiased),
            contract: Linear::new(layout, &name("contract"), hidden, channels, GROUP, unbiased),
        }
    }

    /// Applies the block to `[batch, positions, channels]`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let normalised = self.attention_norm.apply(pass, x);
        let [queries, keys, values] =
            [&self.queries, &self.keys, &self.values].map(|part| part.apply(pass, &normalised));
        let (mask, dropout, is_causal, scale, is_grouped) =
            (None::<Tensor>, 0.0, false, None, false);
        let attended = Tensor::scaled_dot_product_attention(
            &queries, &keys, &values, mask, dropout, is_causal, scale, is_grouped,
        );
        let x = x + self.attention_output.apply(pass, &join_heads(&attended));
        let hidden = self.expand.apply(pass, &self.feed_forward_norm.apply(pass, &x)).gelu("none");
        x + self.contract.apply(pass, &hidden)
    }
}
