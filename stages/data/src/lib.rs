//! What flows between stages. Stage crates meet only here.
//!
//! Every artifact is a folder of Arrow or JSON files, as `docs/formats.md` describes.

mod assignment;
mod features;
mod metrics;
mod moment;
mod predictions;
mod queries;
mod random;
mod samples;
mod split;
mod table;
mod traces;

pub use assignment::{Assignment, Fitting, ModelCard, Origin, Solution};
pub use features::{Features, Shape};
pub use metrics::{Detail, Metric, Metrics, Unit};
pub use moment::{DAY_MS, Moment};
pub use predictions::{Answer, Prediction, Predictions, RANKED, Role};
pub use queries::{Cohort, Decoy, Document, Log, Provenance, Queries, Query, User, Web};
pub use random::{Random, Rng, normal};
pub use samples::{Class, Name, Sample, Samples};
pub use split::{Problem, Split, Subject};
pub use traces::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND, Traces};

/// The version of every format here.
const FORMAT_VERSION: u32 = 1;

/// JSON that carries its format's version.
#[derive(serde::Serialize, serde::Deserialize)]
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
    let Versioned { version, content } =
        serde_json::from_str::<Versioned<serde_json::Value>>(json)?;
    anyhow::ensure!(
        version == FORMAT_VERSION,
        "the data has format {version}, and this pipe reads format {FORMAT_VERSION}"
    );
    Ok(serde_json::from_value(content)?)
}
