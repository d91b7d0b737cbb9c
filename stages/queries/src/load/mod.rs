//! `queries.load`.

mod rows;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Cohort, Log, Name, Queries, Query, User};
use pipe_engine::{Job, Source, Stage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use rows::{Layout, Rows};

/// Reads a query log: one file or a folder of them, plain or gzipped.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// The file or folder.
    path: Source,
    /// What its lines hold, between tabs.
    #[serde_inline_default(Layout::Aol)]
    format: Layout,
    /// What counts as one query. Repeats raise true positive rates.
    #[serde_inline_default(Unit::Events)]
    unit: Unit,
    /// Whether to drop queries that are empty or `-`, which AOL wrote for those that it removed.
    #[serde_inline_default(true)]
    drop_empty: bool,
    /// Whether results name users by a hash that only this log can undo. Otherwise they show its ids.
    #[serde_inline_default(true)]
    pseudonyms: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Unit {
    /// Every line, so a query counts once for each click.
    Rows,
    /// Each distinct user, text and time.
    Events,
    /// Each run of one text by one user, so asking for the next page does not count.
    NewQueries,
}

impl Stage for Load {
    const KIND: &str = "queries.load";
    type Output = Queries;

    fn run(&self, job: &Job) -> Result<()> {
        let mut rows = Rows::default();
        for file in files(&self.path.0, job)? {
            rows.read(&file, self.format)?;
        }
        let read: usize = rows.users.values().map(Vec::len).sum();
        let mut users = rows.users.into_iter().collect_vec();
        users.par_sort_by_cached_key(|(id, _)| (id.parse::<u64>().unwrap_or(u64::MAX), id.clone()));
        let empty: usize = users.par_iter_mut().map(|(_, queries)| self.tidy(queries)).sum();
        users.retain(|(_, queries)| !queries.is_empty());
        ensure!(!users.is_empty(), "{} holds no queries", self.path.0.display());

        let kept: usize = users.iter().map(|(_, queries)| queries.len()).sum();
        let unit = self.unit.name();
        job.note(format!(
            "the unit is {unit}; of {read} rows, {empty} were empty and {} repeats, which leaves {kept}",
            read - empty - kept
        ));
        if rows.damaged > 0 {
            job.warn(format!(
                "{} rows have characters that are not UTF-8, read as U+FFFD",
                rows.damaged
            ));
        }
        job.stat("queries", kept);
        job.stat("users", users.len());

        let log =
            Log { synthetic: false, users: self.name(&users)?, web: None, obfuscated_from: None };
        let queries = users.into_iter().zip(&log.users).enumerate().flat_map(
            |(user, ((_, queries), named))| {
                queries.into_iter().enumerate().map(move |(position, (time, text))| {
                    Query { user: user as u32, time, text, decoy: None }.identify(
                        &named.name,
                        position,
                        &named.name,
                    )
                })
            },
        );
        Queries::write(job, &log, queries)
    }
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Rows => "rows",
            Self::Events => "events",
            Self::NewQueries => "new queries",
        }
    }
}

impl Load {
    /// Sorts one user's queries and brings them to the unit. Returns how many were empty.
    fn tidy(&self, queries: &mut rows::Searches) -> usize {
        let is_empty =
            |(_, text): &mut (_, Name)| self.drop_empty && matches!(text.as_str(), "" | "-");
        let empty = queries.extract_if(.., is_empty).count();
        // By text too, so that the order of the files and their rows changes nothing.
        queries.sort_unstable();
        match self.unit {
            Unit::Rows => {}
            Unit::Events => queries.dedup(),
            Unit::NewQueries => queries.dedup_by(|a, b| a.1 == b.1),
        }
        empty
    }

    /// Ids are small numbers, so a hash of one alone could be undone by trying them all. Each hash
    /// therefore takes in the user's first query, which no unit changes.
    fn name(&self, users: &[(Name, rows::Searches)]) -> Result<Vec<User>> {
        let users = users.iter().map(|(id, queries)| {
            let (time, text) = &queries[0];
            let hash = blake3::hash(format!("{id}\t{}\t{text}", time.0).as_bytes()).to_hex();
            let hidden = self.pseudonyms && self.format != Layout::Labelled;
            let name = if hidden { format!("u{}", &hash[..13]).into() } else { id.clone() };
            User { name, source_id: id.clone(), cohort: Some(Cohort::default()) }
        });
        let users = users.collect_vec();
        ensure!(users.iter().map(|user| &user.name).all_unique(), "two users have one pseudonym");
        Ok(users)
    }
}

/// The files of a folder in order, less those that describe it.
fn files(path: &Path, job: &Job) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let names: Vec<_> = fs_err::read_dir(path)?.map_ok(|entry| entry.file_name()).try_collect()?;
    let (others, logs): (Vec<_>, Vec<_>) = names.into_iter().sorted().partition(|name| {
        let name = name.to_string_lossy().to_lowercase();
        name.starts_with('.')
            || ["readme", "licen", "thumbs.db", "desktop.ini"].iter().any(|w| name.contains(w))
    });
    if !others.is_empty() {
        job.warn(format!(
            "not read as logs: {}",
            others.iter().map(|name| name.display()).format(", ")
        ));
    }
    Ok(logs.into_iter().map(|name| path.join(name)).collect())
}
