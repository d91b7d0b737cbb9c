//! Runs machines on a trace in Maybenot's own simulator.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use maybenot::TriggerEvent;
use maybenot_gen::dealer::Setup;
use maybenot_simulator::network::Network;
use maybenot_simulator::{SimEvent, SimulatorArgs, parse_trace, sim_advanced};
use pipe_data::{Cell, Direction, Rng};
use pipe_engine::Invalid;
use rand::RngExt;
use rand_xoshiro::Xoshiro256StarStar;
use rand_xoshiro::rand_core::SeedableRng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::defense::slots::ms_to_ns;

/// Machines are taken never to stop once they have caused this many events for each cell, and
/// [`SPARE_EVENTS`] more.
const EVENTS_PER_CELL: usize = 100;
const SPARE_EVENTS: usize = 2_000_000;

/// These limits bound the memory. The simulator holds all of a trace's events, at 80 bytes each,
/// and a cell causes about four.
const MAX_CELLS: usize = 1_000_000;
const MAX_EVENTS: usize = 16_000_000;

/// The range of one-way delays in the paper on ephemeral defenses.
const MIN_DELAY_MS: f64 = 25.0;
const MAX_DELAY_MS: f64 = 250.0;

/// The generator that Maybenot's crates draw from. They use another version of `rand` than
/// [`Rng`] does.
pub type MaybenotRng = Xoshiro256StarStar;

pub fn maybenot_rng(rng: &mut Rng) -> MaybenotRng {
    MaybenotRng::seed_from_u64(rng.random())
}

/// The parameters of the simulated network.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Simulator {
    /// One delay for all traces, one way between the client and the server, in place of a range.
    /// If no delay is given and all machines are serialised ones, it is 10.
    #[schemars(range(min = 0, max = 10_000))]
    delay_ms: Option<f64>,
    /// Each trace draws its one-way delay uniformly, from this on. By default it is 25.
    #[schemars(range(min = 0, max = 10_000), extend("x-added" = [null]))]
    min_delay_ms: Option<f64>,
    /// The greatest one-way delay that a trace draws. By default it is 250.
    #[schemars(range(min = 0, max = 10_000), extend("x-added" = [null]))]
    max_delay_ms: Option<f64>,
    /// The capacity of the network's bottleneck. Without a preset it is ten times the number of
    /// cells in each trace's busiest tenth of a second.
    #[schemars(range(min = 1, max = 1_000_000))]
    cells_per_s: Option<usize>,
    /// Whether the machines go on after the last real cell, until they stop by themselves.
    #[serde_inline_default(true)]
    tail: bool,
    /// If set, dummies that come later than this after the last real cell are left out. Otherwise
    /// it is an error if the machines never stop.
    #[schemars(range(min = 0, max = 3600), extend("x-added" = [null]))]
    max_tail_s: Option<f64>,
}

impl Simulator {
    /// Leaves either `delay_ms` or both ends of the range set. If none of them was given, the delay
    /// is `fixed_default_ms`, or else is drawn from the default range.
    pub fn resolve_delay(&mut self, fixed_default_ms: Option<f64>) -> Result<(), Invalid> {
        let has_range = self.min_delay_ms.is_some() || self.max_delay_ms.is_some();
        if !has_range {
            self.delay_ms = self.delay_ms.or(fixed_default_ms);
        }
        if self.delay_ms.is_some() {
            let message = "give either `delay_ms`, or `min_delay_ms` and `max_delay_ms`";
            return Invalid::unless(!has_range, "delay_ms", message);
        }
        let min_ms = *self.min_delay_ms.get_or_insert(MIN_DELAY_MS);
        let max_ms = *self.max_delay_ms.get_or_insert(MAX_DELAY_MS);
        let message = format!("`min_delay_ms` is {min_ms}, and `max_delay_ms` is only {max_ms}");
        Invalid::unless(min_ms <= max_ms, "min_delay_ms", &message)
    }

    /// Defends `cells` with the machines that `draw_setup` gives for this one trace.
    pub fn defend(
        &self,
        cells: &[Cell],
        rng: &mut Rng,
        draw_setup: impl FnOnce(&mut MaybenotRng) -> Result<Setup>,
    ) -> Result<Vec<Cell>> {
        let seed = rng.random();
        let setup = draw_setup(&mut maybenot_rng(rng))?;
        let delay_ms = match self.min_delay_ms.zip(self.max_delay_ms) {
            Some((min_ms, max_ms)) => rng.random_range(min_ms..=max_ms),
            None => self.delay_ms.context("the delay is not set")?,
        };
        self.simulate(cells, &setup, ms_to_ns(delay_ms), seed)
    }

