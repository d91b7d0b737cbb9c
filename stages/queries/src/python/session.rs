//! Calls the user's obfuscator on the queries of one user.
//! `python/pipe_privacy/_queries/obfuscator.py` is the other end.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Name, Queries, Timestamp};
use pipe_engine::FailedSample;
use pipe_engine::python::ChannelPool;
use serde::Deserialize;
use serde_json::json;

/// A stretch of time in which one user has the obfuscator installed.
pub struct Session {
    /// The user's rows before it.
    pub history: Range<usize>,
    /// The user's rows within it.
    pub rows: Range<usize>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The seed of the function's `rng`.
    pub seed: u64,
}

/// What the function has returned for one session.
pub enum Returned {
    /// Decoys that are sent on their own, each with its time.
    Decoys(Vec<(Timestamp, Name)>),
    /// For each of the session's rows, the fakes that are joined with it.
    Fakes(Vec<Vec<Name>>),
}

impl Returned {
    /// The number of decoys or fakes.
    pub fn count(&self) -> usize {
        match self {
            Self::Decoys(decoys) => decoys.len(),
            Self::Fakes(fakes_by_row) => fakes_by_row.iter().map(Vec::len).sum(),
        }
    }
}

/// The user's function, and the log that it obfuscates.
pub struct Obfuscator<'a> {
    pub python: ChannelPool,
    pub queries: &'a Queries,
    /// The folder of `queries`, in which Python finds every user's queries before `start`.
    pub folder: &'a Path,
    pub start: Timestamp,
}

impl Obfuscator<'_> {
    /// Calls the function. If Python crashes, `culprit` gets the blame.
    pub fn run(&self, session: &Session, culprit: &FailedSample) -> Result<Returned> {
        let rows = session.history.clone().chain(session.rows.clone());
        let times = rows.clone().map(|row| self.queries.time(row).0).collect_vec();
        let request = json!({
            "texts": rows.map(|row| self.queries.text(row)).collect_vec(),
            "history_length": session.history.len(),
            "start": session.start.0,
            "end": session.end.0,
            "seed": session.seed,
            "corpus": { "folder": self.folder, "before": self.start.0 },
        });
        let answer = self.python.ask(culprit, &request, &[bytemuck::cast_slice(&times)])?;

        if let Some(fakes) = answer.header.get("fakes") {
            let fakes_by_row: Vec<Vec<Name>> = Vec::deserialize(fakes)?;
            let (returned, given) = (fakes_by_row.len(), session.rows.len());
            ensure!(returned == given, "it returned {returned} lists of fakes for {given} queries");
            return Ok(Returned::Fakes(fakes_by_row));
        }
        let times = answer.array::<i64>(0).into_iter().map(Timestamp).collect_vec();
        // An earlier decoy would count as part of the user's history.
        ensure!(times.iter().all(|&time| time >= session.start), "a decoy comes before `start`");
        let texts: Vec<Name> = Vec::deserialize(&answer.header["decoys"])?;
        Ok(Returned::Decoys(times.into_iter().zip(texts).collect()))
    }
}
