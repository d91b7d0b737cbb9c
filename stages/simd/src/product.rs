//! The one matrix product that convolutions, their gradients and Gram matrices are made of.
//!
//! It is the usual micro-kernel of a BLAS. It computes a *tile* of the result, which is a few rows
//! by two vectors and stays in registers. The right operand is a *panel*: the columns of that tile,
//! laid out in the order in which they are read. Unlike in a BLAS, each row of the left operand is
//! a slice of its own, so that nothing is copied to pad, stride or fold a sequence.
#![expect(unsafe_code, reason = "the inner loop checks its bounds beforehand")]

use crate::lanes::{Block, LANES, Lanes, vectorisation_barrier};

/// The largest [`InstructionSet::TILE_ROWS`].
const MAX_TILE_ROWS: usize = 8;

/// The result of a product. Only its first `TILE_ROWS` rows and `PANEL_BLOCKS` blocks are used.
///
/// A product of whole numbers leaves the bits of an `i32` in each lane.
pub type Tile = [[Lanes; 2]; MAX_TILE_ROWS];

/// The left operand of a product: for each row of the tile, the words to multiply.
pub type LeftRows<'a> = [&'a [u32]; MAX_TILE_ROWS];

/// A set of vector instructions. A value proves that this CPU has them.
pub trait InstructionSet: Copy + Send + Sync + 'static {
    /// How the operands are stored for these instructions.
    type Block: Block;
    /// One vector register.
    type Vector: Copy;

    /// The rows of a tile: as many as the registers can hold, at two vectors each.
    const TILE_ROWS: usize;
    /// The width of a tile and of a panel, which is two vectors, in blocks.
    const PANEL_BLOCKS: usize = 2 * size_of::<Self::Vector>() / size_of::<Lanes>();

    /// Returns a value if this CPU has the instructions.
    fn detect() -> Option<Self>;

    /// Runs `work` in a function that is compiled for these instructions.
    ///
    /// Only code that is inlined into that function gets them. That is why `work`, and all that it
    /// calls in an inner loop, is marked `#[inline(always)]`.
    fn run_vectorised<T>(self, work: impl FnOnce() -> T) -> T;

    /// A vector with `word` in every lane.
    fn splat(self, word: u32) -> Self::Vector;

    /// Adds to each lane of `sum` the dot product of the numbers in that word of `a` and of `b`.
    fn dot(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The blocks in a row of so many channels. Rows are padded with zeros to whole panels.
    fn blocks_for(channels: usize) -> usize {
        channels.div_ceil(LANES).next_multiple_of(Self::PANEL_BLOCKS)
    }

    /// The sum over all `terms` of the left rows times the panel.
    ///
    /// A panel has [`Self::PANEL_BLOCKS`] blocks for each word that is summed over. In a left row
    /// those words are `STEP` apart.
    #[inline(always)]
    fn product<'a, const STEP: usize>(
        self,
        terms: impl Iterator<Item = (LeftRows<'a>, &'a [Lanes])>,
    ) -> Tile {
        let mut sums = [[self.splat(0); 2]; MAX_TILE_ROWS];
        for (rows, panel) in terms {
            let words = panel.len() / Self::PANEL_BLOCKS;
            for row in &rows[..Self::TILE_ROWS] {
                // The compiler would gather the lengths, which is slower than checking each.
                vectorisation_barrier();
                assert!(row.len() + STEP > words * STEP);
            }
            for word in 0..words {
                // SAFETY: these blocks are two vectors, are aligned for them, and may be any bits.
                let [low, high] = unsafe {
                    *panel.as_ptr().add(word * Self::PANEL_BLOCKS).cast::<[Self::Vector; 2]>()
                };
                for row in 0..Self::TILE_ROWS {
                    // SAFETY: the row's length was checked above.
                    let left = self.splat(unsafe { *rows[row].get_unchecked(word * STEP) });
                    sums[row] =
                        [self.dot(sums[row][0], left, low), self.dot(sums[row][1], left, high)];
                }
            }
        }
        let mut tile = [[Lanes::ZERO; 2]; MAX_TILE_ROWS];
        for row in 0..Self::TILE_ROWS {
            // SAFETY: a row of a tile has room for two vectors, and is aligned for them.
            unsafe { tile[row].as_mut_ptr().cast::<[Self::Vector; 2]>().write(sums[row]) };
        }
        tile
    }
}

/// The most values of 16 bits, each at most [`MAX_WHOLE_NUMBER`] in size, whose products can be
/// summed without overflow.
pub const MAX_WHOLE_TERMS: usize = 512;

/// See [`MAX_WHOLE_TERMS`].
pub const MAX_WHOLE_NUMBER: i16 = 2047;

const _: () = assert!(MAX_WHOLE_TERMS * (MAX_WHOLE_NUMBER as usize).pow(2) <= i32::MAX as usize);
