//! Counts of cells in slots of time.
//!
//! A matrix has a row for each direction and a column for each slot. It is stored flat, with the
//! outgoing row first, and an *element* is a position in that list.

use pipe_data::NANOS_PER_SECOND;

use crate::defense::slots::ms_to_ns;

/// The time that a matrix covers.
const DURATION_NS: i64 = 80 * NANOS_PER_SECOND;

/// How time is divided into slots.
#[derive(Clone, Copy)]
pub struct Slots {
    pub length_ns: i64,
    pub count: usize,
}

impl Slots {
    /// As many slots of this length as come nearest to the time that a matrix covers.
    pub fn of_length(length_ms: f64) -> Self {
        let length_ns = ms_to_ns(length_ms);
        Self { length_ns, count: ((DURATION_NS + length_ns / 2) / length_ns) as usize }
    }

    /// The time at which `slot` ends, and its cells are sent.
    pub fn end_ns(self, slot: usize) -> i64 {
        self.length_ns * (slot as i64 + 1)
    }

    /// The column that counts a cell. As in the authors' code, the last column is for the cells
    /// after the last slot, which makes the others a little wider than a slot.
    fn column(self, time_ns: i64) -> usize {
        let duration_ns = self.end_ns(self.count - 1);
        (time_ns.min(duration_ns) * (self.count as i64 - 1) / duration_ns) as usize
    }
}

/// An element of a trace's matrix that is not 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub element: u32,
    pub cells: u32,
}

/// The matrix of one trace, most of whose elements are 0.
pub struct TraceMatrix(pub Vec<Entry>);

impl TraceMatrix {
    /// Counts the cells that have these times and signs.
    pub fn of((times_ns, signs): (&[i64], &[i8]), slots: Slots) -> Self {
        let mut counts = vec![0; 2 * slots.count];
        for (&time_ns, &sign) in times_ns.iter().zip(signs) {
            counts[usize::from(sign < 0) * slots.count + slots.column(time_ns)] += 1;
        }
        let entries = (0..).zip(counts).map(|(element, cells)| Entry { element, cells });
        Self(entries.filter(|entry| entry.cells > 0).collect())
    }
}

/// For each element, the most cells that any of some traces has there.
#[derive(Clone, Debug, PartialEq)]
pub struct SuperMatrix(pub Vec<u32>);

impl SuperMatrix {
    pub fn of(traces: &[TraceMatrix], slots: Slots) -> Self {
        let mut maxima = vec![0; 2 * slots.count];
        for entry in traces.iter().flat_map(|trace| &trace.0) {
            let maximum = &mut maxima[entry.element as usize];
            *maximum = entry.cells.max(*maximum);
        }
        Self(maxima)
    }

    /// Raises this matrix so that it covers the traces of `other` too.
    pub fn cover(&mut self, other: &Self) {
        for (ours, &theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = theirs.max(*ours);
        }
    }

    /// The square of the Euclidean distance to `other`.
    pub fn squared_distance(&self, other: &Self) -> u64 {
        self.0.iter().zip(&other.0).map(|(&a, &b)| u64::from(a.abs_diff(b)).pow(2)).sum()
    }

    /// The sum of all elements.
    pub fn total(&self) -> u64 {
        self.0.iter().copied().map(u64::from).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notation::observed;

    #[test]
    fn a_column_is_a_little_wider_than_a_slot_and_the_last_takes_the_rest() {
        let (times, signs) = observed("0+ 80+ 81+ 81- 79999- 80000- 200000-");
        let TraceMatrix(entries) = TraceMatrix::of((&times, &signs), Slots::of_length(80.0));
        let counts = Vec::from_iter(entries.iter().map(|entry| (entry.element, entry.cells)));
        assert_eq!(counts, [(0, 2), (1, 1), (1001, 1), (1998, 1), (1999, 2)]);
    }
}
