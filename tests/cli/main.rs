//! The real binary, end to end. `INSTA_UPDATE=always make test` rewrites the golden outputs.

mod caching;
mod cluster;
mod code;
mod commands;
mod defenses;
mod editing;
mod explaining;
mod faults;
mod fuzzing;
mod installing;
mod invariants;
mod lab;
mod layouts;
mod leakage;
mod leaks;
mod learners;
mod logs;
mod manifests;
mod mistakes;
mod multi_tab;
#[cfg(feature = "torch")]
mod networks;
mod numbers;
mod obfuscating;
mod own_defenses;
#[cfg(feature = "torch")]
mod pipelines;
mod protocols;
mod publishing;
mod python;
mod queries;
mod random_edits;
mod reads;
mod released;
mod reporting;
mod scheduling;
mod search_privacy;
mod searching;
mod splits;
mod strength;
mod submitting;
mod traffic;
mod tutorial;
mod upkeep;
mod validation;
mod weka;
