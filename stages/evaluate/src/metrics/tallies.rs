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
use pipe_data::{Metric, PredictionRow, Predictions, REAL, Share, Uncertainty};
use pipe_engine::Job;
use rustc_hash::FxBuildHasher;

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

/// Some counts `C` for each independent group of test rows.
pub struct Tallies<C> {
    groups: Vec<C>,
    /// Whether every row is independent of the others, so that the rows are binomial trials.
    are_independent: bool,
}

/// What the rows of one group have in common.
#[derive(PartialEq, Eq, Hash)]
enum Group<'a> {
    /// The rows are known to be independent, so one tally can count them all.
    Everything,
    /// The rows were made from the loaded trace with this id.
    Trace(&'a str),
    /// The rows are queries of the user with this name.
    User(Option<&'a str>),
    /// The rows are of one problem. Under an obfuscator that leaves the sender known, each user has
    /// a problem.
    Problem(u32),
}

impl<C: Default> Tallies<C> {
    /// Calls `count` to add each [scored](Predictions::scored) row to the counts of its group.
    pub fn of(predictions: &Predictions, mut count: impl FnMut(&mut C, &PredictionRow)) -> Self {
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
                None if may_repeat_traces => {
                    Group::Trace(samples.sources(row.row as usize).next().unwrap_or_default())
                }
                None => Group::Everything,
            };
            count(groups.entry(group).or_default(), &row);
            row_count += 1;
        }
        let are_independent =
            subject.is_none() && (!may_repeat_traces || groups.len() == row_count);
        Self { groups: groups.into_values().collect(), are_independent }
    }

    /// The rate over all groups, where `ratio` picks the rate's two counts out of a group's.
    pub fn rate(&self, name: &str, label: &str, ratio: impl Fn(&C) -> Ratio) -> Metric {
        let ratios = Vec::from_iter(self.groups.iter().map(ratio));
        let hits = ratios.iter().map(|ratio| ratio.hits).sum();
        let total = ratios.iter().map(|ratio| ratio.total).sum();
        let rate = Metric::rate(name, label, hits, total);
        if self.are_independent {
            return rate;
        }
        rate.with_uncertainty(Uncertainty::over_groups(ratios.into_iter().map(Ratio::share), total))
    }
}

/// Fails unless some test row can be scored against one true class, and notes how many cannot.
pub fn ensure_scorable(predictions: &Predictions, job: &Job) -> Result<()> {
    predictions.samples.ensure_one_label()?;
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
