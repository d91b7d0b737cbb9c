//! What attacks see of a trace. Nothing here may read whether a cell is a dummy.

pub mod ares;
pub mod counts;
pub mod cumul;
mod discarded;
pub mod kfp;
pub mod laserbeak;
pub mod metadata;
pub mod rocket;
pub mod sequence;
mod statistics;
pub mod tam;
pub mod wefde;
pub mod wfcat;
