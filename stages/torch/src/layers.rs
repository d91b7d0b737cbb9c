//! The layers that networks are made of.
//!
//! A sequence flows as `[batch, channels, 1, length]` with its channels last in memory: LibTorch
//! has its fast kernels only for that layout of two-dimensional data.

use tch::{Kind, Tensor};

use crate::parameters::{Group, Init, Layout, ParameterId, StatisticId, Weights};

/// What a pass is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Test,
    Train {
        dropout: bool,
    },
    /// Takes batch norm's statistics of a batch, which weighs this much in those that testing uses.
    Measure {
        weight: f64,
    },
}

/// One pass through a network: its weights as the layers read them.
pub struct Pass<'a> {
    layout: &'a Layout,
    parameters: Vec<Tensor>,
    statistics: Vec<Tensor>,
    kind: Kind,
    pub mode: Mode,
}

impl<'a> Pass<'a> {
    pub fn new(layout: &'a Layout, weights: &Weights, kind: Kind, mode: Mode) -> Self {
        let parameters = layout.parameters(&weights.parameters, kind).into_iter();
        let leaf = |parameter: Tensor| {
            parameter.detach().set_requires_grad(matches!(mode, Mode::Train { .. }))
        };
        Self {
            layout,
            parameters: parameters.map(leaf).collect(),
            statistics: layout.statistics(&weights.statistics),
            kind,
            mode,
        }
    }

    /// The gradient of `loss` in 32 bits, laid out as the parameters that are not inert.
    pub fn gradient(&self, loss: &Tensor) -> Tensor {
        let members = |group| self.layout.members(group).map(|i| &self.parameters[i]);
        let leaves: Vec<_> = members(Group::Cast).chain(members(Group::Exact)).collect();
        let gradients = Tensor::run_backward(&[loss], &leaves, false, false);
        let gradients: Vec<_> = gradients.iter().map(|g| g.reshape([-1])).collect();
        // One type at a time: joining mixed types copies the pieces one by one.
        let groups = gradients.chunk_by(|a, b| a.kind() == b.kind());
        let groups: Vec<_> = groups.map(|g| Tensor::cat(g, 0).to_kind(loss.kind())).collect();
        Tensor::cat(&groups, 0)
    }

    pub fn dropout(&self, x: &Tensor, rate: f64) -> Tensor {
        x.dropout(rate, self.mode == Mode::Train { dropout: true })
    }

    fn get(&self, id: ParameterId) -> &Tensor {
        &self.parameters[id.0]
    }
}

/// A batch norm, with the bias of the layer before it.
struct Norm {
    scale: ParameterId,
    shift: ParameterId,
    mean: StatisticId,
    variance: StatisticId,
    bias: Option<ParameterId>,
    epsilon: f64,
}

impl Norm {
    fn new(layout: &mut Layout, name: &str, channels: i64, style: Style) -> Self {
        let mut constant = |part: &str, value, group| {
            layout.parameter(format!("{name}.{part}"), &[channels], Init::Constant(value), group)
        };
        Self {
            bias: style.bias.then(|| constant("bias", 0.0, Group::Inert)),
            scale: constant("norm.weight", 1.0, Group::Exact),
            shift: constant("norm.bias", 0.0, Group::Exact),
            mean: layout.statistic(format!("{name}.norm.running_mean"), channels),
            variance: layout.statistic(format!("{name}.norm.running_var"), channels),
            epsilon: style.epsilon,
        }
    }

    fn apply(&self, pass: &Pass, x: &Tensor) -> Tensor {
        let (mean, variance) = (&pass.statistics[self.mean.0], &pass.statistics[self.variance.0]);
        let (mean, momentum) = match (pass.mode, self.bias) {
            (Mode::Measure { weight }, _) => (mean.shallow_clone(), weight),
            (Mode::Test, Some(bias)) => (mean - pass.get(bias), 0.0),
            _ => (mean.shallow_clone(), 0.0),
        };
        x.to_kind(pass.kind).batch_norm(
            Some(pass.get(self.scale)),
            Some(pass.get(self.shift)),
            Some(&mean),
            Some(variance),
            pass.mode != Mode::Test,
            momentum,
            self.epsilon,
            true,
        )
    }
}

/// What a paper chose for a layer and its batch norm.
#[derive(Clone, Copy)]
pub struct Style {
    pub init: Init,
    pub bias: bool,
    pub epsilon: f64,
}

impl Style {
    /// Keras's defaults.
    pub const KERAS: Self = Self { init: Init::GlorotUniform, bias: true, epsilon: 1e-3 };
}

/// The positions that one output of a convolution reads.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub padding: Padding,
}

#[derive(Clone, Copy)]
pub enum Padding {
    /// All on the left, so that no output reads a later position.
    Causal,
    /// Keras's rule for keeping `length / stride` outputs, with the odd one on the right.
    Same,
    /// This much on each side.
    Each(i64),
}

impl Window {
    /// The zeros to the left and right of `length` positions.
    fn padding(self, length: i64) -> (i64, i64) {
        let reach = self.dilation * (self.kernel - 1);
        match self.padding {
            Padding::Causal => (reach, 0),
            Padding::Each(zeros) => (zeros, zeros),
            Padding::Same => {
                let total = (reach - (length - 1) % self.stride).max(0);
                (total / 2, total - total / 2)
            }
        }
    }

