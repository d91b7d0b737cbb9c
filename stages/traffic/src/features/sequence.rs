//! `features.sequence`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Cell, Features, Need, Shape, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// One value for each of a trace's first cells, padded with zeros: a network's input.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sequence {
    /// The traces to describe.
    traces: Input<Traces>,
    /// What each value is.
    #[serde_inline_default(Channel::Direction)]
    channel: Channel,
    /// How many cells are kept.
    #[serde_inline_default(5000)]
    #[schemars(range(min = 1, max = 1_000_000))]
    length: usize,
    /// Whether `time` ends, on a trace shorter than `length`, with minus its duration. Var-CNN's
    /// code pads before it takes differences, so its published figures include this spike.
    #[serde_inline_default(true)]
    end_spike: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Channel {
    /// 1 for an outgoing cell, and -1 for an incoming one.
    Direction,
    /// The seconds since the cell before.
    Time,
    /// Direction times the seconds since the first cell, as Tik-Tok has it.
    DirectionalTime,
    /// Direction times size, for traces that were loaded with `sizes = true`.
    Size,
}

impl Stage for Sequence {
    const KIND: &str = "features.sequence";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let length = self.length;
        let is_timed = matches!(self.channel, Channel::Time | Channel::DirectionalTime);
        let needs = &[Need::Cells(length), Need::Times][..1 + usize::from(is_timed)];
        let traces = self.traces.open()?.meeting(needs)?;
        let has_sizes = || (0..traces.samples.len()).any(|row| traces.has_sizes(row));
        ensure!(!matches!(self.channel, Channel::Size) || has_sizes(), "the traces have no sizes");
        super::note_discarded(&traces, length, job);
        Features::write(job, &traces.samples, Shape::Sequence { length }, |row| {
            let cells = traces.cells(row);
            match self.channel {
                Channel::Direction => signed(&cells, length, |_| 1.0),
                Channel::Time => gaps(&cells, length, self.end_spike),
                Channel::DirectionalTime => signed(&cells, length, |cell| cell.seconds() as f32),
                Channel::Size => signed(&cells, length, |cell| cell.size as f32),
            }
        })
    }
}

fn signed(cells: &[Cell], length: usize, amount: impl Fn(&Cell) -> f32) -> Vec<f32> {
    cells.iter().take(length).map(|cell| f32::from(cell.direction as i8) * amount(cell)).collect()
}

/// Differences of 32-bit times, as in the authors' code.
fn gaps(cells: &[Cell], length: usize, end_spike: bool) -> Vec<f32> {
    let times = cells.iter().map(|cell| cell.seconds() as f32);
    let padded = [0.0].into_iter().chain(times).chain(end_spike.then_some(0.0));
    padded.tuple_windows().map(|(a, b)| b - a).take(length).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notation::{TRACE_A, read};

    #[test]
    fn directions_are_signs() {
        assert_eq!(signed(&read(TRACE_A), 5, |_| 1.0), [1.0, -1.0, -1.0, 1.0, -1.0]);
        assert_eq!(signed(&read(TRACE_A), 4, |c| c.seconds() as f32), [0.0, -0.1, -0.25, 0.5]);
    }

    #[test]
    fn only_a_padded_trace_ends_in_the_spike() {
        let expected = [0.0, 0.1, 0.15, 0.25, 0.4, 0.1, 0.4, 0.8, 0.1, 1.2, -3.5];
        for (length, end_spike, count) in [(5000, true, 11), (10, true, 10), (5000, false, 10)] {
            let gaps = gaps(&read(TRACE_A), length, end_spike);
            assert_eq!(gaps.len(), count);
            assert!(gaps.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{gaps:?}");
        }
    }
}
