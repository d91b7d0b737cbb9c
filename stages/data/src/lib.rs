//! What flows between stages. Stage crates meet only here.
//!
//! Every artifact is a folder of Arrow or JSON files, as `docs/formats.md` describes.

mod answer;
mod assignment;
mod cell;
mod features;
mod mapping;
mod metrics;
mod moment;
mod predictions;
mod queries;
mod random;
mod samples;
mod split;
mod survey;
mod table;
mod traces;

pub use answer::{Answer, RANKED};
pub use assignment::{Assignment, Fitting, ModelCard, Origin, Solution};
pub use cell::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND};
pub use features::{Features, Shape};
pub use metrics::{Detail, Metric, Metrics, Unit};
pub use moment::{DAY_MS, Moment};
pub use predictions::{Prediction, Predictions, Role};
pub use queries::{
    Cohort, DECOY, Decoy, Document, Joined, Log, Provenance, Queries, Query, REAL, User, Web,
};
pub use random::{Random, Rng, normal};
pub use samples::{Class, Name, Sample, Samples};
pub use split::{Problem, Split, Subject};
pub use survey::{Spread, Survey};
pub use traces::{Facts, Need, Part, Trace, Traces};

/// The version of every format here.
const FORMAT_VERSION: u32 = 1;

/// JSON that carries its format's version.
#[derive(serde::Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// `content` as a JSON object with a `version`.
pub fn to_versioned_json(content: &impl serde::Serialize) -> anyhow::Result<String> {
    let version = FORMAT_VERSION;
    Ok(serde_json::to_string(&Versioned { version, content })?)
}

/// Reads what [`to_versioned_json`] wrote.
pub fn from_versioned_json<T: serde::de::DeserializeOwned>(json: &str) -> anyhow::Result<T> {
    #[derive(serde::Deserialize)]
    struct Version {
        version: u32,
    }
    let Version { version } = serde_json::from_str(json)?;
    anyhow::ensure!(
        version == FORMAT_VERSION,
        "the data has format {version}, and this pipe reads format {FORMAT_VERSION}"
    );
    Ok(serde_json::from_str(json)?)
}

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
pub fn spreadsheet_text(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text.to_owned() }
}
