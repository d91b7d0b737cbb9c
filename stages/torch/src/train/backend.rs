//! What the training loop needs of the code that computes a network.
//!
//! The loop decides all that happens: which rows make each batch, the optimiser's settings for each
//! step, when to validate, stop and save a checkpoint, and which weights are kept. A [`Backend`]
//! does the arithmetic. The built-in networks' is in `built_in`, and runs in this process. That of
//! `net.python` passes each request on to the process that holds the user's module.

use std::collections::HashMap;

use anyhow::Result;
use pipe_data::Rng;
use pipe_engine::Job;
use pipe_neural::NetworkStage;
use tch::{Device, Tensor};

use crate::inputs::InputRows;
use crate::objective::Objective;
use crate::optimizer::StepSettings;
use crate::plan::{PaperPlan, TrainingPlan};

/// The shape of each of a network's weights, by its name in a saved model.
pub type WeightShapes = HashMap<String, Vec<i64>>;

/// A kind of `net.*` stage, as the loop sees it. Every built-in network is one.
pub trait Trainable: NetworkStage {
    type Backend: Backend;

    /// Sets this process up, and then runs the node with `node::run`.
    fn run_node(&self, job: &Job) -> Result<()>;

    /// The shapes that the weights of `backend` would have for so many classes.
    fn weight_shapes(&self, backend: &Self::Backend, classes: i64) -> Result<WeightShapes>;

    /// How the network is trained, as far as the parameters of every network do not say.
    fn plan(&self) -> PaperPlan;
}

/// A network together with its inputs and its objective. It computes with any weights.
pub trait Backend {
    /// One model's parameters and batch-norm statistics.
    type Weights;

    fn objective(&self) -> &dyn Objective;

    fn inputs(&self) -> &[InputRows];

    fn inputs_mut(&mut self) -> &mut [InputRows];

    /// The device on which the inputs and the objective take lists of rows.
    fn row_device(&self) -> Device;

    /// Gets ready for training steps like the one on `rows`, or fails if they cannot be taken.
    fn prepare_for_steps(&mut self, rows: &[u32]) -> Result<()>;

    /// Draws the weights that a training starts from.
    fn initial_weights(&self, rng: &mut Rng) -> Result<Self::Weights>;

    /// Weights of the right shapes, which are to be overwritten.
    fn blank_weights(&self) -> Result<Self::Weights>;

    /// Views of all of `weights`, by their names in a saved model.
    fn named<'a>(&'a self, weights: &'a Self::Weights) -> Vec<(&'a str, Tensor)>;

    /// Begins a training from these weights. Until it is finished, the other methods are given only
    /// copies of the trainer's present weights.
    fn trainer<'a>(
        &'a self,
        plan: &'a TrainingPlan,
        initial: Self::Weights,
    ) -> Result<impl Trainer<Self::Weights> + 'a>;

    /// Sets batch norm's statistics in `weights` to their mean over these batches of rows.
    ///
    /// The usual running mean would lag behind the weights, by enough to cost DF up to ten points
    /// of accuracy after ten epochs.
    fn measure_statistics(&self, weights: &mut Self::Weights, batches: &[&[u32]]) -> Result<()>;

    /// Applies the network to at least one row.
    fn test(&self, weights: &Self::Weights, rows: &[u32]) -> Result<TestOutputs>;

    /// A list of rows as the inputs and the objective take it.
    fn row_tensor(&self, rows: &[u32]) -> Tensor {
        let rows: Vec<_> = rows.iter().map(|&row| i64::from(row)).collect();
        Tensor::from_slice(&rows).to(self.row_device())
    }
}

/// What a network computes for some rows in testing.
pub struct TestOutputs {
    /// The probabilities, as `[rows, classes]`.
    pub probabilities: Tensor,
    /// The last hidden layer, as `[rows, width]`, or the logits of a network that records none.
    pub embeddings: Tensor,
}

/// Takes the steps of one training, and holds the weights and the optimiser that they change.
pub trait Trainer<Weights>: Sized {
    /// Takes a step for each of the plan's batches, and calls `before_step` with its position in
    /// the epoch. Returns the loss, summed over the rows.
    fn train_epoch(&mut self, epoch: &Epoch, before_step: &dyn Fn(usize)) -> Result<f64>;

    /// A copy of the weights as they are now.
    fn copy_of_weights(&self) -> Result<Weights>;

    /// Appends to `bytes` all that the training goes on from, and the weights that are `kept`.
    fn write_state(&self, kept: &Weights, bytes: &mut Vec<u8>) -> Result<()>;

    /// Goes on from what [`Self::write_state`] wrote, and returns the weights that were kept.
    fn read_state(&mut self, bytes: &[u8]) -> Result<Weights>;

    /// Ends the training, after its last epoch.
    fn finish(self, _: &Job) -> Result<()> {
        Ok(())
    }
}

/// All that the loop has decided about one epoch.
pub struct Epoch<'a> {
    /// Seeds dropout and augmentation.
    pub seed: i64,
    /// The rows, of which each of the plan's batches is a range.
    pub rows: &'a [u32],
    /// The number of steps in all earlier epochs.
    pub first_step: usize,
    /// The optimiser's settings for each step.
    pub settings: &'a [StepSettings],
}
