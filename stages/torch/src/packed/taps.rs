//! A window over sequences of one length. An image's two rows are two traces, one after the other.

use itertools::iproduct;

use super::lanes::Block;
use super::sheet::{Place, Sheet};
use crate::window::Window;

/// A position that is past any length, and stays so as it is counted on.
const BEYOND: usize = usize::MAX / 2;

#[derive(Clone, Copy)]
pub struct Taps {
    pub count: usize,
    pub left: usize,
    pub stride: usize,
    dilation: usize,
    is_tall: bool,
}

impl Window {
    pub fn taps(self, length: usize) -> Taps {
        let [count, left, stride, dilation] =
            [self.kernel * self.height, self.padding(length as i64).0, self.stride, self.dilation]
                .map(|own| own as usize);
        Taps { count, left, stride, dilation, is_tall: self.height > 1 }
    }
}

impl Taps {
    /// The trace that a tap joins this one with, and the tap's place along the window. Taps go
    /// down before they go along.
    #[inline(always)]
    fn across(self, trace: usize, tap: usize, is_back: bool) -> Option<(usize, usize)> {
        if !self.is_tall {
            return Some((trace, tap));
        }
        let row = trace % 2 + if is_back { 2 - tap % 3 } else { tap % 3 };
        (1..=2).contains(&row).then(|| (trace / 2 * 2 + row - 1, tap / 3))
    }

    /// What an output reads at this tap. Left of the start, the position wraps.
    #[inline(always)]
    pub fn input(self, (trace, output): Place, tap: usize) -> Place {
        let Some((trace, tap)) = self.across(trace, tap, false) else { return (trace, BEYOND) };
        (trace, (output * self.stride + tap * self.dilation).wrapping_sub(self.left))
    }

    /// The output that reads an input at this tap. Where there is none, it is beyond any length.
    #[inline(always)]
    pub fn output(self, (trace, input): Place, tap: usize) -> Place {
        let Some((trace, tap)) = self.across(trace, tap, true) else { return (trace, BEYOND) };
        let start = (input + self.left).wrapping_sub(tap * self.dilation);
        match self.stride {
            1 => (trace, start),
            stride => (trace, if start.is_multiple_of(stride) { start / stride } else { BEYOND }),
        }
    }

    /// Tap by tap, the row of `x` that each of these outputs reads.
    #[inline(always)]
    pub fn read<B: Block>(self, x: &Sheet<B>, outputs: &[Place]) -> Vec<usize> {
        let (runs, mut rows) = (runs(outputs), Vec::with_capacity(self.count * outputs.len()));
        for (tap, run) in iproduct!(0..self.count, &runs) {
            x.find_along(self.input(run[0], tap), [run.len(), self.stride], true, &mut rows);
        }
        rows
    }

    /// Tap by tap, the row of `dy` that reads each of these inputs.
    #[inline(always)]
    pub fn readers<B: Block>(self, dy: &Sheet<B>, inputs: &[Place]) -> Vec<usize> {
        let mut rows = Vec::with_capacity(self.count * inputs.len());
        if self.stride > 1 {
            rows.extend(
                iproduct!(0..self.count, inputs).map(|(tap, &own)| dy.own(self.output(own, tap))),
            );
            return rows;
        }
        for (tap, run) in iproduct!(0..self.count, &runs(inputs)) {
            dy.find_along(self.output(run[0], tap), [run.len(), 1], false, &mut rows);
        }
        rows
    }

    /// The taps at which a window without dilation may read an input.
    #[inline(always)]
    pub fn reaching(self, input: usize) -> impl Iterator<Item = usize> {
        ((input + self.left) % self.stride..self.count).step_by(self.stride)
    }
}

/// Successive places, trace by trace.
fn runs(places: &[Place]) -> Vec<&[Place]> {
    places.chunk_by(|a, b| a.0 == b.0).collect()
}
