//! One pass through a network: its weights as the layers read them, and their gradient.

use std::cell::RefCell;
use std::collections::HashMap;

use tch::{Kind, Tensor};

use crate::hardware::{Hardware, Kernels};
use crate::parameters::{Group, Layout, ParameterId, StatisticId, Weights};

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

pub type Gradients = HashMap<ParameterId, Vec<f32>>;

/// A part that LibTorch did not compute, and so cannot differentiate.
struct Deferred {
    output: Tensor,
    parameters: Vec<ParameterId>,
    backward: Box<Backward>,
}

/// From the gradient of a part's output to those of its parameters. A part that reads the one
/// before it also gives a sum whose gradient is that of the loss.
type Backward = dyn FnOnce(&Tensor) -> (Gradients, Option<Tensor>);

pub struct Pass<'a> {
    layout: &'a Layout,
    exact: Vec<Tensor>,
    parameters: Vec<Tensor>,
    statistics: Vec<Tensor>,
    deferred: RefCell<Vec<Deferred>>,
    pub kind: Kind,
    pub kernels: Option<Kernels>,
    pub mode: Mode,
}

impl<'a> Pass<'a> {
    pub fn new(layout: &'a Layout, weights: &Weights, hardware: Hardware, mode: Mode) -> Self {
        let parameters = layout.parameters(&weights.parameters, hardware.kind).into_iter();
        let leaf = |parameter: Tensor| {
            parameter.detach().set_requires_grad(matches!(mode, Mode::Train { .. }))
        };
        Self {
            layout,
            exact: layout.parameters(&weights.parameters, weights.parameters.kind()),
            parameters: parameters.map(leaf).collect(),
            statistics: layout.statistics(&weights.statistics),
            deferred: RefCell::default(),
            kind: hardware.kind,
            kernels: hardware.kernels,
            mode,
        }
    }

    pub fn is_training(&self) -> bool {
        matches!(self.mode, Mode::Train { .. })
    }

    /// Has `backward` give the gradients of these parameters from that of `output`.
    pub fn defer(
        &self,
        output: Tensor,
        parameters: Vec<ParameterId>,
        backward: impl FnOnce(&Tensor) -> (Gradients, Option<Tensor>) + 'static,
    ) -> Tensor {
        let output = output.set_requires_grad(true);
        self.deferred.borrow_mut().push(Deferred {
            output: output.shallow_clone(),
            parameters,
            backward: Box::new(backward),
        });
        output
    }

    /// The gradient of `loss` in 32 bits, laid out as the parameters that are not inert.
    pub fn gradient(self, loss: &Tensor) -> Tensor {
        let deferred = self.deferred.take();
        let all = || self.layout.members(Group::Cast).chain(self.layout.members(Group::Exact));
        let traced = all().filter(|id| !deferred.iter().any(|part| part.parameters.contains(id)));
        let leaves = deferred.iter().map(|part| &part.output).chain(traced.map(|id| self.get(id)));
        let mut traced =
            Tensor::run_backward(&[loss], &Vec::from_iter(leaves), false, false).into_iter();
        let mut parts = Vec::from_iter(deferred.into_iter().zip(&mut traced));
        let mut own = Gradients::new();
        while let Some((part, gradient)) = parts.pop() {
            let (gradients, sum) = (part.backward)(&gradient);
            own.extend(gradients);
            if let Some((sum, (before, gradient))) = sum.zip(parts.last_mut()) {
                *gradient = Tensor::run_backward(&[sum], &[&before.output], false, false).remove(0);
            }
        }
        let gradients = all().filter_map(|id| {
            own.get(&id).map(|own| Tensor::from_slice(own)).or_else(|| traced.next())
        });
        let gradients: Vec<_> = gradients.map(|g| g.reshape([-1])).collect();
        // One type at a time: joining mixed types copies the pieces one by one.
        let groups = gradients.chunk_by(|a, b| a.kind() == b.kind());
        let pieces = |group: &[Tensor]| match group[0].kind() == loss.kind() {
            true => group.iter().map(Tensor::shallow_clone).collect(),
            false => vec![Tensor::cat(group, 0).to_kind(loss.kind())],
        };
        let groups: Vec<_> = groups.flat_map(pieces).collect();
        Tensor::cat(&groups, 0)
    }

    pub fn dropout(&self, x: &Tensor, rate: f64) -> Tensor {
        x.dropout(rate, self.mode == Mode::Train { dropout: true })
    }

    /// In the type that its group has.
    pub fn get(&self, id: ParameterId) -> &Tensor {
        &self.parameters[id.0]
    }

    /// The type that parameters are stored in.
    pub fn exact_kind(&self) -> Kind {
        self.exact[0].kind()
    }

    /// As it is stored.
    pub fn exact(&self, id: ParameterId) -> Tensor {
        self.exact[id.0].shallow_clone()
    }

    pub fn statistic(&self, id: StatisticId) -> Tensor {
        self.statistics[id.0].shallow_clone()
    }
}
