//! The convolutions that read features of several channels.
//!
//! Like the stem of one channel (`stem`), they compute in 32 bits. Such features are mostly counts
//! in slots of time, and most of those are zero. So a batch is stored as a list of the values that
//! are not, and each output sums over only those of them that lie in its window.

use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

use super::batch::RaggedBatch;
use super::conv::ConvWeights;
use super::shape::{Place, RaggedShape};
use super::sums::{ConvOutput, add_to_moments};
use crate::simd::lanes::{Block, LANES, Lanes};
use crate::simd::product::InstructionSet;
use crate::window::Window;

/// A batch of features with several channels, without their zeros.
pub struct SparseFeatures {
    /// A trace is live up to its last value that is not zero.
    shape: RaggedShape,
    /// The real traces, and then the blank one.
    traces: Vec<SparseTrace>,
}

/// The gradients of a convolution over features, laid out as its weights and its biases are.
pub struct StemGradients {
    pub weight: Vec<f32>,
    pub trace_bias: Option<Vec<f32>>,
}

/// A value that is not zero.
#[derive(Clone, Copy, Default)]
struct Entry {
    /// Its position times the number of channels, plus its channel.
    index: u32,
    value: f32,
}

struct SparseTrace {
    /// The entries, in order of their indices.
    entries: Vec<Entry>,
    /// For each live position, where its entries start, and last the number of entries.
    starts: Vec<u32>,
}

impl SparseTrace {
    /// `values` has the whole of each channel in turn.
    fn new(values: &[f32], length: usize) -> Self {
        let channels = values.chunks(length).collect_vec();
        let mut counts = vec![0u32; length];
        for channel in &channels {
            for (count, &value) in izip!(&mut counts, *channel) {
                *count += u32::from(value != 0.0);
            }
        }
        let live = counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        // Every value is written, and only one that is not zero is kept. A test before each write
        // would often be mispredicted. The last write needs one entry to spare.
        let mut entries = vec![Entry::default(); counts.iter().sum::<u32>() as usize + 1];
        let (mut starts, mut kept) = (vec![0], 0);
        for (position, &count) in counts[..live].iter().enumerate() {
            if count > 0 {
                for (index, channel) in (position * channels.len()..).zip(&channels) {
                    entries[kept] = Entry { index: index as u32, value: channel[position] };
                    kept += usize::from(channel[position] != 0.0);
                }
            }
            starts.push(kept as u32);
        }
        Self { entries, starts }
    }

    fn live(&self) -> usize {
        self.starts.len() - 1
    }

    /// What the output at `position` reads: each value, with the index of its tap and its channel
    /// among one output channel's weights.
    #[inline(always)]
    fn read_by(&self, position: usize, reach: Reach) -> impl Iterator<Item = (usize, f32)> {
        let first = position.saturating_sub(reach.left_padding).min(self.live());
        let end = (position + reach.taps - reach.left_padding).min(self.live());
        let entries = &self.entries[self.starts[first] as usize..self.starts[end] as usize];
        let (padding, start) = (reach.left_padding * reach.channels, position * reach.channels);
        entries.iter().map(move |entry| (entry.index as usize + padding - start, entry.value))
    }
}

/// The sizes that say which entries an output reads.
#[derive(Clone, Copy)]
struct Reach {
    taps: usize,
    left_padding: usize,
    channels: usize,
}

impl Reach {
    fn new(conv: ConvWeights, length: usize) -> Self {
        let Window { stride, dilation, height, .. } = conv.window;
        assert_eq!([stride, dilation, height], [1; 3], "this stem reads each position in turn");
        let left_padding = conv.window.padding(length as i64).left as usize;
        Self { taps: conv.window.taps(), left_padding, channels: conv.in_channels }
    }

    /// The number of weights that one output channel has.
    fn weights(self) -> usize {
        self.taps * self.channels
    }
}

/// Lays out `[channels, count]` values as `count` rows of `blocks` blocks of channels.
fn to_rows(values: &[f32], count: usize, blocks: usize) -> Vec<Lanes> {
    let mut rows = vec![Lanes::ZERO; count * blocks];
    let floats: &mut [f32] = bytemuck::cast_slice_mut(&mut rows);
    for (channel, of_channel) in values.chunks(count).enumerate() {
        for (row, &value) in izip!(floats.chunks_exact_mut(blocks * LANES), of_channel) {
            row[channel] = value;
        }
    }
    rows
}

/// The reverse of [`to_rows`].
fn from_rows(rows: &[Lanes], channels: usize, blocks: usize) -> Vec<f32> {
    let value = |(channel, row): (usize, &[Lanes])| row[channel / LANES].0[channel % LANES];
    iproduct!(0..channels, rows.chunks_exact(blocks)).map(value).collect()
}

