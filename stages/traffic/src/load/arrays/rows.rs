//! What the numbers of a row mean.

use anyhow::{Context, Result, ensure};
use itertools::izip;
use pipe_data::{Cell, Direction, NANOS_PER_SECOND};

use super::array::Item;
use crate::load::raw::{Oddity, Raw};

/// One trace's share of each array.
pub struct Items {
    pub values: Item,
    pub times: Option<Item>,
    pub totals: Option<Item>,
}

/// Whether the values are direction times time. Directions and sizes are whole numbers.
pub fn are_times<'a>(rows: impl IntoIterator<Item = &'a Item>) -> bool {
    let mut rows = rows.into_iter().filter_map(|row| row.numbers().ok());
    rows.any(|(_, numbers)| {
        numbers.iter().any(|number| number.is_finite() && number.fract() != 0.0)
    })
}

/// `width` is the length to which rows were cut and padded.
pub fn parse(items: &Items, are_times: bool, width: Option<usize>) -> Result<Raw> {
    let ((dtype, values), mut raw) = (items.values.numbers()?, Raw::default());
    let start = values.iter().take_while(|&&value| are_times && value == 0.0).count();
    if let Some(zero) = values[start..].iter().position(|&value| value == 0.0) {
        anyhow::bail!(
            "expected zeros only after the last cell, found one in column {}",
            start + zero
        );
    }
    // Minus one times 0.0 is -0.0, so only the others are in doubt.
    if values[..start].iter().any(|zero| zero.is_sign_positive()) {
        raw.note(Oddity::UnsignedStart);
    }
    let cell = |value: &f64| Cell::real(0, Direction::of_sign(value.is_sign_positive()));
    raw.cells = values.iter().map(cell).collect();
    if are_times {
        for (cell, time, value) in izip!(&mut raw.cells, dtype.nanoseconds(&values)?, values) {
            cell.time_ns = time.abs();
            ensure!(
                cell.time_ns <= 3600 * NANOS_PER_SECOND,
                "expected a time within an hour, found {value}"
            );
        }
    } else if !values.iter().fold(true, |all, value| all & (value.abs() == 1.0)) {
        for (cell, value) in izip!(&mut raw.cells, values) {
            cell.size = value.abs() as u32;
            ensure!(
                f64::from(cell.size) == value.abs(),
                "expected a direction such as 1 or -1, found {value}"
            );
        }
    }
    raw.facts.untimed = !are_times && items.times.is_none();
    raw.facts.cut = Some(raw.cells.len()) == width;
    if let Some(times) = &items.times {
        let (dtype, times) = times.numbers()?;
        ensure!(times.len() <= raw.cells.len(), "it has more times than directions");
        ensure!(
            times.len() == raw.cells.len() || times.is_empty(),
            "it has fewer times than directions"
        );
        izip!(&mut raw.cells, dtype.nanoseconds(&times)?)
            .for_each(|(cell, time)| cell.time_ns = time);
    }
    if let Some(totals) = &items.totals {
        let mut totals = totals.numbers()?.1;
        totals.resize(totals.len().max(7), 0.0);
        let totals = <[f64; 7]>::try_from(totals).ok().context("expected 7 numbers of metadata")?;
        let (cells, are_finite) =
            (raw.cells.len() as f64, totals.iter().all(|own| (*own as f32).is_finite()));
        ensure!(
            are_finite && totals[0] >= cells,
            "expected unscaled metadata, which starts with the count of cells"
        );
        raw.facts.cut = totals[0] > cells;
        raw.facts.totals = raw.facts.cut.then(|| totals.map(|total| total as f32));
    }
    raw.finish()
}
