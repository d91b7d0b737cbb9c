//! Splits, ensembles and metrics.
//!
//! A split is one or more *problems*, each of which is the training, validation and test rows of
//! one model. [`pipe_data`] defines the other terms, such as a row's sources and copies.

mod ensemble;
mod hints;
mod metrics;
mod predict;
mod split;

use pipe_engine::Kind;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<split::holdout::Holdout>(),
        Kind::of::<split::folds::Folds>(),
        Kind::of::<split::given::Given>(),
        Kind::of::<split::all::All>(),
        Kind::of::<split::one_page::OnePage>(),
        Kind::of::<split::time::ByTime>(),
        Kind::of::<split::mix::Mix>(),
        Kind::of::<split::decoys::Decoys>(),
        Kind::of::<ensemble::Ensemble>(),
        Kind::of::<metrics::closed_world::ClosedWorld>(),
        Kind::of::<metrics::open_world::OpenWorld>(),
        Kind::of::<metrics::multi_label::MultiLabel>(),
        Kind::of::<metrics::overhead::Overhead>(),
        Kind::of::<metrics::attribution::Attribution>(),
        Kind::of::<metrics::decoy_overhead::DecoyOverhead>(),
    ]
}

/// The stages that run models of other crates, whose code therefore shapes their outputs too.
pub fn applying_kinds() -> Vec<Kind> {
    vec![Kind::of::<predict::Predict>()]
}
