//! The stages that measure attacks and defenses. Rates keep their counts, and the problems of a
//! split are pooled.

pub mod attribution;
mod auc;
pub mod closed_world;
mod confusion;
mod curve;
pub mod decoy_overhead;
mod delay;
pub mod multi_label;
pub mod open_world;
pub mod overhead;
mod part;
mod shared_sources;
mod tallies;
