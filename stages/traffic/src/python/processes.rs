//! How the traces of a stage are shared out among Python's processes.

use std::ops::Range;

use anyhow::{Context, Result};
use pipe_data::Sample;
use pipe_engine::python::{ChannelPool, PythonCall};
use pipe_engine::{FailedSample, Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// A process is started for every so many traces, up to one for each thread.
const TRACES_PER_PROCESS: usize = 64;

/// The parameter that says whether traces are worked on in parallel.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Processes {
    /// Whether a process on each core works on the traces. Otherwise one process takes them in
    /// order, for a function that carries state from one trace to the next, or uses a GPU.
    #[serde_inline_default(true)]
    parallel: bool,
}

/// The order in which a stage is to take its rows.
pub struct RowOrder<'a> {
    job: &'a Job<'a>,
    /// The rows to take one after another, unless all are taken in parallel.
    sequence: Option<Range<usize>>,
}

impl Processes {
    /// Starts Python for a stage with `count` rows, and has `work` use it. `sample_of` gives a
    /// row's sample, by whose name `pipe debug` chooses one row.
    pub fn run(
        &self,
        call: &PythonCall,
        job: &Job,
        count: usize,
        sample_of: impl Fn(usize) -> Sample,
        work: impl FnOnce(&ChannelPool, &RowOrder) -> Result<()>,
    ) -> Result<()> {
        let mut sequence = (!self.parallel || job.debugging().is_some()).then_some(0..count);
        if let Some(name) = job.debugging().and_then(|debugging| debugging.sample.as_deref()) {
            let row = (0..count).find(|&row| sample_of(row).name() == name);
            let row = row.with_context(|| format!("there is no trace {name}"))?;
            sequence = Some(row..row + 1);
        }
        let processes = match sequence {
            Some(_) => 1,
            None => rayon::current_num_threads().min(count.div_ceil(TRACES_PER_PROCESS)),
        };
        let order = RowOrder { job, sequence };
        let is_parallel = self.parallel;
        let configure = |command: &mut _| {
            if is_parallel {
                pipe_engine::python::use_one_thread(command);
            }
        };
        call.run(job, processes, configure, |channels| work(&ChannelPool::new(channels), &order))
    }
}

impl RowOrder<'_> {
    /// The rows to take one after another, or `None` if all are to be taken in parallel.
    pub fn rows(&self) -> Option<impl Iterator<Item = usize>> {
        let sequence = self.sequence.clone()?;
        let end = sequence.end;
        Some(sequence.inspect(move |&row| self.job.progress(row, end)))
    }

    /// The row that is taken first.
    pub fn first_row(&self) -> usize {
        self.sequence.as_ref().map_or(0, |sequence| sequence.start)
    }

    /// Calls the user's function twice on one trace, and warns if the results differ. Its results
    /// then depend on which process had which traces before, and no run can be repeated.
    pub fn warn_unless_repeatable<T: PartialEq>(&self, call: impl Fn() -> Result<T>) -> Result<()> {
        if call()? != call()? {
            self.job.warn(
                "the function gave two results for one trace, so this run cannot be repeated. If \
                 it draws random numbers, use its `rng`; if it keeps state, set `parallel = false`"
                    .to_owned(),
            );
        }
        Ok(())
    }
}

/// Blames an error on a trace.
pub fn failed_trace(sample: &Sample) -> FailedSample {
    FailedSample { noun: "trace", name: sample.name().to_owned() }
}
