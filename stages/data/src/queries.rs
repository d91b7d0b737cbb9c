//! Query logs: what a search engine sees of each user. Their text and source ids stay in the cache.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::types::{TimestampMillisecondType, UInt8Type, UInt32Type};
use arrow_array::{StringArray, TimestampMillisecondArray, UInt8Array, UInt32Array};
use itertools::Itertools;
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::table_reader::TableReader;
use crate::table_writer::{Column, SHORT_ROWS, TableWriter};
use crate::{Name, Obfuscation, Sample, Samples, Timestamp};

const FILE: &str = "queries.arrow";

/// The class of a user's own query in an obfuscated log.
pub const REAL: &str = "real";

/// The class of the queries that an obfuscator adds.
pub const DECOY: &str = "decoy";

/// The queries of this many users are written as one record batch.
const USERS_PER_BATCH: usize = 64;

/// What the columns `mode` and `origin` hold for a user's own query.
const REAL_CODE: u8 = 0;
/// What the column `mode` holds for a decoy that was sent on a timer.
const TIMED_MODE: u8 = 1;
/// What the column `mode` holds for a decoy that was part of a burst.
const BURST_MODE: u8 = 2;

/// One search.
#[derive(Clone, Debug)]
pub struct Query {
    /// The sender's position among the log's users.
    pub user: u32,
    /// When the query was sent.
    pub time: Timestamp,
    /// The query as it was typed.
    pub text: Name,
    /// How an obfuscator made the query, if one did. No feature may read this.
    pub decoy: Option<Decoy>,
}

/// A query that an obfuscator sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decoy {
    /// Whether the decoy was part of a burst, rather than sent on a timer.
    pub burst: bool,
    /// Where the decoy's words came from.
    pub provenance: Provenance,
}

/// Where an obfuscator took a decoy's words from. The numbers are those that are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provenance {
    /// The list of queries that the obfuscator is installed with.
    Seed = 1,
    /// A headline in a news feed.
    Feed,
    /// The result page of a decoy.
    OwnPage,
    /// The result page of one of the user's queries.
    UserPage,
    /// Words that are as common as those of the real query.
    Thesaurus,
    /// An earlier query of any user.
    Replay,
    /// A researcher's own program or Python function.
    Program,
}

impl Provenance {
    /// The provenance that is stored as `code`, or `None` for a user's own query.
    fn from_code(code: u8) -> Option<Self> {
        use Provenance::*;
        let all = [Seed, Feed, OwnPage, UserPage, Thesaurus, Replay, Program];
        all.into_iter().find(|&provenance| provenance as u8 == code)
    }
}

/// Someone who searches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    /// The user's pseudonym, which is the only name that results may show.
    pub name: Name,
    /// The user's id in the file that was loaded.
    pub source_id: Name,
    /// Why the user is studied, or `None` unless the user is of interest.
    pub cohort: Option<Cohort>,
}

impl User {
    /// The last user of an obfuscated log, whose rows are the decoys that the attacker made itself.
    pub fn attacker() -> Self {
        Self { name: "attacker".into(), source_id: Name::default(), cohort: None }
    }
}

/// What is known of a user of interest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cohort {
    /// The category that the user was drawn for.
    pub category: Option<String>,
    /// The band of activity within that category.
    pub band: Option<String>,
    /// The mean time between the timed decoys of the user's obfuscator.
    pub period_s: Option<f64>,
}

/// One page that a search can find.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    /// The page's heading.
    pub title: String,
    /// The page's body.
    pub text: String,
}

/// What a simulated log brings with it, in its own invented words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Web {
    /// The headlines of a news feed.
    pub headlines: Vec<String>,
    /// The pages that searches can find.
    pub documents: Vec<Document>,
    /// The words that make a query sensitive.
    pub keywords: Vec<String>,
}

/// What holds for a log as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log {
    /// Whether the queries were simulated.
    pub synthetic: bool,
    /// The users, in the order of their rows.
    pub users: Vec<User>,
    /// The invented web that a simulated log comes with.
    pub web: Option<Web>,
    /// When the users' obfuscators start, if the log has decoys. The last user is then the
    /// attacker's own run of the obfuscator.
    pub obfuscated_from: Option<Timestamp>,
    /// Set if each query was joined with its decoys by OR, and sent as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<Joined>,
}

