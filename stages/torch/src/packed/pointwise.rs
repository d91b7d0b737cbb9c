//! Activations, pools and dropout over ragged batches. Each function makes one pass over memory,
//! and does in it all that it can: the batch norm before it, a residual sum, the activation.

use itertools::izip;

use super::batch::RaggedBatch;
use super::norm::{Affine, AppliedNorm, SummedGradient};
use super::taps::Taps;
use crate::layers::Activation;
use crate::simd::gelu::{gelu, gelu_slope};
use crate::simd::lanes::{Block, LANES, Lanes};
use crate::simd::product::InstructionSet;
use crate::window::Window;

#[inline(always)]
fn activate(activation: Activation, x: Lanes) -> Lanes {
    // The test is `0 > x` and not `x > 0`, so that a NaN is passed on and shows in the loss.
    match activation {
        Activation::Identity => x,
        Activation::Relu => Lanes::ZERO.if_greater(x, Lanes::ZERO, x),
        Activation::Elu => Lanes::ZERO.if_greater(x, x.exp_m1(), x),
        Activation::Gelu => gelu(x),
    }
}

/// Adds up one or two `terms`, and applies the activation.
pub fn add_and_activate<I: InstructionSet>(
    instructions: I,
    terms: &[Affine<I::Block>],
    activation: Activation,
) -> RaggedBatch<I::Block> {
    let (first, second) = (&terms[0], terms.get(1));
    let shape = first.values.shape.union(&second.unwrap_or(first).values.shape);
    let blocks = first.values.blocks;
    let mut output = RaggedBatch::new(shape, blocks);
    output.fill(
        instructions,
        #[inline(always)]
        |places, rows| {
            for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                let first_row = first.values.at(place);
                let second = second.map(|term| (term, term.values.at(place)));
                for (block, (stored, x)) in izip!(row, first_row).enumerate() {
                    let mut sum = x.load() * first.factors[block] + first.offsets[block];
                    if let Some((term, second_row)) = second {
                        sum += second_row[block].load() * term.factors[block] + term.offsets[block];
                    }
                    *stored = Block::store(activate(activation, sum));
                }
            }
        },
    );
    output
}

/// The gradient of an activation's input, with its sums for the `norms` that gave that input.
///
/// The gradient of the activation's `output` comes as one batch from each layer that read it.
pub fn activation_backward<I: InstructionSet>(
    instructions: I,
    activation: Activation,
    output: &RaggedBatch<I::Block>,
    output_gradients: &[&RaggedBatch<I::Block>],
    norms: &[AppliedNorm<I::Block>],
) -> SummedGradient<I::Block> {
    SummedGradient::compute(
        instructions,
        output.shape.clone(),
        output_gradients[0].blocks,
        norms,
        #[inline(always)]
        |place, row_gradient| {
            for output_gradient in output_gradients {
                output_gradient.add_gradient_at(&output.shape, place, row_gradient);
            }
            match activation {
                Activation::Identity => {}
                Activation::Relu | Activation::Elu => {
                    for (gradient, y) in izip!(row_gradient, output.at(place)) {
                        let (y, is_elu) = (y.load(), activation == Activation::Elu);
                        let if_negative = if is_elu { (y + 1.0) * *gradient } else { Lanes::ZERO };
                        *gradient = y.if_greater(Lanes::ZERO, *gradient, if_negative);
                    }
                }
                // Its output does not tell its input, which is computed again from the norm's.
                Activation::Gelu => {
                    let Affine { values, factors, offsets } = norms[0].output();
                    for (gradient, x, &factor, &offset) in
                        izip!(row_gradient, values.at(place), factors, offsets)
                    {
                        *gradient = *gradient * gelu_slope(x.load() * factor + offset);
                    }
                }
            }
        },
    )
}

/// Takes the maximum of `input` in each window, and applies the activation.
///
/// With `keeps_argmax` the rows are twice as long: after the activations comes, for each channel,
/// the first tap that had the maximum. Later layers read only the first half.
pub fn pool_and_activate<I: InstructionSet>(
    instructions: I,
    input: &Affine<I::Block>,
    window: Window,
    activation: Activation,
    keeps_argmax: bool,
) -> RaggedBatch<I::Block> {
    let (length, blocks) = (input.values.shape.length, input.values.blocks);
    let taps = Taps::new(window, length);
    let output_blocks = if keeps_argmax { 2 * blocks } else { blocks };
    let mut output = RaggedBatch::new(input.values.shape.of_output(window), output_blocks);
    output.fill(
        instructions,
        #[inline(always)]
        |places, rows| {
            // Each tap that lies within the trace, with the row that it reads.
            let mut candidates: Vec<(f32, &[I::Block])> = Vec::new();
            for (&place, row) in izip!(places, rows.chunks_exact_mut(output_blocks)) {
                candidates.clear();
                for tap in 0..taps.count {
                    let read = taps.input_of(place, tap);
                    if read.position < length {
                        candidates.push((tap as f32, input.values.at(read)));
                    }
                }
                for block in 0..blocks {
                    let mut max = Lanes::from(f32::NEG_INFINITY);
                    let mut argmax = Lanes::ZERO;
                    for &(tap, candidate) in &candidates {
                        // A factor may be negative, so it comes before the maximum. The offset
                        // changes no order, and can wait.
                        let x = candidate[block].load() * input.factors[block];
                        argmax = x.if_greater(max, tap.into(), argmax);
                        max = x.if_greater(max, x, max);
                    }
                    row[block] = Block::store(activate(activation, max + input.offsets[block]));
                    if keeps_argmax {
                        row[blocks + block] = Block::store(argmax);
                    }
                }
            }
        },
    );
    output
}

