//! A convolution over sheets, and its two gradients.

use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

use super::lanes::{Block, LANES, Lanes};
use super::product::{Instructions, Rows, Tile};
use super::sheet::{Extent, Place, Sheet, blocks};
use crate::window::Window;

/// The words that a weight's gradient sums over at a time. Two panels of so many stay in the first cache.
const WORDS: usize = 192;

/// A convolution's weights, as `[outputs, kernel, inputs]`.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    pub values: &'a [f32],
    pub inputs: usize,
    pub outputs: usize,
    pub window: Window,
}

/// The sum of each channel over the padded batch, and that of its square.
pub type Moments = Vec<Vec<f64>>;

/// Adds a row's share to those. It is the value as it was rounded, or a channel that is nearly constant
/// would be normalised by another's mean.
#[inline(always)]
fn add_moments(moments: &mut [Lanes], block: usize, value: &impl Block, weight: f32) {
    let (blocks, value) = (moments.len() / 2, value.get());
    moments[block] += value * weight;
    moments[blocks + block] += value * weight * value;
}

/// Weights as a product reads them: by panel of results, tap and word.
struct Panels {
    memory: Vec<Lanes>,
    taps: usize,
    /// Of one panel's tap.
    size: usize,
}

impl Panels {
    /// `strides` are those of the results, the taps and the channels that are summed over.
    fn new<I: Instructions>(
        instructions: I,
        values: &[f32],
        [results, taps, summed]: [usize; 3],
        strides: [usize; 3],
    ) -> Self {
        let size = summed.div_ceil(I::Block::PER_WORD) * I::PANEL;
        let mut memory = bytemuck::zeroed_vec(blocks::<I>(results) / I::PANEL * taps * size);
        memory.par_chunks_mut(size).enumerate().for_each(|(number, words): (_, &mut [Lanes])| {
            instructions.enter(
                #[inline(always)]
                || {
                    for (place, word) in words.iter_mut().enumerate() {
                        let first = (number / taps * I::PANEL + place % I::PANEL) * LANES;
                        let mut pair = [Lanes::ZERO; 2];
                        for (lanes, channel) in pair[..I::Block::PER_WORD]
                            .iter_mut()
                            .zip(place / I::PANEL * I::Block::PER_WORD..summed)
                        {
                            let start = number % taps * strides[1] + channel * strides[2];
                            for (lane, result) in lanes.0.iter_mut().zip(first..results) {
                                *lane = values[start + result * strides[0]];
                            }
                        }
                        *word = I::Block::words(&I::Block::put(pair[0]), &I::Block::put(pair[1]));
                    }
                },
            );
        });
        Self { memory, taps, size }
    }

    /// Multiplies, for each of `count` results and each tap, the row of `x` that `source` names. Results
    /// that have zeros at the same taps should be neighbours, for those are skipped.
    #[inline(always)]
    fn apply<I: Instructions>(
        &self,
        instructions: I,
        x: &Sheet<I::Block>,
        count: usize,
        source: impl Fn(usize, usize) -> usize,
        mut take: impl FnMut(usize, usize, Lanes),
    ) {
        let (mut terms, mut ends) =
            (Vec::<(Rows, usize)>::with_capacity(count * self.taps / 4), vec![0]);
        for first in (0..count).step_by(I::ROWS) {
            for tap in 0..self.taps {
                let (mut rows, mut is_zero) = (Rows::default(), true);
                for (result, own) in (first..).zip(&mut rows[..I::ROWS]) {
                    let row = source(result.min(count - 1), tap);
                    (*own, is_zero) =
                        (bytemuck::cast_slice(x.row(row)), is_zero && row == x.extent.rows());
                }
                terms.extend((!is_zero).then_some((rows, tap)));
            }
            ends.push(terms.len());
        }
        for (panel, weights) in self.memory.chunks(self.taps * self.size).enumerate() {
            for (first, span) in (0..).step_by(I::ROWS).zip(ends.windows(2)) {
                let terms = terms[span[0]..span[1]].iter();
                let tile = instructions.product::<1>(
                    terms.map(|&(rows, tap)| (rows, &weights[tap * self.size..][..self.size])),
                );
                for (result, sums) in (first..count).zip(&tile[..I::ROWS]) {
                    for (part, &sum) in sums[..I::PANEL].iter().enumerate() {
                        take(result, panel * I::PANEL + part, sum);
                    }
                }
            }
        }
    }
}

