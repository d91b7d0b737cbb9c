//! `traffic.join`.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use pipe_data::{Part, SampleLayout, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Puts several sets of traces into one, and marks each trace with its part for `split.given`. So
/// an attack can train on two crawls and be tested on a third. Sites match by name.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Join {
    /// The traces to train on.
    train: Vec<Input<Traces>>,
    /// The traces to validate on.
    #[serde(default)]
    validation: Vec<Input<Traces>>,
    /// The traces to test on.
    test: Vec<Input<Traces>>,
}

impl Stage for Join {
    const KIND: &str = "traffic.join";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.train.is_empty(), "train", "`train` needs an edge")?;
        Invalid::unless(!self.test.is_empty(), "test", "`test` needs an edge")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut sets = Vec::new();
        for (part, inputs) in Part::ALL.into_iter().zip([&self.train, &self.validation, &self.test])
        {
            for input in inputs {
                sets.push(Set { part, traces: input.open()? });
            }
        }
        let layout = common_layout(&sets)?;
        ensure_each_load_is_in_one_set(&sets)?;
        let mut rows = Vec::new();
        for set in &sets {
            rows.extend((0..set.traces.samples.len()).map(|row| (set, row)));
        }
        job.stat("traces", rows.len());
        Traces::write_with_layout(job, layout, rows.len(), |position| {
            let (set, row) = rows[position];
            let mut trace = set.traces.trace(row);
            trace.facts.part = Some(set.part);
            Ok(trace)
        })
    }
}

/// One of the sets that are joined.
struct Set {
    part: Part,
    traces: Traces,
}

/// The layout that holds the rows of all `sets`. Fails if they differ in a way that an attack would
/// take for a difference between sites, or could not read at all.
fn common_layout(sets: &[Set]) -> Result<SampleLayout> {
    let all_traces = || sets.iter().map(|set| &set.traces);
    let has_sizes = |traces: &Traces| (0..traces.samples.len()).any(|row| traces.has_sizes(row));
    let differences = [
        ("times", all_traces().map(|traces| traces.facts(0).untimed).all_equal()),
        ("sizes", all_traces().map(has_sizes).all_equal()),
        ("sets of labels", all_traces().map(|traces| traces.samples.has_label_sets()).all_equal()),
    ];
    for (property, are_alike) in differences {
        ensure!(are_alike, "some of the traces have {property}, and the others have none");
    }
    let layouts = || all_traces().map(|traces| traces.samples.layout());
    Ok(SampleLayout {
        synthetic: layouts().any(|layout| layout.synthetic),
        is_derived: layouts().any(|layout| layout.is_derived),
        has_label_sets: layouts().any(|layout| layout.has_label_sets),
    })
}

fn ensure_each_load_is_in_one_set(sets: &[Set]) -> Result<()> {
    let mut set_of_source = HashMap::new();
    for (position, Set { part, traces }) in sets.iter().enumerate() {
        for source in (0..traces.samples.len()).flat_map(|row| traces.samples.sources(row)) {
            let first = *set_of_source.entry(source).or_insert(position);
            if first != position {
                bail!(
                    "the page load {source} is given twice, in `{}` and in `{}`",
                    sets[first].part.name(),
                    part.name()
                );
            }
        }
    }
    Ok(())
}
