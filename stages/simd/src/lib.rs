//! Vector instructions that are chosen at run time, and the matrix product that is made of them.
//! The networks' convolutions and the ridge classifier's Gram matrix share it.

pub mod lanes;
pub mod portable;
pub mod product;
#[cfg(target_arch = "x86_64")]
pub mod x86;
