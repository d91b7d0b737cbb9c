//! A window over sequences of one length.

use super::sheet::Place;
use crate::window::Window;

#[derive(Clone, Copy)]
pub struct Taps {
    pub count: usize,
    pub left: usize,
    pub stride: usize,
    dilation: usize,
}

impl Window {
    pub fn taps(self, length: usize) -> Taps {
        let [count, left, stride, dilation] =
            [self.kernel, self.padding(length as i64).0, self.stride, self.dilation]
                .map(|own| own as usize);
        Taps { count, left, stride, dilation }
    }
}

impl Taps {
    /// What an output reads at this tap. Left of the start, the position wraps.
    #[inline(always)]
    pub fn input(self, (trace, output): Place, tap: usize) -> Place {
        (trace, (output * self.stride + tap * self.dilation).wrapping_sub(self.left))
    }

    /// The output that reads an input at this tap. Where there is none, it is beyond any length.
    #[inline(always)]
    pub fn output(self, (trace, input): Place, tap: usize) -> Place {
        let start = (input + self.left).wrapping_sub(tap * self.dilation);
        match self.stride {
            1 => (trace, start),
            stride => {
                (trace, if start.is_multiple_of(stride) { start / stride } else { usize::MAX })
            }
        }
    }

    /// The taps at which a window without dilation may read an input.
    #[inline(always)]
    pub fn reaching(self, input: usize) -> impl Iterator<Item = usize> {
        ((input + self.left) % self.stride..self.count).step_by(self.stride)
    }
}
