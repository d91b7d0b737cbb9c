//! What all networks have in common as stages.

use std::borrow::Cow;
use std::process::Command;

use anyhow::Result;
use pipe_data::Predictions;
use pipe_engine::{Invalid, Job, Stage, StageProperties, worker};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::install;
use crate::training::TrainingParams;

/// The parameters of one kind of network. Its layers are in the crate `pipe-torch`.
pub trait NetworkStage: Serialize + DeserializeOwned + JsonSchema + 'static {
    /// The name that manifests use, which starts with `net.`.
    const KIND: &'static str;

    /// The keys of the parameters that shape the layers. A network can start from another only if
    /// the two agree in these.
    const ARCHITECTURE: &'static [&'static str];

    /// The parameters that every network has.
    fn training(&self) -> &TrainingParams;

    /// Checks the parameters against each other, and fills in the defaults of the network's paper.
    fn resolve_defaults(&mut self) -> Result<(), Invalid>;

    /// Adds to the properties that the node of any network has.
    fn properties(&self, of_any_network: StageProperties) -> StageProperties {
        of_any_network
    }

    /// Calls `run` with the command that starts the worker. A network that needs a process beside
    /// the worker starts it here.
    fn with_worker(&self, _: &Job, run: impl FnOnce(Command) -> Result<()>) -> Result<()> {
        run(install::worker()?)
    }
}

/// Makes a network a [`Stage`] with the same parameters, which runs in the worker.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct AsStage<N>(N);

impl<N: NetworkStage> Stage for AsStage<N> {
    const KIND: &'static str = N::KIND;
    type Output = Predictions;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.0.resolve_defaults()
    }

    fn properties(&self) -> StageProperties {
        let needs = self.0.training().needs();
        self.0.properties(StageProperties { needs, ..StageProperties::of::<Self>() })
    }

    fn run(&self, job: &Job) -> Result<()> {
        self.0.with_worker(job, |command| worker::hand_over(command, self, job))
    }
}

/// Deriving this would put the wrapper's doc comment in the place of the network's.
impl<N: JsonSchema> JsonSchema for AsStage<N> {
    fn schema_name() -> Cow<'static, str> {
        N::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        N::json_schema(generator)
    }
}