impl Log {
    /// Prepares for an obfuscator that starts at `start`. Returns the positions of this log's users
    /// of interest, and a new log that has those users and then the attacker.
    pub fn obfuscated(&self, start: Timestamp) -> Result<(Vec<usize>, Self)> {
        ensure!(self.obfuscated_from.is_none(), "`queries` has decoys already");
        let of_interest = self.users.iter().positions(|user| user.cohort.is_some()).collect_vec();
        let mut users = of_interest.iter().map(|&user| self.users[user].clone()).collect_vec();
        users.push(User::attacker());
        let log = Self {
            synthetic: self.synthetic,
            users,
            web: None,
            obfuscated_from: Some(start),
            joined: None,
        };
        Ok((of_interest, log))
    }
}

/// How an obfuscator joins a query with its decoys by OR.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Joined {
    /// How many rows each query became.
    pub parts: usize,
    /// Whether the engine does not see who sent it. A real part's class is then its user's name.
    pub hides_sender: bool,
}

/// Queries, user by user and then in order of time.
#[derive(Debug)]
pub struct Queries {
    /// The sample of each query. Its class is its user's name, or `decoy`, or `real` where an
    /// obfuscator leaves the sender known.
    pub samples: Samples,
    /// The users, and what else holds for the whole log.
    pub log: Log,
    /// Each user's rows.
    pub rows: Vec<Range<usize>>,
    table: Arc<TableReader>,
}

impl Artifact for Queries {
    const NAME: &str = "queries";

    fn open(folder: &Path) -> Result<Self> {
        let (table, log): (_, Log) = TableReader::open(&folder.join(FILE))?;
        let mut counts = vec![0; log.users.len()];
        table.numbers::<UInt32Type>("user").for_each(|user| counts[user as usize] += 1);
        let mut rows = Vec::with_capacity(counts.len());
        let mut start = 0;
        for count in counts {
            rows.push(start..start + count);
            start += count;
        }
        Ok(Self { samples: Samples::of(&table, log.synthetic), rows, log, table })
    }
}

impl Queries {
    /// The text of the query in `row`.
    pub fn text(&self, row: usize) -> &str {
        self.table.text("text", row).unwrap_or_default()
    }

    /// When the query in `row` was sent.
    pub fn time(&self, row: usize) -> Timestamp {
        Timestamp(self.table.number::<TimestampMillisecondType>("time", row))
    }

    /// Whether an obfuscator sent the query in `row`.
    pub fn is_decoy(&self, row: usize) -> bool {
        self.table.number::<UInt8Type>("origin", row) != REAL_CODE
    }

    /// Copies the query in `row` for another log, in which its sender has the position `user`.
    pub fn copy(&self, row: usize, user: usize) -> (Sample, Query) {
        let code = |column| self.table.number::<UInt8Type>(column, row);
        let decoy = Provenance::from_code(code("origin"))
            .map(|provenance| Decoy { burst: code("mode") == BURST_MODE, provenance });
        let query =
            Query { user: user as u32, time: self.time(row), text: self.text(row).into(), decoy };
        (self.samples.at(row), query)
    }

    /// A user's rows from `start` up to but not including `end`.
    pub fn between(&self, user: usize, start: Timestamp, end: Timestamp) -> Range<usize> {
        // This is a binary search for the user's first row at or after `time`.
        let first_row_from = |time| {
            let Range { start: mut low, end: mut high } = self.rows[user];
            while low < high {
                let middle = low.midpoint(high);
                if self.time(middle) < time { low = middle + 1 } else { high = middle }
            }
            low
        };
        first_row_from(start)..first_row_from(end.max(start))
    }

    /// Which rows were sent under an obfuscator, if the log has decoys.
    pub fn obfuscation(&self) -> Option<Obfuscation> {
        let start = self.log.obfuscated_from?;
        let (_attacker, users) = self.log.users.split_last()?;
        let sent = users.iter().enumerate().map(|(position, user)| {
            let rows = self.between(position, start, Timestamp::LAST);
            (user.name.clone(), rows.start as u32..rows.end as u32)
        });
        Some(Obfuscation {
            parts: self.log.joined.map(|joined| joined.parts),
            sent: sent.collect(),
        })
    }

