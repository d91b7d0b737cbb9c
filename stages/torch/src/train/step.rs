//! One step of a built-in network's training.
//!
//! On a GPU, launching a step's hundreds of small kernels one by one takes longer than running
//! them. So the step is recorded once as a CUDA graph and then replayed. A replay reads and writes
//! the very memory that the recording did, so each new batch is copied into fixed tensors.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tch::{Kind, Tensor};

use super::augment::augment;
use super::backend::{Backend, Epoch, Trainer};
use super::model::Model;
use crate::optimizer::{Optimizer, StepCoefficients, clip_norm};
use crate::parameters::Weights;
use crate::pass::{ForwardPass, Mode};
use crate::plan::TrainingPlan;
use crate::shim::CudaGraph;

/// The steps that run before one is recorded, so that cuDNN has made its plans and workspaces.
const WARM_UP_STEPS: usize = 2;

/// Takes training steps, and holds the weights and the optimiser that they change.
pub struct BuiltInTrainer<'a> {
    /// There is a slot for each batch size, since a recording has its shapes built in.
    slots: HashMap<i64, BatchSlot>,
    state: TrainingState<'a>,
}

/// The fixed tensors that batches of one size are copied into, and the recording that reads them.
struct BatchSlot {
    inputs: Vec<Tensor>,
    targets: Tensor,
    steps_taken: usize,
    graph: Option<CudaGraph>,
}

/// All that a step reads and writes besides its batch. Each tensor stays at one address.
struct TrainingState<'a> {
    model: &'a Model,
    plan: &'a TrainingPlan,
    weights: Weights,
    optimizer: Optimizer,
    /// The loss, summed over the rows since it was last taken.
    loss_sum: Tensor,
}

impl<'a> BuiltInTrainer<'a> {
    /// A trainer that starts from `weights`.
    pub fn new(model: &'a Model, plan: &'a TrainingPlan, weights: Weights) -> Self {
        let (device, trained_count) = (model.hardware.device, model.layout.trained_count());
        // The gradient of the penalty `l2 * w²` is `2 * l2 * w`, which is a weight decay too.
        let weight_decay = (plan.l2 + plan.weight_decay > 0.0).then(|| {
            let is_kernel = model.layout.kernel_mask(device).narrow(0, 0, trained_count);
            is_kernel * 2.0 * plan.l2 + plan.weight_decay
        });
        let trained = weights.parameters.narrow(0, 0, trained_count);
        let optimizer = Optimizer::new(plan.optimizer, trained, weight_decay);
        let loss_sum = Tensor::zeros([1], (Kind::Float, device));
        let state = TrainingState { model, plan, weights, optimizer, loss_sum };
        Self { slots: HashMap::new(), state }
    }

    /// Learns from one batch of `rows`. On a GPU this returns before the step has run.
    fn step(&mut self, rows: &Tensor, coefficients: &StepCoefficients) -> Result<()> {
        let state = &mut self.state;
        let (inputs, targets) = (state.model.batch(rows), state.model.targets(rows));
        let slot = self.slots.entry(rows.size()[0]).or_insert_with(|| BatchSlot {
            inputs: inputs.iter().map(Tensor::zeros_like).collect(),
            targets: targets.zeros_like(),
            steps_taken: 0,
            graph: None,
        });
        for (fixed, input) in slot.inputs.iter_mut().zip(&inputs) {
            fixed.copy_(input);
        }
        slot.targets.copy_(&targets);
        state.optimizer.set_coefficients(coefficients);

        if slot.steps_taken == WARM_UP_STEPS && state.model.hardware.device.is_cuda() {
            slot.graph = CudaGraph::record(|| state.step(&slot.inputs, &slot.targets))?;
        }
        slot.steps_taken += 1;
        match &slot.graph {
            Some(graph) => graph.replay()?,
            None => state.step(&slot.inputs, &slot.targets),
        }
        Ok(())
    }

    /// Views of all that a checkpoint holds, in its order: the present weights, the `kept` ones,
    /// and the optimiser's moments.
    fn checkpoint_tensors(&self, kept: &Weights) -> Vec<Tensor> {
        let present = &self.state.weights;
        let mut tensors =
            vec![&present.parameters, &present.statistics, &kept.parameters, &kept.statistics];
        tensors.extend(self.state.optimizer.moments());
        tensors.into_iter().map(Tensor::detach).collect()
    }
}

impl Trainer<Weights> for BuiltInTrainer<'_> {
    fn train_epoch(&mut self, epoch: &Epoch, before_step: &dyn Fn(usize)) -> Result<f64> {
        let TrainingState { model, plan, .. } = self.state;
        tch::manual_seed(epoch.seed);
        // All that the epoch needs goes to the device at once, so that no step waits for the host.
        let rows = model.row_tensor(epoch.rows);
        let (settings, device) = (epoch.settings.iter().copied(), model.hardware.device);
        let coefficients =
            StepCoefficients::of_steps(plan.optimizer, epoch.first_step, settings, device);
        for (position, batch) in plan.batches.iter().enumerate() {
            before_step(position);
            let rows = rows.narrow(0, batch.start as i64, batch.len() as i64);
            self.step(&rows, &coefficients[position])?;
        }
        let loss_sum = self.state.loss_sum.double_value(&[0]);
        let _ = self.state.loss_sum.zero_();
        Ok(loss_sum)
    }

    fn copy_of_weights(&self) -> Result<Weights> {
        let Weights { parameters, statistics } = &self.state.weights;
        Ok(Weights { parameters: parameters.copy(), statistics: statistics.copy() })
    }

    /// The state is each tensor's raw 32-bit floats. Its reader knows their shapes, since it runs
    /// the same node.
    fn write_state(&self, kept: &Weights, bytes: &mut Vec<u8>) -> Result<()> {
        for tensor in self.checkpoint_tensors(kept) {
            let start = bytes.len();
            bytes.resize(start + tensor.numel() * size_of::<f32>(), 0);
            tensor.f_copy_data_u8(&mut bytes[start..], tensor.numel())?;
        }
        Ok(())
    }

    fn read_state(&mut self, mut bytes: &[u8]) -> Result<Weights> {
        let kept = self.state.model.blank_weights()?;
        for mut tensor in self.checkpoint_tensors(&kept) {
            let data = bytes.split_off(..tensor.numel() * size_of::<f32>());
            let data = data.context("the checkpoint is too short")?;
            tensor.f_copy_(&Tensor::f_from_data_size(data, &tensor.size(), Kind::Float)?)?;
        }
        Ok(kept)
    }
}

impl TrainingState<'_> {
    /// The work of one step. It reads no value on the host, so that a GPU can record it.
    fn step(&mut self, inputs: &[Tensor], targets: &Tensor) {
        let Self { model, plan, .. } = *self;
        let mode = Mode::Train { dropout: true };
        let pass = ForwardPass::new(&model.layout, &self.weights, model.hardware, mode);
        let mut augmented = Vec::new();
        for (batch, input) in inputs.iter().zip(&model.inputs) {
            augmented.push(match plan.augmentation {
                Some(augmentation) if input.is_sequence() => augment(batch, augmentation),
                _ => batch.shallow_clone(),
            });
        }
        let logits = model.network.forward(&pass, &augmented);
        let loss = model.objective.loss(&logits, targets, plan.label_smoothing);
        let mut gradient = pass.gradient(&loss);
        if let Some(max_norm) = plan.clip_norm {
            clip_norm(&mut gradient, max_norm);
        }
        self.optimizer.update(gradient);
        self.loss_sum += loss.detach() * targets.size()[0];
    }
}
