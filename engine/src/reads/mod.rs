//! What a user's program read outside the cache.
//!
//! Nobody knows that before the program runs, so it cannot be part of the key. Instead a
//! [`Recorder`] watches the program, and the [`Reads`] that it finds are stored in the node's
//! record. On a later lookup, the [`ReadChecker`] compares them with the present files, and the
//! record is a hit only if nothing differs.

mod access_log;
mod checker;
mod journal;
mod observe;
mod python;
mod recorded;
mod recorder;
mod working_dir;

pub(crate) use checker::{Difference, ReadChecker};
pub(crate) use recorded::Reads;
pub(crate) use recorder::{DeclaredReads, Recorder};
pub(crate) use working_dir::WorkingDir;
