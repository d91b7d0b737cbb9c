//! The Gram matrix, which holds the dot product of every two rows, or of every two columns, of the
//! design matrix. It is most of the work of a fit.
//!
//! The values are 16-bit integers, whose products a CPU sums twice as fast as those of floats. The
//! terms of the dot products are taken a *slice* at a time, which is as many as 32 bits can sum
//! exactly. The slices' sums are added in order, so the result is the same on every CPU.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use itertools::{Itertools, izip};
use ndarray::{ArrayViewMut2, Axis};
use pipe_simd::lanes::{Block, Int16Lanes, LANES, Lanes};
use pipe_simd::portable::PortableInt16;
use pipe_simd::product::{InstructionSet, MAX_WHOLE_TERMS};
#[cfg(target_arch = "x86_64")]
use pipe_simd::x86::{Avx2Int16, Avx512Int16};
use rayon::prelude::*;

use super::design::{DesignMatrix, ranges};
use super::triangle::Triangle;
use crate::learner::Progress;

/// The side of the squares of the result that threads work on. One fits in a core's cache, along
/// with its parts of a slice.
const SQUARE: usize = 256;

/// How many slices are added to a square while it is in the cache.
pub const SLICES_AT_ONCE: usize = 8;

/// Which vectors of the design matrix are multiplied with each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vectors {
    Rows,
    Columns,
}

/// Computes the Gram matrix with the fastest instructions that this CPU has. `progress` is told the
/// share of the work that is done.
pub fn gram(matrix: DesignMatrix, vectors: Vectors, progress: Progress) -> Triangle {
    #[cfg(target_arch = "x86_64")]
    if let Some(instructions) = Avx512Int16::detect() {
        return gram_with(instructions, matrix, vectors, progress);
    } else if let Some(instructions) = Avx2Int16::detect() {
        return gram_with(instructions, matrix, vectors, progress);
    }
    gram_with(PortableInt16, matrix, vectors, progress)
}

pub fn gram_with<I: InstructionSet<Block = Int16Lanes>>(
    instructions: I,
    matrix: DesignMatrix,
    vectors: Vectors,
    progress: Progress,
) -> Triangle {
    let (size, term_count) = match vectors {
        Vectors::Rows => (matrix.height(), matrix.width()),
        Vectors::Columns => (matrix.width(), matrix.height()),
    };
    let mut gram = Triangle::zeros(size, SQUARE);
    let mut squares = Vec::new();
    for (left, strip) in izip!((0..).step_by(SQUARE), &mut gram.strips) {
        let parts = strip.axis_chunks_iter_mut(Axis(0), SQUARE);
        for (top, sums) in izip!((left..).step_by(SQUARE), parts) {
            squares.push(Square { top, left, sums });
        }
    }

    let mut slices = (0..SLICES_AT_ONCE).map(|_| Slice::new(instructions)).collect_vec();
    for terms in ranges(term_count, MAX_WHOLE_TERMS).collect_vec().chunks(SLICES_AT_ONCE) {
        let slices = &mut slices[..terms.len()];
        slices.par_iter_mut().zip(terms).for_each(|(slice, terms)| match vectors {
            Vectors::Rows => slice.pack_rows(matrix, terms.clone()),
            Vectors::Columns => slice.pack_columns(matrix, terms.clone()),
        });
        squares.par_iter_mut().with_max_len(1).for_each(|square| {
            slices.iter().for_each(|slice| slice.add_to(square));
        });
        progress(terms[terms.len() - 1].end as f64 / term_count as f64);
    }
    gram
}

/// A part of the Gram matrix.
struct Square<'a> {
    /// The number of its first row.
    top: usize,
    /// The number of its first column.
    left: usize,
    sums: ArrayViewMut2<'a, f32>,
}

/// Some terms of all the vectors, laid out for [`InstructionSet::product`].
///
/// A *word* holds two terms of one vector. A *panel* holds some vectors side by side: the first
/// word of each, then the second word of each, and so on. Both operands are read from these panels.
struct Slice<I> {
    instructions: I,
    panels: Vec<Lanes>,
    /// The number of words that each vector has.
    words: usize,
}

impl<I: InstructionSet<Block = Int16Lanes>> Slice<I> {
    /// The number of vectors in a panel.
    const PANEL_VECTORS: usize = I::PANEL_BLOCKS * LANES;

    fn new(instructions: I) -> Self {
        Self { instructions, panels: Vec::new(), words: 0 }
    }

