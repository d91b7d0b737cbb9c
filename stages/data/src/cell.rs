//! The cells that a trace is made of.

/// The most cells in one trace, defended or not: 5 GB of Tor traffic.
pub const MAX_CELLS: usize = 10_000_000;

/// The nanoseconds in a second. All times in traces are whole nanoseconds.
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Which way a cell travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The client sends the cell.
    Out = 1,
    /// The client receives the cell.
    In = -1,
}

impl Direction {
    /// The direction that a sign stands for: a positive one is outgoing.
    pub fn of_sign(is_positive: bool) -> Self {
        if is_positive { Self::Out } else { Self::In }
    }
}

/// One Tor cell or packet. A trace is a slice of these: never empty, and in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// The time since the first cell of the trace.
    pub time_ns: i64,
    /// The size in bytes if the traces were loaded with their sizes, and otherwise 1.
    pub size: u32,
    /// Which way the cell travels.
    pub direction: Direction,
    /// Whether a defense added the cell. This is for counting overhead: no feature may read it.
    pub dummy: bool,
}

impl Cell {
    /// A cell that carries data.
    pub fn real(time_ns: i64, direction: Direction) -> Self {
        Self { time_ns, size: 1, direction, dummy: false }
    }

    /// A cell of padding.
    pub fn dummy(time_ns: i64, direction: Direction) -> Self {
        Self { time_ns, size: 1, direction, dummy: true }
    }

    /// Shifts the times of a trace's `cells` so that the first is 0. Returns the time that it had.
    pub fn shift_to_zero(cells: &mut [Self]) -> i64 {
        let start_ns = cells[0].time_ns;
        if start_ns != 0 {
            cells.iter_mut().for_each(|cell| cell.time_ns -= start_ns);
        }
        start_ns
    }

    /// The cell's time in seconds.
    pub fn seconds(&self) -> f64 {
        self.time_ns as f64 / NANOS_PER_SECOND as f64
    }
}
