//! The networks that are built in. Each implements `Architecture` for its stage in `pipe-neural`.
//!
//! This file is part of no network's digest, so nothing that shapes an output belongs in it.

mod ares;
mod df;
mod laserbeak;
mod mlp;
mod python;
mod rf;
mod var_cnn;
mod wfcat;
