//! Features, as columns or as a sequence.

use std::path::Path;

use anyhow::{Result, ensure};
use arrow_array::types::Float32Type;
use pipe_data::{Features, Sample, Shape};
use pipe_engine::Job;
use serde::Deserialize;

use super::Known;
use super::sheet::Sheet;

#[derive(Default, Deserialize)]
struct Header {
    shape: Option<String>,
    /// Makes it a sequence.
    length: Option<usize>,
    columns: Option<Vec<String>>,
}

pub fn take(sheet: &Sheet, read: &[&Path], job: &Job) -> Result<()> {
    let header: Header = sheet.header()?;
    ensure!(header.shape.as_deref() != Some("words"), "a program cannot write sparse rows");
    let shape = match header {
        Header { length: Some(length), .. } => Shape::Sequence { length },
        Header { columns: Some(columns), .. } => Shape::Columns { columns },
        _ => {
            let first = sheet.rows(|_, row| Ok(row.list::<Float32Type>("values")?.len()))?.next();
            let columns = (0..first.transpose()?.unwrap_or(0)).map(|n| format!("column_{n}"));
            Shape::Columns { columns: columns.collect() }
        }
    };
    let (mut known, width) = (Known::new(read), shape.width());
    let (synthetic, is_sequence) = (known.synthetic, matches!(shape, Shape::Sequence { .. }));
    ensure!(width > 0, "`values` is empty");
    let rows = sheet.rows(|id, row| {
        let values = row.list::<Float32Type>("values")?;
        ensure!(
            values.len() == width || is_sequence && values.len() < width,
            "it has {} values, and not {width}",
            values.len()
        );
        ensure!(values.iter().all(|value| value.is_finite()), "a value is not a finite number");
        let content = || Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        Ok((
            known.sample(id, row.text("class"), |class| Sample::new(id, class, &content()))?,
            values,
        ))
    })?;
    Features::write_in_order(job, synthetic, shape, rows)
}
