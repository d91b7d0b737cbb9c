//! Adam, AdamW and Adamax as Keras has them, over one flat buffer of parameters.
//!
//! tch has no Adamax, cannot save an optimiser's state, and updates each parameter on its own.

use itertools::izip;
use rayon::prelude::*;
use tch::{Kind, Tensor};

use crate::shim;

/// The decay of the second moment, β₂.
const BETA2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// How many parameters one parallel task updates on a CPU.
const PARAMETERS_PER_TASK: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum OptimizerKind {
    Adam,
    /// Adam, after each parameter has lost the share of itself that is `weight_decay` times the
    /// learning rate.
    AdamW {
        weight_decay: f64,
    },
    /// Adam with a decaying maximum of the gradient's size in place of its second moment's root.
    Adamax,
}

/// What a schedule sets for one step.
#[derive(Clone, Copy)]
pub struct StepSettings {
    pub learning_rate: f64,
    /// The decay of the first moment, β₁.
    pub beta1: f64,
}

/// The numbers of an update that change from step to step, as a tensor of three values.
///
/// They are on the device, since a step that a GPU replays has every number of the host built in.
pub struct StepCoefficients(Tensor);

impl StepCoefficients {
    /// The coefficients of consecutive steps, of which the first is number `first_step`, counted
    /// from 0. They go to the device in one copy, so that no step waits for the host.
    pub fn of_steps(
        kind: OptimizerKind,
        first_step: usize,
        settings: impl Iterator<Item = StepSettings>,
        device: tch::Device,
    ) -> Vec<Self> {
        let mut values = Vec::new();
        for (count, StepSettings { learning_rate, beta1 }) in (first_step + 1..).zip(settings) {
            let bias_correction = |beta: f64| 1.0 - beta.powf(count as f64);
            let of_second_moment = match kind {
                OptimizerKind::Adam | OptimizerKind::AdamW { .. } => bias_correction(BETA2).sqrt(),
                OptimizerKind::Adamax => 1.0,
            };
            let step_size = -learning_rate * of_second_moment / bias_correction(beta1);
            let kept_share = match kind {
                OptimizerKind::AdamW { weight_decay } => 1.0 - learning_rate * weight_decay,
                OptimizerKind::Adam | OptimizerKind::Adamax => 1.0,
            };
            values.extend([step_size as f32, (1.0 - beta1) as f32, kept_share as f32]);
        }
        Tensor::from_slice(&values).to(device).split(3, 0).into_iter().map(Self).collect()
    }

    /// The negative learning rate, with the corrections for the moments' bias.
    fn step_size(&self) -> Tensor {
        self.0.get(0)
    }

    /// The new gradient's share in the first moment, 1 − β₁.
    fn gradient_share(&self) -> Tensor {
        self.0.get(1)
    }

    /// The share of each parameter that AdamW's decay leaves.
    fn kept_share(&self) -> Tensor {
        self.0.get(2)
    }
}

/// Updates a buffer of parameters in place. Each of its tensors stays at one address, as a step
/// that a GPU replays needs.
pub struct Optimizer {
    kind: OptimizerKind,
    parameters: Tensor,
    /// For each parameter, the multiple of itself that is added to its gradient.
    weight_decay: Option<Tensor>,
    first_moment: Tensor,
    second_moment: Tensor,
    coefficients: StepCoefficients,
}

impl Optimizer {
    pub fn new(kind: OptimizerKind, parameters: Tensor, weight_decay: Option<Tensor>) -> Self {
        let zeros = |length| Tensor::zeros([length], (Kind::Float, parameters.device()));
        Self {
            kind,
            first_moment: zeros(parameters.size()[0]),
            second_moment: zeros(parameters.size()[0]),
            coefficients: StepCoefficients(zeros(3)),
            parameters,
            weight_decay,
        }
    }

    /// The optimiser's state, for a checkpoint to read or to overwrite.
    pub fn moments(&self) -> [&Tensor; 2] {
        [&self.first_moment, &self.second_moment]
    }

    /// Sets the coefficients of the next update.
    pub fn set_coefficients(&mut self, coefficients: &StepCoefficients) {
        self.coefficients.0.copy_(&coefficients.0);
    }

    /// Takes one step. It overwrites `gradient`, which must be a tensor of its own.
    pub fn update(&mut self, mut gradient: Tensor) {
        if let Some(weight_decay) = &self.weight_decay {
            let _ = gradient.addcmul_(weight_decay, &self.parameters);
        }
        if gradient.device().is_cuda() {
            self.update_with_libtorch(gradient);
        } else {
            self.update_in_one_pass(gradient);
        }
    }

    /// The update for a CPU, where each pass over the buffers costs more than its arithmetic.
    #[expect(unsafe_code, reason = "updates the tensors in place")]
    fn update_in_one_pass(&mut self, gradient: Tensor) {
        let kind = self.kind;
        let step_size = self.coefficients.step_size().double_value(&[]) as f32;
        let gradient_share = self.coefficients.gradient_share().double_value(&[]) as f32;
        let kept_share = self.coefficients.kept_share().double_value(&[]) as f32;
        // SAFETY: the four tensors have separate storage, and no other tensor is used meanwhile.
        let tasks = unsafe {
            (
                shim::floats_mut(&mut self.parameters).par_chunks_mut(PARAMETERS_PER_TASK),
                shim::floats_mut(&mut self.first_moment).par_chunks_mut(PARAMETERS_PER_TASK),
                shim::floats_mut(&mut self.second_moment).par_chunks_mut(PARAMETERS_PER_TASK),
                shim::floats(&gradient).par_chunks(PARAMETERS_PER_TASK),
            )
        };
        tasks.into_par_iter().for_each(|(parameters, first_moments, second_moments, gradients)| {
            // As in the paper, m and v are the moments and g is the gradient.
            for (parameter, m, v, &g) in izip!(parameters, first_moments, second_moments, gradients)
            {
                *m += (g - *m) * gradient_share;
                let magnitude = match kind {
                    OptimizerKind::Adam | OptimizerKind::AdamW { .. } => {
                        *v += (g * g - *v) * (1.0 - BETA2) as f32;
                        v.sqrt()
                    }
                    OptimizerKind::Adamax => {
                        *v = g.abs().max(*v * BETA2 as f32);
                        *v
                    }
                };
                *parameter =
                    *parameter * kept_share + *m / (magnitude + EPSILON as f32) * step_size;
            }
        });
    }

