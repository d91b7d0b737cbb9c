//! The artifacts that flow between stages. Stage crates depend on this crate, not on each other.
//!
//! Every artifact is a folder of Arrow or JSON files, as `docs/reference/formats.md` describes.
//! Most have a row for each sample. [`Lineage`] explains how rows that a stage derives, such as the copies of a
//! defended trace, are tied to the samples that were loaded.
//!
//! The crate's terms:
//!
//! - A *stage* is a kind of step, a *node* is a stage with its parameters set, and a *job* is one
//!   run of a node.
//! - A *sample* is one page load or query. Its id is a name, `@`, and a hash of its content.
//! - A *class* is a monitored site or a user. All unmonitored pages have the class `None`.
//! - A row's *sources* are the loaded samples that it was made from.
//! - A *copy* is one simulation of a random defense. Copy 0 is the first, and the only one tested.
//! - A *sub-trace* is what one path carries of a load that was sent over several.
//! - A *merged* row has several sources, as a trace of several browser tabs has.
//! - A *problem* is the rows of one model, such as a fold, in three *parts* or *sides*: training,
//!   validation and test. A *split* is one or more problems.

mod cell;
mod copy_rotation;
mod defended;
mod features;
mod interval;
mod lineage;
mod mapping;
mod metrics;
mod model_card;
mod order;
mod prediction;
mod predictions;
mod problem;
mod queries;
mod random;
mod sample;
mod samples;
mod shape;
mod source_index;
mod split;
mod survey;
mod table_reader;
mod table_writer;
mod text;
mod ties;
mod timestamp;
mod trace;
mod traces;
mod training_task;
mod versioned;

pub use cell::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND};
pub use copy_rotation::CopyRotation;
pub use defended::{AllowedChanges, RealCells};
pub use features::{
    Extent, FeatureInfo, FeatureRow, Features, NEEDS_NO_SCALE, Obfuscation,
    PUBLISHED_CHANNEL_LENGTH, PUBLISHED_LENGTH, StoredRow, WordRow,
};
pub use interval::{Share, Uncertainty, student, wilson};
pub use lineage::{Lineage, SampleLayout};
pub use metrics::{DetailTable, Metric, Metrics, THRESHOLD, UNCONVERGED, Unit};
pub use model_card::{ModelCard, Pretraining};
pub use order::{grouped, quantile};
pub use prediction::{EMBEDDINGS, PROBABILITIES, Prediction, RANKED_CLASSES, SCORED_CLASSES};
pub use predictions::{PredictionInfo, PredictionRow, Predictions, Role};
pub use problem::{Part, Problem};
pub use queries::{
    Cohort, DECOY, Decoy, Document, Joined, Log, Provenance, Queries, Query, REAL, User, Web,
};
pub use random::{Random, Rng, normal};
pub use sample::{Class, Name, Sample};
pub use samples::Samples;
pub use shape::Shape;
pub use split::{Split, Subject};
pub use survey::{Spread, Survey};
pub use text::{first_few, spreadsheet_text};
pub use ties::TieBreaker;
pub use timestamp::{DAY_MS, Timestamp};
pub use trace::{Facts, Trace};
pub use traces::{TraceNeed, Traces};
pub use training_task::{FitParams, ModelOrigin, Solution, TrainingTask};
pub use versioned::{from_versioned_json, to_versioned_json};
