//! The periods into which every split of a query log divides a user's queries.
//!
//! A user's *history* is the earlier queries, which the attacker knows and trains on. A *user of
//! interest* is one whose privacy is measured, and a *subject* is such a user in one problem.

use std::ops::Range;

use anyhow::{Result, ensure};
use pipe_data::{Problem, Queries, Subject, Timestamp};
use pipe_engine::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fractions::fraction_of;
use super::labelled::ensure_no_decoys;

/// Which queries are a user's known history, and which are tested.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Periods {
    /// The queries from this date on are tested.
    test_from: Option<Timestamp>,
    /// Instead of `test_from`, this last fraction of each user's queries is tested.
    #[schemars(range(min = 0, max = 1))]
    test: Option<f64>,
    /// The queries from this date on are left out, as when settings are chosen on an earlier month.
    test_until: Option<Timestamp>,
    /// The number of days before the test period that are left out of the history.
    #[serde(default)]
    #[schemars(range(min = 0, max = 36_500))]
    gap_days: f64,
    /// How many days the history lasts. By default it begins with the log, and so shrinks as the
    /// gap grows.
    #[schemars(range(min = 0, max = 36_500), extend("x-added" = [null]))]
    history_days: Option<f64>,
    /// The number of days at the end of the history that are validation rows.
    #[serde(default)]
    #[schemars(range(min = 0, max = 36_500), extend("x-added" = [0.0]))]
    validation_days: f64,
}

/// The rows of one user in each period.
pub struct UserRows {
    pub history: Range<u32>,
    /// The rows at the end of `history` that are for validation.
    pub validation: Range<u32>,
    pub test: Range<u32>,
}

impl Periods {
    /// Tests all queries from `test_from` on. The history ends `gap_days` earlier.
    pub fn testing_from(test_from: Timestamp, gap_days: f64) -> Self {
        Self {
            test_from: Some(test_from),
            test: None,
            test_until: None,
            gap_days,
            history_days: None,
            validation_days: 0.0,
        }
    }

    /// Checks the parameters against each other.
    pub fn check(&self) -> Result<(), Invalid> {
        let has_one_start = self.test_from.is_some() != self.test.is_some();
        Invalid::unless(has_one_start, "test", "give either `test_from` or `test`")?;
        let ends_after_start =
            self.test_until.is_none_or(|end| self.test_from.is_some_and(|start| start < end));
        Invalid::unless(ends_after_start, "test_until", "`test_until` needs an earlier `test_from`")
    }

    /// Divides the rows of the user at this position.
    pub fn rows_of(&self, queries: &Queries, user: usize) -> UserRows {
        let rows_between = |start, end| {
            let rows = queries.between(user, start, end);
            rows.start as u32..rows.end as u32
        };
        let test_start = self.test_start(queries, user).unwrap_or(Timestamp::LAST);
        let history_end = test_start.after_days(-self.gap_days);
        let history = rows_between(self.history_start(test_start), history_end);
        let mut validation = history.end..history.end;
        // A user with nothing to test has no end of the history to count back from.
        if self.validation_days > 0.0 && test_start < Timestamp::LAST {
            let last_days =
                rows_between(history_end.after_days(-self.validation_days), history_end);
            validation.start = last_days.start.max(history.start);
        }
        UserRows {
            history,
            validation,
            test: rows_between(test_start, self.test_until.unwrap_or(Timestamp::LAST)),
        }
    }

    /// When a user's test period begins, or `None` if the fraction `test` is none of the queries.
    fn test_start(&self, queries: &Queries, user: usize) -> Option<Timestamp> {
        let Some(fraction) = self.test else { return self.test_from };
        let rows = &queries.rows[user];
        let tested = fraction_of(rows.len(), fraction);
        (tested > 0).then(|| queries.time(rows.end - tested))
    }

    fn history_start(&self, test_start: Timestamp) -> Timestamp {
        match self.history_days {
            Some(days) => test_start.after_days(-self.gap_days - days),
            None => Timestamp::FIRST,
        }
    }

    /// Fails if the log begins so late that the history would be shorter than was asked for. The
    /// first query may come a tenth of the history late, since a few users may not search each day.
    fn ensure_history_fits(&self, queries: &Queries) -> Result<()> {
        let Some((test_start, days)) = self.test_from.zip(self.history_days) else { return Ok(()) };
        let users = queries.rows.iter().filter(|rows| !rows.is_empty());
        let log_start = users.map(|rows| queries.time(rows.start)).min().unwrap_or(Timestamp::LAST);
        let history_start = self.history_start(test_start);
        ensure!(
            log_start <= history_start.after_days(days / 10.0),
            "`history_days` and `gap_days` reach back to {}, but the log begins on {}",
            history_start.civil().date(),
            log_start.civil().date()
        );
        Ok(())
    }

    /// The problem that trains on the histories of `users`, and tests on their test periods.
    pub fn unchecked_problem(
        &self,
        queries: &Queries,
        users: impl Iterator<Item = usize>,
    ) -> Problem {
        let mut problem = Problem::default();
        for user in users {
            let UserRows { history, validation, test } = self.rows_of(queries, user);
            problem.train.extend(history.start..validation.start);
            problem.validation.extend(validation);
            problem.test.extend(test);
        }
        problem
    }

    /// Like [`Self::unchecked_problem`], but fails if the log has decoys or cannot fill the
    /// periods.
    pub fn problem(
        &self,
        queries: &Queries,
        users: impl Iterator<Item = usize>,
    ) -> Result<Problem> {
        ensure_no_decoys(queries)?;
        self.ensure_history_fits(queries)?;
        let problem = self.unchecked_problem(queries, users);
        ensure!(!problem.train.is_empty(), "no query comes before the test period");
        ensure!(!problem.test.is_empty(), "no query falls in the test period");
        Ok(problem)
    }
}

/// The user at this position as a subject of `problem`, or `None` if the user is not of interest.
pub fn subject(queries: &Queries, user: usize, problem: usize) -> Option<Subject> {
    let user = &queries.log.users[user];
    Some(Subject {
        problem: problem as u32,
        user: user.name.clone(),
        class: Some(user.name.clone()),
        cohort: user.cohort.clone()?,
    })
}
