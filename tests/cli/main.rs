//! The real binary, end to end. `INSTA_UPDATE=always make test` rewrites the golden outputs.

mod caching;
mod code;
mod commands;
mod defenses;
mod editing;
mod explaining;
mod faults;
mod fuzzing;
mod lab;
mod layouts;
mod learners;
mod logs;
mod manifests;
mod mistakes;
#[cfg(feature = "torch")]
mod networks;
#[cfg(feature = "torch")]
mod pipelines;
mod publishing;
mod queries;
mod random_edits;
mod reporting;
mod scheduling;
mod search_privacy;
mod splits;
mod traffic;
mod tutorial;
mod upkeep;
mod weka;
