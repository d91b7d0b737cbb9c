//! A network's weights. They are held in two flat buffers, one for the parameters and one for batch
//! norm's statistics, so that a single operation casts, updates or copies them all.

use std::ops::RangeBounds;

use pipe_data::{Rng, normal};
use rand::RngExt;
use tch::{Device, Kind, Tensor};

/// How a parameter is initialised.
#[derive(Clone, Copy)]
pub enum Init {
    Constant(f32),
    /// Uniform within ±√(6 / (fan-in + fan-out)), as Keras's `glorot_uniform`.
    GlorotUniform,
    /// Normal with a variance of 2 / fan-in, truncated at two deviations, as Keras's `he_normal`.
    HeNormal,
    /// Uniform within ±1 / √fan-in, which is PyTorch's default.
    PyTorch,
    /// Normal with a mean of zero.
    Normal {
        deviation: f64,
    },
    /// Uniform within ±1 / √`fan_in`, which is PyTorch's default for a layer's bias.
    PyTorchBias {
        fan_in: i64,
    },
}

/// How a parameter is used. The flat buffer holds the groups in this order, so that those which are
/// cast and those which are trained are each a prefix of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ParameterGroup {
    /// Layers read it in the activations' type, which may be bfloat16.
    MixedPrecision,
    /// Layers read it in 32 bits.
    FullPrecision,
    /// It is a bias before a batch norm, which cancels it. Its gradient is zero, so training leaves
    /// it out. It exists so that a saved model has all the parameters of the published network.
    Untrained,
}

struct Parameter {
    /// The name in a saved model.
    name: String,
    /// Its first dimension is the layer's outputs, and its last the layer's inputs. A convolution's
    /// is `[outputs, kernel, inputs]`, or over an image `[outputs, kernel, height, inputs]`.
    shape: Vec<i64>,
    init: Init,
    group: ParameterGroup,
}

impl Parameter {
    fn len(&self) -> i64 {
        self.shape.iter().product()
    }

    /// Whether this is a layer's matrix of weights, which Keras calls its kernel. Those are the
    /// parameters that start at random, except for biases.
    fn is_kernel(&self) -> bool {
        !matches!(self.init, Init::Constant(_) | Init::PyTorchBias { .. })
    }

    /// Draws one of the parameter's initial values.
    fn initial_value(&self, rng: &mut Rng) -> f32 {
        let fan_in = (self.len() / self.shape[0]) as f64;
        let fan_out = (self.len() / self.shape[self.shape.len() - 1]) as f64;
        let value = match self.init {
            Init::Constant(value) => return value,
            Init::GlorotUniform => rng.random_range(-1.0..1.0) * (6.0 / (fan_in + fan_out)).sqrt(),
            Init::PyTorch => rng.random_range(-1.0..1.0) / fan_in.sqrt(),
            Init::PyTorchBias { fan_in } => rng.random_range(-1.0..1.0) / (fan_in as f64).sqrt(),
            Init::Normal { deviation } => normal(rng, 0.0, deviation),
            Init::HeNormal => loop {
                let draw = normal(rng, 0.0, 1.0);
                if draw.abs() <= 2.0 {
                    break draw * (2.0 / fan_in).sqrt();
                }
            },
        };
        value as f32
    }
}

/// A batch norm's stored mean or variance.
struct Statistic {
    /// The name in a saved model.
    name: String,
    channels: i64,
}

/// A parameter's position in the order in which parameters were added to a [`WeightLayout`].
#[derive(Clone, Copy)]
pub struct ParameterId(pub usize);

/// A statistic's position in the order in which statistics were added to a [`WeightLayout`].
#[derive(Clone, Copy)]
pub struct StatisticId(pub usize);

/// The names, shapes and places of a network's weights. Layers add theirs as they are built and
/// keep only the ids, so one network can be run with different [`Weights`].
#[derive(Default)]
pub struct WeightLayout {
    parameters: Vec<Parameter>,
    statistics: Vec<Statistic>,
}

/// The numbers that a [`WeightLayout`] describes, as two vectors of 32-bit floats.
pub struct Weights {
    pub parameters: Tensor,
    pub statistics: Tensor,
}

impl WeightLayout {
    pub fn add_parameter(
        &mut self,
        name: String,
        shape: &[i64],
        init: Init,
        group: ParameterGroup,
    ) -> ParameterId {
        self.parameters.push(Parameter { name, shape: shape.to_vec(), init, group });
        ParameterId(self.parameters.len() - 1)
    }

    pub fn add_statistic(&mut self, name: String, channels: i64) -> StatisticId {
        self.statistics.push(Statistic { name, channels });
        StatisticId(self.statistics.len() - 1)
    }

    /// Changes how one parameter is initialised.
    pub fn set_init(&mut self, id: ParameterId, init: Init) {
        self.parameters[id.0].init = init;
    }

