//! Layers that several networks have. A network is free to use any other operation of LibTorch.
//!
//! A sequence passes through a convolution as `[batch, channels, 1, length]` with its channels last
//! in memory, since LibTorch has its fast kernels only for two-dimensional data in that layout.

use tch::Tensor;

use crate::kernel::{Kernel, KernelValues};
use crate::parameters::{Init, ParameterGroup, ParameterId, StatisticId, WeightLayout};
use crate::pass::{ForwardPass, Mode};
use crate::window::{PaddingSizes, Window};

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    Identity,
    Relu,
    Elu,
    /// The exact form, x Φ(x).
    Gelu,
}

impl Activation {
    /// Applies the activation with LibTorch's kernels, in place where its gradient allows that.
    pub fn apply(self, mut x: Tensor) -> Tensor {
        match self {
            Self::Identity => x,
            Self::Relu => x.relu_(),
            Self::Elu => x.elu_(),
            Self::Gelu => x.gelu("none"),
        }
    }
}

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

    /// PyTorch's defaults.
    pub const PYTORCH: Self = Self { init: Init::PyTorch, has_bias: true, epsilon: 1e-5 };
}

/// A batch norm. It also holds the bias of the layer before it, which is never added to the
/// activations: in training the batch's mean cancels it, and in testing it shifts the stored mean.
#[derive(Clone, Copy)]
pub struct BatchNorm {
    pub scale: ParameterId,
    pub shift: ParameterId,
    pub mean: StatisticId,
    variance: StatisticId,
    /// `[channels]`, or `[layers, channels]` after the mean of parallel layers.
    bias: Option<ParameterId>,
    pub epsilon: f64,
}

