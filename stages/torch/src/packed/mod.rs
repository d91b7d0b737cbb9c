//! A trunk's convolutions on an x86 CPU. They compute the padding once for the whole batch, and
//! spend nearly all their time in matrix products. `docs/design/padding.md` explains how and why.
//! A *trunk* is a network's run of convolutions, and `conv` starts with a list of the other terms.
//!
//! From the bottom up: `shape` says which positions are stored, and `batch` stores them; `conv`,
//! `stem`, `sparse_stem`, `norm` and `pointwise` are the layers; `tape` runs a trunk's layers
//! forward and backward; and `operation` makes that one operation of LibTorch's autograd.

mod batch;
mod buffer;
mod conv;
mod norm;
mod operation;
mod panels;
mod pointwise;
mod shape;
mod sparse_stem;
mod stem;
mod sums;
mod tape;
mod taps;
#[cfg(test)]
mod tests;

pub use operation::apply;
