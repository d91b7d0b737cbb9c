//! One pass through a network: its weights as the layers read them, and their gradient.

use std::cell::{Cell, OnceCell};

use tch::{Kind, Tensor};

use crate::hardware::{CpuKernels, Hardware};
use crate::parameters::{ParameterId, StatisticId, WeightLayout, Weights};

/// What a pass is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Prediction: batch norm uses its stored statistics, and nothing is dropped.
    Test,
    /// A training step: batch norm uses the batch's statistics, and autograd records the pass.
    Train {
        /// Whether dropout is on. Tests turn it off, to compare with another implementation.
        dropout: bool,
    },
    /// Sets batch norm's stored statistics to their mean over all the batches of this pass.
    MeasureStatistics,
}

/// One parameter in one number type. It becomes a leaf of the autograd graph when a layer reads it.
struct Leaf {
    value: Tensor,
    /// The leaf, once a layer has asked for it.
    used: OnceCell<Tensor>,
}

/// Gives layers their parameters, and afterwards collects the gradient.
///
/// The parameters are views of one flat buffer. Each view is detached from that buffer and is a
/// leaf of its own, since autograd would otherwise fill a gradient as large as the whole buffer for
/// each view. A layer may read a parameter any number of times, in either type: the gradients of
/// all those uses are added.
pub struct ForwardPass<'a> {
    layout: &'a WeightLayout,
    /// Each parameter as it is stored, in 32 bits.
    stored: Vec<Leaf>,
    /// Each parameter's copy in the activations' type, where that is not the stored type.
    cast: Vec<Option<Leaf>>,
    statistics: Vec<Tensor>,
    /// For each statistic, how many batches this pass has averaged into it.
    measured_batches: Vec<Cell<usize>>,
    /// The last hidden layer of the batch that was tested last, if the network has recorded it.
    embedding: Cell<Option<Tensor>>,
    /// The number type of activations.
    pub kind: Kind,
    /// The instructions for the packed convolutions, or `None` to use LibTorch's.
    pub kernels: Option<CpuKernels>,
    pub mode: Mode,
}

impl<'a> ForwardPass<'a> {
    pub fn new(
        layout: &'a WeightLayout,
        weights: &Weights,
        hardware: Hardware,
        mode: Mode,
    ) -> Self {
        let leaf = |value| Leaf { value, used: OnceCell::new() };
        let stored_kind = weights.parameters.kind();
        let stored = layout.parameter_views(&weights.parameters, stored_kind);
        let cast = layout.parameter_views(&weights.parameters, hardware.kind);
        let cast = cast.into_iter().map(|value| (value.kind() != stored_kind).then(|| leaf(value)));
        let statistics = layout.statistic_views(&weights.statistics);
        Self {
            layout,
            stored: stored.into_iter().map(leaf).collect(),
            cast: cast.collect(),
            measured_batches: vec![Cell::new(0); statistics.len()],
            statistics,
            embedding: Cell::new(None),
            kind: hardware.kind,
            kernels: hardware.kernels,
            mode,
        }
    }

    pub fn is_training(&self) -> bool {
        matches!(self.mode, Mode::Train { .. })
    }

    /// Whether this pass applies dropout.
    pub fn has_dropout(&self) -> bool {
        self.mode == Mode::Train { dropout: true }
    }

    /// Drops the share `rate` of `x`, if this pass applies dropout.
    pub fn dropout(&self, x: &Tensor, rate: f64) -> Tensor {
        x.dropout(rate, self.has_dropout())
    }

    /// Declares that `x`, as `[batch, width]`, is the network's last hidden layer.
    pub fn record_embedding(&self, x: &Tensor) {
        if self.mode == Mode::Test {
            self.embedding.set(Some(x.shallow_clone()));
        }
    }

    /// Takes the last hidden layer of the batch that has just been tested, if it was recorded.
    pub fn take_embedding(&self) -> Option<Tensor> {
        self.embedding.take()
    }

    /// A parameter in the type that its group computes in.
    pub fn parameter(&self, id: ParameterId) -> &Tensor {
        self.read(self.cast[id.0].as_ref().unwrap_or(&self.stored[id.0]))
    }

    /// A parameter in the type that it is stored in, whatever its group.
    pub fn stored_parameter(&self, id: ParameterId) -> &Tensor {
        self.read(&self.stored[id.0])
    }

    fn read<'b>(&self, leaf: &'b Leaf) -> &'b Tensor {
        leaf.used.get_or_init(|| leaf.value.detach().set_requires_grad(self.is_training()))
    }

    /// The type that parameters are stored in: 32 bits, or 64 in tests.
    pub fn stored_kind(&self) -> Kind {
        self.stored[0].value.kind()
    }

    /// A view of one of batch norm's stored statistics.
    pub fn statistic(&self, id: StatisticId) -> Tensor {
        self.statistics[id.0].shallow_clone()
    }

    /// Counts one more batch towards a statistic, and returns that batch's share in the mean so
    /// far. The share is 0 unless this pass measures statistics.
    pub fn share_of_next_batch(&self, id: StatisticId) -> f64 {
        if self.mode != Mode::MeasureStatistics {
            return 0.0;
        }
        let count = &self.measured_batches[id.0];
        count.set(count.get() + 1);
        1.0 / count.get() as f64
    }

    /// The gradient of `loss`, laid out as the trained part of the flat buffer and in its type.
    pub fn gradient(self, loss: &Tensor) -> Tensor {
        let trained = self.layout.trained();
        let used_leaves = |id: &ParameterId| {
            let leaves = self.cast[id.0].iter().chain([&self.stored[id.0]]);
            leaves.filter_map(|leaf| leaf.used.get())
        };
        let leaves: Vec<_> = trained.iter().flat_map(used_leaves).collect();
        let mut of_leaves = Tensor::run_backward(&[loss], &leaves, false, false).into_iter();

        let mut of_parameters = Vec::new();
        for id in &trained {
            // A leaf on which the loss does not depend has an undefined gradient.
            let terms = of_leaves.by_ref().take(used_leaves(id).count()).filter(Tensor::defined);
            let sum = terms.reduce(|sum, term| sum + term);
            let gradient = sum.unwrap_or_else(|| self.stored[id.0].value.zeros_like());
            of_parameters.push(gradient.reshape([-1]));
        }
        concatenate_as(&of_parameters, self.stored_kind())
    }
}

/// Joins vectors of mixed types into one of type `kind`.
///
/// LibTorch would copy vectors of mixed types one by one, which on a GPU is a kernel for each. So
/// each run of another type is first joined and converted as a whole.
fn concatenate_as(vectors: &[Tensor], kind: Kind) -> Tensor {
    let mut converted = Vec::new();
    for run in vectors.chunk_by(|a, b| a.kind() == b.kind()) {
        if run[0].kind() == kind {
            converted.extend(run.iter().map(Tensor::shallow_clone));
        } else {
            converted.push(Tensor::cat(run, 0).to_kind(kind));
        }
    }
    Tensor::cat(&converted, 0)
}
