//! `defense.python`.

use anyhow::{Context, Result, ensure};
use pipe_data::{AllowedChanges, Facts, Random, RealCells, Trace, TraceNeed, Traces};
use pipe_engine::python::{ChannelPool, PythonCall, PythonOptions};
use pipe_engine::{Input, Invalid, Job, Stage, StageProperties};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::processes::{Processes, failed_trace};
use super::wire::{self, ReceivedCells};
use crate::defense::copies::{Copies, OutputRows};

/// Your own defense, as a Python function `defend(trace, rng, **params)` that returns a `Trace`. It
/// may add dummies and delay cells, and each trace that it returns is checked for that.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PythonDefense {
    /// The traces to defend.
    traces: Input<Traces>,
    /// The function, as `FILE.py:NAME` or `package.module:NAME`.
    function: String,
    #[serde(flatten)]
    options: PythonOptions,
    /// Whether the defense leaves real cells out on purpose. Otherwise that is an error.
    #[serde(default)]
    drops_cells: bool,
    /// Whether the defense sends real cells earlier than they were on purpose. Otherwise that is an
    /// error.
    #[serde(default)]
    reorders_cells: bool,
    #[serde(flatten)]
    processes: Processes,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

impl Stage for PythonDefense {
    const KIND: &str = "defense.python";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.call().validate()
    }

    fn properties(&self) -> StageProperties {
        self.call().properties(StageProperties::of::<Self>())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let rows = self.copies.rows(self.traces.open()?.require(&[TraceNeed::WHOLE])?)?;
        let sample_of = |row| rows.undefended(row).sample;
        self.processes.run(&self.call(), job, rows.len(), sample_of, |python, order| {
            let defend = |row| self.defend(python, &rows, row);
            match order.rows() {
                Some(in_order) => Traces::write_in_order(job, rows.layout(), in_order.map(defend)),
                None => {
                    order.warn_unless_repeatable(|| defend(0))?;
                    Traces::write_with_layout(job, rows.layout(), rows.len(), defend)
                }
            }
        })
    }
}

impl PythonDefense {
    fn call(&self) -> PythonCall<'_> {
        PythonCall {
            module: "_traces.defense",
            key: "function",
            target: &self.function,
            arguments: &["trace", "rng"],
            options: &self.options,
        }
    }

    /// Has Python defend the trace of one row of the output, and checks the result.
    fn defend(&self, python: &ChannelPool, rows: &OutputRows, row: usize) -> Result<Trace> {
        let Trace { sample, cells: original, facts } = rows.undefended(row);
        let seed: u64 = self.random.rng::<Self>(&sample.id).random();
        let culprit = failed_trace(&sample);
        let checked_cells = || {
            let (input, input_row) = rows.input_row(row);
            let answer =
                wire::ask(python, &culprit, &json!({ "seed": seed }), input, input_row, true)?;
            let received = ReceivedCells::read(&answer)?;
            ensure!(facts.untimed || !received.untimed, "the trace had times, and has lost them");
            let Self { drops_cells, reorders_cells, .. } = *self;
            let allowed = AllowedChanges { drops_cells, reorders_cells };
            RealCells::of(&original).check(&received.cells, allowed)?;
            Ok(received)
        };
        let ReceivedCells { cells, untimed } = checked_cells().context(culprit)?;
        // The `totals` describe the whole undefended load, and would leak it past a defense.
        let mut trace = Trace { sample, cells, facts: Facts { untimed, totals: None, ..facts } };
        trace.start_clock_at_first_cell();
        Ok(trace)
    }
}
