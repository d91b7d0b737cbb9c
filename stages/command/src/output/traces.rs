//! The traces of a defense or a loader.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use arrow_array::types::Int64Type;
use pipe_data::{Cell, Direction, Facts, MAX_CELLS, Sample, Trace, Traces};
use pipe_engine::{Artifact, Job};

use super::Known;
use super::sheet::{Row, Sheet};

pub fn take(sheet: &Sheet, read: &[&Path], job: &Job) -> Result<()> {
    let (mut known, mut facts) = (Known::new(read), HashMap::new());
    for traces in read.iter().filter_map(|folder| Traces::open(folder).ok()) {
        let ids = traces.samples.iter().map(|sample| sample.id.clone());
        facts.extend(ids.enumerate().map(|(row, id)| (id, traces.facts(row))));
    }
    let (synthetic, is_defense) = (known.synthetic, !known.classes.is_empty());
    let traces = sheet.rows(|id, row| {
        let (cells, untimed) = cells(row, is_defense)?;
        let sample =
            known.sample(id, row.text("class"), |class| Sample::of_trace(id, class, &cells))?;
        // The totals were those of the trace as it was.
        let facts = Facts { untimed, totals: None, ..facts.remove(id).unwrap_or_default() };
        Ok(Trace { sample, cells, facts })
    })?;
    Traces::write_in_order(job, synthetic, traces)
}

/// A row's cells, and whether they lack times.
fn cells(row: &Row, is_defense: bool) -> Result<(Vec<Cell>, bool)> {
    let signs = row.list::<Int64Type>("direction")?;
    ensure!((1..=MAX_CELLS).contains(&signs.len()), "a trace has 1 to {MAX_CELLS} cells");
    ensure!(signs.iter().all(|sign| matches!(sign, 1 | -1)), "`direction` must be 1 or -1");
    let list = |name: &str, is_required: bool| {
        let list =
            (is_required || row.has(name)).then(|| row.list::<Int64Type>(name)).transpose()?;
        let list = list.unwrap_or_default();
        ensure!(
            [0, signs.len()].contains(&list.len()),
            "`{name}` and `direction` differ in length"
        );
        Ok(list)
    };
    // Without the marks a defense's overheads would be wrong.
    let (times, dummies, sizes) =
        (list("time_ns", true)?, list("dummy", is_defense)?, list("size", false)?);
    let start = times.first().copied().unwrap_or(0);
    ensure!(times.is_sorted() && start >= 0, "`time_ns` must be at least 0, and in order");
    ensure!(sizes.iter().all(|size| (1..1 << 32).contains(size)), "`size` must be at least 1");
    let cells = signs.iter().enumerate().map(|(n, &sign)| Cell {
        time_ns: times.get(n).map_or(0, |time| time - start),
        size: sizes.get(n).map_or(1, |&size| size as u32),
        direction: Direction::of_sign(sign > 0),
        dummy: dummies.get(n).is_some_and(|&mark| mark != 0),
    });
    Ok((cells.collect(), times.is_empty()))
}