    /// How many outputs `length` positions give. Below 1 if they are too few.
    pub fn outputs(self, length: i64) -> i64 {
        let (left, right) = self.padding(length);
        (length + left + right - self.dilation * (self.kernel - 1) - 1).div_euclid(self.stride) + 1
    }

    /// The greatest value in each window. Padding never counts as one.
    pub fn max_pool(self, x: &Tensor) -> Tensor {
        let (left, right) = self.padding(x.size()[3]);
        x.max_pool2d([1, self.kernel], [1, self.stride], [0, left], [1, 1], right > left)
    }
}

/// A convolution and its batch norm.
pub struct Conv {
    weight: ParameterId,
    window: Window,
    norm: Norm,
}

impl Conv {
    pub fn new(
        layout: &mut Layout,
        name: &str,
        [inputs, outputs]: [i64; 2],
        window: Window,
        style: Style,
    ) -> Self {
        // A single channel is the raw input, and timestamps do not survive bfloat16's 8 bits.
        let group = if inputs == 1 { Group::Exact } else { Group::Cast };
        let shape = [outputs, window.kernel, inputs];
        Self {
            weight: layout.parameter(format!("{name}.weight"), &shape, style.init, group),
            window,
            norm: Norm::new(layout, name, outputs, style),
        }
    }

    pub fn apply(&self, pass: &Pass, x: &Tensor) -> Tensor {
        let Window { stride, dilation, .. } = self.window;
        let (left, right) = self.window.padding(x.size()[3]);
        // The kernels pad both sides alike; anything else costs a copy.
        let (x, own) = match left == right {
            true => (x.shallow_clone(), left),
            false => (pad(x, [left, right]), 0),
        };
        let weight = channels_last(&pass.get(self.weight).to_kind(x.kind()));
        let y = x.conv2d(&weight, None::<Tensor>, [1, stride], [0, own], [1, dilation], 1);
        self.norm.apply(pass, &y)
    }

    /// As [`Self::apply`] for a network's `[batch, length]` input. On one channel, a product over the
    /// windows beats the general kernel.
    pub fn apply_to_input(&self, pass: &Pass, x: &Tensor) -> Tensor {
        let Window { kernel, stride, .. } = self.window;
        let (left, right) = self.window.padding(x.size()[1]);
        let windows = x.constant_pad_nd([left, right]).unfold(1, kernel, stride).contiguous();
        let weight = pass.get(self.weight).squeeze_dim(2);
        // On a CPU, LibTorch's matrix product is slow for so few columns and its convolution is not.
        let y = match x.device().is_cuda() {
            true => channels_last(&windows.matmul(&weight.tr())),
            false => channels_last(&windows).conv2d(
                &channels_last(&weight.unsqueeze(1)),
                None::<Tensor>,
                1,
                0,
                1,
                1,
            ),
        };
        self.norm.apply(pass, &y)
    }
}

/// By joining, which unlike LibTorch's padding writes each value once and copies no gradient.
fn pad(x: &Tensor, sides: [i64; 2]) -> Tensor {
    let (x, size) = (x.permute([0, 2, 3, 1]).squeeze_dim(1), x.size());
    let [left, right] =
        sides.map(|zeros| x.new_zeros([size[0], zeros, size[1]], (x.kind(), x.device())));
    channels_last(&Tensor::cat(&[left, x, right], 1))
}

/// `[a, length, channels]` as `[a, channels, 1, length]`, without moving it.
fn channels_last(x: &Tensor) -> Tensor {
    x.unsqueeze(1).permute([0, 3, 1, 2])
}

/// A dense layer with its batch norm, ReLU and dropout.
pub struct Dense {
    weight: ParameterId,
    norm: Norm,
    dropout: f64,
}

impl Dense {
    pub fn new(
        layout: &mut Layout,
        name: &str,
        [inputs, outputs]: [i64; 2],
        dropout: f64,
        group: Group,
    ) -> Self {
        let style = Style::KERAS;
        Self {
            weight: layout.parameter(
                format!("{name}.weight"),
                &[outputs, inputs],
                style.init,
                group,
            ),
            norm: Norm::new(layout, name, outputs, style),
            dropout,
        }
    }

    pub fn apply(&self, pass: &Pass, x: &Tensor) -> Tensor {
        let y = self.norm.apply(pass, &x.linear(pass.get(self.weight), None::<Tensor>));
        pass.dropout(&y.relu(), self.dropout)
    }
}

/// The last layer. It keeps 32 bits, so that thresholds on its probabilities are exact.
pub struct Logits {
    weight: ParameterId,
    bias: ParameterId,
}

impl Logits {
    pub fn new(layout: &mut Layout, inputs: i64, classes: i64) -> Self {
        let mut exact = |name: &str, shape: &[i64], init| {
            layout.parameter(name.into(), shape, init, Group::Exact)
        };
        Self {
            weight: exact("logits.weight", &[classes, inputs], Init::GlorotUniform),
            bias: exact("logits.bias", &[classes], Init::Constant(0.0)),
        }
    }

    pub fn apply(&self, pass: &Pass, x: &Tensor) -> Tensor {
        let weight = pass.get(self.weight);
        x.to_kind(weight.kind()).linear(weight, Some(pass.get(self.bias)))
    }
}
