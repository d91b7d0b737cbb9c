//! `traffic.part`.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use pipe_data::{Part, Problem, Split, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps the traces in one part of a split, for `traffic.join` or `predict`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PartOfSplit {
    /// The traces to choose from. They may have been defended since the split was made.
    traces: Input<Traces>,
    /// A split of those traces with one problem, such as `split.holdout` makes.
    split: Input<Split>,
    /// Which part to keep.
    part: PartName,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PartName {
    /// The training traces, with all their copies.
    Train,
    /// The validation traces.
    Validation,
    /// The test traces.
    Test,
}

impl Stage for PartOfSplit {
    const KIND: &str = "traffic.part";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?;
        let mut split = self.split.open()?;
        split.apply_to(&traces.samples, "traces")?;
        let part = match self.part {
            PartName::Train => Part::Train,
            PartName::Validation => Part::Validation,
            PartName::Test => Part::Test,
        };
        let rows = only_problem(&split)?.rows(part).iter().sorted().collect_vec();
        ensure!(!rows.is_empty(), "the split has no `{}` rows", part.name());
        job.stat("traces", rows.len());
        Traces::write_with_layout(job, traces.samples.layout(), rows.len(), |position| {
            Ok(traces.trace(*rows[position] as usize))
        })
    }
}

/// The one problem of `split`, for a stage that needs each trace to be on one side.
pub fn only_problem(split: &Split) -> Result<&Problem> {
    match &split.problems[..] {
        [problem] => Ok(problem),
        problems => bail!(
            "`split` has {} problems, so a trace is on no one side of it; use `split.holdout`",
            problems.len()
        ),
    }
}
