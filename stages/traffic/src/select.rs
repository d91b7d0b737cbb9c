//! `traffic.select`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::quantile;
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
    /// First drops the traces with fewer cells, as of a page that failed to load.
    min_cells: Option<usize>,
    /// Then drops each trace whose incoming cells lie more than 1.5 interquartile ranges outside its
    /// site's quartiles, as CUMUL's authors do.
    #[serde(default)]
    drop_outliers: bool,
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
        let (mut sites, mut rows) = samples.by_site();
        let (mut short, mut odd) = (0, 0);
        let is_short = |row: &mut usize| traces.length(*row) < self.min_cells.unwrap_or(0);
        short += rows.extract_if(.., is_short).count();
        for (site, visits) in &mut sites {
            short += visits.extract_if(.., is_short).count();
            ensure!(
                !visits.is_empty(),
                "every trace of site {site} has fewer cells than `min_cells`"
            );
            if self.drop_outliers {
                let outliers = outliers(&traces, visits);
                odd += visits.extract_if(.., |row| outliers.contains(row)).count();
            }
        }
        if self.min_cells.is_some() || self.drop_outliers {
            job.note(format!(
                "of {} traces, {short} were dropped as short and {odd} as outliers",
                samples.len()
            ));
        }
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
        Traces::write(job, samples.synthetic, rows.len(), |kept| Ok(traces.trace(rows[kept])))
    }
}

impl Select {
    fn keep<T: Clone + Sync>(
        &self,
        items: &mut Vec<T>,
        count: Option<usize>,
        subject: impl Fn(&T) -> String + Sync,
    ) {
        let Some(count) = count else { return };
        if self.shuffle {
            self.random.shuffle::<Self, _>(items, subject);
        }
        items.truncate(count);
    }
}

/// Those among one site's rows.
pub fn outliers(traces: &Traces, rows: &[usize]) -> Vec<usize> {
    let incoming = |&row: &usize| (traces.length(row) - traces.outgoing(row)) as f64;
    let counts = rows.iter().map(incoming).collect_vec();
    let sorted = counts.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let [low, high] = [0.25, 0.75].map(|share| quantile(&sorted, share).unwrap_or(0.0));
    let usual = low - 1.5 * (high - low)..=high + 1.5 * (high - low);
    rows.iter()
        .zip(counts)
        .filter(|(_, count)| !usual.contains(count))
        .map(|(&row, _)| row)
        .collect()
}
