//! `obfuscate.python`.
//!
//! An attacker can install an obfuscator too, and so learn what its decoys are like. It has every
//! user's queries from before the start. So it replays those of some users through the function:
//! the first half of each as the history, and the second as the queries that are obfuscated.

mod session;

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use pipe_data::{Decoy, Name, Provenance, Queries, Query, Random, Rng, Timestamp, User};
use pipe_engine::python::{ChannelPool, PythonCall, PythonOptions, use_one_thread};
use pipe_engine::{FailedSample, Input, Invalid, Job, Stage, StageProperties};
use rand::RngExt;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::joining::{FakeSource, Joining, MAX_ATTACKER_QUERIES};
use session::{Obfuscator, Returned, Session};

/// The attacker replays no further user once it has this many decoys.
const MAX_ATTACKER_DECOYS: usize = 20_000;

/// A process is started for every so many users, up to one for each thread.
const USERS_PER_PROCESS: usize = 16;

const MIXED_RESULTS: &str = "the function must return `Decoys` for every user, or `Fakes` for all";

/// Your own obfuscator, as a Python function `obfuscate(queries, rng, **params)` of one user's
/// queries. It returns `Decoys` that are sent at their own times, or `Fakes` that are joined with
/// each query by OR.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PythonObfuscator {
    /// The log of the users' real queries.
    queries: Input<Queries>,
    /// The function, as `FILE.py:NAME` or `package.module:NAME`.
    function: String,
    /// The time at which the users of interest start to use the obfuscator. Their earlier queries
    /// stay in the log as their history.
    start: Timestamp,
    /// Whether the sender of each joined query is hidden from the search engine, as by a proxy.
    #[serde(default)]
    hide_sender: bool,
    #[serde(flatten)]
    options: PythonOptions,
    #[serde(flatten)]
    random: Random,
}

/// A session, and what the function returned for it.
struct Obfuscated {
    session: Session,
    returned: Returned,
}

impl Stage for PythonObfuscator {
    const KIND: &str = "obfuscate.python";
    type Output = Queries;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.call().validate()
    }

    fn properties(&self) -> StageProperties {
        self.call().properties(StageProperties::of::<Self>())
    }

    fn run(&self, job: &Job) -> Result<()> {
        let queries = &self.queries.open()?;
        let (users, _) = queries.log.obfuscated(self.start)?;
        let last_times = queries.rows.iter().filter_map(|rows| rows.clone().last());
        let end = last_times.map(|row| queries.time(row)).max().filter(|&end| end >= self.start);
        let end = end.context("no query comes after `start`")?;
        let processes = match job.debugging() {
            Some(_) => 1,
            None => rayon::current_num_threads().min(users.len().div_ceil(USERS_PER_PROCESS)),
        };

        self.call().run(job, processes.max(1), use_one_thread, |channels| {
            let python = ChannelPool::new(channels);
            let folder = self.queries.folder();
            let obfuscator = Obfuscator { python, queries, folder, start: self.start };
            if let Some(name) = job.debugging().and_then(|debugging| debugging.sample.as_deref()) {
                return self.debug_user(&obfuscator, name, end);
            }
            let run_user = |(position, &user)| {
                job.progress(position, users.len());
                self.obfuscate(&obfuscator, user, self.real_session(queries, user, end))
            };
            let of_users: Vec<_> = match processes {
                1 => users.iter().enumerate().map(run_user).try_collect()?,
                // Of several errors, this gives that of the first user.
                _ => Vec::from_par_iter(users.par_iter().enumerate().map(run_user))
                    .into_iter()
                    .try_collect()?,
            };
            let of_attacker = if self.hide_sender { Vec::new() } else { self.replay(&obfuscator)? };
            match of_users.first().context("the log has no user of interest")?.returned {
                Returned::Decoys(_) => self.write_decoys(queries, of_users, of_attacker, job),
                Returned::Fakes(_) => self.write_joined(queries, of_users, of_attacker, job),
            }
        })
    }
}

