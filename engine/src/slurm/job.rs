//! What a job does: it computes the one node that it was ordered to, unless that has been done.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pipe_cache::{Blob, Record, Snapshot};
use serde::{Deserialize, Serialize};

use crate::run::Watched;
use crate::run::{Work, catch_panic};
use crate::{Details, Digest, Event, Registry, Store, machine, write_atomically};

/// Between two looks for a file that is late.
pub const PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub key: Digest,
    pub(crate) work: Work,
    /// Each one's name and output.
    pub inputs: Vec<(String, Digest)>,
    pub files: Vec<(PathBuf, Digest)>,
    /// The stamp of the record that the key had before. Any other is the order's result.
    pub replaces: Option<jiff::Timestamp>,
}

/// The files by which a node is known while it has a job.
pub struct Papers {
    pub order: PathBuf,
    /// Holds the job's id.
    pub job: PathBuf,
    pub error: PathBuf,
}

impl Papers {
    pub fn of(store: &Store, key: Digest) -> Self {
        let [order, job, error] =
            ["json", "job", "error"].map(|end| store.jobs().join(format!("{key}.{end}")));
        Self { order, job, error }
    }

    pub fn clear(&self) {
        [&self.order, &self.job, &self.error]
            .iter()
            .for_each(|own| drop(std::fs::remove_file(own)));
    }
}

impl Order {
    /// Its result, once that can be seen whole from here.
    pub fn fulfilled(&self, store: &Store) -> Result<Option<Record<Details>>> {
        let record = store.record::<Details>(self.key)?;
        let Some(mut record) = record.filter(|own| Some(own.details.finished) != self.replaces)
        else {
            return Ok(None);
        };
        Ok((store.check(self.key, &mut record)? == Blob::Whole).then_some(record))
    }

    fn fulfil(&self, store: &Store, registry: &Registry, patience: Duration) -> Result<()> {
        // An attempt before a requeue may not have been killed yet.
        let claim = loop {
            match store.claim(self.key)? {
                Some(claim) => break claim,
                None => store.wait_for(self.key)?,
            }
        };
        if self.fulfilled(store)?.is_some() {
            return Ok(());
        }
        let inputs = self.inputs.iter().map(|(name, output)| {
            let name = format!("the output of {name} (`pipe cache verify` checks it)");
            (name, store.blob(*output), *output)
        });
        let files =
            self.files.iter().map(|(path, own)| (path.display().to_string(), path.clone(), *own));
        let mut seen = Vec::new();
        for (name, path, digest) in inputs.chain(files) {
            let snapshot = patiently(patience, || {
                let snapshot = Snapshot::take(&path, &Snapshot::default())?;
                ensure!(snapshot.digest() == digest, "it has changed");
                Ok(snapshot)
            });
            let snapshot = snapshot.with_context(|| format!("the job cannot use {name}"))?;
            seen.push(Watched { path, snapshot, digest });
        }
        let print = |event: &Event| {
            if let Event::Milestone(line) | Event::Printed(line) = event {
                println!("{line}");
            }
        };
        let unchanged = || seen.iter().try_for_each(Watched::ensure_unchanged);
        self.work.perform(claim, (registry, &machine().gpus), &print, unchanged).map(drop)
    }
}

fn patiently<T>(patience: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < patience => std::thread::sleep(PAUSE),
            result => return result,
        }
    }
}

/// The `main` of the job for the node with this key.
pub fn serve_job(
    key: Digest,
    store: &Store,
    registry: &Registry,
    patience: Duration,
) -> Result<()> {
    let papers = Papers::of(store, key);
    std::fs::remove_file(&papers.error).ok();
    let order: Order =
        patiently(patience, || Ok(serde_json::from_slice(&fs_err::read(&papers.order)?)?))?;
    catch_panic(|| order.fulfil(store, registry, patience)).inspect_err(|error| {
        // Slurm signals a job's processes one by one, so this one's turn may be about to come.
        std::thread::sleep(2 * PAUSE);
        write_atomically(&papers.error, format!("{error:#}").as_bytes()).ok();
    })
}
