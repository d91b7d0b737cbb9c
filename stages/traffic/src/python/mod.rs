//! The stages that call a Python function of the user's on each trace.

pub mod defense;
pub mod features;
mod processes;
mod wire;
