//! Adaptive padding's two state machines, walked over a trace.

use anyhow::Result;
use pipe_data::{Cell, Direction, Rng};

use super::histogram::Histogram;
use super::{Machine, Preset};
use crate::defense::{Both, emit};

/// The authors' K, mean and deviation in seconds: by side, then send or receive, then burst or gap.
const FITTED: Both<[[(u32, f64, f64); 2]; 2]> = Both {
    outgoing: [
        [(9, 0.001564159, 0.052329599), (21, 0.06129599, 0.03995375)],
        [(9, 0.0000128746, 0.0009227229), (21, 0.0001368523, 0.0009233190)],
    ],
    incoming: [
        [(19, 0.00003600121, 0.02753485), (34, 0.01325997, 0.0973761)],
        [(19, 0.000004053116, 0.01264329), (34, 0.01325997, 0.0126454036)],
    ],
};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Pads nothing until its next real cell.
    Idle,
    /// Waits for a real burst to end.
    Burst,
    /// Sends a fake burst.
    Gap,
}

/// One side of the connection, during one trace.
struct Flow {
    state: State,
    /// Whether it has ever sent a dummy.
    fired: bool,
    /// Its cells that are still to come, the next one last, each with its rank in a tie. A dummy
    /// always comes before the flow's next cell, so a stack stays in order.
    coming: Vec<(Cell, isize)>,
}

/// The histograms of both sides.
#[derive(Clone)]
pub struct Padder {
    preset: Preset,
    machine: Machine,
    /// As [`FITTED`].
    histograms: Both<[[Histogram; 2]; 2]>,
}

impl Padder {
    pub(super) fn new(preset: Preset, machine: Machine, rng: &mut Rng) -> Self {
        let histograms = Both::from_fn(|side| {
            FITTED[side].map(|[burst, gap]| {
                let rows = [burst, (gap.0 - 1, gap.1, gap.2)];
                rows.map(|(k, mean, deviation)| Histogram::normal(mean, deviation, k, rng))
            })
        });
        Self { preset, machine, histograms }
    }

    /// The trace with its dummies. Those trigger padding too, as real cells do.
    pub fn pad(&mut self, cells: &[Cell], rng: &mut Rng) -> Result<Vec<Cell>> {
        let mut flows = Both::from_fn(|side| {
            let ranked = cells.iter().enumerate().map(|(i, cell)| (*cell, i as isize));
            Flow {
                state: State::Burst,
                fired: false,
                coming: ranked.filter(|(cell, _)| cell.direction == side).rev().collect(),
            }
        });
        let mut padded = Vec::with_capacity(2 * cells.len());
        // A dummy goes before every cell of its time, so dummies count down from -1.
        let mut rank = 0;
        while let Some((cell, real)) = take_next(&mut flows) {
            emit(&mut padded, cell)?;
            let own = cell.direction;
            flows[own].state = self.after_sending(&flows[own], real);
            let other = if own == Direction::Out { Direction::In } else { Direction::Out };
            let triggered = if self.preset == Preset::Normal { 1 } else { 2 };
            for (trigger, side) in [own, other].into_iter().enumerate().take(triggered) {
                if let Some(time_ns) = self.time_out(&mut flows[side], trigger, cell.time_ns, rng) {
                    rank -= 1;
                    flows[side].fired = true;
                    flows[side].coming.push((Cell::dummy(time_ns, side), rank));
                }
            }
        }
        Ok(padded)
    }

    fn after_sending(&self, flow: &Flow, real: bool) -> State {
        match (self.machine, flow.state, real) {
            (Machine::Intended, _, true) | (Machine::Reference, State::Idle, true) => State::Burst,
            (Machine::Intended, _, false) => State::Gap,
            (Machine::Reference, State::Burst, _) if flow.fired => State::Gap,
            (Machine::Reference, State::Gap, true) => State::Idle,
            (Machine::Reference, state, _) => state,
        }
    }

