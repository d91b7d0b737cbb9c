//! `traffic.select`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Random, Traces};
use pipe_engine::{Input, Job, Shortage, Stage};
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
        let id = |&row: &usize| samples[row].id.to_string();
        let (sites, mut rows) = samples.by_site();
        let mut sites = sites.into_iter().collect_vec();
        let mut shortage = Shortage::default();
        shortage.limit("sites", self.sites.unwrap_or(0), sites.len(), "the data");
        shortage.limit("unmonitored", self.unmonitored.unwrap_or(0), rows.len(), "the data");
        self.keep(&mut sites, self.sites, |(site, _)| site.to_string());
        if let Some((site, visits)) = sites.iter().min_by_key(|(_, visits)| visits.len()) {
            let owner = format!("site {site}");
            shortage.limit("per_site", self.per_site.unwrap_or(0), visits.len(), &owner);
        }
        shortage.check()?;

        self.keep(&mut rows, self.unmonitored, id);
        for (_, mut visits) in sites {
            self.keep(&mut visits, self.per_site, id);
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
    fn keep<T>(&self, items: &mut Vec<T>, count: Option<usize>, subject: impl Fn(&T) -> String) {
        let Some(count) = count else { return };
        if self.shuffle {
            self.random.shuffle::<Self, _>(items, subject);
        }
        items.truncate(count);
    }
}
