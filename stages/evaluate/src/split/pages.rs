//! What a split of traces deals out: each subpage with all its visits, and each other trace alone.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::izip;
use pipe_data::{Problem, Samples, Split, Traces};
use pipe_engine::Job;
use rustc_hash::FxHashMap;

pub struct Pages {
    pub samples: Samples,
    /// For each row, the first row of its subpage, which stands for the others.
    leaders: Vec<usize>,
}

impl Pages {
    pub fn new(traces: Traces) -> Self {
        let mut firsts = FxHashMap::default();
        let leaders =
            izip!(0.., traces.samples.iter(), traces.pages()).map(|(row, sample, page)| {
                page.map_or(row, |page| *firsts.entry((&sample.class, page)).or_insert(row))
            });
        let leaders = leaders.collect();
        Self { leaders, samples: traces.samples }
    }

    pub fn has_subpages(&self) -> bool {
        self.leaders.iter().enumerate().any(|(row, &leader)| row != leader)
    }

    /// The leaders of each monitored site, and then those of the unmonitored pages.
    pub fn by_site(&self) -> (IndexMap<&str, Vec<usize>>, Vec<usize>) {
        let (mut sites, mut pages) = self.samples.by_site();
        for rows in sites.values_mut().chain([&mut pages]) {
            rows.retain(|&row| self.leaders[row] == row);
        }
        (sites, pages)
    }

    /// Writes problems over leaders, with each leader's followers beside it.
    pub fn write(self, job: &Job, mut problems: Vec<Problem>) -> Result<()> {
        if self.has_subpages() {
            job.note("each subpage's visits are kept together, so sizes count subpages".to_owned());
            let mut visits = vec![Vec::new(); self.leaders.len()];
            (0..).zip(&self.leaders).for_each(|(row, &leader)| visits[leader].push(row));
            for Problem { train, validation, test } in &mut problems {
                for rows in [train, validation, test] {
                    *rows =
                        rows.iter().flat_map(|&leader| visits[leader as usize].clone()).collect();
                }
            }
        }
        write(job, self.samples, problems)
    }
}

/// Writes a split of traces, and warns of copies on both its sides.
pub fn write(job: &Job, samples: Samples, problems: Vec<Problem>) -> Result<()> {
    let mut firsts = FxHashMap::with_capacity_and_hasher(samples.len(), Default::default());
    let twins =
        samples.iter().enumerate().map(|(row, own)| *firsts.entry(own.content()).or_insert(row));
    let twins = Vec::from_iter(twins);
    let copies = problems.iter().map(|Problem { train, validation, test }| {
        let mut is_seen = vec![false; twins.len()];
        train.iter().chain(validation).for_each(|&row| is_seen[twins[row as usize]] = true);
        test.iter().filter(|&&row| is_seen[twins[row as usize]]).count()
    });
    if let copies @ 1.. = copies.sum::<usize>() {
        let tested: usize = problems.iter().map(|problem| problem.test.len()).sum();
        job.warn(format!("{copies} of {tested} test traces are identical to a training trace"));
    }
    super::write(job, Split::new(samples, problems))
}
