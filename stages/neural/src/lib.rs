//! Network stages and their parameters. This crate does not link LibTorch: its stages run in the
//! `pipe-torch` worker, which reads these same structs.
//!
//! This file is part of no network's digest, so nothing that shapes an output belongs in it.

pub mod ares;
mod augmentation;
pub mod df;
pub mod install;
pub mod laserbeak;
pub mod mlp;
pub mod python;
pub mod rf;
mod stage;
mod training;
pub mod var_cnn;
pub mod wfcat;

use pipe_engine::Kind;

pub use augmentation::Augmentation;
pub use stage::{AsStage, NetworkStage};
pub use training::{Device, PlateauParams, Precision, Schedule, TrainingParams};

/// The one list of networks, from which come both the stages of `pipe` and the worker's dispatch.
///
/// `for_each_network!(function)` is an array of `function::<N>()` for each network `N`.
#[macro_export]
macro_rules! for_each_network {
    ($function:ident) => {
        [
            $function::<$crate::var_cnn::VarCnn>(),
            $function::<$crate::df::Df>(),
            $function::<$crate::rf::Rf>(),
            $function::<$crate::wfcat::Wfcat>(),
            $function::<$crate::laserbeak::Laserbeak>(),
            $function::<$crate::ares::Ares>(),
            $function::<$crate::mlp::Mlp>(),
            $function::<$crate::python::Python>(),
        ]
    };
}

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    fn kind<N: NetworkStage>() -> Kind {
        Kind::of::<AsStage<N>>().requiring(|| install::worker().map(drop))
    }
    for_each_network!(kind).into()
}

/// Finds the digest of one network's code in `digests`, which the build script has written as
/// `KIND=DIGEST,KIND=DIGEST`.
pub fn code_of<'a>(kind: &str, digests: &'a str) -> &'a str {
    let found = digests.split(',').find_map(|entry| entry.strip_prefix(kind)?.strip_prefix('='));
    found.expect("a network's files are named after its kind")
}