impl Kernel<'_> {
    fn taps(&self) -> usize {
        self.window.kernel as usize
    }

    pub fn forward<I: Instructions>(
        &self,
        instructions: I,
        x: &Sheet<I::Block>,
    ) -> (Sheet<I::Block>, Moments) {
        let Self { inputs, outputs, window, .. } = *self;
        let shape = [outputs, self.taps(), inputs];
        let panels =
            Panels::new(instructions, self.values, shape, [self.taps() * inputs, inputs, 1]);
        let (extent, blocks, taps) =
            (x.extent.after(window), blocks::<I>(outputs), window.taps(x.extent.length));
        let mut y = Sheet::new(extent.clone(), blocks);
        let moments = y.fill(
            instructions,
            2,
            #[inline(always)]
            |places, rows, moments| {
                let weights = places.iter().map(|&place| extent.weight(place)).collect_vec();
                let source = |row: usize, tap| x.find(taps.input(places[row], tap));
                panels.apply(
                    instructions,
                    x,
                    places.len(),
                    source,
                    #[inline(always)]
                    |row, block, sum| {
                        rows[row * blocks + block] = Block::put(sum);
                        add_moments(moments, block, &rows[row * blocks + block], weights[row]);
                    },
                );
            },
        );
        (y, moments)
    }

    /// The gradient of an input of this `length`.
    pub fn backward<I: Instructions>(
        &self,
        instructions: I,
        dy: &Sheet<I::Block>,
        length: usize,
    ) -> Sheet<I::Block> {
        let Self { inputs, outputs, window, .. } = *self;
        let shape = [inputs, self.taps(), outputs];
        let panels =
            Panels::new(instructions, self.values, shape, [1, inputs, self.taps() * inputs]);
        let (blocks, taps, stride) =
            (blocks::<I>(inputs), window.taps(length), window.stride as usize);
        let mut dx = Sheet::new(dy.extent.before(window, length), blocks);
        dx.fill(
            instructions,
            0,
            #[inline(always)]
            |places, rows, _| {
                // With a stride, each tap reaches only every other input.
                let order = (0..stride)
                    .flat_map(|phase| (phase..places.len()).step_by(stride))
                    .collect_vec();
                let source = |row: usize, tap| dy.own(taps.output(places[order[row]], tap));
                panels.apply(
                    instructions,
                    dy,
                    places.len(),
                    source,
                    #[inline(always)]
                    |row, block, sum| {
                        rows[order[row] * blocks + block] = Block::put(sum);
                    },
                );
            },
        );
        dx
    }

    /// The gradient of the weights.
    pub fn gradient<I: Instructions>(
        &self,
        instructions: I,
        x: &Sheet<I::Block>,
        dy: &Sheet<I::Block>,
    ) -> Vec<f32> {
        let (taps, per_word) = (self.window.taps(x.extent.length), I::Block::PER_WORD);
        let blocks = blocks::<I>(self.inputs);
        let width = self.taps() * blocks;
        let sums = sum_over_rows(
            instructions,
            &dy.extent,
            WORDS * per_word,
            self.outputs * width,
            #[inline(always)]
            |places, sums| {
                let words = places.len().div_ceil(per_word);
                let (mut left, mut right) =
                    (Vec::with_capacity(dy.blocks * words), Vec::with_capacity(I::PANEL * words));
                let own = places.iter().map(|&place| dy.own(place)).collect_vec();
                for block in 0..dy.blocks {
                    transpose(dy, &own, block..block + 1, &mut left);
                }
                let left: &[u32] = bytemuck::cast_slice(&left);
                let channel =
                    |output: usize| &left[output / LANES * words * LANES + output % LANES..];
                for tap in 0..self.taps() {
                    let read =
                        places.iter().map(|&place| x.find(taps.input(place, tap))).collect_vec();
                    for block in (0..blocks).step_by(I::PANEL) {
                        right.clear();
                        transpose(x, &read, block..block + I::PANEL, &mut right);
                        for first in (0..self.outputs).step_by(I::ROWS) {
                            let rows = std::array::from_fn(|row| {
                                channel((first + row).min(self.outputs - 1))
                            });
                            let tile: Tile =
                                instructions.product::<LANES>([(rows, &right[..])].into_iter());
                            for (output, own) in (first..self.outputs).zip(&tile[..I::ROWS]) {
                                let start = output * width + tap * blocks + block;
                                for (sum, &own) in izip!(&mut sums[start..][..I::PANEL], own) {
                                    *sum += own;
                                }
                            }
                        }
                    }
                }
            },
        );
        let padded = bytemuck::cast_slice::<_, f32>(&sums).chunks(blocks * LANES);
        padded.map(|row| &row[..self.inputs]).collect_vec().concat()
    }

    /// As [`Self::forward`], for the network's own input. That keeps 32 bits.
    pub fn forward_input<I: Instructions>(
        &self,
        instructions: I,
        x: &Input,
    ) -> (Sheet<I::Block>, Moments) {
        let (extent, blocks) = (x.extent.after(self.window), blocks::<I>(self.outputs));
        let tap = |tap| {
            Lanes::channels(blocks, self.outputs, |output| self.values[output * self.taps() + tap])
        };
        let by_tap = (0..self.taps()).map(tap).collect_vec();
        let weights = iproduct!(0..blocks, &by_tap).map(|(block, own)| own[block]).collect_vec();
        let mut y = Sheet::new(extent.clone(), blocks);
        let moments = y.fill(
            instructions,
            2,
            #[inline(always)]
            |places, rows, moments| {
                for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                    let (window, weight) = (x.window(place), extent.weight(place));
                    for (block, (own, weights)) in
                        izip!(row, weights.chunks_exact(window.len())).enumerate()
                    {
                        let mut sum = Lanes::ZERO;
                        for (&weight, &value) in izip!(weights, window) {
                            sum += weight * value;
                        }
                        *own = Block::put(sum);
                        add_moments(moments, block, own, weight);
                    }
                }
            },
        );
        (y, moments)
    }

    /// As [`Self::gradient`], for the same.
    pub fn input_gradient<I: Instructions>(
        &self,
        instructions: I,
        x: &Input,
        dy: &Sheet<I::Block>,
    ) -> Vec<f32> {
        let sums = sum_over_rows(
            instructions,
            &dy.extent,
            WORDS,
            dy.blocks * self.taps(),
            #[inline(always)]
            |places, sums| {
                let mut own = vec![Lanes::ZERO; sums.len()];
                for &place in places {
                    let window = x.window(place);
                    for (block, sums) in izip!(dy.at(place), own.chunks_exact_mut(window.len())) {
                        let gradient = block.get();
                        for (sum, &value) in izip!(sums, window) {
                            *sum += gradient * value;
                        }
                    }
                }
                izip!(sums, own).for_each(|(sum, own)| *sum += own);
            },
        );
        let weight = |(output, tap): (usize, usize)| {
            sums[output / LANES * self.taps() + tap].0[output % LANES]
        };
        iproduct!(0..self.outputs, 0..self.taps()).map(weight).collect()
    }
}

