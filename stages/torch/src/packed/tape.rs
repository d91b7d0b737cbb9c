//! Runs a trunk's steps on ragged batches, keeps what they computed, and goes back over that record
//! to compute the gradients. In automatic differentiation such a record is called a tape.
//!
//! - A *trunk* is a network's run of convolutions, described as a list of steps (`crate::trunk`).
//! - A *step* adds up its branches and its shortcut, and then pools, activates and drops out.
//! - A *branch* is a convolution with its batch norm.
//! - A *shortcut* is an earlier step's output, which is added as it is.
//! - The *stem* is the convolution that reads the network's features. It has kernels of its own.
//! - A *ragged batch* stores its traces' padding only once (`shape`). It has a row of channels for
//!   each stored position, in *blocks* of 16.

use itertools::{Itertools, izip};
use tch::{Device, Kind, Tensor};

use super::batch::RaggedBatch;
use super::conv::ConvWeights;
use super::norm::{Affine, AppliedNorm, NormGradients, SummedGradient};
use super::pointwise::{self, DropoutMask};
use super::sparse_stem::{SparseFeatures, StemGradients};
use super::stem::StemInput;
use crate::kernel::KernelValues;
use crate::layers::Conv;
use crate::pass::ForwardPass;
use crate::shim;
use crate::simd::lanes::Lanes;
use crate::simd::product::InstructionSet;
use crate::trunk::{Pool, Source, Step, Trunk};

/// What a trunk reads: a network's features, or the activations of earlier layers.
pub enum TrunkInput<B> {
    Features(StemInput),
    /// Features of several channels.
    Channels(SparseFeatures),
    Activations(RaggedBatch<B>),
}

