//! One module for each command, or family of commands.

pub mod plan;
pub mod run;
pub mod stages;
