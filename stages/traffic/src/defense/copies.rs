//! Runs a defense over a set of traces, once or several times.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::{AllowedChanges, Cell, RealCells, Sample, SampleLayout, Trace, TraceNeed, Traces};
use pipe_engine::{Input, Job};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// What a simulated defense needs of its traces.
pub const NEEDS: &[TraceNeed] = &[TraceNeed::Times, TraceNeed::WHOLE, TraceNeed::NoSizes];

/// The number of loads that are divided into sub-traces in parallel.
const LOADS_AT_ONCE: usize = 256;

/// The parameter that every defense has.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Copies {
    /// How many times to simulate each trace, with other random draws each time. Models train on
    /// all copies, as an attacker would. Validation, tests and overheads use only the first, which
    /// is the same for any number of copies.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 1000), extend("x-added" = [1]))]
    copies: u32,
}

impl Copies {
    /// Writes what `defend` makes of each copy of each trace as the job's output, in parallel.
    ///
    /// Every copy has its own id, so a defense that seeds its generator with the sample's id draws
    /// anew for each. It is an error if `defend` loses a real cell, or sends one early.
    pub fn simulate(
        &self,
        traces: &Input<Traces>,
        job: &Job,
        defend: impl Fn(&Sample, Vec<Cell>) -> Result<Vec<Cell>> + Sync,
    ) -> Result<()> {
        let rows = self.rows(traces.open()?.require(NEEDS)?)?;
        Traces::write_with_layout(job, rows.layout(), rows.len(), |row| {
            apply_defense(rows.undefended(row), &defend)
        })
    }

    /// Like [`Self::simulate`], for a defense that may hold the first cell back. The times are then
    /// shifted so that each trace starts at 0.
    pub fn simulate_and_shift(
        &self,
        traces: &Input<Traces>,
        job: &Job,
        defend: impl Fn(&Sample, Vec<Cell>) -> Result<Vec<Cell>> + Sync,
    ) -> Result<()> {
        let rows = self.rows(traces.open()?.require(NEEDS)?)?;
        Traces::write_with_layout(job, rows.layout(), rows.len(), |row| {
            let mut defended = apply_defense(rows.undefended(row), &defend)?;
            defended.start_clock_at_first_cell();
            Ok(defended)
        })
    }

    /// Like [`Self::simulate`], for a defense that carries state from one trace to the next.
    pub fn simulate_in_order(
        &self,
        traces: &Input<Traces>,
        job: &Job,
        mut defend: impl FnMut(&Sample, Vec<Cell>) -> Result<Vec<Cell>>,
    ) -> Result<()> {
        let rows = self.rows(traces.open()?.require(NEEDS)?)?;
        let defended = (0..rows.len()).map(|row| {
            job.progress(row, rows.len());
            apply_defense(rows.undefended(row), &mut defend)
        });
        Traces::write_in_order(job, rows.layout(), defended)
    }

    /// Like [`Self::simulate`], for a defense that divides a load's cells among several observers.
    /// Each list that `divide` returns becomes a row that starts at 0, unless it is empty. The
    /// lists' times are on the clock of the whole load, and may be earlier than they were.
    pub fn simulate_subtraces(
        &self,
        traces: &Input<Traces>,
        job: &Job,
        divide: impl Fn(&Sample, Vec<Cell>) -> Vec<Vec<Cell>> + Sync,
    ) -> Result<()> {
        let rows = self.rows(traces.open()?.require(NEEDS)?)?;
        ensure!(!has_subtraces(&rows.input), "its traces are sub-traces already");
        let all_rows = Vec::from_iter(0..rows.len());
        // The number of rows is not known in advance, so the loads are written a chunk at a time.
        let subtraces = all_rows.chunks(LOADS_AT_ONCE).flat_map(|chunk| {
            job.progress(chunk[0], rows.len());
            let divided = |&row: &usize| into_subtraces(rows.undefended(row), &divide);
            chunk.par_iter().flat_map_iter(divided).collect::<Vec<_>>()
        });
        let layout = SampleLayout { is_derived: true, ..rows.layout() };
        Traces::write_in_order(job, layout, subtraces.map(Ok))
    }

