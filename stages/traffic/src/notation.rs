//! Traces that tests can write out and read at a glance: `0+ 12- (24-)`, in milliseconds, with
//! dummies in brackets.

use itertools::Itertools;
use pipe_data::{Cell, Direction, Rng};
use proptest::prelude::*;
use rand::SeedableRng;

/// Trace A, for which the papers' methods have known outputs.
pub const TRACE_A: &str = "0+ 100- 250- 500+ 900- 1000- 1400- 2200+ 2300- 3500-";

/// Parses a trace in this notation.
pub fn read(text: &str) -> Vec<Cell> {
    let cell = |word: &str| Cell {
        time_ns: word.trim_matches(['(', ')', '+', '-']).parse::<i64>().unwrap() * 1_000_000,
        size: 1,
        direction: if word.contains('+') { Direction::Out } else { Direction::In },
        dummy: word.starts_with('('),
    };
    text.split_whitespace().map(cell).collect()
}

/// Parses a trace into its times and signs, as they are stored.
pub fn observed(text: &str) -> (Vec<i64>, Vec<i8>) {
    read(text).iter().map(|cell| (cell.time_ns, cell.direction as i8)).unzip()
}

/// Spells a trace in this notation.
pub fn write(cells: &[Cell]) -> String {
    let word = |cell: &Cell| {
        let sign = if cell.direction == Direction::Out { '+' } else { '-' };
        let word = format!("{}{sign}", cell.time_ns as f64 / 1e6);
        if cell.dummy { format!("({word})") } else { word }
    };
    cells.iter().map(word).join(" ")
}

pub fn rng(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

/// Draws short traces with ties, bursts and pauses.
pub fn any_trace() -> impl Strategy<Value = Vec<Cell>> {
    let gap = prop_oneof![Just(0), 0..2_000_000i64, 0..400_000_000i64];
    let direction = prop_oneof![Just(Direction::Out), Just(Direction::In)];
    prop::collection::vec((gap, direction), 1..60).prop_map(|cells| {
        let cells = cells.into_iter().scan(0, |time, (gap, direction)| {
            let cell = Cell::real(*time, direction);
            *time += gap;
            Some(cell)
        });
        cells.collect()
    })
}

/// Makes a property test draw the same cases on every run.
pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// The times of trace B, whose first cell is not at 0 and whose gaps range from 0 to 0.2 s.
pub const TIMES_B_NS: [i64; 8] =
    [1_000_000, 1_500_000, 1_500_000, 12_000_000, 30_000_000, 30_200_000, 46_000_000, 250_000_000];

/// The directions of trace B.
pub const SIGNS_B: [i8; 8] = [1, -1, -1, 1, -1, -1, 1, -1];
