//! A packed trunk as one operation of autograd: tensors in, a tensor out.
#![expect(unsafe_code, reason = "reads activations and gradients without a copy")]

use tch::{Kind, Tensor};

use super::batch::RaggedBatch;
use super::shape::RaggedShape;
use super::sparse_stem::SparseFeatures;
use super::stem::StemInput;
use super::tape::{Tape, TrunkInput};
use crate::autograd::{InputGradients, with_backward};
use crate::pass::ForwardPass;
use crate::shim;
use crate::simd::CpuKernels;
use crate::simd::lanes::Block;
use crate::simd::product::InstructionSet;
use crate::trunk::{Readout, Trunk};

/// Computes a trunk with these `kernels`. It takes and returns what [`Trunk::apply`] does, except
/// that it gives no gradient for features.
pub fn apply(kernels: CpuKernels, trunk: &Trunk, pass: &ForwardPass, input: &Tensor) -> Tensor {
    let input = input.to_kind(Kind::Float).contiguous();
    let output = match kernels {
        CpuKernels::Avx512Bf16(instructions) => forward(instructions, trunk, pass, &input),
        CpuKernels::Avx512(instructions) => forward(instructions, trunk, pass, &input),
        CpuKernels::Avx2(instructions) => forward(instructions, trunk, pass, &input),
    };
    // So far each row of an image has been a trace of its own.
    let output = output.view([input.size()[0], -1, trunk.out_channels()]);
    match trunk.readout {
        Readout::Mean => output.mean_dim(1, false, Kind::Float),
        Readout::Positions => output,
    }
}

/// Returns `[traces, positions, channels]`, with one position if the readout is the mean.
fn forward<I: InstructionSet>(
    instructions: I,
    trunk: &Trunk,
    pass: &ForwardPass,
    input: &Tensor,
) -> Tensor {
    let tape =
        Tape::forward(instructions, trunk, pass, pack_input(instructions, trunk, input), input);
    let averaged = trunk.readout.averaged_positions(tape.output().shape.length);
    let output = to_tensor(instructions, tape.output(), trunk.out_channels(), averaged);
    if !pass.is_training() {
        return output;
    }

    // `backward` returns the gradients in this order.
    let operands = tape.operands(trunk, pass).into_iter().chain([input]);
    let operands: Vec<_> = operands.map(Tensor::shallow_clone).collect();
    let operands: Vec<_> = operands.iter().collect();
    let shapes: Vec<_> = operands.iter().map(|operand| operand.size()).collect();
    let trunk = trunk.clone();
    with_backward(output, &operands, move |output_gradient| {
        let gradients = backward(instructions, &trunk, tape, output_gradient);
        let shaped = gradients.into_iter().zip(shapes);
        shaped.map(|(gradient, shape)| Some(gradient?.view(&shape[..]))).collect()
    })
}

/// The gradients of the tape's operands, and last that of the input.
fn backward<I: InstructionSet>(
    instructions: I,
    trunk: &Trunk,
    tape: Tape<I>,
    output_gradient: &Tensor,
) -> InputGradients {
    let shape = tape.output().shape.unfolded();
    let averaged = trunk.readout.averaged_positions(shape.length);
    let per_position = match averaged {
        1 => output_gradient.contiguous(),
        _ => (output_gradient / averaged as f64).contiguous(),
    };
    // SAFETY: the slice is used only by `from_floats`, which touches no tensor.
    let values = unsafe { shim::floats(&per_position) };
    let channels = trunk.out_channels() as usize;
    let output_gradient = RaggedBatch::from_floats(instructions, shape, values, channels, averaged);
    let gradients = tape.backward(trunk, output_gradient);

    let mut tensors = Vec::new();
    for values in gradients.steps.into_iter().flatten().flatten() {
        tensors.push(Some(Tensor::from_slice(&values)));
    }
    let in_channels = trunk.first_conv().in_channels;
    let terms = gradients.input_terms.iter();
    let terms = terms.map(|term| to_tensor(instructions, term, in_channels, 1));
    tensors.push(terms.reduce(|sum, term| sum + term));
    tensors
}

fn pack_input<I: InstructionSet>(
    instructions: I,
    trunk: &Trunk,
    input: &Tensor,
) -> TrunkInput<I::Block> {
    let size: Vec<_> = input.size().into_iter().map(|size| size as usize).collect();
    // SAFETY: the slice is used only by the constructors below, which touch no tensor.
    let values = unsafe { shim::floats(input) };
    if trunk.reads_features() {
        let (channels, length) = (trunk.first_conv().in_channels as usize, size[size.len() - 1]);
        if channels > 1 {
            return TrunkInput::Channels(SparseFeatures::new(values, channels, length));
        }
        return TrunkInput::Features(StemInput::new(values, length, trunk.first_conv().window));
    }
    let [traces, length, channels] = size[..] else {
        panic!("activations are [batch, positions, channels], and these are {size:?}")
    };
    assert_eq!(channels as i64, trunk.first_conv().in_channels, "the trunk reads other channels");
    let shape = RaggedShape::dense(traces, length);
    TrunkInput::Activations(RaggedBatch::from_floats(instructions, shape, values, channels, 1))
}

/// Unfolds a batch into `[traces, length / averaged, channels]`.
fn to_tensor(
    instructions: impl InstructionSet,
    batch: &RaggedBatch<impl Block>,
    channels: i64,
    averaged: usize,
) -> Tensor {
    let shape = [batch.shape.traces() as i64, (batch.shape.length / averaged) as i64, channels];
    shim::new_floats(&shape, |values| {
        batch.write_floats(instructions, values, channels as usize, averaged);
    })
}
