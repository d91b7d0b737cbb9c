//! What is measured. Rates keep their counts, and the problems of a split are pooled.

pub mod attribution;
pub mod bayes_bound;
pub mod closed_world;
mod confusion;
pub mod decoy_overhead;
mod nearest;
pub mod open_world;
pub mod overhead;
