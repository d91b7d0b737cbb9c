//! Which file or row is which trace.

mod candidates;
mod choice;
mod claims;
mod convention;
mod from_paths;
mod kinds_of_names;
mod label_sets;
mod labels_table;
mod naming;
mod paths;
mod pattern;
mod readings;

pub use naming::{Naming, NamingOptions};
