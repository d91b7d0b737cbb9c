//! Traffic traces: what an observer next to the client sees of each page load.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{BooleanArray, Int8Array, Int64Array};
use arrow_buffer::BooleanBufferBuilder;
use pipe_engine::{Artifact, Job};

use crate::samples::Header;
use crate::table::{self, Column, Row, Table};
use crate::{Class, Sample, Samples};

const FILE: &str = "traces.arrow";

/// The most cells in one trace, defended or not: 5 GB of Tor traffic.
pub const MAX_CELLS: usize = 10_000_000;

/// Times are whole nanoseconds.
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Which way a cell travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client.
    Out = 1,
    /// To the client.
    In = -1,
}

/// One Tor cell or packet. A trace is a slice of these: never empty, and in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// Since the first cell of its trace.
    pub time_ns: i64,
    /// Which way it travels.
    pub direction: Direction,
    /// Whether a defense added it. This is for counting overhead: no feature may read it.
    pub dummy: bool,
}

impl Cell {
    /// A cell that carries data.
    pub fn real(time_ns: i64, direction: Direction) -> Self {
        Self { time_ns, direction, dummy: false }
    }

    /// A cell of padding.
    pub fn dummy(time_ns: i64, direction: Direction) -> Self {
        Self { time_ns, direction, dummy: true }
    }

    /// Its time in seconds.
    pub fn seconds(&self) -> f64 {
        self.time_ns as f64 / NANOS_PER_SECOND as f64
    }
}

impl Sample {
    /// The sample that a trace is when it is first read or made.
    pub fn of_trace(name: &str, class: Class, cells: &[Cell]) -> Self {
        let word = |cell: &Cell| cell.time_ns << 1 | i64::from(cell.direction == Direction::Out);
        let words: Vec<_> = cells.iter().map(|cell| word(cell).to_le_bytes()).collect();
        Self::new(name, class, words.as_flattened())
    }
}

/// A set of traces.
#[derive(Debug)]
pub struct Traces {
    /// One for each trace.
    pub samples: Samples,
    table: Table,
}

impl Artifact for Traces {
    const NAME: &str = "traces";

    fn open(folder: &Path) -> Result<Self> {
        let (table, Header { synthetic }) = Table::open(&folder.join(FILE))?;
        let samples = Samples::read(&table, synthetic);
        Ok(Self { samples, table })
    }
}

impl Traces {
    /// The trace in this row.
    pub fn cells(&self, row: usize) -> Vec<Cell> {
        let times = self.table.slice::<Int64Type>("time_ns", row);
        let signs = self.table.slice::<Int8Type>("direction", row);
        let cell = |(&time, &sign)| {
            Cell::real(time, if sign > 0i8 { Direction::Out } else { Direction::In })
        };
        let mut cells: Vec<_> = times.iter().zip(signs).map(cell).collect();
        let (dummies, range) = self.table.list("dummy", row);
        let dummies = dummies.as_boolean().values().slice(range.start, range.len());
        dummies.set_indices().for_each(|i| cells[i].dummy = true);
        cells
    }

    /// Makes `count` traces in parallel, as the job's output.
    pub fn write(
        job: &Job,
        synthetic: bool,
        count: usize,
        trace: impl Fn(usize) -> Result<(Sample, Vec<Cell>)> + Sync,
    ) -> Result<()> {
        table::write_parallel(&job.out().join(FILE), &Header { synthetic }, job, count, trace)
    }

    /// Writes traces as they come, as the job's output.
    pub fn write_in_order(
        job: &Job,
        synthetic: bool,
        traces: impl Iterator<Item = Result<(Sample, Vec<Cell>)>>,
    ) -> Result<()> {
        table::write(&job.out().join(FILE), &Header { synthetic }, traces)
    }

    /// Writes what `defend` makes of each trace, in parallel.
    pub fn map(
        &self,
        job: &Job,
        defend: impl Fn(&Sample, Vec<Cell>) -> Result<Vec<Cell>> + Sync,
    ) -> Result<()> {
        let trace = |row| self.defended(row, &defend);
        Self::write(job, self.samples.synthetic, self.samples.len(), trace)
    }

    /// As [`Self::map`], for a defense that carries state from one trace to the next.
    pub fn map_in_order(
        &self,
        job: &Job,
        mut defend: impl FnMut(&Sample, Vec<Cell>) -> Result<Vec<Cell>>,
    ) -> Result<()> {
        let (count, synthetic) = (self.samples.len(), self.samples.synthetic);
        let rows = (0..count).inspect(|&row| job.progress(row, count));
        Self::write_in_order(job, synthetic, rows.map(|row| self.defended(row, &mut defend)))
    }

    fn defended(
        &self,
        row: usize,
        defend: impl FnOnce(&Sample, Vec<Cell>) -> Result<Vec<Cell>>,
    ) -> Result<(Sample, Vec<Cell>)> {
        let sample = &self.samples[row];
        let cells = defend(sample, self.cells(row));
        Ok((sample.clone(), cells.with_context(|| format!("trace {}", sample.id))?))
    }
}

impl Row for (Sample, Vec<Cell>) {
    const BATCH: usize = table::LONG_ROWS;

    fn columns(rows: &[Self]) -> Vec<Column> {
        let lengths = || rows.iter().map(|(_, cells)| cells.len());
        let total = lengths().sum();
        let (mut times, mut signs) = (Vec::with_capacity(total), Vec::with_capacity(total));
        let mut dummies = BooleanBufferBuilder::new(total);
        for (_, cells) in rows {
            times.extend(cells.iter().map(|cell| cell.time_ns));
            signs.extend(cells.iter().map(|cell| cell.direction as i8));
            for word in cells.chunks(64) {
                let bits = word.iter().rev().fold(0, |bits, c| bits << 1 | u64::from(c.dummy));
                dummies.append_word(bits, word.len());
            }
        }
        let dummies = BooleanArray::new(dummies.finish(), None);
        let mut columns = Sample::columns(rows.iter().map(|(sample, _)| sample));
        columns.extend([
            table::lists("time_ns", lengths(), Arc::new(Int64Array::from(times))),
            table::lists("direction", lengths(), Arc::new(Int8Array::from(signs))),
            table::lists("dummy", lengths(), Arc::new(dummies)),
        ]);
        columns
    }
}
