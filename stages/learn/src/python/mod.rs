//! `learn.python`.

mod remote;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use pipe_data::{Predictions, Random, Shape};
use pipe_engine::python::{PythonCall, PythonOptions};
use pipe_engine::{Invalid, Job, Stage, StageProperties};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::calibration::CalibrationParams;
use crate::dataset::Dataset;
use crate::learner::{FitContext, Learner, Model};
use crate::params::CommonParams;
use crate::rows::{RowPredictions, Rows};
use crate::tensors::Tensors;
use remote::{Connection, Output, RemoteModel};

/// The tensor of a model's file that holds the pickled and compressed estimator.
const PICKLE: &str = "estimator.pickle.gz";

/// Any Python class with scikit-learn's `fit` and `predict`, built with `params`. It gets the seed
/// as its `random_state`, if it takes one and `params` has none.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PythonLearner {
    #[serde(flatten)]
    common: CommonParams,
    #[serde(flatten)]
    learner: Estimator,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Estimator {
    /// The class, as `FILE.py:NAME` or `package.module:NAME`.
    estimator: String,
    #[serde(flatten)]
    options: PythonOptions,
    #[serde(flatten)]
    calibration: CalibrationParams,
    #[serde(flatten)]
    random: Random,
    /// Set once Python has started.
    #[serde(skip)]
    connection: OnceLock<Arc<Connection>>,
}

impl Stage for PythonLearner {
    const KIND: &str = Estimator::KIND;
    type Output = Predictions;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.common.scale.get_or_insert(Estimator::DEFAULT_SCALE);
        self.learner.calibration.resolve_defaults(false);
        self.learner.call().validate()
    }

    fn properties(&self) -> StageProperties {
        self.learner.call().properties(StageProperties::of::<Self>())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let has_words = matches!(self.common.features.open()?.shape, Shape::Words { .. });
        self.learner.call().run(
            job,
            1,
            |_| (),
            |mut channels| {
                let connection = Arc::new(Connection::open(channels.remove(0), has_words)?);
                ensure!(
                    connection.output != Output::Classes || !self.learner.calibration.is_on(),
                    "a threshold or an ensemble needs the estimator's `predict_proba` or \
                 `decision_function`, and it has neither"
                );
                let connection = self.learner.connection.get_or_init(|| connection);
                // The stage outlives this closure, so the channel has to be closed from here.
                let _closing = connection.close_on_drop();
                crate::run::run(&self.learner, &self.common, Random::rng::<Self>, job)
            },
        )
    }
}

impl Estimator {
    fn call(&self) -> PythonCall<'_> {
        PythonCall {
            module: "_learn.estimator",
            key: "estimator",
            target: &self.estimator,
            arguments: &[],
            options: &self.options,
        }
    }

    fn connection(&self) -> &Arc<Connection> {
        self.connection.get().expect("Python is started before anything is fitted")
    }
}

impl Learner for Estimator {
    const KIND: &str = "learn.python";
    type Model = RemoteModel;

    fn fit(&self, data: &Dataset, context: &mut FitContext) -> Result<RemoteModel> {
        let model = RemoteModel::fit(self.connection(), data, context.rng(&self.random).random())?;
        (context.progress)(1.0);
        Ok(model)
    }

    fn calibrates(&self) -> bool {
        self.calibration.is_on() && self.connection().output == Output::Scores
    }
}

impl Model<Estimator> for RemoteModel {
    fn predict_rows(&self, rows: &Rows) -> Result<RowPredictions> {
        self.predict(rows)
    }

    fn save(&self, tensors: &mut Tensors) -> Result<()> {
        tensors.put(PICKLE, &self.pickle()?);
        Ok(())
    }

    fn load(learner: &Estimator, tensors: &Tensors) -> Result<Self> {
        Self::unpickle(learner.connection(), &tensors.get(PICKLE))
    }
}