    pub(super) fn simulate(
        &self,
        cells: &[Cell],
        Setup { client, server }: &Setup,
        delay_ns: i64,
        seed: u64,
    ) -> Result<Vec<Cell>> {
        ensure!(
            cells.len() <= MAX_CELLS,
            "it has {} cells, and Maybenot's simulator is given at most {MAX_CELLS}",
            cells.len()
        );
        let real_cells = || cells.iter().filter(|cell| !cell.dummy);
        let network = Network::new(Duration::from_nanos(delay_ns as u64), self.cells_per_s);
        let mut queue = parse_trace(&real_cells().map(trace_line).join(""), network);

        // The simulator's clock has an arbitrary origin, so it is aligned with the trace's at the
        // first cell that is sent. The server sends a cell one delay before the client sees it,
        // which may be before the trace starts.
        let send_time_ns = |cell: &Cell| match cell.direction {
            Direction::Out => cell.time_ns,
            Direction::In => cell.time_ns - delay_ns,
        };
        let first_send_ns = real_cells().map(send_time_ns).min();
        let (first_send_ns, first_send_instant) =
            first_send_ns.zip(queue.get_first_time()).context("it has no real cell")?;

        let max_events = MAX_EVENTS.min(EVENTS_PER_CELL * cells.len() + SPARE_EVENTS);
        let ends_with_real_cell = self.max_tail_s == Some(0.0);
        let arguments = SimulatorArgs {
            insecure_rng_seed: Some(seed),
            continue_after_all_normal_packets_processed: self.tail && !ends_with_real_cell,
            max_sim_iterations: max_events,
            // Each event that is kept costs time. All are needed only to tell if a tail has ended.
            only_client_events: ends_with_real_cell,
            only_network_activity: ends_with_real_cell,
            max_padding_frac_client: client.max_padding_frac,
            max_blocking_frac_client: client.max_blocking_frac,
            max_padding_frac_server: server.max_padding_frac,
            max_blocking_frac_server: server.max_blocking_frac,
            ..SimulatorArgs::new(network, 0, false)
        };
        let events = sim_advanced(&client.machines, &server.machines, &mut queue, &arguments);
        let has_stopped = events.len() < max_events;
        ensure!(
            has_stopped || self.max_tail_s.is_some(),
            "the machines do not stop; `max_tail_s` cuts their tail"
        );

        let mut defended = Vec::new();
        for event in &events {
            if let Some(direction) = direction_at_client(event) {
                let elapsed_ns = event.time.duration_since(first_send_instant).as_nanos() as i64;
                let time_ns = (first_send_ns + elapsed_ns).max(0);
                defended
                    .push(Cell { dummy: event.contains_padding, ..Cell::real(time_ns, direction) });
            }
        }
        let is_whole = defended.iter().filter(|cell| !cell.dummy).count() == real_cells().count();
        ensure!(is_whole, "the simulation ended before every real cell was sent");
        if let Some(max_tail_s) = self.max_tail_s {
            let is_cut = cut_tail(&mut defended, ms_to_ns(1e3 * max_tail_s));
            ensure!(
                has_stopped || is_cut,
                "the machines do not stop, and the simulation ended before `max_tail_s`; lower it"
            );
        }
        Ok(defended)
    }
}

/// Removes the dummies that come more than `max_tail_ns` after the last real cell, and tells
/// whether there were any.
fn cut_tail(cells: &mut Vec<Cell>, max_tail_ns: i64) -> bool {
    let last_real_ns = cells.iter().rfind(|cell| !cell.dummy).map_or(0, |cell| cell.time_ns);
    let length = cells.len();
    cells.retain(|cell| cell.time_ns - last_real_ns <= max_tail_ns);
    cells.len() < length
}

/// A cell as a line of the simulator's input: its time, and whether it is sent or received.
fn trace_line(cell: &Cell) -> String {
    format!("{},{}\n", cell.time_ns, if cell.direction == Direction::Out { 's' } else { 'r' })
}

/// The direction of the cell that an observer next to the client sees in `event`, if there is one.
fn direction_at_client(event: &SimEvent) -> Option<Direction> {
    match event.event {
        TriggerEvent::TunnelSent if event.client => Some(Direction::Out),
        TriggerEvent::TunnelRecv if event.client => Some(Direction::In),
        _ => None,
    }
}
