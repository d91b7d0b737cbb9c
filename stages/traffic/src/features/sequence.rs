//! `features.sequence`.

use anyhow::{Result, ensure};
use pipe_data::{
    Extent, FeatureInfo, Features, NANOS_PER_SECOND, NEEDS_NO_SCALE, PUBLISHED_LENGTH, Shape,
    TraceNeed, Traces,
};
use pipe_engine::{Input, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::discarded::{note_discarded, stored_length};

/// Gives one value for each cell of a trace, padded with zeros, as the input of a network.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sequence {
    /// The traces to describe.
    traces: Input<Traces>,
    /// What each value is.
    #[serde_inline_default(Channel::Direction)]
    channel: Channel,
    /// How many cells are kept. By default all are, and a model reads as many as it takes for nine
    /// in ten of its training traces to fit whole, and at least the papers' 5,000.
    #[schemars(range(min = 1, max = 1_000_000))]
    length: Option<usize>,
    /// Whether the channel `time` ends with minus the trace's duration, if the trace fits whole.
    /// Var-CNN's code pads before it takes differences, so its published results include this
    /// spike.
    #[serde_inline_default(true)]
    end_spike: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Channel {
    /// The value is 1 for an outgoing cell, and -1 for an incoming one.
    Direction,
    /// The value is the seconds since the cell before.
    Time,
    /// The value is the direction times the seconds since the first cell, as in Tik-Tok.
    DirectionalTime,
    /// The value is the direction times the size, for traces that were loaded with `sizes = true`.
    Size,
}

impl Stage for Sequence {
    const KIND: &str = "features.sequence";
    type Output = Features;

    fn properties(&self) -> StageProperties {
        StageProperties { resolves: Some(NEEDS_NO_SCALE), ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let is_timed = matches!(self.channel, Channel::Time | Channel::DirectionalTime);
        let mut needs = vec![TraceNeed::Cells(self.length.unwrap_or(PUBLISHED_LENGTH))];
        needs.extend(is_timed.then_some(TraceNeed::Times));
        let traces = self.traces.open()?.require(&needs)?;
        let has_sizes = || (0..traces.samples.len()).any(|row| traces.has_sizes(row));
        ensure!(!matches!(self.channel, Channel::Size) || has_sizes(), "the traces have no sizes");
        let (mut length, extent) = stored_length(&traces, self.length);
        let has_spike = matches!(self.channel, Channel::Time) && self.end_spike;
        if has_spike && extent == Some(Extent::Whole) {
            length += 1;
        }
        note_discarded(&traces, length, job);
        let info = FeatureInfo { extent, ..Shape::Sequence { length }.into() };
        Features::write(job, &traces.samples, info, |row| {
            let (times, signs) = traces.observed(row);
            let times = || seconds(&times[..times.len().min(length)]);
            let signs = &signs[..signs.len().min(length)];
            match self.channel {
                Channel::Direction => signs.iter().map(|&sign| sign.into()).collect(),
                Channel::Time => gaps(times(), length, self.end_spike),
                Channel::DirectionalTime => signed(signs, times()),
                Channel::Size => {
                    signed(signs, traces.cells(row).iter().map(|cell| cell.size as f32))
                }
            }
        })
    }
}

/// Converts times to seconds. AVX-512 can convert several 64-bit integers at once.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq"))]
fn seconds(times_ns: &[i64]) -> Vec<f32> {
    let mut seconds = vec![0.0; times_ns.len()];
    for (converted, &time) in seconds.iter_mut().zip(times_ns) {
        *converted = (time as f64 / NANOS_PER_SECOND as f64) as f32;
    }
    seconds
}

/// Gives each amount the sign of its cell's direction.
fn signed(signs: &[i8], amounts: impl IntoIterator<Item = f32>) -> Vec<f32> {
    signs.iter().zip(amounts).map(|(&sign, amount)| f32::from(sign) * amount).collect()
}

/// The time from the cell before to each cell, as a difference of 32-bit times like in Var-CNN's
/// code. The spike is the step back to 0, which pads a trace of fewer than `length` cells.
fn gaps(times: Vec<f32>, length: usize, end_spike: bool) -> Vec<f32> {
    let padding: &[f32] = if end_spike && times.len() < length { &[0.0] } else { &[] };
    let padded = [&[0.0], &times[..], padding].concat();
    padded[1..].iter().zip(&padded).map(|(time, before)| time - before).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notation::{TRACE_A, observed};

    #[test]
    fn directional_times_have_their_cells_signs() {
        let (times, signs) = observed(TRACE_A);
        assert_eq!(signed(&signs[..4], seconds(&times)), [0.0, -0.1, -0.25, 0.5]);
    }

    #[test]
    fn only_a_padded_trace_ends_in_the_spike() {
        let expected = [0.0, 0.1, 0.15, 0.25, 0.4, 0.1, 0.4, 0.8, 0.1, 1.2, -3.5];
        for (length, end_spike, count) in [(5000, true, 11), (10, true, 10), (5000, false, 10)] {
            let gaps = gaps(seconds(&observed(TRACE_A).0), length, end_spike);
            assert_eq!(gaps.len(), count);
            assert!(gaps.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{gaps:?}");
        }
    }
}
