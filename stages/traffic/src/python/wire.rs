//! A trace as the arrays of a message: its times in seconds, its directions, its dummies' marks and
//! its sizes. The first is empty if the data has no times, and the last if it has no sizes.
//! `python/pipe_privacy/_traces/wire.py` is the other end.

use anyhow::{Result, bail, ensure};
use bytemuck::cast_slice;
use itertools::Itertools;
use pipe_data::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND, Traces};
use pipe_engine::FailedSample;
use pipe_engine::python::{ChannelPool, Message};
use serde::Serialize;

/// The latest time that a cell may have. It is thirty years, which nanoseconds can still count.
const MAX_SECONDS: f64 = 1e9;

/// Sends the trace in `row` to Python, and returns the answer. Unless it `shows_dummies`, they are
/// not marked. If Python crashes, `culprit` gets the blame.
pub fn ask(
    python: &ChannelPool,
    culprit: &FailedSample,
    header: &impl Serialize,
    traces: &Traces,
    row: usize,
    shows_dummies: bool,
) -> Result<Message> {
    let (times_ns, signs) = traces.observed(row);
    let seconds = times_ns.iter().map(|&time| time as f64 / NANOS_PER_SECOND as f64).collect_vec();
    let mut dummies = vec![0; signs.len()];
    if shows_dummies {
        traces.dummies(row).set_indices().for_each(|index| dummies[index] = 1);
    }
    let sizes = traces.sizes(row).iter().map(|&size| i64::from(size)).collect_vec();
    python.ask(
        culprit,
        header,
        &[cast_slice(&seconds), cast_slice(signs), &dummies, cast_slice(&sizes)],
    )
}

/// The cells of a trace that Python has sent.
#[derive(PartialEq)]
pub struct ReceivedCells {
    pub cells: Vec<Cell>,
    /// Whether the trace has no times, so that every cell has the time 0.
    pub untimed: bool,
}

impl ReceivedCells {
    /// Reads an answer. Python has sorted the cells, and made sure that the arrays fit each other.
    pub fn read(message: &Message) -> Result<Self> {
        let (seconds, sizes) = (message.array::<f64>(0), message.array::<i64>(3));
        let (signs, dummies) = (message.array::<i8>(1), message.array::<u8>(2));
        ensure!((1..=MAX_CELLS).contains(&signs.len()), "a trace has 1 to {MAX_CELLS} cells");
        let is_valid = |time: &f64| (0.0..=MAX_SECONDS).contains(time);
        if let Some(time) = seconds.iter().find(|time| !is_valid(time)) {
            bail!("a cell has the time {time}; times are seconds from the load's start");
        }
        ensure!(sizes.iter().all(|size| (1..1 << 32).contains(size)), "a size must be at least 1");

        let cell = |(&sign, &dummy): (&i8, &u8)| Cell {
            dummy: dummy != 0,
            ..Cell::real(0, Direction::of_sign(sign > 0))
        };
        let mut cells = signs.iter().zip(&dummies).map(cell).collect_vec();
        for (cell, seconds) in cells.iter_mut().zip(&seconds) {
            // Times are not negative, so this rounds to the nearest nanosecond.
            cell.time_ns = (seconds * NANOS_PER_SECOND as f64 + 0.5) as i64;
        }
        for (cell, &size) in cells.iter_mut().zip(&sizes) {
            cell.size = size as u32;
        }
        Ok(Self { cells, untimed: seconds.is_empty() })
    }
}
