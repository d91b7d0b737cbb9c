//! One module for each command of `pipe`, or for each family of commands.

pub mod cache;
pub mod debug;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod graph;
pub mod init;
pub mod inspect;
pub mod plan;
pub mod run;
pub mod runs;
pub mod show;
pub mod stages;
