//! Counts of test rows, kept apart by whatever makes the rows depend on each other.
//!
//! One user's queries are alike, and so are the sub-traces of one load. A trace that several
//! problems test is the same trace each time. A confidence interval that took such rows as
//! independent would be far too narrow, so the counts are kept for each group of dependent rows.
//!
//! A *sub-trace* is what one path carries of a load that was sent over several. A *problem* is the
//! rows of one model, such as a fold.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use pipe_data::{Metric, PredictionRow, Predictions, REAL, Samples, Share, Uncertainty};
use pipe_engine::Job;
use rustc_hash::FxBuildHasher;

use super::shared_sources::{self, SourcedShare};

/// The two counts of which a rate is the ratio.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub hits: u64,
    pub total: u64,
}

impl Ratio {
    /// The rate, which is NaN if the total is 0.
    pub fn value(self) -> f64 {
        self.hits as f64 / self.total as f64
    }

    /// The counts as one group's share of a pooled rate.
    pub fn share(self) -> Share {
        Share { hits: self.hits as f64, total: self.total as f64 }
    }
}

/// Some counts `C` for each group of test rows.
pub struct Tallies<'a, C> {
    groups: IndexMap<Group<'a>, C, FxBuildHasher>,
    /// Whether every row is one trial and independent of the others, so that a rate is binomial.
    are_independent: bool,
}

/// What the rows of one group have in common. Groups are independent unless one is a merge.
#[derive(PartialEq, Eq, Hash)]
enum Group<'a> {
    /// The rows are known to be independent, so one tally can count them all.
    Everything,
    /// The rows were made from the loaded trace with this id.
    Trace(&'a str),
    /// The rows were merged from the loaded traces with these ids.
    Merge(Vec<&'a str>),
    /// The rows are queries of the user with this name.
    User(Option<&'a str>),
    /// The rows are of one problem. Under an obfuscator that leaves the sender known, each user has
    /// a problem.
    Problem(u32),
}

impl<'a> Group<'a> {
    fn of_trace(samples: &'a Samples, row: usize) -> Self {
        if samples.is_merged(row) {
            Self::Merge(samples.sources(row).collect())
        } else {
            Self::Trace(samples.sources(row).next().unwrap_or_default())
        }
    }

    /// The ids of the loaded traces that the group's rows were made from.
    fn sources(&self) -> &[&'a str] {
        match self {
            Self::Trace(source) => std::slice::from_ref(source),
            Self::Merge(sources) => sources,
            Self::Everything | Self::User(_) | Self::Problem(_) => &[],
        }
    }
}

impl<'a, C: Default> Tallies<'a, C> {
    /// Calls `count` to add each [scored](Predictions::scored) row to the counts of its group.
    pub fn of(predictions: &'a Predictions, mut count: impl FnMut(&mut C, &PredictionRow)) -> Self {
        let Predictions { samples, info, .. } = predictions;
        let subject = info.subjects.first();
        let may_repeat_traces =
            samples.is_derived() || predictions.measured().any(|row| row.problem > 0);
        let mut groups = IndexMap::<_, C, FxBuildHasher>::default();
        let mut row_count = 0;
        for row in predictions.scored() {
            let group = match subject {
                Some(user) if user.class.as_deref() == Some(REAL) => Group::Problem(row.problem),
                Some(_) => Group::User(row.sample.class.as_deref()),
                None if may_repeat_traces => Group::of_trace(samples, row.row as usize),
                None => Group::Everything,
            };
            count(groups.entry(group).or_default(), &row);
            row_count += 1;
        }
        let are_independent = subject.is_none()
            && (!may_repeat_traces || groups.len() == row_count)
            && !has_merges(&groups);
        Self { groups, are_independent }
    }

    /// Starts tallies of traces each of which is several trials, as the guesses at its tabs are.
    /// [`Self::counts_of_trace`] gives the counts to add to.
    pub fn by_trace() -> Self {
        Self { groups: IndexMap::default(), are_independent: false }
    }

    /// The counts of the group that this `row` of `samples` is in.
    pub fn counts_of_trace(&mut self, samples: &'a Samples, row: usize) -> &mut C {
        self.groups.entry(Group::of_trace(samples, row)).or_default()
    }

    /// The rate over all groups, where `ratio` picks the rate's two counts out of a group's.
    pub fn rate(&self, name: &str, label: &str, ratio: impl Fn(&C) -> Ratio) -> Metric {
        let ratios = Vec::from_iter(self.groups.values().map(ratio));
        let hits = ratios.iter().map(|ratio| ratio.hits).sum();
        let total = ratios.iter().map(|ratio| ratio.total).sum();
        let rate = Metric::rate(name, label, hits, total);
        if self.are_independent {
            return rate;
        }
        rate.with_uncertainty(self.uncertainty(ratios.into_iter().map(Ratio::share), total))
    }

    /// The mean of a score from 0 to 1 that each row has, in tallies that are [`Self::by_trace`].
    /// `share` gives the sum of a group's scores, and its number of rows.
    pub fn mean(&self, name: &str, label: &str, share: impl Fn(&C) -> Share) -> Metric {
        let shares = Vec::from_iter(self.groups.values().map(share));
        let sum: f64 = shares.iter().map(|share| share.hits).sum();
        let rows: f64 = shares.iter().map(|share| share.total).sum();
        let uncertainty = self.uncertainty(shares.into_iter(), rows as u64);
        Metric::new(name, label, sum / rows).with_uncertainty(uncertainty)
    }

    /// The uncertainty of a rate of so many `trials`, given the share of each group in turn.
    fn uncertainty(&self, shares: impl Iterator<Item = Share>, trials: u64) -> Uncertainty {
        if !has_merges(&self.groups) {
            return Uncertainty::over_groups(shares, trials);
        }
        let with_sources = |(group, share)| SourcedShare { sources: Group::sources(group), share };
        shared_sources::uncertainty(
            self.groups.keys().zip(shares).map(with_sources).collect(),
            trials,
        )
    }
}

fn has_merges<C>(groups: &IndexMap<Group, C, FxBuildHasher>) -> bool {
    groups.keys().any(|group| matches!(group, Group::Merge(_)))
}

/// Fails unless some test row can be scored against one true class, and notes how many cannot.
pub fn ensure_scorable(predictions: &Predictions, job: &Job) -> Result<()> {
    ensure!(
        !predictions.samples.has_label_sets(),
        "its samples have sets of labels; use metrics.multi-label"
    );
    let tested = predictions.measured().count();
    let scored = predictions.scored().count();
    let role = predictions.measured_role.name();
    ensure!(tested > 0, "the split has no {role} rows");
    ensure!(scored > 0, "no {role} sample is of a class that the model was trained on");
    if scored < tested {
        job.note(format!(
            "{} samples are of classes that the model never saw, and count in no rate",
            tested - scored
        ));
    }
    Ok(())
}
