//! Computing one node, and putting it into the cache.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use pipe_cache::{Blob, Claim, Record, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::identity::{Identity, with_inputs};
use super::session::{Keyed, Session};
use super::{Finished, Observer, Outcome, Outcomes, Said};
use crate::{Digest, Event, Job, Machine, NodeId, Store, machine};

/// How many of a stage's last lines its record keeps.
const LOG_LINES: usize = 500;

/// What a node's record holds beside the digest of its output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Details {
    pub(super) identity: Identity,
    /// When it was computed.
    pub finished: jiff::Timestamp,
    /// Where.
    pub machine: Machine,
    /// Its milestones, or what its program printed.
    pub log: VecDeque<String>,
    seconds: f64,
    said: Said,
}

impl Details {
    /// Those of the node with this key.
    pub fn of(store: &Store, key: Digest) -> Result<Option<Self>> {
        Ok(store.record(key)?.map(|record| record.details))
    }
}

/// A node that has been given its share of the machine.
pub(super) struct Task<'a, 'p> {
    pub session: &'a Session<'p>,
    pub outcomes: &'a Outcomes,
    pub observer: &'a dyn Observer,
    pub node: &'a Keyed,
    pub gpus: &'a [String],
    /// Called when only the disk is left to wait for.
    pub computed: &'a dyn Fn(),
}

impl Task<'_, '_> {
    /// Returns nothing if another run is computing an equal node.
    pub fn run(&self) -> Option<Outcome> {
        let Keyed { id, key, .. } = *self.node;
        let attempt = || self.session.store.claim(key)?.map(|claim| self.obtain(claim)).transpose();
        let outcome =
            catch_panic(attempt).unwrap_or_else(|e| Some(Outcome::failure(Some(key), e)))?;
        if matches!(outcome, Outcome::Ran(_) | Outcome::Failed { .. }) {
            self.session.tried().insert(key, (id, outcome.clone()));
        }
        Some(outcome)
    }

    fn obtain(&self, claim: Claim) -> Result<Outcome> {
        let (Session { plan, store, .. }, Keyed { id, key, .. }) = (self.session, self.node);
        // Whoever held the claim before may have finished the node.
        let earlier = match self.session.find(self.node)? {
            Some((found, Blob::Whole)) if !plan[*id].always_runs() => {
                return Ok(Outcome::Cached(found.into()));
            }
            Some((found, blob)) => {
                if blob == Blob::Damaged {
                    self.observer.damaged(*id);
                }
                Some(found.output)
            }
            None => None,
        };
        if !self.verify_cached_inputs()? {
            return Ok(Outcome::Skipped);
        }
        self.ensure_inputs_unchanged()?;
        let out = claim.begin()?;
        let details = self.perform(out.path(), &claim)?;
        (self.computed)();
        if let Err(error) = self.ensure_inputs_unchanged() {
            // A checkpoint may have seen the change too.
            std::fs::remove_dir_all(claim.kept()).ok();
            return Err(error);
        }
        let Record { output, files, details, .. } = claim.publish(out, details)?;
        let finished = Finished {
            key: *key,
            output,
            path: Some(store.blob(output)),
            seconds: details.seconds,
            said: details.said,
            changed: earlier.map(|earlier| earlier != output),
            old_code: false,
            files,
        };
        Ok(Outcome::Ran(finished.into()))
    }

    fn inputs(&self) -> impl Iterator<Item = (NodeId, &Finished)> {
        let inputs = self.session.plan[self.node.id].inputs().iter().flatten();
        inputs.filter_map(|&input| Some((input, self.outcomes[input].finished()?)))
    }

    /// Reads them in full, since a failing disk changes no file's time. Any that is damaged is left
    /// to the next pass.
    fn verify_cached_inputs(&self) -> Result<bool> {
        let (Session { store, verified, .. }, mut all_whole) = (self.session, true);
        for (input, Finished { key, output, .. }) in self.inputs() {
            let is_fresh = self.session.tried().contains_key(key);
            let check = || {
                let is_whole = store.is_whole(*output, &Snapshot::default());
                if !is_whole {
                    self.observer.damaged(input);
                    store.discard(*output)?;
                }
                Ok(is_whole)
            };
            // Once it was discarded, any node with an equal output may have brought it back.
            if !is_fresh && !verified.get(*output, check)? && !store.blob(*output).exists() {
                self.session.require(input);
                all_whole = false;
            }
        }
        Ok(all_whole)
    }

    fn ensure_inputs_unchanged(&self) -> Result<()> {
        for (input, Finished { output, files, .. }) in self.inputs() {
            let name = || self.session.plan.name(input);
            let is_whole = self.session.store.is_whole(*output, files);
            ensure!(is_whole, "the output of {} was altered during the run", name());
        }
        self.node.files.iter().try_for_each(|file| file.ensure_unchanged())
    }

    fn perform(&self, out: &std::path::Path, claim: &Claim) -> Result<Details> {
        let (Session { plan, store, .. }, id) = (self.session, self.node.id);
        let heard = Mutex::new((Said::default(), VecDeque::new()));
        let observer = self.observer;
        let listener = |event: Event| {
            observer.heard(id, &event);
            let (said, log) = &mut *heard.lock().expect("nothing panics under this lock");
            match event {
                Event::Stat(name, value) => drop(said.stats.insert(name, value)),
                Event::Note(message) => said.notes.push(message),
                Event::Warning(message) => said.warnings.push(message),
                Event::Milestone(line) | Event::Printed(line) => log.push_back(line),
                Event::Progress(_) => {}
            }
            log.drain(..log.len().saturating_sub(LOG_LINES));
        };
        let setting = &plan[id].setting;
        let job = Job {
            out,
            kept: &claim.kept(),
            folder: setting.at.folder(),
            gpus: self.gpus,
            code: setting.kind.code,
            recipe: &setting.kind.recipe(&setting.params),
            reused: None,
            registry: &plan.registry,
            listener: &listener,
        };
        let folder = |input: NodeId| {
            json!(
                self.outcomes[input]
                    .finished()
                    .map(|own| store.blob(own.output).to_string_lossy().into_owned())
            )
        };
        self.observer.started(id);
        let start = Instant::now();
        (setting.kind.run)(with_inputs(plan, id, folder), &job)?;
        let seconds = start.elapsed().as_secs_f64();
        let (said, log) = heard.into_inner().expect("nothing panics under this lock");
        let (identity, finished) = (self.node.identity.clone(), jiff::Timestamp::now());
        Ok(Details { identity, finished, machine: machine().clone(), log, seconds, said })
    }
}

/// A fault in one stage fails its node, and leaves the others running.
pub(crate) fn catch_panic<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("{}", message.unwrap_or("the stage panicked")))
    })
}