/// The gradient of a max-pool's input, with its sums for the norm that gave that input, if one did.
///
/// `output` is what [`pool_and_activate`] returned with `keeps_argmax`, and `max_gradient` is the
/// gradient of the maxima before their activation.
pub fn pool_backward<I: InstructionSet>(
    instructions: I,
    window: Window,
    output: &RaggedBatch<I::Block>,
    max_gradient: &RaggedBatch<I::Block>,
    input_length: usize,
    norms: &[AppliedNorm<I::Block>],
) -> SummedGradient<I::Block> {
    let (taps, blocks) = (Taps::new(window, input_length), max_gradient.blocks);
    SummedGradient::compute(
        instructions,
        output.shape.of_input_gradient(window, input_length),
        blocks,
        norms,
        #[inline(always)]
        |place, row_gradient| {
            for tap in taps.that_read(place.position) {
                let row = output.shape.live_row(taps.output_of(place, tap));
                let argmaxes = &output.row(row)[blocks..];
                for (sum, gradient, argmax) in
                    izip!(&mut *row_gradient, max_gradient.row(row), argmaxes)
                {
                    // The gradient goes only to the channels whose maximum was at this tap.
                    let miss = argmax.load() - tap as f32;
                    *sum += (miss * miss).if_greater(Lanes::ZERO, Lanes::ZERO, gradient.load());
                }
            }
        },
    )
}

/// Takes the mean of the first `blocks` blocks of `input` in each window, which has no padding.
pub fn average_pool<I: InstructionSet>(
    instructions: I,
    input: &RaggedBatch<I::Block>,
    blocks: usize,
    window: Window,
) -> RaggedBatch<I::Block> {
    let taps = Taps::new(window, input.shape.length);
    let share = 1.0 / taps.count as f32;
    let mut output = RaggedBatch::new(input.shape.of_output(window), blocks);
    output.fill(
        instructions,
        #[inline(always)]
        |places, rows| {
            let mut averaged = Vec::new();
            for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                averaged.clear();
                for tap in 0..taps.count {
                    averaged.push(input.at(taps.input_of(place, tap)));
                }
                for (block, stored) in row.iter_mut().enumerate() {
                    let mut sum = Lanes::ZERO;
                    for input_row in &averaged {
                        sum += input_row[block].load();
                    }
                    *stored = Block::store(sum * share);
                }
            }
        },
    );
    output
}

/// The gradient of an average pool's input, from that of its output.
pub fn average_pool_backward<I: InstructionSet>(
    instructions: I,
    window: Window,
    output_gradient: &RaggedBatch<I::Block>,
    input_length: usize,
) -> SummedGradient<I::Block> {
    let taps = Taps::new(window, input_length);
    let share = 1.0 / taps.count as f32;
    SummedGradient::compute(
        instructions,
        output_gradient.shape.of_input_gradient(window, input_length),
        output_gradient.blocks,
        &[],
        #[inline(always)]
        |place, row_gradient| {
            for tap in taps.that_read(place.position) {
                let row = output_gradient.shape.live_row(taps.output_of(place, tap));
                for (sum, gradient) in izip!(&mut *row_gradient, output_gradient.row(row)) {
                    *sum += gradient.load() * share;
                }
            }
        },
    )
}

/// Which values one dropout drops. They follow from a hash of the seed, the place and the channel,
/// so the mask is never stored and does not depend on the number of threads.
#[derive(Clone, Copy)]
pub struct DropoutMask {
    pub rate: f64,
    pub seed: u32,
}

/// Applies dropout to the first `blocks` blocks of each row. The same call with the same mask is
/// also dropout's backward pass.
///
/// Every trace has draws of its own, in its padding too, so nothing in the result is folded.
pub fn dropout<I: InstructionSet>(
    instructions: I,
    input: &RaggedBatch<I::Block>,
    blocks: usize,
    DropoutMask { rate, seed }: DropoutMask,
) -> RaggedBatch<I::Block> {
    /// 2³² over the golden ratio, which spreads consecutive channels over all 32 bits.
    const CHANNEL_STEP: u32 = 0x9e37_79b9;
    let length = input.shape.length;
    let dropped_below = (rate * f64::from(u32::MAX)) as u32;
    let kept_factor = (1.0 / (1.0 - rate)) as f32;
    let mut output = RaggedBatch::new(input.shape.unfolded(), blocks);
    output.fill(
        instructions,
        #[inline(always)]
        |places, rows| {
            for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                let row_key = hash(hash((place.trace * length + place.position) as u32) ^ seed);
                for (block, (stored, x)) in izip!(row, input.at(place)).enumerate() {
                    let mask = Lanes::from_fn(|lane| {
                        let channel = (block * LANES + lane) as u32;
                        let draw = hash(row_key.wrapping_add(channel.wrapping_mul(CHANNEL_STEP)));
                        if draw < dropped_below { 0.0 } else { kept_factor }
                    });
                    *stored = Block::store(x.load() * mask);
                }
            }
        },
    );
    output
}

/// The finaliser of MurmurHash3.
#[inline(always)]
fn hash(bits: u32) -> u32 {
    let bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
    bits ^ bits >> 16
}