/// What one convolution reads.
enum ConvInput<'a, B> {
    Features(&'a StemInput),
    Channels(&'a SparseFeatures),
    Activations(&'a RaggedBatch<B>),
}

/// What one step computed.
struct StepRecord<B> {
    /// Each convolution's weights.
    kernels: Vec<KernelValues>,
    /// Each convolution's batch norm, with the convolution's output. Only training keeps these.
    norms: Vec<AppliedNorm<B>>,
    /// The activation's output. After a max-pool in training each row is twice as long, and its
    /// second half says where in the window each channel had its maximum.
    activated: RaggedBatch<B>,
    /// The dropout's mask and its output, if there was a dropout.
    dropout: Option<(DropoutMask, RaggedBatch<B>)>,
}

impl<B> StepRecord<B> {
    /// What later steps read of this one.
    fn output(&self) -> &RaggedBatch<B> {
        match &self.dropout {
            Some((_, output)) => output,
            None => &self.activated,
        }
    }
}

/// The gradients of one convolution's operands, in the order of [`Tape::operands`].
pub type ConvGradients = Vec<Vec<f32>>;

/// The result of a trunk's backward pass.
pub struct TrunkGradients<B> {
    /// For each step, the gradients of each of its convolutions.
    pub steps: Vec<Vec<ConvGradients>>,
    /// The terms of the input's gradient, one for each convolution that read it. Features get none.
    pub input_terms: Vec<RaggedBatch<B>>,
}

/// The record of one forward pass through a trunk.
pub struct Tape<I: InstructionSet> {
    instructions: I,
    input: TrunkInput<I::Block>,
    steps: Vec<StepRecord<I::Block>>,
}

impl<I: InstructionSet> Tape<I> {
    /// Runs all the steps of `trunk` on `input`, which was packed from `input_tensor`.
    pub fn forward(
        instructions: I,
        trunk: &Trunk,
        pass: &ForwardPass,
        input: TrunkInput<I::Block>,
        input_tensor: &Tensor,
    ) -> Self {
        let mut tape = Self { instructions, input, steps: Vec::new() };
        for (index, step) in trunk.steps().iter().enumerate() {
            let blocks = I::blocks_for(trunk.channels_of(index) as usize);
            tape.steps.push(tape.forward_step(step, blocks, pass, input_tensor));
        }
        tape
    }

    /// The tensors that [`Self::backward`] gives the gradients of. For each convolution in turn
    /// they are its weights, any bias for each trace, and its norm's parameters.
    pub fn operands<'a>(&'a self, trunk: &Trunk, pass: &'a ForwardPass) -> Vec<&'a Tensor> {
        let mut operands = Vec::new();
        for (step, record) in izip!(trunk.steps(), &self.steps) {
            for (branch, kernel) in izip!(&step.branches, &record.kernels) {
                operands.push(&kernel.weight);
                operands.extend(&kernel.trace_bias);
                let of_norm = branch.conv.norm.trained_parameters();
                operands.extend(of_norm.into_iter().map(|id| pass.stored_parameter(id)));
            }
        }
        operands
    }

    /// The last step's output.
    pub fn output(&self) -> &RaggedBatch<I::Block> {
        self.steps.last().expect("a trunk has a step").output()
    }

    /// What a branch with this `source` reads. [`Trunk::push`] has checked that a source which is
    /// not a step is the kind of input that the trunk has.
    fn read(&self, source: Source) -> ConvInput<'_, I::Block> {
        match (source, &self.input) {
            (Source::Step(step), _) => ConvInput::Activations(self.steps[step].output()),
            (_, TrunkInput::Activations(batch)) => ConvInput::Activations(batch),
            (_, TrunkInput::Features(features)) => ConvInput::Features(features),
            (_, TrunkInput::Channels(features)) => ConvInput::Channels(features),
        }
    }

    /// Computes a step whose output has `blocks` blocks of channels.
    fn forward_step(
        &self,
        step: &Step,
        blocks: usize,
        pass: &ForwardPass,
        input_tensor: &Tensor,
    ) -> StepRecord<I::Block> {
        let instructions = self.instructions;
        let (mut kernels, mut norms) = (Vec::new(), Vec::new());
        for branch in &step.branches {
            // These are the 32-bit weights, which each kernel converts to the type that it reads.
            let kernel = branch.conv.kernel.values(pass, input_tensor);
            let output = with_weights(&branch.conv, &kernel, |conv, trace_bias| {
                match self.read(branch.source) {
                    ConvInput::Channels(features) => {
                        features.forward(instructions, conv, trace_bias)
                    }
                    ConvInput::Features(features) => features.forward(instructions, conv),
                    ConvInput::Activations(x) => conv.forward(instructions, x),
                }
            });
            norms.push(AppliedNorm::new(&branch.conv.norm, pass, output));
            kernels.push(kernel);
        }

        // A norm's output is only a factor and an offset for each channel, which the pool or the
        // sum applies as it reads. The shortcut takes the same form, with ones and zeros.
        let mut summands = norms.iter().map(AppliedNorm::output).collect_vec();
        let (ones, zeros) = (vec![Lanes::from(1.0); blocks], vec![Lanes::ZERO; blocks]);
        if let Some(earlier) = step.shortcut {
            let values = self.steps[earlier].output();
            summands.push(Affine { values, factors: &ones, offsets: &zeros });
        }
        let activated = match step.pool {
            // `Trunk::push` allows a pool only in a step with a single summand.
            Some(Pool::Average(window)) => {
                pointwise::average_pool(instructions, summands[0].values, blocks, window)
            }
            Some(Pool::Max(window)) => pointwise::pool_and_activate(
                instructions,
                &summands[0],
                window,
                step.activation,
                pass.is_training(),
            ),
            None => pointwise::add_and_activate(instructions, &summands, step.activation),
        };

        let dropout = (pass.has_dropout() && step.dropout > 0.0).then(|| {
            let mask = DropoutMask { rate: step.dropout, seed: draw_seed() };
            (mask, pointwise::dropout(instructions, &activated, blocks, mask))
        });
        if !pass.is_training() {
            // The next step can then use this memory while it is still in the CPU's cache.
            norms.clear();
        }
        StepRecord { kernels, norms, activated, dropout }
    }

    /// Goes through the steps from the last to the first, and frees each one's record on the way.
    /// `output_gradient` is the gradient of [`Self::output`].
    pub fn backward(
        mut self,
        trunk: &Trunk,
        output_gradient: RaggedBatch<I::Block>,
    ) -> TrunkGradients<I::Block> {
        let instructions = self.instructions;
        let mut gradients = TrunkGradients { steps: Vec::new(), input_terms: Vec::new() };
        // The gradient of a step's output is a sum, with a term from each later step that read it.
        // The terms are only collected here. `activation_backward` adds them as it reads them.
        let mut terms_by_step = self.steps.iter().map(|_| Vec::new()).collect_vec();
        terms_by_step[self.steps.len() - 1].push(output_gradient);

        for step in trunk.steps().iter().rev() {
            let record = self.steps.pop().expect("each step has a record");
            let terms = terms_by_step.pop().expect("each step has a list of terms");
            let sum_gradient = self.backward_to_sum(step, &record, terms);

            let mut branch_gradients = Vec::new();
            let branches = izip!(&step.branches, &record.kernels, record.norms);
            for (norm_index, (branch, kernel, norm)) in branches.enumerate() {
                let NormGradients { input: dy, parameters } =
                    norm.backward(instructions, &sum_gradient, norm_index);
                let (mut conv_gradients, dx) =
                    with_weights(&branch.conv, kernel, |conv, trace_bias| {
                        self.conv_backward(conv, trace_bias.is_some(), branch.source, &dy)
                    });
                match branch.source {
                    Source::Step(earlier) => terms_by_step[earlier].extend(dx),
                    Source::Features | Source::Activations => gradients.input_terms.extend(dx),
                }
                conv_gradients.extend(parameters);
                branch_gradients.push(conv_gradients);
            }
            if let Some(earlier) = step.shortcut {
                terms_by_step[earlier].push(sum_gradient.values);
            }
            gradients.steps.push(branch_gradients);
        }
        gradients.steps.reverse();
        gradients
    }

    /// Goes back through a step's dropout, activation and pool. From the `terms` of the gradient of
    /// its output, this gives the gradient of the sum of its branches and its shortcut. With it
    /// come the totals over the batch that each branch's norm needs for its backward pass.
    fn backward_to_sum(
        &self,
        step: &Step,
        record: &StepRecord<I::Block>,
        mut terms: Vec<RaggedBatch<I::Block>>,
    ) -> SummedGradient<I::Block> {
        let instructions = self.instructions;
        if let Some((mask, _)) = record.dropout {
            for term in &mut terms {
                *term = pointwise::dropout(instructions, term, term.blocks, mask);
            }
        }
        let terms = terms.iter().collect_vec();
        let StepRecord { activated, norms, .. } = record;
        let through_activation = |norms| {
            pointwise::activation_backward(instructions, step.activation, activated, &terms, norms)
        };
        let Some(pool) = step.pool else { return through_activation(norms) };
        // The norm's totals are over the gradient of its output, which is the pool's input. So
        // `pool_backward` computes them, and the activation is given no norms.
        let pooled_gradient = through_activation(&[]).values;
        let pooled = match step.shortcut {
            Some(earlier) => self.steps[earlier].output(),
            None => norms[0].output().values,
        };
        let length = pooled.shape.length;
        match pool {
            Pool::Max(window) => pointwise::pool_backward(
                instructions,
                window,
                activated,
                &pooled_gradient,
                length,
                norms,
            ),
            Pool::Average(window) => {
                pointwise::average_pool_backward(instructions, window, &pooled_gradient, length)
            }
        }
    }

    /// From `dy`, the gradient of a convolution's output, computes the gradient of its weights, and
    /// that of its input unless it read the features. `is_per_trace` says whether each trace had
    /// its own weights and bias.
    fn conv_backward(
        &self,
        conv: ConvWeights,
        is_per_trace: bool,
        source: Source,
        dy: &RaggedBatch<I::Block>,
    ) -> (ConvGradients, Option<RaggedBatch<I::Block>>) {
        let instructions = self.instructions;
        match self.read(source) {
            ConvInput::Features(features) => {
                (vec![features.weight_gradient(instructions, conv, dy)], None)
            }
            ConvInput::Channels(features) => {
                let StemGradients { weight, trace_bias } =
                    features.gradients(instructions, conv, is_per_trace, dy);
                ([weight].into_iter().chain(trace_bias).collect(), None)
            }
            // The weights' gradient is one long task for each thread. The input's gradient is many
            // short ones, which keep busy the threads that finish early.
            ConvInput::Activations(x) => rayon::join(
                || vec![conv.weight_gradient(instructions, x, dy)],
                || Some(conv.input_gradient(instructions, dy, x.shape.length)),
            ),
        }
    }
}

/// Lends a convolution's weights, and any bias for each trace, to `compute` without a copy.
#[expect(unsafe_code, reason = "copying the weights would slow every step")]
fn with_weights<T>(
    conv: &Conv,
    kernel: &KernelValues,
    compute: impl FnOnce(ConvWeights, Option<&[f32]>) -> T,
) -> T {
    // SAFETY: the functions that this file passes touch no tensor, so none writes to the weights.
    let floats = |tensor| unsafe { shim::floats(tensor) };
    compute(ConvWeights::new(conv, floats(&kernel.weight)), kernel.trace_bias.as_ref().map(floats))
}

/// Draws a dropout's seed from LibTorch's generator, which training seeds for each epoch.
fn draw_seed() -> u32 {
    Tensor::randint(1 << 32, [1], (Kind::Int64, Device::Cpu)).int64_value(&[0]) as u32
}
