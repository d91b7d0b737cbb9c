//! `defense.traffic-sliver`.

use anyhow::Result;
use pipe_data::{Cell, Direction, Random, Rng, Traces, normal};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::copies::Copies;
use super::per_direction::PerDirection;
use super::slots::ms_to_ns;

/// The time that the authors' simulator lets the client take to send a cell.
const SENDING_NS: i64 = 100_000;

/// TrafficSliver (De la Cadena et al., 2020) sends each load over several guards, in batches that
/// take weighted random paths. It adds no cells. What each guard sees is a row of its own, a
/// sub-trace, and attacks train and test on all of them. An observer of the client's own link sees
/// every path, so it does not defend against the attacker that other defenses are measured against.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TrafficSliver {
    /// The traces to defend.
    traces: Input<Traces>,
    /// The paper's m: the number of paths.
    #[serde_inline_default(5)]
    #[schemars(range(min = 1, max = 100))]
    paths: usize,
    /// The number of paths that one attacker sees together. It must divide `paths`. With all of
    /// them, the attacker watches the client's link.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 100))]
    observed_paths: usize,
    /// The least number of cells in a batch.
    #[serde_inline_default(50)]
    #[schemars(range(min = 1, max = 1_000_000))]
    min_batch: usize,
    /// The greatest number of cells in a batch.
    #[serde_inline_default(70)]
    #[schemars(range(min = 1, max = 1_000_000))]
    max_batch: usize,
    /// When a batch ends.
    #[serde_inline_default(Batches::Paper)]
    batches: Batches,
    /// When the cells are seen.
    #[serde_inline_default(Timing::Simulated)]
    timing: Timing,
    /// The median latency of a path. The default is that of the authors' measured circuits.
    #[serde_inline_default(82.0)]
    #[schemars(range(min = 0, max = 10_000))]
    latency_ms: f64,
    /// The standard deviation of the logarithm of a path's latency, likewise.
    #[serde_inline_default(0.49)]
    #[schemars(range(min = 0, max = 2))]
    latency_spread: f64,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Batches {
    /// Each batch draws its size once, as the paper describes.
    Paper,
    /// Each cell draws a size, and ends the batch if that divides the number of cells so far, as in
    /// the authors' simulator. The batches then have about the same mean, and vary far more.
    Simulator,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Timing {
    /// Cells move as in the authors' simulator, with one log-normal latency for each path.
    Simulated,
    /// Cells keep their times, as if all paths were as fast as the recorded one.
    Original,
}

impl Stage for TrafficSliver {
    const KIND: &str = "defense.traffic-sliver";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let are_in_order = self.min_batch <= self.max_batch;
        Invalid::unless(are_in_order, "min_batch", "`min_batch` is above `max_batch`")?;
        Invalid::unless(
            self.paths.is_multiple_of(self.observed_paths),
            "observed_paths",
            "`observed_paths` must divide `paths`, so that all attackers see equally many",
        )
    }

    fn run(&self, job: &Job) -> Result<()> {
        if self.observed_paths < self.paths {
            job.note(format!(
                "TrafficSliver's attacker sees only {} of {} paths, and is scored on each \
                 sub-trace. An observer of the client's link sees them all.",
                self.observed_paths, self.paths
            ));
        }
        self.copies.simulate_subtraces(&self.traces, job, |sample, cells| {
            self.defend(cells, &mut self.random.rng::<Self>(&sample.id))
        })
    }
}

impl TrafficSliver {
    /// The cells that each attacker sees, on the clock of the whole load.
    pub(super) fn defend(&self, mut cells: Vec<Cell>, rng: &mut Rng) -> Vec<Vec<Cell>> {
        let routes = self.route(&cells, rng);
        if let Timing::Simulated = self.timing {
            let latency_ns =
                |_| ms_to_ns(self.latency_ms * libm::exp(normal(rng, 0.0, self.latency_spread)));
            let latencies_ns = Vec::from_iter((0..self.paths).map(latency_ns));
            retime(&mut cells, routes.iter().map(|&path| latencies_ns[path]));
        }
        let mut subtraces = vec![Vec::new(); self.paths / self.observed_paths];
        for (cell, path) in cells.into_iter().zip(routes) {
            subtraces[path / self.observed_paths].push(cell);
        }
        for subtrace in &mut subtraces {
            subtrace.sort_by_key(|cell| cell.time_ns);
        }
        subtraces
    }

    /// The path of each cell. Each direction has its own weights and batches.
    fn route(&self, cells: &[Cell], rng: &mut Rng) -> Vec<usize> {
        let mut senders = PerDirection::from_fn(|_| Sender::new(self.paths, rng));
        let mut routes = Vec::with_capacity(cells.len());
        for cell in cells {
            let sender = &mut senders[cell.direction];
            let mut draw_size = || rng.random_range(self.min_batch..=self.max_batch);
            let starts_batch = match self.batches {
                Batches::Paper => {
                    let starts_batch = sender.sent == sender.batch_end;
                    if starts_batch {
                        sender.batch_end += draw_size();
                    }
                    starts_batch
                }
                Batches::Simulator => sender.sent.is_multiple_of(draw_size()),
            };
            if starts_batch {
                sender.draw_path(rng);
            }
            sender.sent += 1;
            routes.push(sender.path);
        }
        routes
    }
}