    /// Writes each copy of each trace unchanged as the job's output.
    pub fn repeat(&self, traces: &Input<Traces>, job: &Job) -> Result<()> {
        let rows = self.rows(traces.open()?)?;
        Traces::write_with_layout(job, rows.layout(), rows.len(), |row| Ok(rows.undefended(row)))
    }

    /// The rows that a defense with these copies makes of `input`.
    pub fn rows(&self, input: Traces) -> Result<OutputRows> {
        let last_copy = (0..input.samples.len()).map(|row| input.samples.copy(row)).max();
        let input_copies = last_copy.unwrap_or(0).saturating_add(1);
        input_copies.checked_mul(self.copies).context("there are too many copies to number")?;
        Ok(OutputRows { input, input_copies, passes: self.copies })
    }
}

/// The rows of a defense's output: one pass over the whole input after another. The first pass
/// therefore gives exactly the output that there would be without copies.
pub struct OutputRows {
    input: Traces,
    /// The number of copies in the input, which has several if an earlier defense made them. Each
    /// pass numbers its copies on from those of the pass before.
    input_copies: u32,
    passes: u32,
}

impl OutputRows {
    pub fn len(&self) -> usize {
        self.input.samples.len() * self.passes as usize
    }

    pub fn layout(&self) -> SampleLayout {
        let mut layout = self.input.samples.layout();
        layout.is_derived |= self.passes > 1;
        layout
    }

    /// The input, and its row from which a row of the output is made.
    pub fn input_row(&self, row: usize) -> (&Traces, usize) {
        (&self.input, row % self.input.samples.len())
    }

    /// The trace in a row of the output, with its id and lineage but not yet defended.
    pub fn undefended(&self, row: usize) -> Trace {
        let pass = (row / self.input.samples.len()) as u32;
        let mut trace = self.input.trace(row % self.input.samples.len());
        let copy = pass * self.input_copies + trace.facts.lineage.copy;
        trace.facts.lineage.make_copy(&mut trace.sample, copy);
        trace
    }
}

/// Replaces the cells of `trace` by what `defend` makes of them, and checks the result.
fn apply_defense(
    trace: Trace,
    defend: impl FnOnce(&Sample, Vec<Cell>) -> Result<Vec<Cell>>,
) -> Result<Trace> {
    let Trace { sample, cells, mut facts } = trace;
    let which_trace = || format!("trace {}", sample.id);
    let real_cells = RealCells::of(&cells);
    let cells = defend(&sample, cells).with_context(which_trace)?;
    real_cells.check(&cells, AllowedChanges::default()).with_context(which_trace)?;
    facts.totals = None;
    Ok(Trace { sample, cells, facts })
}

/// Whether any load has several rows in its first copy. Their own sub-traces would share ids.
fn has_subtraces(traces: &Traces) -> bool {
    let samples = &traces.samples;
    let first_copies = (0..samples.len()).filter(|&row| samples.copy(row) == 0);
    !first_copies.map(|row| samples.sources(row).collect_vec()).all_unique()
}

/// The rows that `divide` makes of `trace`.
fn into_subtraces(
    trace: Trace,
    divide: impl FnOnce(&Sample, Vec<Cell>) -> Vec<Vec<Cell>>,
) -> Vec<Trace> {
    let Trace { sample, cells, mut facts } = trace;
    facts.totals = None;
    let parts = divide(&sample, cells).into_iter().filter(|cells| !cells.is_empty());
    let mut subtraces = Vec::new();
    for (number, cells) in (0..).zip(parts) {
        let mut subtrace = Trace { sample: sample.clone(), cells, facts: facts.clone() };
        subtrace.facts.lineage.make_subtrace(&mut subtrace.sample, number);
        subtrace.start_clock_at_first_cell();
        subtraces.push(subtrace);
    }
    subtraces
}
