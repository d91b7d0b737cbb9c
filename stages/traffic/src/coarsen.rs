//! `traffic.coarsen`.

use anyhow::Result;
use pipe_data::{TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::defense::slots::ms_to_ns;

/// Rounds every time down to a multiple of a resolution, and keeps the order of the cells. In a
/// simulation, the gaps between cells can tell dummies from real cells in a way that a deployed
/// defense would hide. Put this stage after the defense to see how much an attack owes to that.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Coarsen {
    /// The traces whose times to coarsen.
    traces: Input<Traces>,
    /// The tick of the observer's clock, which starts at a trace's first cell.
    #[schemars(range(min = 0.000_001, max = 60_000))]
    resolution_ms: f64,
}

impl Stage for Coarsen {
    const KIND: &str = "traffic.coarsen";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?.require(&[TraceNeed::Times])?;
        let tick_ns = ms_to_ns(self.resolution_ms);
        Traces::write_with_layout(job, traces.samples.layout(), traces.samples.len(), |row| {
            let mut trace = traces.trace(row);
            for cell in &mut trace.cells {
                cell.time_ns -= cell.time_ns % tick_ns;
            }
            // The stored totals hold the exact duration.
            trace.facts.totals = None;
            Ok(trace)
        })
    }
}
