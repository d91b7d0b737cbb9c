//! The traces of a defense or a loader.

use std::path::Path;

use anyhow::{Result, ensure};
use arrow_array::types::Int64Type;
use itertools::izip;
use pipe_data::{Cell, Direction, MAX_CELLS, Sample, Traces};
use pipe_engine::Job;

use super::Known;
use super::sheet::{Row, Sheet};

pub fn take(sheet: &Sheet, read: &[&Path], job: &Job) -> Result<()> {
    let mut known = Known::new(read);
    let (synthetic, is_defense) = (known.synthetic, !known.classes.is_empty());
    let traces = sheet.rows(|id, row| {
        let cells = cells(row, is_defense)?;
        Ok((
            known.sample(id, row.text("class"), |class| Sample::of_trace(id, class, &cells))?,
            cells,
        ))
    })?;
    Traces::write_in_order(job, synthetic, traces)
}

fn cells(row: &Row, is_defense: bool) -> Result<Vec<Cell>> {
    let (times, signs) = (row.list::<Int64Type>("time_ns")?, row.list::<Int64Type>("direction")?);
    // Without the marks a defense's overheads would be wrong.
    let dummies = match is_defense || row.has("dummy") {
        true => row.list::<Int64Type>("dummy")?,
        false => vec![0; times.len()],
    };
    ensure!(
        times.len() == signs.len() && times.len() == dummies.len(),
        "its lists differ in length"
    );
    ensure!((1..=MAX_CELLS).contains(&times.len()), "a trace has 1 to {MAX_CELLS} cells");
    ensure!(times.is_sorted() && times[0] >= 0, "`time_ns` must be at least 0, and in order");
    ensure!(signs.iter().all(|sign| matches!(sign, 1 | -1)), "`direction` must be 1 or -1");
    let cells = izip!(&times, signs, dummies).map(|(time, sign, dummy)| Cell {
        dummy: dummy != 0,
        ..Cell::real(time - times[0], if sign > 0 { Direction::Out } else { Direction::In })
    });
    Ok(cells.collect())
}