    /// Uses `init` for every randomly initialised parameter so far. Constants keep their values.
    pub fn set_kernel_init(&mut self, init: Init) {
        for parameter in self.parameters.iter_mut().filter(|parameter| parameter.is_kernel()) {
            parameter.init = init;
        }
    }

    /// How many numbers the parameters of these groups hold.
    fn count(&self, groups: impl RangeBounds<ParameterGroup>) -> i64 {
        let members = self.parameters.iter().filter(|parameter| groups.contains(&parameter.group));
        members.map(Parameter::len).sum()
    }

    /// How many numbers all parameters hold.
    pub fn parameter_count(&self) -> i64 {
        self.count(..)
    }

    /// How many numbers the trained parameters hold. They come first in the buffer.
    pub fn trained_count(&self) -> i64 {
        self.count(..ParameterGroup::Untrained)
    }

    /// All parameters in the order of the buffer: by group, and within one as they were added.
    fn in_buffer_order(&self) -> Vec<ParameterId> {
        let mut ids: Vec<_> = (0..self.parameters.len()).map(ParameterId).collect();
        ids.sort_by_key(|id| self.parameters[id.0].group);
        ids
    }

    /// The parameters that are trained, in the order of the buffer.
    pub fn trained(&self) -> Vec<ParameterId> {
        let mut ids = self.in_buffer_order();
        ids.retain(|id| self.parameters[id.0].group != ParameterGroup::Untrained);
        ids
    }

    /// Draws initial weights, which are the same for any device. The statistics are zero until they
    /// are measured.
    pub fn init(&self, rng: &mut Rng, device: Device) -> Weights {
        let mut values = Vec::new();
        for id in self.in_buffer_order() {
            let parameter = &self.parameters[id.0];
            values.extend((0..parameter.len()).map(|_| parameter.initial_value(rng)));
        }
        Weights { parameters: Tensor::from_slice(&values).to(device), ..self.zeros(device) }
    }

    /// Weights that are all zero.
    pub fn zeros(&self, device: Device) -> Weights {
        let statistics: i64 = self.statistics.iter().map(|statistic| statistic.channels).sum();
        Weights {
            parameters: Tensor::zeros([self.parameter_count()], (Kind::Float, device)),
            statistics: Tensor::zeros([statistics], (Kind::Float, device)),
        }
    }

    /// A vector that is laid out as the parameters, with 1 for each weight of a kernel and 0 for
    /// biases and the parameters of norms.
    pub fn kernel_mask(&self, device: Device) -> Tensor {
        let mask = Tensor::zeros([self.parameter_count()], (Kind::Float, device));
        let views = self.parameter_views(&mask, Kind::Float);
        for (mut view, parameter) in views.into_iter().zip(&self.parameters) {
            let _ = view.fill_(i64::from(parameter.is_kernel()));
        }
        mask
    }

    /// Each parameter, by id, as a view of `buffer`. If `kind` is not the buffer's type, those of
    /// mixed precision are views of a copy in that type instead.
    pub fn parameter_views(&self, buffer: &Tensor, kind: Kind) -> Vec<Tensor> {
        let mut starts = vec![0; self.parameters.len()];
        let mut end = 0;
        for id in self.in_buffer_order() {
            starts[id.0] = end;
            end += self.parameters[id.0].len();
        }
        let cast = buffer.narrow(0, 0, self.count(..=ParameterGroup::MixedPrecision)).to_kind(kind);
        let views = self.parameters.iter().zip(starts).map(|(parameter, start)| {
            let is_cast = parameter.group == ParameterGroup::MixedPrecision;
            let source = if is_cast { &cast } else { buffer };
            source.narrow(0, start, parameter.len()).view(&parameter.shape[..])
        });
        views.collect()
    }

    /// Each statistic, by id, as a view of `buffer`.
    pub fn statistic_views(&self, buffer: &Tensor) -> Vec<Tensor> {
        if self.statistics.is_empty() {
            return Vec::new();
        }
        let lengths: Vec<_> = self.statistics.iter().map(|statistic| statistic.channels).collect();
        buffer.split_with_sizes(lengths, 0)
    }

    /// Views of all the weights by name, shaped as PyTorch's layers have them.
    pub fn named(&self, weights: &Weights) -> Vec<(&str, Tensor)> {
        let mut named = Vec::new();
        let views = self.parameter_views(&weights.parameters, weights.parameters.kind());
        for (parameter, view) in self.parameters.iter().zip(views) {
            // PyTorch has a convolution's input channels second, and its kernel's length last.
            let view = if view.dim() > 2 { view.transpose(1, -1) } else { view };
            named.push((parameter.name.as_str(), view));
        }
        let names = self.statistics.iter().map(|statistic| statistic.name.as_str());
        named.extend(names.zip(self.statistic_views(&weights.statistics)));
        named
    }
}