    /// Sets the flow's timer at `now`, and returns when it expires if that is before its next cell.
    fn time_out(
        &mut self,
        flow: &mut Flow,
        trigger: usize,
        now: i64,
        rng: &mut Rng,
    ) -> Option<i64> {
        let (next, _) = flow.coming.last()?;
        let gap = next.time_ns - now;
        if flow.state == State::Idle || gap == 0 {
            return None;
        }
        let in_gap = self.machine == Machine::Reference || flow.state == State::Gap;
        let histogram = &mut self.histograms[next.direction][trigger][usize::from(in_gap)];
        let timeout = histogram.sample(rng);
        if timeout.is_none() && self.machine == Machine::Intended {
            flow.state = if in_gap { State::Burst } else { State::Idle };
        }
        let expired = timeout.filter(|&timeout| timeout < gap);
        histogram.remove(expired.unwrap_or(gap));
        expired.map(|timeout| now + timeout)
    }
}

/// The earlier of the two flows' next cells, and whether it was in the trace to begin with.
fn take_next(flows: &mut Both<Flow>) -> Option<(Cell, bool)> {
    let order =
        |flow: &Flow| flow.coming.last().map_or((i64::MAX, 0), |(c, rank)| (c.time_ns, *rank));
    let flow = match order(&flows.outgoing) < order(&flows.incoming) {
        true => &mut flows.outgoing,
        false => &mut flows.incoming,
    };
    flow.coming.pop().map(|(cell, rank)| (cell, rank >= 0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{Just, prop_assert, prop_assert_eq, prop_oneof, proptest};

    use super::*;
    use crate::notation::{any_trace, rng, seeded};

    /// The published algorithm word for word: one list, searched and inserted into.
    fn walk_the_list(mut padder: Padder, cells: &[Cell], rng: &mut Rng) -> Vec<Cell> {
        let mut list = cells.to_vec();
        let mut flows = Both::from_fn(|_| (State::Burst, false));
        let mut position = 0;
        while let Some(&cell) = list.get(position) {
            let (state, fired) = &mut flows[cell.direction];
            if *state == State::Idle && !cell.dummy {
                *state = State::Burst;
            } else if *state == State::Burst && *fired {
                *state = State::Gap;
            } else if *state == State::Gap && !cell.dummy {
                *state = State::Idle;
            }
            let mut sides = [Direction::Out, Direction::In];
            sides.sort_by_key(|&side| side != cell.direction);
            for (trigger, side) in sides.into_iter().enumerate() {
                let next = list[position + 1..].iter().find(|next| next.direction == side);
                let gap = next.map_or(0, |next| next.time_ns - cell.time_ns);
                if flows[side].0 == State::Idle || gap <= 0 {
                    continue;
                }
                let histogram = &mut padder.histograms[side][trigger][1];
                let timeout = histogram.sample(rng).unwrap_or(i64::MAX);
                histogram.remove(timeout.min(gap));
                if timeout < gap {
                    let dummy = Cell::dummy(cell.time_ns + timeout, side);
                    list.insert(list.partition_point(|c| c.time_ns < dummy.time_ns), dummy);
                    flows[side].1 = true;
                }
            }
            position += 1;
        }
        list
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_stacks_give_what_the_published_list_does(cells in any_trace(), seed: u64) {
            let mut padder = Padder::new(Preset::NormalRcv, Machine::Reference, &mut rng(0));
            let expected = walk_the_list(padder.clone(), &cells, &mut rng(seed));
            prop_assert_eq!(padder.pad(&cells, &mut rng(seed)).unwrap(), expected);
        }

        #[test]
        fn only_dummies_are_added_and_none_at_the_end(
            cells in any_trace(),
            machine in prop_oneof![Just(Machine::Reference), Just(Machine::Intended)],
        ) {
            let mut padder = Padder::new(Preset::NormalRcv, machine, &mut rng(0));
            let mut padded = padder.pad(&cells, &mut rng(1)).unwrap();
            prop_assert!(padded.is_sorted_by_key(|cell| cell.time_ns));
            prop_assert_eq!(padded.last(), cells.last());
            padded.retain(|cell| !cell.dummy);
            prop_assert_eq!(padded, cells);
        }
    }
}
