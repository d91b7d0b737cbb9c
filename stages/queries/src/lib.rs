//! Search-query privacy: log formats, the synthetic log, obfuscators, word features and attacks by
//! fixed rules.
//!
//! Logs are personal data. No message or result here holds a query's text or a source user id.

mod fold;
mod joining;
mod keywords;
mod load;
mod log_profile;
mod match_rules;
mod profile;
mod python;
mod rules;
mod select;
mod synthetic;
mod text;
mod trackmenot;
mod words;

use pipe_engine::Kind;

pub use load::is_log;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<load::Load>(),
        Kind::of::<synthetic::Synthetic>(),
        Kind::of::<select::Select>(),
        Kind::of::<trackmenot::TrackMeNot>(),
        Kind::of::<joining::goopir::GooPir>(),
        Kind::of::<joining::x_search::XSearch>(),
        Kind::of::<python::PythonObfuscator>(),
        Kind::of::<words::Words>(),
        Kind::of::<rules::silence::Silence>(),
        Kind::of::<rules::new_text::NewText>(),
        Kind::of::<rules::guess::Guess>(),
        Kind::of::<log_profile::LogProfile>(),
        Kind::of::<match_rules::MatchRules>(),
    ]
}
