//! Turns a manifest into a plan, and runs it. It knows nothing of privacy.
//!
//! A [`Manifest`] is what the user wrote. [`Plan::new`] checks it against a [`Registry`] of
//! [`Stage`] kinds and expands it into a graph of nodes, and [`run()`] computes those that the
//! cache lacks.

mod job;
mod manifest;
mod param;
mod plan;
mod problem;
mod registry;
mod run;
mod stage;
pub mod worker;

pub use job::{Event, Job, Progress, Recipe};
pub use manifest::{Manifest, Overrides};
pub use param::{Param, Type};
pub use pipe_cache::{Digest, Store, write_atomically};
pub use plan::{Labels, Node, NodeId, Plan, Selection};
pub use problem::{Problem, Problems, suggest};
pub use registry::{Kind, Registry};
pub use run::{
    Finished, Forecast, Observer, Outcome, Outcomes, Said, cores, forecast, memory, run,
};
pub use stage::{Artifact, Gathered, Input, Invalid, Shortage, Source, Stage, Threads};
