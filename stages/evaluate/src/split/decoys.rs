//! `split.decoys`.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::{Problem, Queries, REAL, Split, Subject};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::time::{Periods, subject};

/// One problem for each user of an obfuscator: learn from the user's history and the attacker's own
/// run of it, and tell the user's later queries from the decoys among them. Where the obfuscator hides the
/// sender too, there is one problem: to find each real query and its user.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decoys {
    /// A log from an `obfuscate.*` stage.
    data: Input<Queries>,
    /// Whose history the attacker has.
    #[serde_inline_default(History::Own)]
    history: History,
    /// The days before the obfuscator starts that are left out of the history.
    #[serde(default)]
    #[schemars(range(min = 0, max = 36_500))]
    gap_days: f64,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum History {
    /// The user's own.
    Own,
    /// That of the next user in the log.
    Another,
}

impl Stage for Decoys {
    const KIND: &str = "split.decoys";
    type Output = Split;

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.data.open()?;
        let start = queries.log.obfuscated_from.context("`data` has no decoys")?;
        let (periods, users) = (Periods::from(start, self.gap_days), queries.rows.len() - 1);
        let parts = queries.log.joined.map(|own| own.parts);
        if queries.log.joined.is_some_and(|own| own.hides_sender) {
            ensure!(
                self.history == History::Own,
                "where the sender is hidden, all histories are known"
            );
            let mut problem = Problem::default();
            for [history, tested] in (0..users).map(|user| periods.of(&queries, user)) {
                problem.train.extend(history);
                problem.test.extend(tested);
            }
            let subjects = (0..users).filter_map(|user| subject(&queries, user, 0)).collect();
            let problems = vec![problem];
            return super::write(
                job,
                Split { samples: queries.samples, problems, subjects, parts },
            );
        }
        ensure!(users > 1 || self.history == History::Own, "there is no other user's history");
        let problems = (0..users).map(|user| {
            let known = if self.history == History::Own { user } else { (user + 1) % users };
            let ([history, _], [_, tested]) =
                (periods.of(&queries, known), periods.of(&queries, user));
            ensure!(
                !history.is_empty(),
                "user {} has no history; give queries.select `active_around`",
                queries.log.users[known].name
            );
            let train = history.chain(queries.rows[users].clone().map(|row| row as u32));
            Ok(Problem { train: train.collect(), validation: Vec::new(), test: tested.collect() })
        });
        let problems = problems.try_collect()?;
        let subjects = (0..users).filter_map(|user| subject(&queries, user, user));
        let subjects = subjects.map(|own| Subject { class: Some(REAL.into()), ..own }).collect();
        super::write(job, Split { samples: queries.samples, problems, subjects, parts })
    }
}
