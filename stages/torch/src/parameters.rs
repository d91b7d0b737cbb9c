//! A network's numbers, held in flat buffers so that one operation casts or updates them all.

use pipe_data::{Rng, normal};
use rand::RngExt;
use tch::{Device, Kind, Tensor};

/// How a parameter starts. Glorot's and He's rules are as Keras has them.
#[derive(Clone, Copy)]
pub enum Init {
    Constant(f32),
    GlorotUniform,
    /// Drawn again beyond two deviations.
    HeNormal,
    /// Its default: uniform within one over the root of the inputs.
    PyTorch,
    Normal {
        deviation: f64,
    },
}

/// How a parameter is used. The flat buffer has the groups in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// In the activations' type.
    Cast,
    /// In 32 bits.
    Exact,
    /// A bias before a batch norm, which cancels it. Its gradient is zero, so training leaves it out.
    Inert,
}

struct Parameter {
    name: String,
    /// A convolution's is `[outputs, kernel, inputs]`, or over an image `[outputs, kernel, height, inputs]`.
    shape: Vec<i64>,
    init: Init,
    group: Group,
}

impl Parameter {
    fn len(&self) -> i64 {
        self.shape.iter().product()
    }

    fn draw(&self, rng: &mut Rng) -> f32 {
        let fan = |other_side: i64| (self.len() / other_side) as f64;
        let (fan_in, fan_out) = (fan(self.shape[0]), fan(self.shape[self.shape.len() - 1]));
        let value = match self.init {
            Init::Constant(value) => return value,
            Init::GlorotUniform => rng.random_range(-1.0..1.0) * (6.0 / (fan_in + fan_out)).sqrt(),
            Init::PyTorch => rng.random_range(-1.0..1.0) / fan_in.sqrt(),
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ParameterId(pub usize);

#[derive(Clone, Copy)]
pub struct StatisticId(pub usize);

/// What a network's layers have asked for.
#[derive(Default)]
pub struct Layout {
    parameters: Vec<Parameter>,
    /// Each running statistic's name and length.
    statistics: Vec<(String, i64)>,
}

/// The numbers that a [`Layout`] describes, in 32 bits.
pub struct Weights {
    pub parameters: Tensor,
    pub statistics: Tensor,
}

impl Layout {
    pub fn parameter(
        &mut self,
        name: String,
        shape: &[i64],
        init: Init,
        group: Group,
    ) -> ParameterId {
        let shape = shape.to_vec();
        self.parameters.push(Parameter { name, shape, init, group });
        ParameterId(self.parameters.len() - 1)
    }

    pub fn statistic(&mut self, name: String, length: i64) -> StatisticId {
        self.statistics.push((name, length));
        StatisticId(self.statistics.len() - 1)
    }

    /// How many numbers the parameters of `groups` hold.
    pub fn len(&self, groups: impl std::ops::RangeBounds<Group>) -> i64 {
        let parameters = self.parameters.iter().filter(|p| groups.contains(&p.group));
        parameters.map(Parameter::len).sum()
    }

    /// A group's parameters, in the order of the buffer.
    pub fn members(&self, group: Group) -> impl Iterator<Item = ParameterId> {
        (0..self.parameters.len())
            .filter(move |&i| self.parameters[i].group == group)
            .map(ParameterId)
    }

    /// Has all that is drawn be drawn by this rule.
    pub fn draw_by(&mut self, init: Init) {
        let drawn = self.parameters.iter_mut().filter(|own| !matches!(own.init, Init::Constant(_)));
        drawn.for_each(|own| own.init = init);
    }

    /// Fresh weights, the same for any device. The statistics are zero until they are measured.
    pub fn draw(&self, rng: &mut Rng, device: Device) -> Weights {
        let mut ordered: Vec<_> = self.parameters.iter().collect();
        ordered.sort_by_key(|parameter| parameter.group);
        let mut values = Vec::new();
        for parameter in ordered {
            values.extend((0..parameter.len()).map(|_| parameter.draw(rng)));
        }
        let statistics: i64 = self.statistics.iter().map(|(_, length)| length).sum();
        Weights {
            parameters: Tensor::from_slice(&values).to(device),
            statistics: Tensor::zeros([statistics], (Kind::Float, device)),
        }
    }

    /// One for each weight of a kernel and zero for the others, laid out as the parameters.
    pub fn kernels(&self, device: Device) -> Tensor {
        let mask = Tensor::zeros([self.len(..)], (Kind::Float, device));
        for (mut view, parameter) in
            self.parameters(&mask, Kind::Float).into_iter().zip(&self.parameters)
        {
            let _ = view.fill_(i64::from(!matches!(parameter.init, Init::Constant(_))));
        }
        mask
    }

    /// Each parameter as a view of `flat`, or of its copy in `kind`.
    pub fn parameters(&self, flat: &Tensor, kind: Kind) -> Vec<Tensor> {
        let cast = flat.narrow(0, 0, self.len(..=Group::Cast)).to_kind(kind);
        let mut starts = [Group::Cast, Group::Exact, Group::Inert].map(|group| self.len(..group));
        let view = |parameter: &Parameter| {
            let buffer = if parameter.group == Group::Cast { &cast } else { flat };
            let start = &mut starts[parameter.group as usize];
            let view = buffer.narrow(0, *start, parameter.len());
            *start += parameter.len();
            view.view(&parameter.shape[..])
        };
        self.parameters.iter().map(view).collect()
    }

    /// Each running statistic as a view of `flat`.
    pub fn statistics(&self, flat: &Tensor) -> Vec<Tensor> {
        let lengths: Vec<_> = self.statistics.iter().map(|(_, length)| *length).collect();
        flat.split_with_sizes(lengths, 0)
    }

    /// Views of all the weights by name, shaped as PyTorch's layers have them.
    pub fn named(&self, weights: &Weights) -> Vec<(&str, Tensor)> {
        let parameters =
            self.parameters(&weights.parameters, weights.parameters.kind()).into_iter();
        let parameters = parameters.map(|p| if p.dim() > 2 { p.transpose(1, -1) } else { p });
        let names = self.parameters.iter().map(|parameter| parameter.name.as_str());
        let names = names.chain(self.statistics.iter().map(|(name, _)| name.as_str()));
        names.zip(parameters.chain(self.statistics(&weights.statistics))).collect()
    }
}
