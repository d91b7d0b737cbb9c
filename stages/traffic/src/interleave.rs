//! Interleaves two sequences of cells.

use pipe_data::Cell;

/// Merges two lists that are in order of time. On a tie, the cell of `first` comes first.
///
/// No CPU could predict which list has the next cell, so the loop does not branch on it.
pub fn merge_by_time(first: &[Cell], second: &[Cell]) -> Vec<Cell> {
    let mut merged = Vec::with_capacity(first.len() + second.len());
    let (mut first_taken, mut second_taken) = (0, 0);
    while let Some((a, b)) = first.get(first_taken).zip(second.get(second_taken)) {
        let takes_second = b.time_ns < a.time_ns;
        merged.push(*std::hint::select_unpredictable(takes_second, b, a));
        first_taken += usize::from(!takes_second);
        second_taken += usize::from(takes_second);
    }
    merged.extend(&first[first_taken..]);
    merged.extend(&second[second_taken..]);
    merged
}
