//! `split.decoys`.

use anyhow::{Context, Result, ensure};
use pipe_data::{Problem, Queries, REAL, Split, Subject};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::output::write_split;
use super::periods::{Periods, subject};

/// Makes one problem for each user of an obfuscator: to learn from the user's history and from the
/// attacker's own run of the obfuscator, and to tell the user's later queries from the decoys among
/// them. If the obfuscator hides the sender too, there is one problem: to find each real query and
/// its user.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decoys {
    /// The log to split, which comes from an `obfuscate.*` stage.
    data: Input<Queries>,
    /// Whose history the attacker has.
    #[serde_inline_default(History::Own)]
    history: History,
    /// The number of days before the obfuscator starts that are left out of the history.
    #[serde(default)]
    #[schemars(range(min = 0, max = 36_500))]
    gap_days: f64,
    /// The number of days from the obfuscator's start whose queries and decoys are validation rows,
    /// and not tested. A search of the obfuscator's settings chooses on them.
    #[serde(default)]
    #[schemars(range(min = 0, max = 36_500), extend("x-added" = [0.0]))]
    validation_days: f64,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum History {
    /// The attacker has the user's own history.
    Own,
    /// The attacker has the history of the next user in the log.
    Another,
}

impl Stage for Decoys {
    const KIND: &str = "split.decoys";
    type Output = Split;

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.data.open()?;
        let start = queries.log.obfuscated_from.context("`data` has no decoys")?;
        let periods = Periods::testing_from(start, self.gap_days);
        // The log's last user is the attacker's own run of the obfuscator.
        let users = 0..queries.rows.len() - 1;
        let (mut problems, mut subjects) = (Vec::new(), Vec::new());
        if queries.log.joined.is_some_and(|joined| joined.hides_sender) {
            ensure!(
                self.history == History::Own,
                "where the sender is hidden, all histories are known"
            );
            problems.push(periods.unchecked_problem(&queries, users.clone()));
            subjects.extend(users.filter_map(|user| subject(&queries, user, 0)));
        } else {
            for user in users {
                problems.push(self.problem_of_user(&queries, &periods, user)?);
                if let Some(subject) = subject(&queries, user, user) {
                    subjects.push(Subject { class: Some(REAL.into()), ..subject });
                }
            }
        }
        if self.validation_days > 0.0 {
            let test_start = start.after_days(self.validation_days);
            for problem in &mut problems {
                // The parts of a joined query have one time, and so stay together.
                let is_early = |row: &mut u32| queries.time(*row as usize) < test_start;
                problem.validation = problem.test.extract_if(.., is_early).collect();
            }
            let has_test_rows = problems.iter().any(|problem| !problem.test.is_empty());
            ensure!(has_test_rows, "`validation_days` leaves no query to test");
        }
        let parts = queries.log.joined.map(|joined| joined.parts);
        write_split(job, Split { samples: queries.samples, problems, subjects, parts })
    }
}

impl Decoys {
    /// The problem of telling the real queries of the user at this position from the decoys.
    fn problem_of_user(
        &self,
        queries: &Queries,
        periods: &Periods,
        user: usize,
    ) -> Result<Problem> {
        let attacker = queries.rows.len() - 1;
        let known_user = match self.history {
            History::Own => user,
            History::Another => {
                ensure!(attacker > 1, "there is no other user's history");
                (user + 1) % attacker
            }
        };
        let history = periods.rows_of(queries, known_user).history;
        ensure!(
            !history.is_empty(),
            "user {} has no history; give queries.select `active_around`",
            queries.log.users[known_user].name
        );
        let attackers_decoys = queries.rows[attacker].clone().map(|row| row as u32);
        Ok(Problem {
            train: history.chain(attackers_decoys).collect(),
            validation: Vec::new(),
            test: periods.rows_of(queries, user).test.collect(),
        })
    }
}
