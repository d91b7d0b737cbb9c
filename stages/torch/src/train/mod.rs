//! The training loop, and what surrounds it in a `net.*` node.
//!
//! `node` runs a node, with one model for each problem of its split. `fit` is the loop over one
//! model's epochs. Both leave the arithmetic to a `backend`. That of the built-in networks is
//! `built_in`, with `model` and `step`.

mod augment;
mod backend;
mod built_in;
mod checkpoint;
mod fit;
mod history;
mod model;
mod node;
mod saved;
mod start_from;
mod step;

pub use backend::{Backend, Epoch, TestOutputs, Trainable, Trainer, WeightShapes};
pub use node::{choose_objective, run};
