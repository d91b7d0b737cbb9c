//! Layers that several networks have. A network is free to use any other operation of LibTorch.
//!
//! A sequence passes through a convolution as `[batch, channels, 1, length]` with its channels last
//! in memory, since LibTorch has its fast kernels only for two-dimensional data in that layout.

use tch::Tensor;

use crate::parameters::{Init, ParameterGroup, ParameterId, StatisticId, WeightLayout};
use crate::pass::{ForwardPass, Mode};
use crate::window::{PaddingSizes, Window};

/// What a paper chose for a layer and for the batch norm after it.
#[derive(Clone, Copy)]
pub struct LayerOptions {
    /// How the layer's weights are initialised.
    pub init: Init,
    /// Whether the layer has a bias, although the batch norm cancels it.
    pub has_bias: bool,
    /// What the batch norm adds to each variance.
    pub epsilon: f64,
}

impl LayerOptions {
    /// Keras's defaults.
    pub const KERAS: Self = Self { init: Init::GlorotUniform, has_bias: true, epsilon: 1e-3 };
}

/// A batch norm. It also holds the bias of the layer before it, which is never added to the
/// activations: in training the batch's mean cancels it, and in testing it shifts the stored mean.
#[derive(Clone, Copy)]
pub struct BatchNorm {
    pub scale: ParameterId,
    pub shift: ParameterId,
    pub mean: StatisticId,
    variance: StatisticId,
    bias: Option<ParameterId>,
    pub epsilon: f64,
}

impl BatchNorm {
    /// The batch norm after the layer that is called `layer`.
    fn new(layout: &mut WeightLayout, layer: &str, channels: i64, options: LayerOptions) -> Self {
        let mut add = |part: &str, value, group| {
            let name = format!("{layer}.{part}");
            layout.add_parameter(name, &[channels], Init::Constant(value), group)
        };
        Self {
            bias: options.has_bias.then(|| add("bias", 0.0, ParameterGroup::Untrained)),
            scale: add("norm.weight", 1.0, ParameterGroup::FullPrecision),
            shift: add("norm.bias", 0.0, ParameterGroup::FullPrecision),
            mean: layout.add_statistic(format!("{layer}.norm.running_mean"), channels),
            variance: layout.add_statistic(format!("{layer}.norm.running_var"), channels),
            epsilon: options.epsilon,
        }
    }

    /// The stored mean of the layer's output. In testing the bias is taken off it, and in any other
    /// pass this is a view through which the mean can be updated.
    pub fn stored_mean(&self, pass: &ForwardPass) -> Tensor {
        match self.bias {
            Some(bias) if pass.mode == Mode::Test => {
                pass.statistic(self.mean) - pass.parameter(bias)
            }
            _ => pass.statistic(self.mean),
        }
    }

    /// A view of the stored variance of the layer's output.
    pub fn stored_variance(&self, pass: &ForwardPass) -> Tensor {
        pass.statistic(self.variance)
    }

    fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let uses_batch_statistics = pass.mode != Mode::Test;
        let momentum = pass.share_of_next_batch(self.mean);
        let may_use_cudnn = true;
        x.to_kind(pass.kind).batch_norm(
            Some(pass.parameter(self.scale)),
            Some(pass.parameter(self.shift)),
            Some(&self.stored_mean(pass)),
            Some(&self.stored_variance(pass)),
            uses_batch_statistics,
            momentum,
            self.epsilon,
            may_use_cudnn,
        )
    }
}

/// A convolution and its batch norm.
#[derive(Clone, Copy)]
pub struct Conv {
    pub weight: ParameterId,
    pub in_channels: i64,
    pub out_channels: i64,
    pub window: Window,
    pub norm: BatchNorm,
}

impl Conv {
    pub fn new(
        layout: &mut WeightLayout,
        name: &str,
        in_channels: i64,
        out_channels: i64,
        window: Window,
        options: LayerOptions,
    ) -> Self {
        // A single channel is the features, and timestamps do not survive bfloat16's 8 bits.
        let group = match in_channels {
            1 => ParameterGroup::FullPrecision,
            _ => ParameterGroup::MixedPrecision,
        };
        let shape = match window.is_over_image() {
            true => vec![out_channels, window.kernel, window.height, in_channels],
            false => vec![out_channels, window.kernel, in_channels],
        };
        let weight = layout.add_parameter(format!("{name}.weight"), &shape, options.init, group);
        let norm = BatchNorm::new(layout, name, out_channels, options);
        Self { weight, in_channels, out_channels, window, norm }
    }

