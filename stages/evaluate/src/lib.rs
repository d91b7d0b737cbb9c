//! Splits, ensembles and metrics.

mod ensemble;
mod metrics;
mod split;

use pipe_engine::Kind;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<split::holdout::Holdout>(),
        Kind::of::<ensemble::Ensemble>(),
        Kind::of::<metrics::closed_world::ClosedWorld>(),
        Kind::of::<metrics::open_world::OpenWorld>(),
        Kind::of::<metrics::overhead::Overhead>(),
    ]
}
