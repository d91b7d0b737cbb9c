//! The figures of a search: what an attack achieves against what each setting costs.
//!
//! `build` turns a frontier into a [`TradeOff`], which holds only points and text and is what the
//! cache stores. `draw` renders it when a run is published.

mod build;
mod draw;
mod model;

pub use build::trade_offs;
pub use draw::draw_trade_off;
pub use model::TradeOff;
