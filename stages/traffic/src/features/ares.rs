//! `features.ares`.

use anyhow::Result;
use pipe_data::{Features, PUBLISHED_LENGTH, Shape, TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::discarded::note_discarded;

const NANOS_PER_MS: f64 = 1e6;

/// What is measured in each slot. Each has a channel for outgoing cells, and then one for incoming.
const MEASURES: [&str; 4] = ["cells", "span_ms", "bursts", "burst_length"];

/// Computes the input of ARES (Deng et al.), in WFlib's version of 2025. For each direction in each
/// slot of time it gives the number of cells, the milliseconds from the first of them to the last,
/// the number of bursts, and their mean length.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ares {
    /// The traces to describe.
    traces: Input<Traces>,
    /// How many slots each of the 8 channels has. The last takes all later cells.
    #[serde_inline_default(8000)]
    #[schemars(range(min = 1, max = 100_000))]
    slots: usize,
    /// The length of a slot. The first starts at the trace's first cell.
    #[serde_inline_default(20.0)]
    #[schemars(range(min = 0.001, max = 60_000))]
    slot_ms: f64,
    /// How many of a trace's first cells are counted. By default all; WFlib counts 10,000.
    #[schemars(range(min = 1))]
    length: Option<usize>,
}

impl Stage for Ares {
    const KIND: &str = "features.ares";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let needs = [TraceNeed::Cells(self.length.unwrap_or(PUBLISHED_LENGTH)), TraceNeed::Times];
        let traces = self.traces.open()?.require(&needs)?;
        note_discarded(&traces, self.length.unwrap_or(usize::MAX), job);
        self.warn_of_overlong(&traces, job);
        let mut channels = Vec::new();
        for measure in MEASURES {
            channels.extend([format!("outgoing_{measure}"), format!("incoming_{measure}")]);
        }
        let shape = Shape::Channels { channels, length: self.slots };
        Features::write(job, &traces.samples, shape, |row| {
            let (times, signs) = traces.observed(row);
            self.describe(self.counted(times), signs)
        })
    }
}

/// The cells of one direction in one slot.
#[derive(Clone, Copy, Default)]
struct Tally {
    cells: u32,
    bursts: u32,
    first_ns: i64,
    last_ns: i64,
}

impl Tally {
    /// The values of the [`MEASURES`].
    fn measures(self) -> [f32; 4] {
        let (cells, bursts) = (self.cells as f32, self.bursts as f32);
        let span_ms = (self.last_ns - self.first_ns) as f64 / NANOS_PER_MS;
        [cells, span_ms as f32, bursts, cells / bursts.max(1.0)]
    }
}

impl Ares {
    fn slot_ns(&self) -> i64 {
        (self.slot_ms * NANOS_PER_MS).round() as i64
    }

    /// The times of the cells that are counted.
    fn counted<'a>(&self, times_ns: &'a [i64]) -> &'a [i64] {
        &times_ns[..times_ns.len().min(self.length.unwrap_or(usize::MAX))]
    }

    /// Warns of traces that outlast the slots, since an attack sees little of their ends.
    fn warn_of_overlong(&self, traces: &Traces, job: &Job) {
        let covered_ns = self.slot_ns() * self.slots as i64;
        let is_overlong = |&row: &usize| match self.counted(traces.observed(row).0) {
            [first_ns, .., last_ns] => last_ns - first_ns >= covered_ns,
            _ => false,
        };
        let (rows, covered_s) = (traces.samples.len(), self.slot_ms * self.slots as f64 / 1e3);
        let overlong = (0..rows).filter(is_overlong).count();
        if overlong > 0 {
            job.warn(format!(
                "{overlong} of {rows} traces last over {covered_s} s, and all their later cells \
                 share the last slot"
            ));
        }
    }

    /// The value in each slot of each channel in turn.
    fn describe(&self, times_ns: &[i64], signs: &[i8]) -> Vec<f32> {
        let mut values = vec![0.0; 2 * MEASURES.len() * self.slots];
        let (slot_ns, mut start) = (self.slot_ns(), 0);
        while start < times_ns.len() {
            let slot = (((times_ns[start] - times_ns[0]) / slot_ns) as usize).min(self.slots - 1);
            let is_last = slot == self.slots - 1;
            let end_ns = if is_last { i64::MAX } else { times_ns[0] + (slot as i64 + 1) * slot_ns };
            let end = start + times_ns[start..].iter().take_while(|&&time| time < end_ns).count();

            let mut tallies = [Tally::default(); 2];
            for cell in start..end {
                let tally = &mut tallies[usize::from(signs[cell] < 0)];
                if tally.cells == 0 {
                    tally.first_ns = times_ns[cell];
                }
                tally.last_ns = times_ns[cell];
                tally.cells += 1;
                tally.bursts += u32::from(cell == start || signs[cell] != signs[cell - 1]);
            }
            for (direction, tally) in tallies.into_iter().enumerate() {
                for (measure, value) in tally.measures().into_iter().enumerate() {
                    values[(2 * measure + direction) * self.slots + slot] = value;
                }
            }
            start = end;
        }
        values
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::notation::{SIGNS_B, TIMES_B_NS};

    /// Each slot that is not empty, with its value in each channel.
    fn columns(slots: usize, times_ns: &[i64]) -> Vec<(usize, [f32; 8])> {
        let stage: Ares = serde_json::from_value(json!({ "traces": "", "slots": slots })).unwrap();
        let values = stage.describe(times_ns, &SIGNS_B);
        let column = |slot| (slot, std::array::from_fn(|channel| values[channel * slots + slot]));
        (0..slots).map(column).filter(|(_, column)| *column != [0.0; 8]).collect()
    }

    /// The values are from WFlib. It would lose a first cell at 0, which it takes for padding.
    #[test]
    fn trace_b_has_wflibs_values_even_if_it_starts_at_zero() {
        let expected = [
            (0, [2., 2., 11., 0., 2., 1., 1., 2.]),
            (1, [0., 2., 0., 0.2, 0., 1., 0., 2.]),
            (2, [1., 0., 0., 0., 1., 0., 1., 0.]),
            (12, [0., 1., 0., 0., 0., 1., 0., 1.]),
        ];
        assert_eq!(columns(8000, &TIMES_B_NS), expected);
        assert_eq!(columns(8000, &TIMES_B_NS.map(|time| time - TIMES_B_NS[0])), expected);
    }

    #[test]
    fn the_last_slot_takes_all_later_cells() {
        assert_eq!(columns(2, &TIMES_B_NS)[1], (1, [1., 3., 0., 220., 1., 2., 1., 1.5]));
    }
}
