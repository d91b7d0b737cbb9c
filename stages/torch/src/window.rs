//! Which inputs an output reads.

use tch::Tensor;

/// The positions that one output of a convolution reads.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub padding: Padding,
    /// 1 over a sequence. Over an image of two rows it is 3, with a row of zeros on either side.
    pub height: i64,
}

#[derive(Clone, Copy)]
pub enum Padding {
    /// All on the left, so that no output reads a later position.
    Causal,
    /// Keras's rule for keeping `length / stride` outputs, with the odd one on the right.
    Same,
    /// This much on each side.
    Each(i64),
}

impl Window {
    /// Over a sequence's neighbours, at every position.
    pub const fn of(kernel: i64, padding: Padding) -> Self {
        Self { kernel, stride: 1, dilation: 1, padding, height: 1 }
    }

    /// From its first position to its last.
    pub fn reach(self) -> i64 {
        self.dilation * (self.kernel - 1)
    }

    /// The zeros to the left and right of `length` positions.
    pub fn padding(self, length: i64) -> (i64, i64) {
        let reach = self.reach();
        match self.padding {
            Padding::Causal => (reach, 0),
            Padding::Each(zeros) => (zeros, zeros),
            Padding::Same => {
                let total = (reach - (length - 1) % self.stride).max(0);
                (total / 2, total - total / 2)
            }
        }
    }

    /// How many outputs `length` positions give. Below 1 if they are too few.
    pub fn outputs(self, length: i64) -> i64 {
        let (left, right) = self.padding(length);
        (length + left + right - self.reach() - 1).div_euclid(self.stride) + 1
    }

    /// The greatest value in each window. Padding never counts as one.
    pub fn max_pool(self, x: &Tensor) -> Tensor {
        let (left, right) = self.padding(x.size()[3]);
        x.max_pool2d([1, self.kernel], [1, self.stride], [0, left], [1, 1], right > left)
    }
}
