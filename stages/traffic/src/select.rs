//! `traffic.select`.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Random, Traces, quantile};
use pipe_engine::{Input, Job, Shortage, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// Keeps part of a set of traces. With one seed, a smaller part lies within a larger one. The
/// copies and sub-traces of a trace count as that one trace, and are kept or dropped with its first
/// row.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// The traces to choose from.
    traces: Input<Traces>,
    /// Traces with fewer cells than this, such as those of failed loads, are dropped first.
    min_cells: Option<usize>,
    /// Whether to drop each trace whose number of incoming cells lies more than 1.5 interquartile
    /// ranges outside its site's quartiles, as CUMUL's authors do. This comes after `min_cells`.
    #[serde(default)]
    drop_outliers: bool,
    /// How many monitored sites to keep. By default all.
    #[schemars(range(min = 1))]
    sites: Option<usize>,
    /// How many sites to pass over before those that are kept. Two stages with one seed have no
    /// site in common if one passes over as many as the other keeps.
    #[serde(default)]
    #[schemars(extend("x-added" = [0]))]
    skip_sites: usize,
    /// How many traces of each site to keep. By default all.
    #[schemars(range(min = 1))]
    per_site: Option<usize>,
    /// How many unmonitored pages to keep. By default all.
    unmonitored: Option<usize>,
    /// Whether to choose at random. Otherwise the lowest-numbered sites and visits are kept.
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
        samples.ensure_one_label()?;
        let first_rows = samples.first_rows_by_source();
        let (mut sites, mut unmonitored) = samples.by_site();
        for rows in sites.values_mut().chain([&mut unmonitored]) {
            rows.retain(|&row| first_rows[row] == row);
        }
        let mut sites = sites.into_iter().map(|(name, rows)| Site { name, rows }).collect_vec();
        self.drop_bad_traces(&traces, &mut sites, &mut unmonitored, job)?;

        let mut shortage = Shortage::default();
        let mut site_owner = "the data".to_owned();
        if self.skip_sites > 0 {
            ensure!(
                self.skip_sites < sites.len(),
                "`skip_sites` is {}, and the data has only {} sites",
                self.skip_sites,
                sites.len()
            );
            if self.shuffle {
                self.random.shuffle::<Self, _>(&mut sites, |site| site.name.to_string());
            }
            sites.drain(..self.skip_sites);
            site_owner += " after `skip_sites`";
        }
        shortage.limit("sites", self.sites.unwrap_or(0), sites.len(), &site_owner);
        shortage.limit("unmonitored", self.unmonitored.unwrap_or(0), unmonitored.len(), "the data");
        self.keep(&mut sites, self.sites, |site| site.name.to_string());
        if let Some(smallest) = sites.iter().min_by_key(|site| site.rows.len()) {
            let owner = format!("site {}", smallest.name);
            shortage.limit("per_site", self.per_site.unwrap_or(0), smallest.rows.len(), &owner);
        }
        shortage.check()?;

        let id = |&row: &usize| samples[row].id.to_string();
        self.keep(&mut unmonitored, self.unmonitored, id);
        let mut chosen = HashSet::<usize>::from_iter(unmonitored);
        for mut site in sites {
            self.keep(&mut site.rows, self.per_site, id);
            chosen.extend(site.rows);
        }
        ensure!(!chosen.is_empty(), "no trace is left");
        job.stat("traces", chosen.len());
        let rows =
            first_rows.iter().positions(|first_row| chosen.contains(first_row)).collect_vec();
        Traces::write_with_layout(job, samples.layout(), rows.len(), |position| {
            Ok(traces.trace(rows[position]))
        })
    }
}

/// A monitored site, and those of its rows that are still to be chosen from.
#[derive(Clone)]
struct Site<'a> {
    name: &'a str,
    rows: Vec<usize>,
}

impl Select {
    /// Drops the short traces and then the outliers, as far as the parameters ask for that.
    fn drop_bad_traces(
        &self,
        traces: &Traces,
        sites: &mut [Site],
        unmonitored: &mut Vec<usize>,
        job: &Job,
    ) -> Result<()> {
        let total = unmonitored.len() + sites.iter().map(|site| site.rows.len()).sum::<usize>();
        let is_short = |row: &mut usize| traces.length(*row) < self.min_cells.unwrap_or(0);
        let mut short_count = unmonitored.extract_if(.., is_short).count();
        let mut outlier_count = 0;
        for Site { name, rows } in sites {
            short_count += rows.extract_if(.., is_short).count();
            ensure!(
                !rows.is_empty(),
                "every trace of site {name} has fewer cells than `min_cells`"
            );
            if self.drop_outliers {
                let outliers = outliers(traces, rows);
                outlier_count += rows.extract_if(.., |row| outliers.contains(row)).count();
            }
        }
        if self.min_cells.is_some() || self.drop_outliers {
            job.note(format!(
                "of {total} traces, {short_count} were dropped as short and {outlier_count} as \
                 outliers"
            ));
        }
        Ok(())
    }

    /// Keeps `count` of `items`, or all if no count is given. `name` gives what seeds each item's
    /// draw, so that an item's rank does not depend on the others.
    fn keep<T: Clone + Sync>(
        &self,
        items: &mut Vec<T>,
        count: Option<usize>,
        name: impl Fn(&T) -> String + Sync,
    ) {
        let Some(count) = count else { return };
        if self.shuffle {
            self.random.shuffle::<Self, _>(items, name);
        }
        items.truncate(count);
    }
}

/// The rows of one site whose number of incoming cells lies more than 1.5 interquartile ranges
/// outside the site's quartiles.
pub fn outliers(traces: &Traces, rows: &[usize]) -> Vec<usize> {
    let incoming = |row: usize| (traces.length(row) - traces.outgoing(row)) as f64;
    let counts = rows.iter().map(|&row| incoming(row)).collect_vec();
    let sorted = counts.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let lower_quartile = quantile(&sorted, 0.25).unwrap_or(0.0);
    let upper_quartile = quantile(&sorted, 0.75).unwrap_or(0.0);
    let margin = 1.5 * (upper_quartile - lower_quartile);
    let usual = lower_quartile - margin..=upper_quartile + margin;
    let unusual = counts.iter().positions(|count| !usual.contains(count));
    unusual.map(|position| rows[position]).collect()
}