impl PythonObfuscator {
    fn call(&self) -> PythonCall<'_> {
        PythonCall {
            module: "_queries.obfuscator",
            key: "function",
            target: &self.function,
            arguments: &["queries", "rng"],
            options: &self.options,
        }
    }

    /// The session of a user of interest, which lasts until the `end` of the log.
    fn real_session(&self, queries: &Queries, user: usize, end: Timestamp) -> Session {
        Session {
            history: queries.between(user, Timestamp::FIRST, self.start),
            rows: queries.between(user, self.start, Timestamp::LAST),
            start: self.start,
            end,
            seed: self.random.rng::<Self>(&queries.log.users[user].name).random(),
        }
    }

    /// The session in which the attacker replays a user's history, if that has two queries.
    fn replayed_session(&self, queries: &Queries, user: usize) -> Option<Session> {
        let known = queries.between(user, Timestamp::FIRST, self.start);
        let middle = known.start.midpoint(known.end);
        let subject = format!("attacker {}", queries.log.users[user].name);
        (known.len() >= 2).then(|| Session {
            history: known.start..middle,
            rows: middle..known.end,
            start: queries.time(middle),
            end: self.start,
            seed: self.random.rng::<Self>(&subject).random(),
        })
    }

    fn obfuscate(&self, by: &Obfuscator, user: usize, session: Session) -> Result<Obfuscated> {
        let name = &by.queries.log.users[user].name;
        let culprit = FailedSample { noun: "user", name: name.to_string() };
        Ok(Obfuscated { returned: by.run(&session, &culprit).context(culprit)?, session })
    }

    /// Calls the function on the queries of the user with this `name`, as a run would.
    fn debug_user(&self, obfuscator: &Obfuscator, name: &str, end: Timestamp) -> Result<()> {
        let queries = obfuscator.queries;
        let user = queries.log.users.iter().position(|user| user.name == name);
        let user = user.with_context(|| format!("there is no user {name}"))?;
        let is_of_interest = queries.log.users[user].cohort.is_some();
        let real = is_of_interest.then(|| self.real_session(queries, user, end));
        for session in real.into_iter().chain(self.replayed_session(queries, user)) {
            self.obfuscate(obfuscator, user, session)?;
        }
        Ok(())
    }

    /// Runs the attacker's own sessions, on users in a random order, until it has enough decoys.
    fn replay(&self, obfuscator: &Obfuscator) -> Result<Vec<Obfuscated>> {
        let queries = obfuscator.queries;
        let mut users = (0..queries.log.users.len()).collect_vec();
        let subject = |&user: &usize| format!("replay {}", queries.log.users[user].name);
        self.random.shuffle::<Self, _>(&mut users, subject);

        let mut replayed = Vec::new();
        let (mut query_count, mut decoy_count) = (0, 0);
        for user in users {
            let Some(session) = self.replayed_session(queries, user) else { continue };
            let obfuscated = self.obfuscate(obfuscator, user, session)?;
            query_count += obfuscated.session.rows.len();
            decoy_count += obfuscated.returned.count();
            replayed.push(obfuscated);
            if query_count >= MAX_ATTACKER_QUERIES || decoy_count >= MAX_ATTACKER_DECOYS {
                break;
            }
        }
        ensure!(
            decoy_count > 0,
            "the attacker has no decoys to learn from: the function returned none for the queries \
             before `start`"
        );
        Ok(replayed)
    }

    fn write_decoys(
        &self,
        queries: &Queries,
        of_users: Vec<Obfuscated>,
        of_attacker: Vec<Obfuscated>,
        job: &Job,
    ) -> Result<()> {
        ensure!(!self.hide_sender, "`hide_sender` is for a function that returns `Fakes`");
        let attacker = of_users.len();
        let senders = (0..attacker).chain(std::iter::repeat(attacker));
        let mut decoys_by_user = vec![Vec::new(); attacker + 1];
        for (user, obfuscated) in senders.zip(of_users.into_iter().chain(of_attacker)) {
            let Returned::Decoys(decoys) = obfuscated.returned else { bail!(MIXED_RESULTS) };
            let decoy = Some(Decoy { burst: false, provenance: Provenance::Program });
            let as_query = |(time, text)| Query { user: user as u32, time, text, decoy };
            decoys_by_user[user].extend(decoys.into_iter().map(as_query));
        }
        queries.write_with_decoys(job, self.start, &decoys_by_user)
    }

    fn write_joined(
        &self,
        queries: &Queries,
        of_users: Vec<Obfuscated>,
        of_attacker: Vec<Obfuscated>,
        job: &Job,
    ) -> Result<()> {
        let attacker_rows = of_attacker.iter().flat_map(|one| one.session.rows.clone()).collect();
        let mut fakes_by_row = HashMap::new();
        for Obfuscated { session, returned } in of_users.into_iter().chain(of_attacker) {
            let Returned::Fakes(fakes) = returned else { bail!(MIXED_RESULTS) };
            fakes_by_row.extend(session.rows.zip(fakes));
        }
        let counts = fakes_by_row.values().map(Vec::len).minmax().into_option();
        let (fakes, most) = counts.context("no user of interest has a query after `start`")?;
        ensure!(
            fakes == most,
            "every query needs the same number of fakes, and they have from {fakes} to {most}"
        );
        ensure!(fakes > 0 || self.hide_sender, "without fakes it needs `hide_sender = true`");
        let Self { start, ref random, hide_sender: hides_sender, .. } = *self;
        let joining = Joining { start, fakes, random, hides_sender, attacker_rows };
        joining.write(queries, &ReturnedFakes(fakes_by_row), job)
    }
}

/// The fakes that the function returned, by the row of their real query. The attacker's rows come
/// before the start and the users' after it, so no row is there twice.
struct ReturnedFakes(HashMap<usize, Vec<Name>>);

impl FakeSource for ReturnedFakes {
    type Stage = PythonObfuscator;
    const PROVENANCE: Provenance = Provenance::Program;

    fn fake(&self, _: &User, row: usize, fake_index: usize, _: &mut Rng) -> Name {
        self.0[&row][fake_index].clone()
    }
}