    /// The same update for a GPU. It allocates nothing: once the gradient has been read, its memory
    /// holds the denominator, and then the step's direction.
    fn update_with_libtorch(&mut self, mut gradient: Tensor) {
        let _ = self.first_moment.lerp_tensor_(&gradient, &self.coefficients.gradient_share());
        let mut magnitude = match self.kind {
            OptimizerKind::Adam | OptimizerKind::AdamW { .. } => {
                let _ = self.second_moment.lerp_(&gradient.square_(), 1.0 - BETA2);
                self.second_moment.sqrt_out(&gradient)
            }
            OptimizerKind::Adamax => {
                self.second_moment *= BETA2;
                let _ = self.second_moment.clamp_min_tensor_(&gradient.abs_());
                gradient.copy_(&self.second_moment);
                gradient
            }
        };
        magnitude += EPSILON;
        if let OptimizerKind::AdamW { .. } = self.kind {
            self.parameters *= self.coefficients.kept_share();
        }
        let direction = self.first_moment.div_out(&magnitude, &magnitude);
        let _ = self.parameters.addcmul_(&direction, &self.coefficients.step_size());
    }
}

/// Scales `gradient` down if its norm is above `max_norm`, as PyTorch's `clip_grad_norm_` does. It
/// reads no value on the host, so a GPU can record it.
pub fn clip_norm(gradient: &mut Tensor, max_norm: f64) {
    *gradient *= ((gradient.norm() + 1e-6).reciprocal() * max_norm).clamp_max(1.0);
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    fn coefficients(kind: OptimizerKind, step: usize, learning_rate: f64) -> StepCoefficients {
        let settings = [StepSettings { learning_rate, beta1: 0.9 }];
        StepCoefficients::of_steps(kind, step, settings.into_iter(), Device::Cpu).remove(0)
    }

    /// A weight of 1 after steps with the gradients 2 and −1, at a rate of 0.1.
    fn after_two_steps(kind: OptimizerKind, update: fn(&mut Optimizer, Tensor)) -> f64 {
        let weight = Tensor::from_slice(&[1.0f32]);
        let mut optimizer = Optimizer::new(kind, weight.shallow_clone(), None);
        for (step, gradient) in [2.0f32, -1.0].into_iter().enumerate() {
            optimizer.set_coefficients(&coefficients(kind, step, 0.1));
            update(&mut optimizer, Tensor::from_slice(&[gradient]));
        }
        weight.double_value(&[0])
    }

    /// The first step moves by the rate. After the second, the first moment is 0.08, and the second
    /// is 0.004996 for Adam and 1.998 for Adamax.
    #[test]
    fn both_forms_of_the_update_follow_the_formulas() {
        let adam = 0.9 - 0.1 * 0.001999f64.sqrt() / 0.19 * 0.08 / 0.004996f64.sqrt();
        // A decay of 2 leaves four fifths of the weight before each step.
        let adamw = (0.8 - 0.1) * 0.8 + (adam - 0.9);
        let adamax = 0.9 - 0.1 / 0.19 * 0.08 / 1.998;
        for update in [Optimizer::update_in_one_pass, Optimizer::update_with_libtorch] {
            assert!((after_two_steps(OptimizerKind::Adam, update) - adam).abs() < 1e-6);
            assert!((after_two_steps(OptimizerKind::Adamax, update) - adamax).abs() < 1e-6);
            let kind = OptimizerKind::AdamW { weight_decay: 2.0 };
            assert!((after_two_steps(kind, update) - adamw).abs() < 1e-6);
        }
    }

    #[test]
    fn clipping_shortens_only_a_gradient_that_is_too_long() {
        for (max_norm, expected) in [(1.0, [0.6f32, -0.8]), (6.0, [3.0, -4.0])] {
            let mut gradient = Tensor::from_slice(&[3.0f32, -4.0]);
            clip_norm(&mut gradient, max_norm);
            assert!(gradient.allclose(&Tensor::from_slice(&expected), 1e-5, 0.0, false));
        }
    }

    #[test]
    fn weight_decay_moves_only_the_weights_that_have_it_towards_zero() {
        let weights = Tensor::from_slice(&[1.0f32, -1.0, 1.0]);
        let weight_decay = Some(Tensor::from_slice(&[0.1f32, 0.1, 0.0]));
        let kind = OptimizerKind::Adam;
        let mut optimizer = Optimizer::new(kind, weights.shallow_clone(), weight_decay);
        optimizer.set_coefficients(&coefficients(kind, 0, 0.5));
        optimizer.update(weights.zeros_like());
        assert!(weights.allclose(&Tensor::from_slice(&[0.5f32, -0.5, 1.0]), 1e-4, 0.0, false));
    }
}
