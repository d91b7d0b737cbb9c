//! How long a defense holds real cells back.
//!
//! The time overhead sees only the last real cell. A defense may hold every other cell for a long
//! time, which a user of anything interactive would feel, and still end on time.
//!
//! Cells carry no identity. Each direction is a stream that is delivered in order, so its n-th real
//! cell after the defense is matched with its n-th real cell before. If a defense drops cells, the
//! later ones are thus matched with earlier originals, and their delays are upper bounds.

use hdrhistogram::Histogram;
use pipe_data::{Metric, Traces, Unit};

/// The significant decimal digits to which the percentile is known.
const DIGITS: u8 = 3;

/// The delays of the real cells of any number of page loads, in constant memory.
pub struct Delays {
    histogram_ns: Histogram<u64>,
    max_ns: u64,
    /// The sums for the outgoing cells, and then for the incoming ones.
    totals: [Total; 2],
    /// Whether the cells of some load could not be matched, so that all delays are unknown.
    has_unmatched_load: bool,
}

#[derive(Clone, Copy, Default)]
struct Total {
    cells: u64,
    delay_ns: u128,
}

/// A real cell or packet, on the clock of its page load.
#[derive(Clone, Copy)]
pub struct RealCell {
    time_ns: i64,
    size: u32,
}

/// The real cells of one page load: the outgoing ones, and then the incoming ones.
pub type Streams = [Vec<RealCell>; 2];

/// The real cells in the `rows` of one load, or `None` if the traces have no times.
pub fn streams(traces: &Traces, rows: &[usize]) -> Option<Streams> {
    let mut streams = Streams::default();
    for &row in rows {
        let (times_ns, signs) = traces.observed(row);
        if times_ns.is_empty() {
            return None;
        }
        let (sizes, start_ns) = (traces.sizes(row), traces.delay_ns(row));
        for cell in (!&traces.dummies(row)).set_indices() {
            streams[usize::from(signs[cell] < 0)].push(RealCell {
                time_ns: times_ns[cell].saturating_add(start_ns),
                size: sizes.get(cell).copied().unwrap_or(1),
            });
        }
    }
    if rows.len() > 1 {
        for stream in &mut streams {
            stream.sort_by_key(|cell| cell.time_ns);
        }
    }
    Some(streams)
}

impl Delays {
    pub fn new() -> Self {
        Self {
            histogram_ns: Histogram::new(DIGITS).expect("the number of digits is allowed"),
            max_ns: 0,
            totals: Default::default(),
            has_unmatched_load: false,
        }
    }

    /// Adds the delays of one load, from its [`streams`] before the defense and after it.
    pub fn add_load(&mut self, before: Option<Streams>, after: Option<Streams>) {
        let Some((before, after)) = before.zip(after) else {
            self.has_unmatched_load = true;
            return;
        };
        for (side, (due, sent)) in before.iter().zip(&after).enumerate() {
            let has_sizes = due.iter().any(|packet| packet.size > 1);
            if due.len() == sent.len() || (!has_sizes && sent.len() < due.len()) {
                for (due, sent) in due.iter().zip(sent) {
                    self.add_cell(side, due, sent);
                }
            } else if bytes(due) == bytes(sent) {
                self.add_repacked(side, due, sent);
            } else {
                // Packets were both repacked and padded, and nothing tells which bytes are padding.
                self.has_unmatched_load = true;
            }
        }
    }

    /// Adds the delays of packets that were split or merged. Each arrives with its last byte.
    fn add_repacked(&mut self, side: usize, due: &[RealCell], sent: &[RealCell]) {
        let mut unmatched = due.iter().peekable();
        let mut spare_bytes = 0;
        for carrier in sent {
            spare_bytes += u64::from(carrier.size);
            while let Some(packet) = unmatched.next_if(|next| u64::from(next.size) <= spare_bytes) {
                spare_bytes -= u64::from(packet.size);
                self.add_cell(side, packet, carrier);
            }
        }
    }

