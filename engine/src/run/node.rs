//! One node: find it in the cache, or compute it and put it there.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use pipe_cache::{Lookup, Record, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::identity::{Identity, with_inputs};
use super::pool::Pool;
use super::{Finished, Observer, Outcome, Said};
use crate::{Digest, Event, Job, NodeId, Plan, Store};

/// What a node's record holds beside the digest of its output.
#[derive(Debug, Serialize, Deserialize)]
struct Details {
    identity: Identity,
    seconds: f64,
    #[serde(flatten)]
    said: Said,
}

/// A node whose inputs are all known, so that it has a key.
pub(super) struct Ready<'a> {
    plan: &'a Plan,
    store: &'a Store,
    id: NodeId,
    identity: Identity,
    pub key: Digest,
    /// Its parameters, with the folders of its inputs.
    params: Value,
    /// Its files as they were when the key was made.
    files: Vec<Snapshot>,
}

impl<'a> Ready<'a> {
    pub fn new(
        plan: &'a Plan,
        store: &'a Store,
        id: NodeId,
        output: impl Fn(NodeId) -> Digest,
    ) -> Result<Self> {
        let files = plan[id].setting.files.iter();
        let files: Vec<_> = files.map(|f| store.snapshot(&f.path)).collect::<Result<_>>()?;
        let digests: Vec<_> = files.iter().map(Snapshot::digest).collect();
        let identity = Identity::new(plan, id, &output, &digests);
        let folder = |input| json!(store.blob(output(input)).to_string_lossy());
        Ok(Self {
            plan,
            store,
            id,
            key: identity.key(),
            identity,
            params: with_inputs(plan, id, folder),
            files,
        })
    }

    /// The node's result, if the cache has it whole.
    pub fn cached(&self) -> Result<Option<Finished>> {
        Ok(match self.store.lookup(self.key)? {
            Lookup::Hit(record) => Some(self.finished(record)),
            Lookup::Miss | Lookup::Damaged => None,
        })
    }

    pub fn obtain(&self, pool: &Pool, observer: &dyn Observer) -> Result<Outcome> {
        if let Some(finished) = self.cached()? {
            return Ok(Outcome::Cached(finished));
        }
        let claim = self.store.claim(self.key, || observer.waiting(self.id))?;
        // Whoever held the claim before may have finished the node.
        match self.store.lookup(self.key)? {
            Lookup::Hit(record) => return Ok(Outcome::Cached(self.finished(record))),
            Lookup::Damaged => observer.damaged(self.id),
            Lookup::Miss => {}
        }
        let setting = &self.plan[self.id].setting;
        let _cores = pool.reserve(setting.threads);
        observer.started(self.id);

        let said = Mutex::new(Said::default());
        let listener = |event: Event| {
            observer.heard(self.id, &event);
            let Said { stats, notes, warnings } =
                &mut *said.lock().expect("nothing panics under this lock");
            match event {
                Event::Stat(name, value) => drop(stats.insert(name, value)),
                Event::Note(message) => notes.push(message),
                Event::Warning(message) => warnings.push(message),
                Event::Progress(_) | Event::Milestone(_) => {}
            }
        };
        let job = Job {
            out: claim.out(),
            code: setting.kind.code,
            recipe: &setting.kind.recipe(&setting.params),
            reused: None,
            registry: &self.plan.registry,
            listener: &listener,
        };
        let start = Instant::now();
        (setting.kind.run)(self.params.clone(), &job)?;
        let seconds = start.elapsed().as_secs_f64();

        for (file, before) in setting.files.iter().zip(&self.files) {
            let unchanged = Snapshot::take(&file.path, before)? == *before;
            ensure!(unchanged, "{} changed while it was read", file.path.display());
        }
        let said = said.into_inner().expect("nothing panics under this lock");
        let record = claim.publish(Details { identity: self.identity.clone(), seconds, said })?;
        Ok(Outcome::Ran(self.finished(record)))
    }

    fn finished(&self, Record { output, details }: Record<Details>) -> Finished {
        Finished {
            key: self.key,
            output,
            path: self.store.blob(output),
            seconds: details.seconds,
            said: details.said,
        }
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