/// The end that chooses the paths of one direction.
struct Sender {
    /// The paths' weights are the gaps between these points, which are sorted and lie between 0 and
    /// 1. Gaps between uniform draws follow the flat Dirichlet distribution.
    boundaries: Vec<f64>,
    /// The path of the current batch.
    path: usize,
    /// The number of cells sent so far.
    sent: usize,
    /// The value of `sent` at which the current batch ends, if its size was drawn in advance.
    batch_end: usize,
}

impl Sender {
    fn new(paths: usize, rng: &mut Rng) -> Self {
        let mut boundaries = Vec::from_iter((1..paths).map(|_| rng.random::<f64>()));
        boundaries.sort_by(f64::total_cmp);
        Self { boundaries, path: 0, sent: 0, batch_end: 0 }
    }

    fn draw_path(&mut self, rng: &mut Rng) {
        let point = rng.random::<f64>();
        self.path = self.boundaries.partition_point(|&boundary| boundary <= point);
    }
}

/// Moves `cells` to the times at which the authors' simulator has the client see them, given the
/// latency of each cell's path. The earliest is then at 0, and they may be out of order.
///
/// Half the gap at the latest change of direction is taken for the recorded path's latency. An
/// incoming cell trades that for its new path's. An outgoing cell follows the cell before it at
/// once: at its new time if that is incoming, and otherwise at its original time.
fn retime(cells: &mut [Cell], latencies_ns: impl Iterator<Item = i64>) {
    let mut previous = Cell::real(0, Direction::Out);
    let mut previous_arrival_ns = 0;
    let mut recorded_latency_ns = 0;
    for (cell, latency_ns) in cells.iter_mut().zip(latencies_ns) {
        let original = *cell;
        if original.direction != previous.direction {
            recorded_latency_ns = (original.time_ns - previous.time_ns) / 2;
        }
        let arrival_ns = original.time_ns - recorded_latency_ns + latency_ns;
        cell.time_ns = match (original.direction, previous.direction) {
            (Direction::In, _) => arrival_ns,
            (Direction::Out, Direction::In) => previous_arrival_ns + SENDING_NS,
            (Direction::Out, Direction::Out) => previous.time_ns + SENDING_NS,
        };
        previous = original;
        previous_arrival_ns = arrival_ns;
    }
    let start_ns = cells.iter().map(|cell| cell.time_ns).min().unwrap_or(0);
    for cell in cells {
        cell.time_ns -= start_ns;
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::defense::tests::stage;
    use crate::notation::{TRACE_A, any_trace, read, rng, seeded, write};

    #[test]
    fn times_are_those_of_the_authors_simulator() {
        let mut cells = read(TRACE_A);
        let latencies_ms = [100, 100, 100, 100, 300, 300, 300, 100, 100, 100];
        retime(&mut cells, latencies_ms.into_iter().map(|ms| ms * 1_000_000));
        let expected = "0+ 149.9- 299.9- 300+ 999.9- 1099.9- 1499.9- 1500+ 2349.9- 3549.9-";
        assert_eq!(write(&cells), expected);
    }

    /// The lengths of the runs of cells on one path, without the last. With so many paths, a run is
    /// nearly always one batch.
    fn run_lengths(batches: &str) -> Vec<usize> {
        let sliver: TrafficSliver = stage(json!({ "paths": 10_000, "batches": batches }));
        let routes = sliver.route(&vec![Cell::real(0, Direction::In); 100_000], &mut rng(1));
        let mut lengths = routes.chunk_by(|a, b| a == b).map(<[_]>::len).collect_vec();
        lengths.pop();
        lengths
    }

    #[test]
    fn only_the_papers_batches_stay_in_their_range() {
        let share_in_range = |lengths: &[usize]| {
            let in_range = lengths.iter().filter(|length| (50..=70).contains(*length));
            in_range.count() as f64 / lengths.len() as f64
        };
        assert!(share_in_range(&run_lengths("paper")) > 0.99);
        let simulated = run_lengths("simulator");
        assert!((share_in_range(&simulated) - 0.17).abs() < 0.04);
        assert!((100_000 / simulated.len()).abs_diff(59) <= 3);
    }

    #[test]
    fn the_heaviest_of_five_paths_has_the_weight_that_dirichlet_gives_it() {
        let sliver: TrafficSliver = stage(json!({ "min_batch": 1, "max_batch": 1 }));
        let cells = vec![Cell::real(0, Direction::In); 1000];
        let largest =
            |seed| sliver.defend(cells.clone(), &mut rng(seed)).iter().map(Vec::len).max().unwrap();
        // The mean is (1 + 1/2 + 1/3 + 1/4 + 1/5) / 5.
        assert!(((0..1000).map(largest).sum::<usize>() / 1000).abs_diff(457) <= 12);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn with_their_own_times_the_subtraces_add_up_to_the_trace(cells in any_trace(), seed: u64) {
            let params = json!({ "timing": "original", "min_batch": 2, "max_batch": 5 });
            let subtraces = stage::<TrafficSliver>(params).defend(cells.clone(), &mut rng(seed));
            let sorted = |cells: Vec<Cell>| {
                cells.iter().map(|cell| (cell.time_ns, cell.direction as i8)).sorted().collect_vec()
            };
            prop_assert_eq!(sorted(subtraces.concat()), sorted(cells));
        }
    }
}