    /// Writes `rows`, which must be in order of user, as the job's output.
    pub fn write(job: &Job, log: &Log, rows: impl Iterator<Item = (Sample, Query)>) -> Result<()> {
        let rows = rows.enumerate().map(|(position, (sample, query))| {
            if position.is_multiple_of(SHORT_ROWS) {
                job.progress(query.user as usize, log.users.len());
            }
            Ok((sample, query))
        });
        TableWriter::create(&job.out().join(FILE), log, SHORT_ROWS, &columns)?.write_in_order(rows)
    }

    /// Like [`Self::write`], but makes the `rows` of each user in parallel.
    pub fn write_by_user(
        job: &Job,
        log: &Log,
        rows: impl Fn(usize) -> Vec<(Sample, Query)> + Sync,
    ) -> Result<()> {
        let count = log.users.len();
        let batch_rows = |batch: usize| {
            let users = batch * USERS_PER_BATCH..count.min((batch + 1) * USERS_PER_BATCH);
            Ok(users.flat_map(&rows).collect())
        };
        let writer = TableWriter::create(&job.out().join(FILE), log, SHORT_ROWS, &columns)?;
        writer.write_batches(job, count.div_ceil(USERS_PER_BATCH), batch_rows)
    }

    /// Writes the queries of this log's users of interest as the job's output, among decoys that
    /// are sent on their own from `start` on. `decoys_by_user` has those of each such user, and
    /// then the attacker's.
    pub fn write_with_decoys(
        &self,
        job: &Job,
        start: Timestamp,
        decoys_by_user: &[Vec<Query>],
    ) -> Result<()> {
        let (input_users, log) = self.log.obfuscated(start)?;
        Self::write_by_user(job, &log, |user| {
            let real_rows = input_users.get(user).map_or(0..0, |&input| self.rows[input].clone());
            let real = real_rows.map(|row| {
                let (mut sample, query) = self.copy(row, user);
                sample.class = Some(REAL.into());
                (sample, query)
            });
            let sender = [&log.users[user].name, " decoys"].concat();
            let decoys =
                decoys_by_user[user].iter().sorted_by_key(|decoy| (decoy.time, &decoy.text));
            let decoys = decoys
                .enumerate()
                .map(|(position, decoy)| decoy.clone().identify(&sender, position, DECOY));
            real.merge_by(decoys, |(_, real), (_, decoy)| real.time <= decoy.time).collect()
        })
    }
}

impl Query {
    /// Gives the query its id, as the one at `position` among the queries of the user `name`.
    pub fn identify(self, name: &str, position: usize, class: &str) -> (Sample, Self) {
        let mut content = Vec::with_capacity(17 + name.len() + self.text.len());
        content.extend(self.time.0.to_le_bytes());
        content.extend((position as i64).to_le_bytes());
        content.extend(name.as_bytes());
        content.push(b'\t');
        content.extend(self.text.as_bytes());
        (Sample::new(position, Some(class.into()), &content), self)
    }
}

/// The columns in which these queries are stored.
fn columns(rows: &[(Sample, Query)]) -> Vec<Column> {
    let queries = || rows.iter().map(|(_, query)| query);
    let users = UInt32Array::from_iter_values(queries().map(|query| query.user));
    let times = TimestampMillisecondArray::from_iter_values(queries().map(|query| query.time.0));
    let texts = StringArray::from_iter_values(queries().map(|query| &query.text));
    let modes = queries().map(|query| match query.decoy {
        None => REAL_CODE,
        Some(Decoy { burst: false, .. }) => TIMED_MODE,
        Some(Decoy { burst: true, .. }) => BURST_MODE,
    });
    let origins =
        queries().map(|query| query.decoy.map_or(REAL_CODE, |decoy| decoy.provenance as u8));
    let mut columns = Sample::columns(rows.iter().map(|(sample, _)| sample));
    columns.extend([
        Column::required("user", users),
        Column::required("time", times),
        Column::required("text", texts),
        Column::required("mode", UInt8Array::from_iter_values(modes)),
        Column::required("origin", UInt8Array::from_iter_values(origins)),
    ]);
    columns
}