    /// Applies the layer, with LibTorch's kernels, to `[batch, channels, height, length]`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let Window { stride, dilation, height, .. } = self.window;
        let sizes = self.window.padding(x.size()[3]);
        // LibTorch's convolution pads both sides alike. Any other padding costs a copy.
        let (x, each_side) = match sizes.left == sizes.right {
            true => (x.shallow_clone(), sizes.left),
            false => (pad_sequence(x, sizes), 0),
        };
        let weight = pass.parameter(self.weight).to_kind(x.kind());
        let weight = match self.window.is_over_image() {
            true => weight.transpose(1, 3).contiguous(),
            false => as_channels_last(&weight),
        };
        let padding = [height / 2, each_side];
        let y = x.conv2d(&weight, None::<Tensor>, [1, stride], padding, [1, dilation], 1);
        self.norm.apply(pass, &y)
    }

    /// As [`Self::apply`] for a network's features, which are `[batch, height, length]` and count
    /// as one channel.
    pub fn apply_to_features(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        if self.window.is_over_image() {
            return self.apply(pass, &x.unsqueeze(3).permute([0, 3, 1, 2]));
        }
        // On one channel of a sequence, a product with a copy of each window beats the convolution.
        let PaddingSizes { left, right } = self.window.padding(x.size()[2]);
        let padded = x.squeeze_dim(1).constant_pad_nd([left, right]);
        let windows = padded.unfold(1, self.window.kernel, self.window.stride).contiguous();
        let weight = pass.parameter(self.weight).squeeze_dim(2);
        self.norm.apply(pass, &as_channels_last(&windows.matmul(&weight.tr())))
    }
}

/// Pads `[batch, channels, 1, length]` by concatenation. Unlike LibTorch's padding, that writes
/// each value once, and its gradient is a view.
fn pad_sequence(x: &Tensor, sizes: PaddingSizes) -> Tensor {
    let (batch, channels) = (x.size()[0], x.size()[1]);
    let zeros = |length| x.new_zeros([batch, length, channels], (x.kind(), x.device()));
    let by_position = x.permute([0, 2, 3, 1]).squeeze_dim(1);
    as_channels_last(&Tensor::cat(&[zeros(sizes.left), by_position, zeros(sizes.right)], 1))
}

/// Views `[n, length, channels]` as `[n, channels, 1, length]`, without moving it in memory.
pub fn as_channels_last(x: &Tensor) -> Tensor {
    x.unsqueeze(1).permute([0, 3, 1, 2])
}

/// A dense layer with its batch norm, ReLU and dropout, as Keras initialises them.
pub struct DenseBlock {
    weight: ParameterId,
    norm: BatchNorm,
    dropout: f64,
}

impl DenseBlock {
    pub fn new(
        layout: &mut WeightLayout,
        name: &str,
        inputs: i64,
        outputs: i64,
        dropout: f64,
        group: ParameterGroup,
    ) -> Self {
        let (options, shape) = (LayerOptions::KERAS, [outputs, inputs]);
        let weight = layout.add_parameter(format!("{name}.weight"), &shape, options.init, group);
        Self { weight, norm: BatchNorm::new(layout, name, outputs, options), dropout }
    }

    /// Applies the block to `[batch, inputs]`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let weight = pass.parameter(self.weight);
        let y = x.to_kind(weight.kind()).linear(weight, None::<Tensor>);
        pass.dropout(&self.norm.apply(pass, &y).relu(), self.dropout)
    }
}

/// A dense layer with a bias and nothing after it, as Keras initialises it.
pub struct Linear {
    weight: ParameterId,
    bias: ParameterId,
    /// Whether this is a network's last layer, whose input is the network's embedding.
    gives_logits: bool,
}

impl Linear {
    pub fn new(
        layout: &mut WeightLayout,
        name: &str,
        inputs: i64,
        outputs: i64,
        group: ParameterGroup,
    ) -> Self {
        let mut add = |part: &str, shape: &[i64], init| {
            layout.add_parameter(format!("{name}.{part}"), shape, init, group)
        };
        Self {
            weight: add("weight", &[outputs, inputs], Init::GlorotUniform),
            bias: add("bias", &[outputs], Init::Constant(0.0)),
            gives_logits: false,
        }
    }

    /// A network's last layer. It keeps 32 bits, so that thresholds on its probabilities are exact.
    pub fn logits(layout: &mut WeightLayout, inputs: i64, classes: i64) -> Self {
        let layer = Self::new(layout, "logits", inputs, classes, ParameterGroup::FullPrecision);
        Self { gives_logits: true, ..layer }
    }

    /// Applies the layer to the last dimension of `x`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        if self.gives_logits && x.dim() == 2 {
            pass.record_embedding(x);
        }
        let weight = pass.parameter(self.weight);
        x.to_kind(weight.kind()).linear(weight, Some(pass.parameter(self.bias)))
    }
}
