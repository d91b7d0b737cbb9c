//! Sends a trace by the pattern of an anonymity set. Each direction is regulated by itself.

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Cell, Direction, Rng};
use rand::RngExt;

use super::matrix::{Slots, SuperMatrix, TraceMatrix};
use crate::defense::per_direction::PerDirection;
use crate::defense::rayleigh::sorted_rayleigh_ns;
use crate::defense::slots::emit;

/// The most waiting cells that one slot sends early, unless the pattern itself has more there.
const EARLY_CELLS: PerDirection<usize> = PerDirection { outgoing: 10, incoming: 30 };

/// The scale of the Rayleigh draws by which the cells of a slot follow its end.
const JITTER_NS: f64 = 30e6;
/// The same for the cells that are left after the last slot.
const LATE_JITTER_NS: PerDirection<f64> = PerDirection { outgoing: 100e6, incoming: 0.0 };

/// What an anonymity set sends.
pub struct Pattern(PerDirection<Lane>);

/// One direction of a [`Pattern`]. Each list has an item for each slot.
struct Lane {
    /// The shrunk super-matrix.
    cells: Vec<usize>,
    /// The number of the set's training traces that have a cell in the slot.
    activity: Vec<usize>,
}

impl Pattern {
    /// The pattern of the set that has this shrunk super-matrix and these training `traces`.
    pub fn new(shrunk: &SuperMatrix, traces: &[&TraceMatrix]) -> Self {
        let mut activity = vec![0; shrunk.0.len()];
        for entry in traces.iter().flat_map(|trace| &trace.0) {
            activity[entry.element as usize] += 1;
        }
        let slot_count = shrunk.0.len() / 2;
        Self(PerDirection::from_fn(|direction| {
            let first = if direction == Direction::Out { 0 } else { slot_count };
            let elements = first..first + slot_count;
            Lane {
                cells: shrunk.0[elements.clone()].iter().map(|&cells| cells as usize).collect(),
                activity: activity[elements].to_vec(),
            }
        }))
    }
}

/// The parameters of `defense.palette` that apply while it defends.
pub struct Regulator {
    pub slots: Slots,
    pub slot_share: f64,
    pub tail_multiple: usize,
    pub lookahead_slots: usize,
    pub spreads: bool,
}

/// What one trace draws for one direction.
struct Draws {
    /// For each slot, whether the trace uses it.
    is_chosen: Vec<bool>,
    /// The paper's u: the number of slots against which the queue's length is judged.
    lookahead: usize,
}

/// The cells that one slot sends.
#[derive(Debug)]
struct Burst {
    slot: usize,
    /// The number of cells, with the dummies.
    cells: usize,
    /// How many of them come from the queue.
    queued: usize,
}

impl Regulator {
    pub fn defend(&self, cells: &[Cell], pattern: &Pattern, rng: &mut Rng) -> Result<Vec<Cell>> {
        let mut defended = Vec::with_capacity(2 * cells.len());
        for direction in [Direction::Out, Direction::In] {
            let lane = &pattern.0[direction];
            let draws = Draws {
                is_chosen: self.choose_slots(lane, rng),
                lookahead: rng.random_range(0..self.lookahead_slots),
            };
            let due = cells.iter().filter(|cell| cell.direction == direction).collect_vec();
            let mut unsent = due.iter();
            for burst in self.schedule(&due, direction, lane, &draws) {
                let mut queued = unsent.by_ref().take(burst.queued);
                for jitter_ns in sorted_rayleigh_ns(burst.cells, JITTER_NS, rng) {
                    // An earlier defense's dummy waits like a real cell, and stays a dummy.
                    let dummy = queued.next().is_none_or(|cell| cell.dummy);
                    let time_ns = self.slots.end_ns(burst.slot) + jitter_ns;
                    emit(&mut defended, Cell { dummy, ..Cell::real(time_ns, direction) })?;
                }
            }

            // The authors' simulator drops the cells that are due after the last slot. That would
            // hide the end of a long load for free, so they are sent when they are due.
            let flush_ns = self.slots.end_ns(self.slots.count);
            let jitters = sorted_rayleigh_ns(unsent.len(), LATE_JITTER_NS[direction], rng);
            for (&&cell, jitter_ns) in unsent.zip(jitters) {
                let time_ns = cell.time_ns.max(flush_ns).saturating_add(jitter_ns);
                emit(&mut defended, Cell { time_ns, ..cell })?;
            }
        }
        defended.sort_by_key(|cell| cell.time_ns);
        Ok(defended)
    }

    /// Draws slots without replacement, until they hold `slot_share` of the lane's activity.
    fn choose_slots(&self, lane: &Lane, rng: &mut Rng) -> Vec<bool> {
        let wanted_activity = self.slot_share * lane.activity.iter().sum::<usize>() as f64;
        let mut unchosen = Vec::from_iter(0..self.slots.count);
        let mut is_chosen = vec![false; self.slots.count];
        let mut chosen_activity = 0;
        while (chosen_activity as f64) < wanted_activity {
            let slot = unchosen.swap_remove(rng.random_range(0..unchosen.len()));
            is_chosen[slot] = true;
            chosen_activity += lane.activity[slot];
        }
        is_chosen
    }