    fn add_cell(&mut self, side: usize, due: &RealCell, sent: &RealCell) {
        // A cell that is sent early does not make up for one that is late.
        let delay_ns = sent.time_ns.saturating_sub(due.time_ns).max(0) as u64;
        self.histogram_ns.record(delay_ns).expect("the histogram grows as needed");
        self.max_ns = self.max_ns.max(delay_ns);
        self.totals[side].cells += 1;
        self.totals[side].delay_ns += u128::from(delay_ns);
    }

    /// The delays of the loads of both.
    pub fn merged(mut self, other: Self) -> Self {
        self.histogram_ns.add(other.histogram_ns).expect("the histogram grows as needed");
        self.max_ns = self.max_ns.max(other.max_ns);
        for (ours, theirs) in self.totals.iter_mut().zip(other.totals) {
            *ours = ours.plus(theirs);
        }
        self.has_unmatched_load |= other.has_unmatched_load;
        self
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let is_known = !self.has_unmatched_load && !self.histogram_ns.is_empty();
        let metric = |name: &str, label: &str, nanoseconds: f64| {
            let value = if is_known { nanoseconds / 1e6 } else { f64::NAN };
            Metric { unit: Unit::Milliseconds, ..Metric::new(name, label, value) }
        };
        let [outgoing, incoming] = self.totals;
        // The histogram gives the upper end of a bucket, which may be above every delay.
        let percentile_ns = self.histogram_ns.value_at_quantile(0.95).min(self.max_ns);
        vec![
            metric("delay_mean_ms", "Delay, mean (ms)", outgoing.plus(incoming).mean_ns()),
            metric("delay_p95_ms", "Delay, p95 (ms)", percentile_ns as f64).headline(),
            metric("delay_max_ms", "Delay, maximum (ms)", self.max_ns as f64),
            metric("delay_mean_out_ms", "Delay, outgoing mean (ms)", outgoing.mean_ns()),
            metric("delay_mean_in_ms", "Delay, incoming mean (ms)", incoming.mean_ns()),
        ]
    }
}

impl Total {
    fn plus(self, other: Self) -> Self {
        Self { cells: self.cells + other.cells, delay_ns: self.delay_ns + other.delay_ns }
    }

    fn mean_ns(self) -> f64 {
        self.delay_ns as f64 / self.cells as f64
    }
}

fn bytes(packets: &[RealCell]) -> u64 {
    packets.iter().map(|packet| u64::from(packet.size)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean and the greatest delay of outgoing packets, each given as (milliseconds, size).
    fn mean_and_max(before: &[(i64, u32)], after: &[(i64, u32)]) -> Option<(f64, f64)> {
        let streams = |packets: &[(i64, u32)]| {
            let packet = |&(ms, size): &(i64, u32)| RealCell { time_ns: ms * 1_000_000, size };
            Some([packets.iter().map(packet).collect(), Vec::new()])
        };
        let mut delays = Delays::new();
        delays.add_load(streams(before), streams(after));
        let metrics = Delays::new().merged(delays).metrics();
        metrics[0].value.zip(metrics[2].value)
    }

    #[test]
    fn an_early_cell_earns_nothing_and_a_dropped_one_is_not_counted() {
        let before = [(0, 1), (50, 1), (100, 1)];
        assert_eq!(mean_and_max(&before, &[(30, 1), (30, 1), (100, 1)]), Some((10.0, 30.0)));
        assert_eq!(mean_and_max(&before, &[(30, 1), (60, 1)]), Some((20.0, 30.0)));
    }

    #[test]
    fn a_packet_arrives_with_its_last_byte() {
        let before = [(0, 100), (50, 900)];
        assert_eq!(mean_and_max(&before, &[(10, 1500), (50, 1500)]), Some((5.0, 10.0)));
        assert_eq!(mean_and_max(&before, &[(0, 100), (50, 450), (60, 450)]), Some((5.0, 10.0)));
        assert_eq!(mean_and_max(&before, &[(50, 1000)]), Some((25.0, 50.0)));
        assert_eq!(mean_and_max(&before, &[(50, 1500)]), None);
    }
}
