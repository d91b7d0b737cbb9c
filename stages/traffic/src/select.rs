//! `traffic.select`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Random, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// Keeps part of a set of traces. With one seed, a smaller part lies within a larger one.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// The traces to choose from.
    traces: Input<Traces>,
    /// How many monitored sites to keep. By default all.
    #[schemars(range(min = 1))]
    sites: Option<usize>,
    /// How many traces of each site to keep. By default all.
    #[schemars(range(min = 1))]
    per_site: Option<usize>,
    /// How many unmonitored pages to keep. By default all.
    unmonitored: Option<usize>,
    /// Whether to choose at random. Otherwise the lowest numbers are kept.
    #[serde_inline_default(true)]
    shuffle: bool,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Select {
    const KIND: &str = "traffic.select";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?;
        let samples = &traces.samples;
        let id = |&row: &usize| samples[row].id.clone();
        let (sites, mut rows) = samples.by_site();
        let mut sites = sites.into_iter().collect_vec();
        self.keep(&mut sites, ("sites", self.sites), "the data", |(site, _)| site.to_string())?;
        self.keep(&mut rows, ("unmonitored", self.unmonitored), "the data", id)?;
        for (site, mut visits) in sites {
            self.keep(&mut visits, ("per_site", self.per_site), &format!("site {site}"), id)?;
            rows.extend(visits);
        }
        ensure!(!rows.is_empty(), "no trace is left");
        rows.sort_unstable();
        job.stat("traces", rows.len());
        Traces::write(job, samples.synthetic, rows.len(), |kept| {
            Ok((samples[rows[kept]].clone(), traces.cells(rows[kept])))
        })
    }
}

impl Select {
    /// Keeps as many of `owner`'s items as the parameter asks for.
    fn keep<T>(
        &self,
        items: &mut Vec<T>,
        (param, count): (&str, Option<usize>),
        owner: &str,
        subject: impl Fn(&T) -> String,
    ) -> Result<()> {
        let Some(count) = count else { return Ok(()) };
        let had = items.len();
        ensure!(count <= had, "`{param}` is {count}, but {owner} has only {had}");
        if self.shuffle {
            self.random.shuffle::<Self, _>(items, subject);
        }
        items.truncate(count);
        Ok(())
    }
}
