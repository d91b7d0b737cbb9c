//! `traffic.load`.

mod decimal;
mod folder;
mod wang;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use pipe_data::{Sample, Traces};
use pipe_engine::{Job, Source, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Reads a folder of Wang-style traces: a file for each page load, with a time in seconds and a
/// signed direction on each line.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// The folder. The file `3-17` is visit 17 to monitored site 3, and `42` is an unmonitored page.
    path: Source,
}

impl Stage for Load {
    const KIND: &str = "traffic.load";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let (files, others) = folder::list(&self.path.0)?;
        let [cells, headed, unsorted] = [0; 3].map(AtomicUsize::new);
        Traces::write(job, false, files.len(), |row| {
            let (name, path) = &files[row];
            let trace = wang::read(path)?;
            cells.fetch_add(trace.cells.len(), Relaxed);
            headed.fetch_add(trace.had_heading.into(), Relaxed);
            unsorted.fetch_add(trace.was_unsorted.into(), Relaxed);
            let sample = Sample::of_trace(&name.to_string(), name.class(), &trace.cells);
            Ok((sample, trace.cells))
        })?;
        job.stat("traces", files.len());
        job.stat("cells", cells.into_inner());
        if !others.is_empty() {
            job.warn(format!("not read as traces: {}", others.join(", ")));
        }
        for (count, what) in [
            (headed, "began with a title or header, which was passed over"),
            (unsorted, "had times out of order, and were sorted"),
        ] {
            if let count @ 1.. = count.into_inner() {
                job.warn(format!("{count} of {} traces {what}", files.len()));
            }
        }
        Ok(())
    }
}
