//! Obfuscators that join each real query with some fake ones by OR, and send them as one.
//!
//! They differ only in where the fakes come from, which is a [`FakeSource`]. In the obfuscated log,
//! each part of a joined query is a row of its own, and the parts are adjacent and in random order.

pub mod goopir;
pub mod x_search;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{
    DECOY, Decoy, Joined, Name, Provenance, Queries, Query, REAL, Random, Rng, Sample, Timestamp,
    User,
};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::seq::SliceRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// The most queries from before the start that the attacker obfuscates itself, to learn what fakes
/// look like.
pub const MAX_ATTACKER_QUERIES: usize = 5000;

/// The parameters that all joining obfuscators have.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
struct JoinOptions {
    /// The log of the users' real queries.
    queries: Input<Queries>,
    /// The time at which the users of interest start to use the obfuscator. Their earlier queries
    /// stay in the log as their history.
    start: Timestamp,
    /// The number of fakes that are sent with each real query. The k of some papers is one more,
    /// because it counts the real query too.
    #[serde_inline_default(3)]
    #[schemars(range(max = 100))]
    fakes: usize,
    #[serde(flatten)]
    random: Random,
}

/// The way in which one obfuscator makes its fakes.
pub trait FakeSource: Sync {
    /// The obfuscator's stage, whose kind is part of the seed of every random draw.
    type Stage: Stage;

    const PROVENANCE: Provenance;

    /// Returns the text of fake number `fake_index` among those that `user` sends with the real
    /// query in `row`.
    fn fake(&self, user: &User, row: usize, fake_index: usize, rng: &mut Rng) -> Name;
}

/// The log to be obfuscated.
struct SourceLog {
    queries: Queries,
    /// The rows of all its users' queries before the start.
    history_rows: Vec<usize>,
}

impl JoinOptions {
    /// Refuses an obfuscator that would hide nothing.
    fn validate(&self, hides_sender: bool) -> Result<(), Invalid> {
        let message = "without fakes it needs `hide_sender = true`";
        Invalid::unless(self.fakes > 0 || hides_sender, "fakes", message)
    }

    fn open(&self) -> Result<SourceLog> {
        let queries = self.queries.open()?;
        let history_rows = (0..queries.rows.len())
            .flat_map(|user| queries.between(user, Timestamp::FIRST, self.start))
            .collect_vec();
        ensure!(!history_rows.is_empty(), "no query comes before `start`");
        Ok(SourceLog { queries, history_rows })
    }

    /// Writes the obfuscated log as the job's output. The attacker obfuscates a random choice of
    /// the queries before the start.
    fn write<F: FakeSource>(
        &self,
        source: &SourceLog,
        fake_source: &F,
        hides_sender: bool,
        job: &Job,
    ) -> Result<()> {
        // Where the sender is hidden, the attack matches parts to users' histories, and does not
        // train on fakes.
        let mut attacker_rows = if hides_sender { Vec::new() } else { source.history_rows.clone() };
        attacker_rows.shuffle(&mut self.random.rng::<F::Stage>("attacker"));
        attacker_rows.truncate(MAX_ATTACKER_QUERIES);
        let Self { start, fakes, ref random, .. } = *self;
        let joining = Joining { start, fakes, random, hides_sender, attacker_rows };
        joining.write(&source.queries, fake_source, job)
    }
}

/// All that the joining of queries with fakes depends on, beside the fakes themselves.
pub struct Joining<'a> {
    pub start: Timestamp,
    /// The number of fakes for each real query.
    pub fakes: usize,
    pub random: &'a Random,
    /// Whether the search engine does not learn who sent a query.
    pub hides_sender: bool,
    /// The rows that the attacker obfuscates itself.
    pub attacker_rows: Vec<usize>,
}

impl Joining<'_> {
    /// Writes the obfuscated log as the job's output. It has the users of interest, and then the
    /// attacker, whose rows are fakes to train on.
    pub fn write<F: FakeSource>(
        &self,
        queries: &Queries,
        fake_source: &F,
        job: &Job,
    ) -> Result<()> {
        let hides_sender = self.hides_sender;
        let (source_users, mut log) = queries.log.obfuscated(self.start)?;
        log.joined = Some(Joined { parts: self.fakes + 1, hides_sender });

        // Returns the fakes for the query in `row`, shuffled together with `real` if it is given.
        let join = |user: usize, row: usize, time: Timestamp, real: Option<(Sample, Query)>| {
            let stream = [&log.users[user].name, " ", &queries.samples.at(row).id].concat();
            let mut rng = self.random.rng::<F::Stage>(&stream);
            let mut parts = Vec::with_capacity(self.fakes + 1);
            for fake_index in 0..self.fakes {
                let text = fake_source.fake(&log.users[user], row, fake_index, &mut rng);
                let decoy = Some(Decoy { burst: true, provenance: F::PROVENANCE });
                let query = Query { user: user as u32, time, text, decoy };
                parts.push(query.identify(&stream, fake_index, DECOY));
            }
            parts.extend(real);
            parts.shuffle(&mut rng);
            parts
        };

        Queries::write_by_user(job, &log, |user| {
            let mut rows = Vec::new();
            let is_attacker = user == source_users.len();
            if is_attacker {
                for &row in &self.attacker_rows {
                    rows.extend(join(user, row, self.start, None));
                }
                return rows;
            }
            // The attack must tell who sent a real query if that is hidden, and otherwise only that
            // the query is real.
            let class = if hides_sender { log.users[user].name.clone() } else { REAL.into() };
            for row in queries.rows[source_users[user]].clone() {
                let (mut sample, query) = queries.copy(row, user);
                sample.class = Some(class.clone());
                if query.time < self.start {
                    rows.push((sample, query));
                } else {
                    rows.extend(join(user, row, query.time, Some((sample, query))));
                }
            }
            rows
        })
    }
}
