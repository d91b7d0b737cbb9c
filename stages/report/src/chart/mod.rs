//! A report's figures.
//!
//! A [`Plot`] names what to draw. It comes from the manifest, or from `pick`, which has the
//! standard ones. `build` turns a plot and the results into a [`Chart`] for each panel, which holds
//! only points and text and is what the cache stores. `draw` renders a chart when a run is
//! published.

mod build;
mod draw;
mod labels;
mod leakage;
mod model;
mod panel;
mod paper;
mod pen;
mod pick;
mod plot;
mod scale;
mod strips;

pub use build::build_charts;
pub use draw::draw_svg;
pub use labels::{Area, Room};
pub use model::{Chart, ChartAxis, MAX_SERIES, Section, whisker};
pub use paper::Paper;
pub use pen::{Canvas, Pen, Pixel};
pub use pick::pick_charts;
pub use plot::Plot;
pub use scale::Scale;
