//! `features.python`.

use anyhow::{Context, Result, bail, ensure};
use pipe_data::{FeatureRow, Features, Name, Shape, Traces};
use pipe_engine::python::{ChannelPool, PythonCall, PythonOptions};
use pipe_engine::{Input, Invalid, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::processes::{Processes, failed_trace};
use super::wire;

/// Your own features, as a Python function `describe(trace, **params)`. It returns an array of
/// columns, or of channels by length, which has the same shape for every trace.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PythonFeatures {
    /// The traces to describe.
    traces: Input<Traces>,
    /// The function, as `FILE.py:NAME` or `package.module:NAME`.
    function: String,
    #[serde(flatten)]
    options: PythonOptions,
    #[serde(flatten)]
    processes: Processes,
}

/// What the function returned for one trace.
#[derive(PartialEq)]
struct Array {
    /// One dimension for columns, or two for channels by length.
    dimensions: Vec<usize>,
    values: Vec<f32>,
}

impl Stage for PythonFeatures {
    const KIND: &str = "features.python";
    type Output = Features;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.call().validate()
    }

    fn properties(&self) -> StageProperties {
        self.call().properties(StageProperties::of::<Self>())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?;
        let samples = &traces.samples;
        let sample_of = |row| samples.at(row);
        self.processes.run(&self.call(), job, samples.len(), sample_of, |python, order| {
            // The first trace gives the shape, which is written before any row.
            let first_row = order.first_row();
            let first = describe(python, &traces, first_row, None)?;
            let values_of = |row| {
                if row == first_row {
                    return Ok(first.values.clone());
                }
                Ok(describe(python, &traces, row, Some(&first.dimensions))?.values)
            };
            let shape = shape_of(&first.dimensions);
            let Some(in_order) = order.rows() else {
                order.warn_unless_repeatable(|| describe(python, &traces, first_row, None))?;
                return Features::try_write(job, samples, shape, values_of);
            };
            let rows = in_order.map(|row| {
                Ok(FeatureRow {
                    sample: samples.at(row),
                    lineage: samples.lineage(row),
                    page: samples.page(row).map(Name::from),
                    values: values_of(row)?,
                })
            });
            Features::write_in_order(job, samples.layout(), samples.has_pages(), shape.into(), rows)
        })
    }
}

impl PythonFeatures {
    fn call(&self) -> PythonCall<'_> {
        PythonCall {
            module: "_traces.features",
            key: "function",
            target: &self.function,
            arguments: &["trace"],
            options: &self.options,
        }
    }
}

/// Calls the function on the trace in `row`. Its array must have the `expected` dimensions, if any
/// are given.
fn describe(
    python: &ChannelPool,
    traces: &Traces,
    row: usize,
    expected: Option<&[usize]>,
) -> Result<Array> {
    let culprit = failed_trace(&traces.samples.at(row));
    let checked_array = || {
        let answer = wire::ask(python, &culprit, &json!({}), traces, row, false)?;
        let dimensions = Vec::deserialize(&answer.header["shape"])?;
        if let Some(expected) = expected {
            ensure!(
                dimensions == expected,
                "its features have the shape {dimensions:?}, and the first trace's {expected:?}; \
                 cut or pad all to one length"
            );
        }
        let values = answer.array::<f32>(0);
        if let Some(position) = values.iter().position(|value| !value.is_finite()) {
            bail!("value {position} of its features is {}", values[position]);
        }
        Ok(Array { dimensions, values })
    };
    checked_array().context(culprit)
}

fn shape_of(dimensions: &[usize]) -> Shape {
    let numbered = |noun, count| (0..count).map(|number| format!("{noun}_{number}")).collect();
    match *dimensions {
        [channels, length] => Shape::Channels { channels: numbered("channel", channels), length },
        _ => Shape::Columns { columns: numbered("column", dimensions[0]) },
    }
}
