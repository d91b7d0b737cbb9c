//! The geometry of a convolution or a pool: which inputs each output reads.

use tch::Tensor;

/// The positions that one output of a convolution or a pool reads.
#[derive(Clone, Copy)]
pub struct Window {
    /// The number of positions along the sequence.
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub padding: Padding,
    /// The number of rows: 1 over a sequence, or 3 over an image. An image has two rows, and is
    /// padded with a row of zeros above and below.
    pub height: i64,
}

/// The rule for the zeros that are added at the ends of a sequence.
#[derive(Clone, Copy)]
pub enum Padding {
    /// All zeros are on the left, so that no output reads a later position.
    Causal,
    /// Keras's `same`, which gives `length / stride` outputs. An odd zero goes on the right.
    Same,
    /// This many zeros are on each side.
    Each(i64),
    /// The zeros are these, whatever the length.
    Sizes(PaddingSizes),
}

/// The number of zeros at each end of a sequence.
#[derive(Clone, Copy)]
pub struct PaddingSizes {
    pub left: i64,
    pub right: i64,
}

impl Window {
    /// A window over a sequence, with a stride and a dilation of 1.
    pub const fn new(kernel: i64, padding: Padding) -> Self {
        Self { kernel, stride: 1, dilation: 1, padding, height: 1 }
    }

    #[inline(always)]
    pub fn is_over_image(self) -> bool {
        self.height > 1
    }

    /// The number of values that the window reads of each channel.
    #[inline(always)]
    pub fn taps(self) -> usize {
        (self.kernel * self.height) as usize
    }

    /// The distance from the window's first position to its last.
    pub fn reach(self) -> i64 {
        self.dilation * (self.kernel - 1)
    }

    /// The zeros that are added to a sequence of `length` positions.
    pub fn padding(self, length: i64) -> PaddingSizes {
        match self.padding {
            Padding::Causal => PaddingSizes { left: self.reach(), right: 0 },
            Padding::Each(zeros) => PaddingSizes { left: zeros, right: zeros },
            Padding::Sizes(sizes) => sizes,
            Padding::Same => {
                let total = (self.reach() - (length - 1) % self.stride).max(0);
                PaddingSizes { left: total / 2, right: total - total / 2 }
            }
        }
    }

    /// The number of outputs for `length` inputs. It is below 1 if those are too few.
    pub fn output_length(self, length: i64) -> i64 {
        let PaddingSizes { left, right } = self.padding(length);
        (length + left + right - self.reach() - 1).div_euclid(self.stride) + 1
    }

    /// The maximum in each window of `[batch, channels, height, length]`. Padding never counts as a
    /// value.
    pub fn max_pool(self, x: &Tensor) -> Tensor {
        let PaddingSizes { left, right } = self.padding(x.size()[3]);
        // LibTorch pads both sides alike. Rounding the length up adds the odd zero on the right.
        let ceil_mode = right > left;
        x.max_pool2d([1, self.kernel], [1, self.stride], [0, left], [1, 1], ceil_mode)
    }

    /// The mean of each window of `[batch, channels, height, length]`, which must have no padding.
    pub fn average_pool(self, x: &Tensor) -> Tensor {
        let (ceil_mode, counts_padding) = (false, true);
        x.avg_pool2d([1, self.kernel], [1, self.stride], [0, 0], ceil_mode, counts_padding, None)
    }
}