impl BatchNorm {
    /// The batch norm after the layer that is called `layer`.
    pub fn new(
        layout: &mut WeightLayout,
        layer: &str,
        channels: i64,
        options: LayerOptions,
    ) -> Self {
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

    /// PyTorch's batch norm after the mean of `count` parallel layers, each with a bias.
    pub fn after_mean_of(
        layout: &mut WeightLayout,
        layer: &str,
        count: i64,
        channels: i64,
    ) -> Self {
        let (name, group) = (format!("{layer}.bias"), ParameterGroup::Untrained);
        let bias = Some(layout.add_parameter(name, &[count, channels], Init::Constant(0.0), group));
        let options = LayerOptions { has_bias: false, ..LayerOptions::PYTORCH };
        Self { bias, ..Self::new(layout, layer, channels, options) }
    }

    /// The stored mean of the layer's output. In testing the bias is taken off it, and in any other
    /// pass this is a view through which the mean can be updated.
    pub fn stored_mean(&self, pass: &ForwardPass) -> Tensor {
        match self.bias {
            Some(bias) if pass.mode == Mode::Test => {
                let biases = pass.parameter(bias).atleast_2d();
                pass.statistic(self.mean) - biases.mean_dim(0, false, biases.kind())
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

/// What is done to each channel of a convolution's output.
#[derive(Clone, Copy)]
pub enum Norm {
    Batch(BatchNorm),
    /// The convolution has no batch norm, and this bias is added.
    Bias(ParameterId),
}

impl Norm {
    /// The parameters that training changes: any scale, and then the shift or the bias.
    pub fn trained_parameters(&self) -> Vec<ParameterId> {
        match self {
            Self::Batch(norm) => vec![norm.scale, norm.shift],
            Self::Bias(bias) => vec![*bias],
        }
    }

    /// Applies the norm to `[batch, channels, height, length]`.
    fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        match self {
            Self::Batch(norm) => norm.apply(pass, x),
            Self::Bias(bias) => {
                x.to_kind(pass.kind) + pass.parameter(*bias).to_kind(pass.kind).view([-1, 1, 1])
            }
        }
    }
}

/// A convolution with its batch norm or its bias.
#[derive(Clone, Copy)]
pub struct Conv {
    pub kernel: Kernel,
    pub in_channels: i64,
    pub out_channels: i64,
    pub window: Window,
    pub norm: Norm,
}

impl Conv {
    /// A convolution and its batch norm.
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
        let norm = Norm::Batch(BatchNorm::new(layout, name, out_channels, options));
        Self { kernel: Kernel::Single(weight), in_channels, out_channels, window, norm }
    }

    /// A convolution over a sequence with no batch norm, whose bias starts as PyTorch's does.
    pub fn with_bias(
        layout: &mut WeightLayout,
        name: &str,
        in_channels: i64,
        out_channels: i64,
        window: Window,
        init: Init,
    ) -> Self {
        let mut add = |part: &str, shape: &[i64], init| {
            layout.add_parameter(
                format!("{name}.{part}"),
                shape,
                init,
                ParameterGroup::FullPrecision,
            )
        };
        let kernel =
            Kernel::Single(add("weight", &[out_channels, window.kernel, in_channels], init));
        let fan_in = window.kernel * in_channels;
        let norm = Norm::Bias(add("bias", &[out_channels], Init::PyTorchBias { fan_in }));
        Self { kernel, in_channels, out_channels, window, norm }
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
        let weight = match self.kernel {
            // The pass has cast all such weights at once.
            Kernel::Single(weight) if x.kind() == pass.kind => {
                pass.parameter(weight).shallow_clone()
            }
            kernel => kernel.values(pass, &x).weight,
        };
        let weight = weight.to_kind(x.kind());
        let weight = match self.window.is_over_image() {
            true => weight.transpose(1, 3).contiguous(),
            false => as_channels_last(&weight),
        };
        let padding = [height / 2, each_side];
        let y = x.conv2d(&weight, None::<Tensor>, [1, stride], padding, [1, dilation], 1);
        self.norm.apply(pass, &y)
    }

    /// As [`Self::apply`] for a network's features, which are `[batch, channels, length]`. To a
    /// window over an image, those channels are the rows of a single one.
    pub fn apply_to_features(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        if self.window.is_over_image() {
            return self.apply(pass, &x.unsqueeze(3).permute([0, 3, 1, 2]));
        }
        if self.in_channels > 1 && !matches!(self.kernel, Kernel::Gated(_)) {
            return self.apply(pass, &as_channels_last(&x.transpose(1, 2).contiguous()));
        }
        // A product with a copy of each window beats the convolution on one channel, and lets each
        // trace have weights of its own.
        let PaddingSizes { left, right } = self.window.padding(x.size()[2]);
        let padded = x.constant_pad_nd([left, right]);
        let windows = padded.unfold(2, self.window.kernel, self.window.stride);
        let windows = windows.permute([0, 2, 3, 1]).contiguous().flatten(2, 3);
        let KernelValues { weight, trace_bias } = self.kernel.values(pass, x);
        let mut y = windows.matmul(&weight.flatten(-2, -1).transpose(-2, -1));
        if let Some(bias) = trace_bias {
            y += bias.unsqueeze(1);
        }
        self.norm.apply(pass, &as_channels_last(&y))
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

/// A dense layer with its batch norm, activation and dropout.
pub struct DenseBlock {
    pub weight: ParameterId,
    pub norm: BatchNorm,
    pub activation: Activation,
    pub dropout: f64,
}

impl DenseBlock {
    /// A block with a ReLU, as Keras initialises it.
    pub fn new(
        layout: &mut WeightLayout,
        name: &str,
        inputs: i64,
        outputs: i64,
        dropout: f64,
        group: ParameterGroup,
    ) -> Self {
        Self {
            dropout,
            ..Self::with_options(layout, name, inputs, outputs, group, LayerOptions::KERAS)
        }
    }

    /// A block with a ReLU and no dropout.
    pub fn with_options(
        layout: &mut WeightLayout,
        name: &str,
        inputs: i64,
        outputs: i64,
        group: ParameterGroup,
        options: LayerOptions,
    ) -> Self {
        let shape = [outputs, inputs];
        let weight = layout.add_parameter(format!("{name}.weight"), &shape, options.init, group);
        let norm = BatchNorm::new(layout, name, outputs, options);
        Self { weight, norm, activation: Activation::Relu, dropout: 0.0 }
    }

    /// Applies the block to `[batch, inputs]`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let weight = pass.parameter(self.weight);
        let y = x.to_kind(weight.kind()).linear(weight, None::<Tensor>);
        pass.dropout(&self.activation.apply(self.norm.apply(pass, &y)), self.dropout)
    }
}

/// How a dense layer's weights and bias are initialised.
#[derive(Clone, Copy)]
pub enum LinearInit {
    /// Glorot's uniform weights, and a bias of zero.
    Keras,
    PyTorch,
    /// PyTorch's weights, in a layer that has no bias.
    PyTorchWithoutBias,
    /// Normal weights, and a bias of zero.
    Normal {
        deviation: f64,
    },
}

/// A dense layer with nothing after it.
pub struct Linear {
    weight: ParameterId,
    bias: Option<ParameterId>,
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
        init: LinearInit,
    ) -> Self {
        let zero = Some(Init::Constant(0.0));
        let (weight_init, bias_init) = match init {
            LinearInit::Keras => (Init::GlorotUniform, zero),
            LinearInit::PyTorch => (Init::PyTorch, Some(Init::PyTorchBias { fan_in: inputs })),
            LinearInit::PyTorchWithoutBias => (Init::PyTorch, None),
            LinearInit::Normal { deviation } => (Init::Normal { deviation }, zero),
        };
        let mut add = |part: &str, shape: &[i64], init| {
            layout.add_parameter(format!("{name}.{part}"), shape, init, group)
        };
        Self {
            weight: add("weight", &[outputs, inputs], weight_init),
            bias: bias_init.map(|init| add("bias", &[outputs], init)),
            gives_logits: false,
        }
    }

    /// A network's last layer. It keeps 32 bits, so that thresholds on its probabilities are exact.
    pub fn logits(layout: &mut WeightLayout, inputs: i64, classes: i64, init: LinearInit) -> Self {
        let layer =
            Self::new(layout, "logits", inputs, classes, ParameterGroup::FullPrecision, init);
        Self { gives_logits: true, ..layer }
    }

    /// Applies the layer to the last dimension of `x`.
    pub fn apply(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        if self.gives_logits && x.dim() == 2 {
            pass.record_embedding(x);
        }
        let weight = pass.parameter(self.weight);
        x.to_kind(weight.kind()).linear(weight, self.bias.map(|bias| pass.parameter(bias)))
    }
}
