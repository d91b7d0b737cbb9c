//! What attacks see of a trace. Nothing here may read whether a cell is a dummy.

pub mod cumul;
pub mod kfp;
pub mod metadata;
pub mod sequence;

use anyhow::Result;
use pipe_data::{Cell, Features, Need, Shape, Traces};
use pipe_engine::{Input, Job};

/// Writes what `values` makes of each trace.
fn extract(
    (traces, needs): (&Input<Traces>, &[Need]),
    job: &Job,
    shape: Shape,
    values: impl Fn(&[Cell]) -> Vec<f32> + Sync,
) -> Result<()> {
    let traces = traces.open()?.meeting(needs)?;
    Features::write(job, &traces.samples, shape, |row| values(&traces.cells(row)))
}
