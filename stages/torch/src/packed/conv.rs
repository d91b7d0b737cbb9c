//! A convolution over sheets, and its two gradients.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::lanes::{Block, LANES, Lanes};
use super::product::{Instructions, Rows, Tile};
use super::sheet::{Extent, Place, Sheet, blocks};
use crate::window::Window;

/// The words that a weight's gradient sums over at a time. Two panels of so many stay in the first cache.
pub const WORDS: usize = 192;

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
pub fn add_moments(moments: &mut [Lanes], block: usize, value: &impl Block, weight: f32) {
    let (blocks, value) = (moments.len() / 2, value.get());
    moments[block] += value * weight;
    moments[blocks + block] += value * weight * value;
}

/// Weights as a product reads them: by panel of results, tap and word.
struct Panels {
    panels: Vec<Vec<Lanes>>,
    taps: usize,
    /// Of one panel's tap.
    size: usize,
}

impl Panels {
    /// `fill` gives the words of one panel at one tap.
    fn new<I: Instructions>(
        instructions: I,
        [results, taps, summed]: [usize; 3],
        fill: impl Fn(usize, usize, &mut [Lanes]) + Sync,
    ) -> Self {
        let size = summed.div_ceil(I::Block::PER_WORD) * I::PANEL;
        let panels = (0..blocks::<I>(results)).into_par_iter().step_by(I::PANEL).map(|block| {
            let mut words = vec![Lanes::ZERO; taps * size];
            for (tap, words) in words.chunks_mut(size).enumerate() {
                instructions.enter(
                    #[inline(always)]
                    || fill(block, tap, words),
                );
            }
            words
        });
        Self { panels: panels.collect(), taps, size }
    }

