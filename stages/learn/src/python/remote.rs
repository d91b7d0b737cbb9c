//! A model that lives in Python. `python/pipe_privacy/_learn/estimator.py` is the other end.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use itertools::Itertools;
use linfa::dataset::Records;
use parking_lot::Mutex;
use pipe_data::Prediction;
use pipe_engine::python::{Channel, Message};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::dataset::Dataset;
use crate::rows::{RowPredictions, Rows};

/// The most that an estimator says of a row.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// It has `predict_proba`.
    Probabilities,
    /// It has `decision_function`.
    Scores,
    /// It has only `predict`.
    Classes,
}

/// The channel to the one Python process of a node, which the node's problems take turns on.
pub struct Connection {
    /// The channel, until it is closed.
    channel: Mutex<Option<Channel>>,
    pub output: Output,
    /// Whether rows are sent as a sparse matrix. Many estimators refuse one, so only words are.
    is_sparse: bool,
}

/// See [`Connection::close_on_drop`].
pub struct Closing<'a>(&'a Connection);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.channel.lock().take();
    }
}

impl Connection {
    pub fn open(mut channel: Channel, is_sparse: bool) -> Result<Self> {
        let answer = channel.ask(&json!({ "do": "describe" }), &[])?;
        let output = Output::deserialize(&answer.header["output"])?;
        Ok(Self { channel: Mutex::new(Some(channel)), output, is_sparse })
    }

    /// Returns a guard that closes the channel, and so ends Python, even after a panic.
    pub fn close_on_drop(&self) -> Closing<'_> {
        Closing(self)
    }

    fn ask(&self, request: &Value, arrays: &[&[u8]]) -> Result<Message> {
        self.channel.lock().as_mut().context("Python has ended")?.ask(request, arrays)
    }

    /// Sends a `request` with `rows` as a matrix, and then `labels`.
    fn ask_with_rows(&self, mut request: Value, rows: &Rows, labels: &[u32]) -> Result<Message> {
        let width = rows.nfeatures();
        request["shape"] = json!([rows.nsamples(), width]);
        request["is_sparse"] = json!(self.is_sparse);
        let mut values = Vec::new();
        let (mut columns, mut row_starts) = (Vec::new(), vec![0]);
        for row in rows.iter() {
            if self.is_sparse {
                for (column, value) in row.entries() {
                    columns.push(column as i32);
                    values.push(value);
                }
                row_starts.push(i32::try_from(values.len()).context("there are too many words")?);
            } else {
                let start = values.len();
                values.resize(start + width, 0.0);
                row.entries().for_each(|(column, value)| values[start + column] = value);
            }
        }
        let matrix = [cast_slice(&values), cast_slice(&columns), cast_slice(&row_starts)];
        self.ask(&request, &[&matrix[..], &[cast_slice(labels)]].concat())
    }
}

/// A fitted estimator, which Python keeps for as long as this value lives.
pub struct RemoteModel {
    connection: Arc<Connection>,
    /// The number by which Python knows the estimator.
    handle: Value,
}

impl RemoteModel {
    pub fn fit(connection: &Arc<Connection>, data: &Dataset, seed: u32) -> Result<Self> {
        let labels = data.targets.labels.iter().map(|&label| label as u32).collect_vec();
        let request = json!({ "do": "fit", "seed": seed, "classes": data.targets.class_count });
        Ok(Self::named_in(connection.ask_with_rows(request, &data.records, &labels)?, connection))
    }

    pub fn unpickle(connection: &Arc<Connection>, bytes: &[u8]) -> Result<Self> {
        Ok(Self::named_in(connection.ask(&json!({ "do": "unpickle" }), &[bytes])?, connection))
    }

    fn named_in(mut answer: Message, connection: &Arc<Connection>) -> Self {
        Self { connection: connection.clone(), handle: answer.header["model"].take() }
    }

    pub fn pickle(&self) -> Result<Vec<u8>> {
        Ok(self.connection.ask(&json!({ "do": "pickle", "model": self.handle }), &[])?.array(0))
    }

    pub fn predict(&self, rows: &Rows) -> Result<RowPredictions> {
        if rows.nsamples() == 0 {
            return Ok(Vec::new());
        }
        let request = json!({ "do": "predict", "model": self.handle });
        let answer = self.connection.ask_with_rows(request, rows, &[])?;
        let classes = answer.array::<u32>(0).into_iter().map(|class| class as usize);
        if self.connection.output == Output::Classes {
            return Ok(classes.map(Prediction::only).collect());
        }
        let values = answer.array::<f32>(1);
        ensure!(values.iter().all(|value| value.is_finite()), "a class's score is not a number");
        let values_by_row = values.chunks_exact(values.len() / rows.nsamples());
        Ok(classes.zip(values_by_row).map(|(class, row)| self.prediction(class, row)).collect())
    }

    /// Makes the prediction of a row for which `predict` gave `class`, and the classes had these
    /// `values`.
    fn prediction(&self, class: usize, values: &[f32]) -> Prediction<'static> {
        let prediction = match self.connection.output {
            Output::Probabilities => Prediction::by_probabilities(values.to_vec()),
            _ => Prediction::by_scores(values.to_vec()),
        };
        // A tie is left to the stage's own rule. Otherwise the estimator's decision stands.
        let is_highest = values.iter().all(|&other| other <= values[class]);
        if is_highest { prediction } else { prediction.deciding(Some(class)) }
    }
}

impl Drop for RemoteModel {
    fn drop(&mut self) {
        self.connection.ask(&json!({ "do": "forget", "model": self.handle }), &[]).ok();
    }
}
