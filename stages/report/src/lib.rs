//! The `report` stage, which makes tables and figures of metrics, and the files that a run publishes.

mod chart;
mod figure;
mod frame;
mod glossary;
mod publish;
mod seeds;
mod stage;
mod statistics;
mod table;

use pipe_engine::{Kind, Stage};

pub use publish::{Destination, Publication, READ, Remark};
pub use table::{Column, Row, Table};

/// The kind of the stages that a run obtains by default.
pub const KIND: &str = stage::Report::KIND;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![Kind::of::<stage::Report>()]
}
