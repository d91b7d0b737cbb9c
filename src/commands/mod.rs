//! One module for each command, or family of commands.

pub mod cache;
pub mod diff;
pub mod export;
pub mod graph;
pub mod inspect;
pub mod plan;
pub mod run;
pub mod runs;
pub mod show;
pub mod stages;
