//! The stage `pareto`, which keeps the best points of a search, and what a report shows of them.
//!
//! - A *point* is one combination of labels, such as one drawn setting of one defense.
//! - An *objective* is a metric to minimize or to maximize.
//! - One point *beats* another if it is no worse in any objective, and better in some.
//! - The *frontier* is the points within the limits that no other such point beats.
//! - A *fixed* point is one from a search's `also`, such as a published setting.
//!
//! `join` makes points of the gathered results, `stage` judges them, and `model` is what is stored.
//! `view` sets a frontier beside the tests of its points.

mod join;
mod model;
mod stage;
mod view;

pub use model::{Candidate, Frontier, POINTS_DETAIL, Verdict};
pub use stage::{Pareto, find_beaters};
pub use view::FrontierView;
