//! `command`, which runs the user's own program as a stage.

mod output;
mod stage;

use pipe_engine::Kind;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![Kind::of::<stage::Command>()]
}
