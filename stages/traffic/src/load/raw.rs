//! A trace as a reader found it, and what a user should be told of them all.

use anyhow::{Result, ensure};
use pipe_data::{Cell, Facts, MAX_CELLS};
use pipe_engine::Job;

/// No circuit lives for a week, and later arithmetic on times must not overflow.
const MAX_NANOS: i64 = 7 * 86_400 * pipe_data::NANOS_PER_SECOND;

#[derive(Debug, Default)]
pub struct Raw {
    pub cells: Vec<Cell>,
    pub facts: Facts,
    /// By [`Oddity`].
    pub oddities: [bool; ODDITIES.len()],
}

/// What a reader has put right.
#[derive(Clone, Copy)]
pub enum Oddity {
    Heading,
    Unsorted,
    EndedByZero,
    UnsignedStart,
    OtherPackets,
}

const ODDITIES: [&str; 5] = [
    "began with a title or header, which was passed over",
    "had times out of order, and were sorted",
    "went on after a direction of 0, which ends a trace",
    "began with cells at time 0, whose direction the array cannot hold; they were taken as outgoing",
    "had packets that are not the client's TCP, which were passed over",
];

impl Raw {
    pub fn note(&mut self, oddity: Oddity) {
        self.oddities[oddity as usize] = true;
    }

    /// Sorts the cells, and counts their times from the first.
    pub fn finish(mut self) -> Result<Self> {
        ensure!(!self.cells.is_empty(), "the trace is empty");
        ensure!(self.cells.len() <= MAX_CELLS, "expected at most {MAX_CELLS} cells");
        if !self.cells.is_sorted_by_key(|cell| cell.time_ns) {
            self.cells.sort_by_key(|cell| cell.time_ns);
            self.note(Oddity::Unsorted);
        }
        let (first, last) = (self.cells[0].time_ns, self.cells[self.cells.len() - 1].time_ns);
        ensure!(last.saturating_sub(first) <= MAX_NANOS, "expected a trace of at most a week");
        if first != 0 {
            self.cells.iter_mut().for_each(|cell| cell.time_ns -= first);
        }
        Ok(self)
    }
}

#[derive(Default)]
pub struct Tally {
    traces: usize,
    cells: usize,
    untimed: usize,
    sized: usize,
    oddities: [usize; ODDITIES.len()],
}

impl Tally {
    pub fn add(&mut self, raw: &Raw) {
        self.traces += 1;
        self.cells += raw.cells.len();
        self.untimed += usize::from(raw.facts.untimed);
        self.sized += usize::from(raw.cells.iter().any(|cell| cell.size != raw.cells[0].size));
        self.oddities
            .iter_mut()
            .zip(raw.oddities)
            .for_each(|(count, own)| *count += usize::from(own));
    }

    pub fn report(&self, job: &Job) -> Result<()> {
        let Self { traces, untimed, .. } = *self;
        ensure!(
            [0, traces].contains(&untimed),
            "{untimed} of {traces} traces have no times, and the others have"
        );
        job.stat("traces", traces);
        job.stat("cells", self.cells);
        job.stat("sizes", self.sized > 0);
        for (count, what) in self.oddities.iter().zip(ODDITIES).filter(|(count, _)| **count > 0) {
            job.warn(format!("{count} of {traces} traces {what}"));
        }
        Ok(())
    }
}