/// Appends words that run along these rows, for each of these blocks in turn.
#[inline(always)]
fn transpose<B: Block>(
    sheet: &Sheet<B>,
    rows: &[usize],
    blocks: std::ops::Range<usize>,
    words: &mut Vec<Lanes>,
) {
    for pair in rows.chunks(B::PER_WORD) {
        let second = pair.get(1).copied().unwrap_or(sheet.extent.rows());
        for (first, second) in
            izip!(&sheet.row(pair[0])[blocks.clone()], &sheet.row(second)[blocks.clone()])
        {
            words.push(B::words(first, second));
        }
    }
}

/// Each thread adds an equal part of the rows, so many at a time, to `size` sums of its own.
fn sum_over_rows<I: Instructions>(
    instructions: I,
    extent: &Extent,
    at_once: usize,
    size: usize,
    add: impl Fn(&[Place], &mut [Lanes]) + Sync,
) -> Vec<Lanes> {
    let (rows, threads) = (extent.rows(), rayon::current_num_threads());
    let parts = (0..threads).into_par_iter().map(|thread| {
        let (mut sums, end) = (vec![Lanes::ZERO; size], rows * (thread + 1) / threads);
        for start in (rows * thread / threads..end).step_by(at_once) {
            let places = extent.places(start..end.min(start + at_once));
            instructions.enter(
                #[inline(always)]
                || add(&places, &mut sums),
            );
        }
        sums
    });
    let mut parts: Vec<_> = parts.collect();
    let mut total = parts.swap_remove(0);
    total.par_chunks_mut(1024).enumerate().for_each(|(number, sums)| {
        for part in &parts {
            izip!(&mut *sums, &part[number * 1024..]).for_each(|(sum, &own)| *sum += own);
        }
    });
    total
}

/// A network's own input, padded for its first convolution.
pub struct Input {
    extent: Extent,
    window: Window,
    /// Trace after trace, and then the blank one.
    values: Vec<f32>,
    width: usize,
}

impl Input {
    pub fn new(batch: &[f32], length: usize, window: Window) -> Self {
        assert_eq!(window.dilation, 1, "a first convolution reads neighbours");
        let lives = batch
            .chunks(length)
            .map(|trace| trace.iter().rposition(|&own| own != 0.0).map_or(0, |last| last + 1));
        let (extent, width) = (
            Extent::new(length, lives.collect_vec().into_iter()),
            length + 2 * window.kernel as usize,
        );
        let mut values = vec![0.0; (extent.traces() + 1) * width];
        for (padded, trace) in izip!(values.chunks_mut(width), batch.chunks(length)) {
            padded[window.taps(length).left..][..length].copy_from_slice(trace);
        }
        Self { extent, window, values, width }
    }

    #[inline(always)]
    fn window(&self, (trace, position): Place) -> &[f32] {
        &self.values[trace * self.width + position * self.window.stride as usize..]
            [..self.window.kernel as usize]
    }
}