    /// Makes room for so many `vectors` of so many `terms`. The lanes past the last vector keep
    /// whatever they held, since their products are never read.
    fn resize(&mut self, vectors: usize, terms: usize) {
        self.words = terms.div_ceil(2);
        self.panels.resize(I::blocks_for(vectors) * self.words, Lanes::ZERO);
    }

    /// The index among all words of a vector's first. Its next is `PANEL_VECTORS` further.
    fn first_word(&self, vector: usize) -> usize {
        let lane = vector % Self::PANEL_VECTORS;
        (vector - lane) * self.words + lane
    }

    /// Takes these `columns` of every row as the terms.
    fn pack_rows(&mut self, matrix: DesignMatrix, columns: Range<usize>) {
        self.resize(matrix.height(), columns.len());
        let mut values = [Lanes::ZERO; MAX_WHOLE_TERMS / LANES];
        let mut whole_numbers = values.map(Int16Lanes::store);
        self.instructions.run_vectorised(
            #[inline(always)]
            || {
                for position in 0..matrix.height() {
                    matrix.read(position, columns.clone(), cast_slice_mut(&mut values));
                    for (whole, &values) in izip!(&mut whole_numbers, &values) {
                        *whole = Int16Lanes::store(values);
                    }
                    let first = self.first_word(position);
                    let packed: &mut [u32] = &mut cast_slice_mut(&mut self.panels)[first..];
                    let words: &[u32] = &cast_slice(&whole_numbers)[..self.words];
                    for (index, &word) in words.iter().enumerate() {
                        packed[index * Self::PANEL_VECTORS] = word;
                    }
                }
            },
        );
    }

    /// Takes the rows at these `positions` of every column as the terms.
    fn pack_columns(&mut self, matrix: DesignMatrix, positions: Range<usize>) {
        self.resize(matrix.width(), positions.len());
        let mut first = vec![Lanes::ZERO; matrix.width().div_ceil(LANES)];
        let mut second = first.clone();
        self.instructions.run_vectorised(
            #[inline(always)]
            || {
                for (word, position) in positions.clone().step_by(2).enumerate() {
                    matrix.read(position, 0..matrix.width(), cast_slice_mut(&mut first));
                    if positions.contains(&(position + 1)) {
                        matrix.read(position + 1, 0..matrix.width(), cast_slice_mut(&mut second));
                    } else {
                        second.fill(Lanes::ZERO);
                    }
                    for (block, (&first, &second)) in izip!(&first, &second).enumerate() {
                        let index = self.first_word(block * LANES) / LANES + word * I::PANEL_BLOCKS;
                        let (first, second) = (Int16Lanes::store(first), Int16Lanes::store(second));
                        self.panels[index] = Int16Lanes::interleave(&first, &second);
                    }
                }
            },
        );
    }

    /// Adds this slice's terms to the dot products in a `square`.
    fn add_to(&self, square: &mut Square) {
        let (height, width) = square.sums.dim();
        let sums = square.sums.as_slice_mut().expect("a square is whole rows of a strip");
        let words: &[u32] = cast_slice(&self.panels);
        self.instructions.run_vectorised(
            #[inline(always)]
            || {
                for columns in ranges(width, Self::PANEL_VECTORS) {
                    let panel =
                        &self.panels[self.first_word(square.left + columns.start) / LANES..];
                    let panel = &panel[..self.words * I::PANEL_BLOCKS];
                    // Tiles above the diagonal are not needed.
                    let first_row = if square.top == square.left { columns.start } else { 0 };
                    for row in (first_row..height).step_by(I::TILE_ROWS) {
                        let first = self.first_word(square.top + row);
                        let left =
                            std::array::from_fn(|index| &words[first + index % I::TILE_ROWS..]);
                        let terms = std::iter::once((left, panel));
                        let tile = match I::PANEL_BLOCKS {
                            1 => self.instructions.product::<LANES>(terms),
                            _ => self.instructions.product::<{ 2 * LANES }>(terms),
                        };
                        let tile_rows = sums[row * width..].chunks_mut(width).take(I::TILE_ROWS);
                        for (sums, products) in izip!(tile_rows, &tile) {
                            let products: &[i32] = cast_slice(&products[..I::PANEL_BLOCKS]);
                            add_products(&mut sums[columns.clone()], products);
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn add_products(sums: &mut [f32], products: &[i32]) {
    let add = |sums: &mut [f32]| {
        for (sum, &product) in izip!(sums, products) {
            *sum += product as f32;
        }
    };
    // In the usual case the compiler knows the length, and needs no loop.
    match sums.get_mut(..products.len()) {
        Some(whole_panel) => add(whole_panel),
        None => add(sums),
    }
}
