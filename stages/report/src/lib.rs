//! The `report` stage, which turns metrics into tables and figures, and the files that a run
//! publishes.
//!
//! The work has two halves. The stage (`stage`) sees only metrics and labels, and its output
//! (`contents`) is cached like any other. Publishing (`publish`) happens after every run, and adds
//! what a cached output must not hold: the stages' names, timings and provenance.
//!
//! On the way from metrics to a table or a chart, the results of the nodes (`node`) are laid out as
//! records with named fields (`frame`), and values that differ only in their seed are averaged
//! (`measurement`).

mod chart;
mod contents;
mod format;
mod frame;
mod frontier;
mod gather;
mod glossary;
mod measurement;
mod names;
mod node;
mod publish;
mod seeds;
mod stage;
mod statistics;
mod style;
mod table;
mod trade_off;

use pipe_engine::{Kind, Stage};

pub use publish::{Destination, Publication, READ, Remark};
pub use table::{ResultTable, Ruler};

/// The kind of the stages that a run computes when the command line names none.
pub const KIND: &str = stage::Report::KIND;

/// Returns the stage kinds of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![Kind::of::<frontier::Pareto>(), Kind::of::<stage::Report>()]
}
