//! The first convolution. It reads one channel in 32 bits, which is too few for a product.

use itertools::{Itertools, iproduct, izip};

use super::conv::{Kernel, Moments, WORDS, add_moments, sum_over_rows};
use super::lanes::{Block, LANES, Lanes};
use super::product::Instructions;
use super::sheet::{Extent, Place, Sheet, blocks};
use crate::window::Window;

/// A network's own input, padded for its first convolution.
pub struct Input {
    extent: Extent,
    window: Window,
    /// Trace after trace, and then the blank ones. A position has a value for each row of the window.
    values: Vec<f32>,
    width: usize,
}

impl Input {
    pub fn new(batch: &[f32], length: usize, window: Window) -> Self {
        assert_eq!(window.dilation, 1, "a first convolution reads neighbours");
        let (taps, height) = (Window { stride: 1, ..window }.taps(length), window.height as usize);
        let left = window.taps(length).left;
        let live =
            |trace: &[f32]| trace.iter().rposition(|&own| own != 0.0).map_or(0, |last| last + 1);
        // An image's two rows read each other, and so end together.
        let rows = height.min(2);
        let images =
            batch.chunks(rows * length).map(|own| own.chunks(length).map(live).fold(0, usize::max));
        let lives = images.flat_map(|live| std::iter::repeat_n(live, rows)).collect_vec();
        let extent = Extent::new([length, rows], lives.into_iter());
        let width = (length + 2 * window.kernel as usize) * height;
        let mut values = vec![0.0; (extent.traces() + rows) * width];
        for (trace, row) in iproduct!(0..extent.traces(), 0..height) {
            if let (source, 0) = taps.input((trace, taps.left), row) {
                let start = trace * width + left * height + row;
                izip!(
                    values[start..].iter_mut().step_by(height),
                    &batch[source * length..][..length]
                )
                .for_each(|(padded, &own)| *padded = own);
            }
        }
        Self { extent, window, values, width }
    }

    #[inline(always)]
    fn window(&self, (trace, position): Place) -> &[f32] {
        let Window { kernel, stride, height, .. } = self.window;
        &self.values[trace * self.width + position * (stride * height) as usize..]
            [..(kernel * height) as usize]
    }
}

impl Kernel<'_> {
    /// As [`Self::forward`], for the network's own input.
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
                        for (weight, &value) in izip!(weights, window) {
                            sum += weight.get() * value;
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
                            *sum = sum.get() + gradient * value;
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
