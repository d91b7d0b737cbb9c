//! Turns a manifest into a plan, and runs it. It knows nothing of privacy.
//!
//! A [`Manifest`] is what the user wrote. [`Plan::new`] checks it against a [`Registry`] of
//! [`Stage`] kinds and expands it into a graph of nodes, and [`run()`] computes those that the
//! cache lacks.
//!
//! A *stage* is one named step of a manifest, and its *kind* is the code that carries it out. A
//! stage that is swept becomes many *nodes*, one computation each. A node's *key* is the digest of
//! all that its output depends on, and the cache stores the output under it.
//!
//! Each of these modules uses only those before it:
//!
//! | Module | Job |
//! |---|---|
//! | `reads` | Records what a user's program reads, and checks that it is unchanged |
//! | `job`, `stage`, `registry` | What a stage sees and implements, and the list of all kinds |
//! | `python` | Runs the user's Python for a stage |
//! | `manifest` | Parses and merges the TOML |
//! | `plan` | Checks the manifest and expands it into nodes |
//! | `work` | Gives one node its key, and computes it without the plan |
//! | `slurm` | Has a job on a cluster do such work |
//! | `run` | Looks nodes up in the cache, and schedules the rest |

mod artifact;
mod change;
mod choice;
mod debugging;
mod diagnostic;
mod job;
mod machine;
mod manifest;
mod memo;
mod needs;
mod outcome;
mod panic;
mod param;
mod plan;
mod preset;
pub mod program;
mod properties;
pub mod python;
mod reads;
mod record;
mod registry;
mod run;
mod schema;
mod shortage;
mod slurm;
mod stage;
mod work;
pub mod worker;

pub use artifact::{AnyInput, Artifact, Gathered, Input, UserPath};
pub use change::Change;
pub use choice::Choice;
pub use debugging::{Debugging, FailedSample};
pub use diagnostic::{Diagnostic, Diagnostics, suggest};
pub use job::{Event, Job, Progress, Recipe};
pub use machine::{Machine, machine};
pub use manifest::{Manifest, Overrides, SEED};
pub use needs::{ResourceNeeds, Threads};
pub use outcome::{Finished, Outcome, Outcomes};
pub use panic::catch_damaged_input;
pub use param::{Param, Type};
pub use pipe_cache::{Digest, RECEIPT, Store, is_transient, outside_the_cache, write_atomically};
pub use plan::{Labels, Node, NodeId, Plan, Selection};
pub use properties::{Probe, ReadTracking, Reply, Request, Resolution, StageProperties};
pub use record::{NodeRecord, RunRecord};
pub use registry::{Kind, Registry};
pub use run::{
    Cause, Forecast, Observer, Options, certain_nodes, check_python, debug, earlier_seconds,
    ensure_ready, forecast, run,
};
pub use shortage::Shortage;
pub use slurm::{Cluster, serve_job};
pub use stage::{Invalid, Stage};
pub use work::{Details, FailedAttempt, Messages};
