//! The network, which is the first of the three parts that the training loop is given.

use anyhow::Result;
use pipe_neural::NetworkStage;
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::parameters::WeightLayout;
use crate::pass::ForwardPass;
use crate::plan::PaperPlan;

/// A network's layers. It holds no weights, only their ids, and reads them from the pass.
pub trait Network {
    /// Computes the logits, as `[batch, classes]`, from one batch of each input.
    ///
    /// It may use any differentiable operation of LibTorch. On a GPU a training step is recorded
    /// once and replayed, so it must not read a tensor's values on the host.
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor;

    /// The least number of activations that training keeps for each value of the first input. It is
    /// used to refuse a batch that cannot fit in memory, and is 0 for a network of dense layers.
    fn activations_per_cell(&self) -> f64 {
        0.0
    }
}

/// How the parameters of a `net.*` stage become a network.
pub trait Architecture: NetworkStage {
    /// The features that the network reads, in the order in which it is given them.
    fn inputs(&self) -> Vec<InputSpec<'_>>;

    /// Builds the network for inputs of these dimensions, and adds its weights to `layout`.
    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>>;

    /// As [`Self::build`], for rows that have sets of labels. Each logit is then judged by itself,
    /// so it must be free to take any value. That holds for a network that ends in a dense layer.
    fn build_for_label_sets(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        self.build(layout, inputs, classes)
    }

    /// How the network's paper trains it.
    fn paper_plan(&self) -> PaperPlan;
}
