//! Runs the user's Python as part of a stage.
//!
//! A manifest names a function or a class, the *target*, as `FILE.py:NAME` or
//! `package.module:NAME`. The stage describes that in a [`PythonCall`], which starts an
//! interpreter. There a module of the package `pipe_privacy` loads the target, and answers the
//! stage's requests on a [`Channel`]. All that is not the user's own idea, such as splits, copies,
//! checks and storing, stays on this side.

mod call;
mod channel;
mod check;
mod interpreter;
mod package;

pub use call::{PythonCall, PythonOptions, use_one_thread};
pub use channel::{Channel, ChannelPool, Message, inherit};
pub use check::Signature;
pub(crate) use check::{Mistake, find_mistakes};
pub use interpreter::interpreter;
pub(crate) use package::{STAGE_MARK, digest as package_digest};