impl SparseFeatures {
    /// `features` is `[traces, channels, length]`.
    pub fn new(features: &[f32], channels: usize, length: usize) -> Self {
        let traces = features.par_chunks(channels * length);
        let mut traces: Vec<_> = traces.map(|values| SparseTrace::new(values, length)).collect();
        let shape = RaggedShape::new(length, 1, traces.iter().map(SparseTrace::live));
        traces.push(SparseTrace::new(&[], length));
        Self { shape, traces }
    }

    /// Computes a convolution's output.
    ///
    /// With `trace_bias`, which is `[traces, outputs]`, each trace has weights of its own too. The
    /// traces then differ in their padding, so nothing is folded.
    pub fn forward<I: InstructionSet>(
        &self,
        instructions: I,
        conv: ConvWeights,
        trace_bias: Option<&[f32]>,
    ) -> ConvOutput<I::Block> {
        let (reach, blocks) =
            (Reach::new(conv, self.shape.length), I::blocks_for(conv.out_channels));
        let kernels = conv.values.par_chunks(conv.out_channels * reach.weights());
        let kernels: Vec<_> =
            kernels.map(|kernel| to_rows(kernel, reach.weights(), blocks)).collect();
        let mut shape = self.shape.of_output(conv.window);
        let mut biases = vec![vec![Lanes::ZERO; blocks]];
        if let Some(values) = trace_bias {
            biases =
                values.chunks(conv.out_channels).map(|bias| to_rows(bias, 1, blocks)).collect();
            shape = shape.unfolded();
        }
        ConvOutput::compute(
            instructions,
            shape.clone(),
            blocks,
            #[inline(always)]
            |places, rows, moments| {
                for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                    let chosen = if trace_bias.is_some() { place.trace } else { 0 };
                    let (kernel, bias) = (&kernels[chosen][..], &biases[chosen][..]);
                    let multiplicity = shape.multiplicity(place);
                    // The sums of one panel's blocks stay in registers.
                    for first in (0..blocks).step_by(I::PANEL_BLOCKS) {
                        let mut sums = [bias[first], bias[first + I::PANEL_BLOCKS - 1]];
                        for (index, value) in
                            self.traces[place.trace].read_by(place.position, reach)
                        {
                            let weights = &kernel[index * blocks + first..][..I::PANEL_BLOCKS];
                            for (sum, weight) in izip!(&mut sums, weights) {
                                *sum = weight.load().mul_add(value.into(), *sum);
                            }
                        }
                        for (block, sum) in (first..first + I::PANEL_BLOCKS).zip(sums) {
                            row[block] = Block::store(sum);
                            add_to_moments(moments, block, &row[block], multiplicity);
                        }
                    }
                }
            },
        )
    }

    /// Computes the gradients from `dy`, the gradient of the convolution's output. `is_per_trace`
    /// says whether each trace had its own weights and bias.
    pub fn gradients<I: InstructionSet>(
        &self,
        instructions: I,
        conv: ConvWeights,
        is_per_trace: bool,
        dy: &RaggedBatch<I::Block>,
    ) -> StemGradients {
        let (reach, blocks) = (Reach::new(conv, self.shape.length), dy.blocks);
        // The blank trace has no values, and so adds nothing to the weights' gradient.
        let by_trace = (0..self.shape.traces()).into_par_iter().map(|trace| {
            let mut of_weights = vec![Lanes::ZERO; reach.weights() * blocks];
            let mut of_bias = vec![Lanes::ZERO; blocks];
            instructions.run_vectorised(
                #[inline(always)]
                || {
                    for position in 0..dy.shape.live(trace) {
                        let row = dy.at(Place { trace, position });
                        for first in (0..blocks).step_by(I::PANEL_BLOCKS) {
                            let gradients =
                                [row[first].load(), row[first + I::PANEL_BLOCKS - 1].load()];
                            for (sum, gradient) in
                                izip!(&mut of_bias[first..][..I::PANEL_BLOCKS], gradients)
                            {
                                *sum += gradient;
                            }
                            for (index, value) in self.traces[trace].read_by(position, reach) {
                                let sums =
                                    &mut of_weights[index * blocks + first..][..I::PANEL_BLOCKS];
                                for (sum, gradient) in izip!(sums, gradients) {
                                    *sum = gradient.mul_add(value.into(), sum.load());
                                }
                            }
                        }
                    }
                },
            );
            [of_weights, of_bias].map(|rows| from_rows(&rows, conv.out_channels, blocks))
        });
        let (weights, biases): (Vec<_>, Vec<_>) =
            by_trace.map(|[weight, bias]| (weight, bias)).unzip();
        if is_per_trace {
            return StemGradients { weight: weights.concat(), trace_bias: Some(biases.concat()) };
        }
        let mut weight = vec![0.0; conv.values.len()];
        for of_trace in weights {
            for (sum, term) in izip!(&mut weight, of_trace) {
                *sum += term;
            }
        }
        StemGradients { weight, trace_bias: None }
    }
}
