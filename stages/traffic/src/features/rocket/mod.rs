//! `features.rocket`.
//!
//! A trace is seen in several [views], each a few channels over time or over its cells.
//! Random [kernels] slide over each view, and a feature counts the positions in one
//! segment of the view where a kernel's output passes a level.
//!
//! Views and kernels compute in whole numbers, so the features are the same on every CPU. The
//! lanes of a vector hold different traces. Every load is then aligned whatever a kernel's
//! dilation, and each lane's count is a finished feature.

mod batch;
mod kernels;
mod views;

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Features, PUBLISHED_LENGTH, Random, Shape, TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use batch::{BATCH_TRACES, ViewBatch};
use kernels::{KERNELS_PER_VIEW, Kernels};
use views::{Cells, DIRECTIONS_VIEW, TIMED_VIEWS, View};

/// Applies random convolutions to several views of a trace, in the manner of MiniRocket (Dempster
/// et al., 2021). With `learn.ridge` this is a strong attack that trains in seconds. Traces without
/// times have one view, of their directions.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rocket {
    /// The traces to describe.
    traces: Input<Traces>,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Rocket {
    const KIND: &str = "features.rocket";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?;
        let is_timed = |row| traces.check(row, &[TraceNeed::Times]).is_ok();
        let has_times = (0..traces.samples.len()).any(is_timed);
        let mut needs = vec![TraceNeed::Cells(PUBLISHED_LENGTH)];
        needs.extend(has_times.then_some(TraceNeed::Times));
        let traces = traces.require(&needs)?;
        if !has_times {
            job.note("the traces have no times, so only their directions are described".into());
        }

        let views = if has_times { TIMED_VIEWS } else { &[DIRECTIONS_VIEW] };
        let transform = Transform::draw(views, &self.random);
        let shape = Shape::Columns { columns: transform.column_names() };
        Features::write_bytes(job, &traces.samples, shape, |rows: Range<usize>| {
            let cells_of = |row| {
                let (times_ns, signs) = traces.observed(row);
                Cells { times_ns, signs }
            };
            transform.describe(&rows.map(cells_of).collect_vec())
        })
    }
}

/// Some views, each with the kernels that were drawn for it.
struct Transform {
    views: &'static [View],
    kernels: Vec<Kernels>,
}

impl Transform {
    fn draw(views: &'static [View], random: &Random) -> Self {
        let draw = |view: &View| Kernels::draw(view, &mut random.rng::<Rocket>(view.name));
        Self { views, kernels: views.iter().map(draw).collect() }
    }

    /// Names each feature by its view, its kernel and its segment, as in `fine_17_2`.
    fn column_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for view in self.views {
            for kernel in 0..KERNELS_PER_VIEW {
                for segment in 0..view.segments().len() {
                    names.push(format!("{}_{kernel}_{segment}", view.name));
                }
            }
        }
        names
    }

    /// The features of each of `traces`.
    fn describe(&self, traces: &[Cells]) -> Vec<Vec<u8>> {
        let width = self.views.iter().map(|view| KERNELS_PER_VIEW * view.segments().len()).sum();
        let mut rows = traces.iter().map(|_| Vec::with_capacity(width)).collect_vec();
        let mut batch = ViewBatch::default();
        for (traces, rows) in traces.chunks(BATCH_TRACES).zip(rows.chunks_mut(BATCH_TRACES)) {
            for (view, kernels) in self.views.iter().zip(&self.kernels) {
                batch.fill(view, traces);
                let features = kernels.apply(view, &batch);
                for (lane, row) in rows.iter_mut().enumerate() {
                    row.extend(features.iter().map(|feature| feature[lane]));
                }
            }
        }
        rows
    }
}
