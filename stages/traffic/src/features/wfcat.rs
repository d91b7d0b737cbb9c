//! `features.wfcat`.

use anyhow::Result;
use pipe_data::{Features, NANOS_PER_SECOND, PUBLISHED_LENGTH, Shape, TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// The shortest gap of each bin after the first: 10^(-6 + 5k/8) s for k from 1 to 8, rounded up.
const BIN_EDGES_NS: [i64; 8] =
    [4_217, 17_783, 74_990, 316_228, 1_333_522, 5_623_414, 23_713_738, 100_000_000];

/// One for each bin and direction.
const CHANNELS: usize = 2 * (BIN_EDGES_NS.len() + 1);

/// Computes WFCAT's histogram of inter-arrival times (Gong et al., 2026). In each slot of time it
/// counts the cells of each direction by their gap to the cell before, in nine bins whose edges run
/// from 4 µs to 0.1 s.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Wfcat {
    /// The traces to describe.
    traces: Input<Traces>,
    /// How many slots each of the 18 channels has.
    #[serde_inline_default(1800)]
    #[schemars(range(min = 1, max = 100_000))]
    slots: usize,
    /// The length of a slot.
    #[serde_inline_default(44.0)]
    #[schemars(range(min = 0.001, max = 60_000))]
    slot_ms: f64,
    /// Whether the slots of a trace that spans B of them are longer by the factor B / (B - 1), as
    /// in the authors' code. Their paper describes slots of one length for all traces.
    #[serde_inline_default(true)]
    stretch_slots: bool,
    /// The most of a trace's duration that gets slots, which for the authors is 80. Later cells are
    /// then counted in the slot of that time, and any beyond `slots` are dropped. By default no
    /// cell is dropped, and those beyond the last slot start over at the first.
    #[schemars(range(min = 0.001, max = 100_000))]
    duration_s: Option<f64>,
}

impl Stage for Wfcat {
    const KIND: &str = "features.wfcat";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let needs = [TraceNeed::Cells(PUBLISHED_LENGTH), TraceNeed::Times];
        let traces = self.traces.open()?.require(&needs)?;
        let mut channels = Vec::new();
        for bin in 0..=BIN_EDGES_NS.len() {
            channels.extend([format!("outgoing_bin{bin}"), format!("incoming_bin{bin}")]);
        }
        let shape = Shape::Channels { channels, length: self.slots };
        Features::write(job, &traces.samples, shape, |row| {
            let (times, signs) = traces.observed(row);
            self.count(times, signs)
        })
    }
}

impl Wfcat {
    /// The count in each slot of each channel in turn.
    fn count(&self, times_ns: &[i64], signs: &[i8]) -> Vec<f32> {
        let slot_ns = (self.slot_ms * 1e6).round() as u128;
        let mut duration_ns = times_ns.last().copied().unwrap_or(0);
        if let Some(limit_s) = self.duration_s {
            duration_ns = duration_ns.min((limit_s * NANOS_PER_SECOND as f64).round() as i64);
        }
        let last_slot = duration_ns as u128 / slot_ns;
        // A slot's length is a fraction of whole numbers, so that no rounding moves a cell.
        let (span_ns, slots_in_span) = match self.stretch_slots {
            true => (slot_ns * (last_slot + 1), last_slot),
            false => (slot_ns, 1),
        };

        let mut counts = vec![0.0; CHANNELS * self.slots];
        let (mut previous_ns, mut slot) = (0, 0);
        for (&time_ns, &sign) in times_ns.iter().zip(signs) {
            let gap_ns = time_ns - previous_ns;
            previous_ns = time_ns;
            if gap_ns != 0 {
                slot = (time_ns as u128 * slots_in_span / span_ns).min(last_slot) as usize;
            }
            if slot >= self.slots {
                if self.duration_s.is_some() {
                    break;
                }
                slot %= self.slots;
            }
            let bin = BIN_EDGES_NS.iter().filter(|&&edge_ns| edge_ns <= gap_ns).count();
            let channel = 2 * bin + usize::from(sign < 0);
            counts[channel * self.slots + slot] += 1.0;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::notation::{SIGNS_B, TIMES_B_NS};

    /// The channel, the slot and the count of each entry for trace B that is not zero.
    fn entries(mut params: Value) -> Vec<(usize, usize, f32)> {
        params["traces"] = json!("");
        let stage: Wfcat = serde_json::from_value(params).unwrap();
        let counts = stage.count(&TIMES_B_NS, &SIGNS_B).into_iter().enumerate();
        let counts = counts.filter(|&(_, count)| count > 0.0);
        counts.map(|(index, count)| (index / stage.slots, index % stage.slots, count)).collect()
    }

    /// The values are from the authors' code, whose slots last 52.8 ms for this trace.
    #[test]
    fn trace_b_has_the_authors_counts() {
        let expected =
            [(1, 0, 1.), (7, 0, 1.), (8, 0, 1.), (9, 0, 1.), (12, 0, 2.), (13, 0, 1.), (17, 4, 1.)];
        assert_eq!(entries(json!({})), expected);
        assert_eq!(entries(json!({ "duration_s": 80 })), expected);
    }

    #[test]
    fn unstretched_slots_last_44_ms() {
        let entries = entries(json!({ "stretch_slots": false }));
        assert_eq!(entries[4..], [(12, 0, 1.), (12, 1, 1.), (13, 0, 1.), (17, 5, 1.)]);
    }

    #[test]
    fn a_late_cell_starts_over_unless_the_duration_is_limited() {
        let last = |params| entries(params).pop().unwrap();
        assert_eq!(last(json!({ "slots": 3 })), (17, 1, 1.));
        assert_eq!(last(json!({ "slots": 3, "duration_s": 80 })), (13, 0, 1.));
        assert_eq!(last(json!({ "slots": 3, "duration_s": 0.1 })), (17, 2, 1.));
        assert_eq!(last(json!({ "slot_ms": 1000 })), (17, 0, 1.));
    }

    #[test]
    fn the_edges_are_evenly_spaced_in_the_logarithm() {
        for (k, edge_ns) in (1..).zip(BIN_EDGES_NS) {
            let exact_ns = 10f64.powf(3.0 + 5.0 * f64::from(k) / 8.0);
            assert_eq!(edge_ns, (exact_ns - 1e-6).ceil() as i64);
        }
    }
}
