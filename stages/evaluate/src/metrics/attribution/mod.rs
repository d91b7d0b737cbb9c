//! `metrics.attribution`.

mod exposure;
mod summary;

use anyhow::{Result, ensure};
use pipe_data::{Metrics, Predictions};
use pipe_engine::{Input, Invalid, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::part::MeasuredPart;
use exposure::Exposure;

/// Measures how many of each user's queries an attack finds, and how many other queries it takes
/// for that user's. It also gives the detail tables `users`, with the most exposed first, and
/// `bands`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Attribution {
    /// The attack's predictions. Given several on one split, each user gets the one with the
    /// highest true positive rate, as in Table 3 of Peddinti and Saxena.
    predictions: Vec<Input<Predictions>>,
    #[serde(flatten)]
    part: MeasuredPart,
}

impl Stage for Attribution {
    const KIND: &str = "metrics.attribution";
    type Output = Metrics;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.predictions.is_empty(), "predictions", "`predictions` needs an edge")
    }

    fn properties(&self) -> StageProperties {
        self.part.properties::<Self>()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut findings = Metrics::new(false);
        let mut users = Vec::new();
        for (learner, input) in self.predictions.iter().enumerate() {
            let predictions = self.part.open(input, job)?;
            predictions.samples.ensure_one_label()?;
            let exposures = Exposure::of_each_user(&predictions, learner);
            findings.synthetic |= predictions.samples.synthetic;
            findings.absorb(predictions.findings, ("choice", learner));
            if learner == 0 {
                users = exposures;
            } else {
                keep_best(&mut users, exposures)?;
            }
        }
        if self.predictions.len() > 1 {
            job.warn(format!(
                "each user's learner was chosen on the {} rows, which flatters the attack",
                self.part.role().name()
            ));
        }
        let untested = users.extract_if(.., |user| user.counts.queries == 0).count();
        if untested > 0 {
            job.note(format!("{untested} users have no query to test, and count in no rate"));
        }
        let unknown = users.extract_if(.., |user| !user.has_history).count();
        if unknown > 0 {
            job.note(format!(
                "{unknown} users have no history to learn from, and count in no rate"
            ));
        }
        ensure!(!users.is_empty(), "no user of interest has both a history and a query to test");
        let mut metrics = findings.clone();
        summary::add(&users, &mut metrics);
        self.part.write(metrics, &findings, job)
    }
}

/// Replaces each user's exposure in `best` by that under another learner, if that learner finds
/// more of the user's queries, or as many with fewer mistakes.
fn keep_best(best: &mut [Exposure], candidates: Vec<Exposure>) -> Result<()> {
    let is_one_split = best.len() == candidates.len()
        && best.iter().zip(&candidates).all(|(a, b)| a.is_on_same_rows_as(b));
    ensure!(is_one_split, "the models of `predictions` were not all tested on one split");
    for (best, candidate) in best.iter_mut().zip(candidates) {
        let (old, new) = (best.counts, candidate.counts);
        if new.found > old.found || new.found == old.found && new.mistaken < old.mistaken {
            *best = candidate;
        }
    }
    Ok(())
}
