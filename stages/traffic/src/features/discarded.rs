//! How much of each trace is kept for an attack, and how much the attack does not see.

use pipe_data::{Extent, Traces};
use pipe_engine::Job;

/// The most cells that a row is stored with. If no `length` was given, so that the model chooses
/// one, this also says how much of each trace that is.
pub fn stored_length(traces: &Traces, length: Option<usize>) -> (usize, Option<Extent>) {
    if let Some(length) = length {
        return (length, None);
    }
    if let Some(length) = traces.shortest_cut() {
        return (length, Some(Extent::AsRecorded));
    }
    let longest = (0..traces.samples.len()).map(|row| traces.length(row)).max().unwrap_or(0);
    (longest, Some(Extent::Whole))
}

/// Records the share of all cells that is lost if only the first `length` of each trace are kept.
pub fn note_discarded(traces: &Traces, length: usize, job: &Job) {
    let (mut total, mut discarded) = (0, 0);
    for row in 0..traces.samples.len() {
        let cells = traces.length(row);
        total += cells;
        discarded += cells.saturating_sub(length);
    }
    job.stat("discarded", discarded as f64 / total as f64);
    if discarded > 0 {
        let percent = 100.0 * discarded as f64 / total as f64;
        job.note(format!(
            "keeping {length} cells of each trace discards {percent:.1}% of all cells"
        ));
    }
}