    /// The number of cells that each slot sends while padding is on and the queue is short.
    fn planned_cells(&self, lane: &Lane, is_chosen: &[bool]) -> Vec<usize> {
        let mut planned = vec![0; self.slots.count];
        let chosen = is_chosen.iter().positions(|&is_chosen| is_chosen);
        for (slot, next_chosen) in chosen.chain([self.slots.count]).tuple_windows() {
            let width = if self.spreads { next_chosen - slot } else { 1 };
            planned[slot..slot + width].fill(lane.cells[slot].div_ceil(width));
        }
        planned
    }

    /// The bursts in which one direction sends the cells that are `due` in it. Some of those may be
    /// left after the last slot.
    fn schedule(
        &self,
        due: &[&Cell],
        direction: Direction,
        lane: &Lane,
        draws: &Draws,
    ) -> Vec<Burst> {
        let mut bursts = Vec::new();
        let (mut arrived, mut sent) = (0, 0);
        // Padding starts with the first cell.
        let mut is_idle = true;
        for (slot, planned) in self.planned_cells(lane, &draws.is_chosen).into_iter().enumerate() {
            let end_ns = self.slots.end_ns(slot);
            arrived += due[arrived..].iter().take_while(|cell| cell.time_ns < end_ns).count();
            let waiting = arrived - sent;
            let coming_cells = || lane.cells[slot..].iter().take(draws.lookahead).sum();
            let cells = if waiting == 0 {
                if is_idle { 0 } else { planned }
            } else if sent == 0 {
                planned.max(waiting)
            } else if waiting >= coming_cells() {
                lane.cells[slot].max(waiting.min(EARLY_CELLS[direction]))
            } else {
                planned
            };
            is_idle = waiting == 0 && (is_idle || slot.is_multiple_of(self.tail_multiple));
            if cells > 0 {
                let queued = waiting.min(cells);
                bursts.push(Burst { slot, cells, queued });
                sent += queued;
            }
        }
        bursts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::notation::{TRACE_A, any_trace, read, rng, seeded};

    fn regulator(spreads: bool) -> Regulator {
        let slots = Slots::of_length(80.0);
        Regulator { slots, slot_share: 0.16, tail_multiple: 20, lookahead_slots: 45, spreads }
    }

    fn flat_lane(cells: usize) -> Lane {
        Lane { cells: vec![cells; 1000], activity: vec![1; 1000] }
    }

    /// The bursts of one direction as `slot:cells`, with every fifth slot chosen and `u = 3`.
    fn bursts(trace: &str, direction: Direction, lane: &Lane, spreads: bool) -> String {
        let cells = read(trace);
        let due = cells.iter().filter(|cell| cell.direction == direction).collect_vec();
        let draws =
            Draws { is_chosen: (0..1000).map(|slot| slot % 5 == 0).collect(), lookahead: 3 };
        let bursts = regulator(spreads).schedule(&due, direction, lane, &draws);
        bursts.iter().map(|burst| format!("{}:{}", burst.slot, burst.cells)).join(" ")
    }

    #[test]
    fn bursts_are_those_of_the_authors_simulator() {
        let sent = |direction| bursts(TRACE_A, direction, &flat_lane(2), false);
        assert_eq!(sent(Direction::Out), "0:2 5:2 10:2 15:2 20:2 30:2 35:2 40:2");
        let every_fifth = (5..=60).step_by(5).map(|slot| format!("{slot}:2")).join(" ");
        assert_eq!(sent(Direction::In), format!("1:1 {every_fifth}"));
    }

    #[test]
    fn a_long_queue_is_sent_early_up_to_the_cap() {
        let trace = format!("0+ {}", "100+ ".repeat(24));
        let sent = bursts(&trace, Direction::Out, &flat_lane(2), false);
        assert_eq!(sent, "0:2 1:10 2:10 5:2 10:2 15:2 20:2");
    }

    #[test]
    fn a_spread_slot_shares_its_cells_with_those_after_it() {
        let every_slot = (0..=20).map(|slot| format!("{slot}:2")).join(" ");
        assert_eq!(bursts("0+", Direction::Out, &flat_lane(7), true), every_slot);
    }

    #[test]
    fn the_chosen_slots_just_reach_their_share() {
        let is_chosen = regulator(false).choose_slots(&flat_lane(1), &mut rng(1));
        assert_eq!(is_chosen.iter().filter(|&&is_chosen| is_chosen).count(), 160);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Stretched traces go on after the last slot.
        #[test]
        fn no_cell_is_lost_or_early(
            mut cells in any_trace(),
            stretch in 1..60i64,
            spreads: bool,
            seed: u64,
        ) {
            cells.iter_mut().for_each(|cell| cell.time_ns *= stretch);
            let pattern = Pattern(PerDirection::from_fn(|_| flat_lane(1)));
            let defended = regulator(spreads).defend(&cells, &pattern, &mut rng(seed)).unwrap();
            prop_assert!(defended.is_sorted_by_key(|cell| cell.time_ns));
            let original = pipe_data::RealCells::of(&cells);
            prop_assert!(original.check(&defended, Default::default()).is_ok());
        }
    }
}
