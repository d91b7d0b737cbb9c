//! Publishing: the files that a run leaves for its user.
//!
//! Publishing is not a node of the plan. Its files hold what a cached output must not, such as the
//! stages' names and timings, and they are written even after a node has failed.

mod csv_files;
mod destination;
mod figure_files;
mod files;
mod graph;
mod markup;
mod page;
mod publication;
mod remarks;
mod results;
mod table_files;
mod times;

pub use destination::Destination;
pub use publication::{Publication, READ};
pub use remarks::Remark;
