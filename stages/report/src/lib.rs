//! The `report` stage, which makes tables of metrics, and the files that a run publishes.

mod detail;
mod headline;
mod publish;
mod seeds;
mod stage;
mod statistics;

use pipe_engine::{Kind, Stage};

pub use headline::{Column, Row, Table};
pub use publish::{Destination, Publication, READ};

/// The kind of the stages that a run obtains by default.
pub const KIND: &str = stage::Report::KIND;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![Kind::of::<stage::Report>()]
}
