//! The stages that decide which samples train, validate and test. A split names its rows by their
//! sources, so one split serves every defense and attack.

pub mod all;
pub mod decoys;
mod duplicates;
pub mod folds;
mod fractions;
pub mod given;
pub mod holdout;
mod labelled;
pub mod mix;
pub mod one_page;
mod output;
mod periods;
pub mod time;
mod units;