    /// Multiplies, for each tap and each result, the row of `x` that `sources` names. Results
    /// that have zeros at the same taps should be neighbours, for those are skipped.
    #[inline(always)]
    fn apply<I: Instructions>(
        &self,
        instructions: I,
        x: &Sheet<I::Block>,
        sources: &[usize],
        mut take: impl FnMut(usize, usize, Lanes),
    ) {
        let (count, zeros) = (sources.len() / self.taps, x.extent.rows());
        let (mut terms, mut ends) =
            (Vec::<(Rows, usize)>::with_capacity(sources.len() / 4), vec![0]);
        for first in (0..count).step_by(I::ROWS) {
            for (tap, sources) in sources.chunks_exact(count).enumerate() {
                let sources = &sources[first..count.min(first + I::ROWS)];
                if sources.iter().any(|&row| row != zeros) {
                    let row = |n: usize| x.row(sources.get(n).copied().unwrap_or(zeros));
                    terms.push((std::array::from_fn(|n| bytemuck::cast_slice(row(n))), tap));
                }
            }
            ends.push(terms.len());
        }
        for (panel, weights) in self.panels.iter().enumerate() {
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
    pub fn taps(&self) -> usize {
        (self.window.kernel * self.window.height) as usize
    }

    /// A row for each output and tap.
    fn sheet<I: Instructions>(&self, instructions: I) -> Sheet<I::Block> {
        let extent = Extent::full(self.outputs * self.taps(), 1);
        Sheet::of(instructions, extent, (self.values, self.inputs), 1)
    }

    pub fn forward<I: Instructions>(
        &self,
        instructions: I,
        x: &Sheet<I::Block>,
    ) -> (Sheet<I::Block>, Moments) {
        let Self { inputs, outputs, window, .. } = *self;
        let weights = self.sheet(instructions);
        let panels =
            Panels::new(instructions, [outputs, self.taps(), inputs], |block, tap, words| {
                let words: &mut [u32] = bytemuck::cast_slice_mut(words);
                for (lane, output) in (0..I::PANEL * LANES).zip(block * LANES..outputs) {
                    let row: &[u32] = bytemuck::cast_slice(weights.row(output * self.taps() + tap));
                    izip!(words.chunks_exact_mut(I::PANEL * LANES), row)
                        .for_each(|(words, &own)| words[lane] = own);
                }
            });
        let (extent, blocks, taps) =
            (x.extent.after(window), blocks::<I>(outputs), window.taps(x.extent.length));
        let mut y = Sheet::new(extent.clone(), blocks);
        let moments = y.fill(
            instructions,
            2,
            #[inline(always)]
            |places, rows, moments| {
                let weights = places.iter().map(|&place| extent.weight(place)).collect_vec();
                panels.apply(
                    instructions,
                    x,
                    &taps.read(x, places),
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
        let weights = self.sheet(instructions);
        let panels = Panels::new(
            instructions,
            [inputs, self.taps(), outputs],
            #[inline(always)]
            |block, tap, words| {
                let rows = (0..outputs).map(|output| output * self.taps() + tap).collect_vec();
                transpose::<I>(&weights, &rows, (block, I::PANEL), words);
            },
        );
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
                let ordered = order.iter().map(|&row| places[row]).collect_vec();
                panels.apply(
                    instructions,
                    dy,
                    &taps.readers(dy, &ordered),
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
                    (vec![Lanes::ZERO; dy.blocks * words], vec![Lanes::ZERO; I::PANEL * words]);
                let own = places.iter().map(|&place| dy.own(place)).collect_vec();
                for (block, left) in left.chunks_exact_mut(words).enumerate() {
                    transpose::<I>(dy, &own, (block, 1), left);
                }
                let left: &[u32] = bytemuck::cast_slice(&left);
                let channel =
                    |output: usize| &left[output / LANES * words * LANES + output % LANES..];
                for (tap, read) in taps.read(x, places).chunks_exact(places.len()).enumerate() {
                    // One of an image's three taps reads only the zeros beyond its edge.
                    let is_live = |&row: &usize| row != x.extent.rows();
                    let live = read.iter().position(is_live).zip(read.iter().rposition(is_live));
                    let Some((start, last)) = live else { continue };
                    let start = start / per_word;
                    for block in (0..blocks).step_by(I::PANEL) {
                        let right = &mut right[..(last / per_word + 1 - start) * I::PANEL];
                        transpose::<I>(x, &read[start * per_word..=last], (block, I::PANEL), right);
                        // In the order of the products, so that the next sums are on their way from memory.
                        let sums = &mut sums[(tap * blocks + block) * self.outputs..]
                            [..self.outputs * I::PANEL];
                        for first in (0..self.outputs).step_by(I::ROWS) {
                            let rows = std::array::from_fn(|row| {
                                &channel((first + row).min(self.outputs - 1))[start * LANES..]
                            });
                            let tile: Tile =
                                instructions.product::<LANES>([(rows, &right[..])].into_iter());
                            for (sums, own) in izip!(
                                sums[first * I::PANEL..].chunks_exact_mut(I::PANEL),
                                &tile[..I::ROWS]
                            ) {
                                izip!(sums, own).for_each(|(sum, &own)| *sum = sum.get() + own);
                            }
                        }
                    }
                }
            },
        );
        let (sums, panel) = (bytemuck::cast_slice::<_, f32>(&sums), I::PANEL * LANES);
        let mut gradient = vec![0.0; self.values.len()];
        gradient.par_chunks_mut(self.taps() * self.inputs).enumerate().for_each(|(output, own)| {
            let parts = own.chunks_mut(self.inputs).flat_map(|tap| tap.chunks_mut(panel));
            for (number, part) in parts.enumerate() {
                part.copy_from_slice(
                    &sums[(number * self.outputs + output) * panel..][..part.len()],
                );
            }
        });
        gradient
    }
}

/// Writes words that run along these rows, for each of so many blocks from the `first` in turn.
#[inline(always)]
fn transpose<I: Instructions>(
    sheet: &Sheet<I::Block>,
    rows: &[usize],
    (first, count): (usize, usize),
    words: &mut [Lanes],
) {
    let (per_word, all, width) = (I::Block::PER_WORD, &sheet.all()[first..], sheet.blocks);
    let zeros = sheet.extent.rows();
    for (words, pair) in izip!(words.chunks_exact_mut(count), rows.chunks(per_word)) {
        let [first, second] = [pair[0], pair.get(1).copied().unwrap_or(zeros)];
        let (first, second) = (&all[first * width..][..count], &all[second * width..][..count]);
        for block in 0..count {
            words[block] = Block::words(&first[block], &second[block]);
        }
    }
}

/// Each thread adds an equal part of the rows, so many at a time, to `size` sums of its own.
pub fn sum_over_rows<I: Instructions>(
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
