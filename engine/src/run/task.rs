//! Obtains one node that the cache lacked, by computing it here or as a job on a cluster.
//!
//! Whoever computes a node first *claims* its key, which locks other processes out, and in the end
//! *publishes* the output, which moves it into the cache. It is *whole* while it is unaltered.

use anyhow::{Result, bail, ensure};
use pipe_cache::{BlobState, Claim, Record, Snapshot};

use super::eviction::InUse;
use super::lookup::CachedResult;
use super::observer::Observer;
use super::session::{KeyedNode, Session};
use crate::needs::MACHINE_TOO_SMALL;
use crate::panic::catch_panic;
use crate::slurm::{Demand, Order};
use crate::work::Work;
use crate::{Cluster, Details, Digest, Event, Finished, NodeId, Outcome, Outcomes, machine};

/// One node that the scheduler has handed to a thread. All its inputs have results.
pub(super) struct Task<'a, 'plan> {
    pub session: &'a Session<'plan>,
    pub outcomes: &'a Outcomes,
    pub observer: &'a dyn Observer,
    pub node: &'a KeyedNode,
}

impl Task<'_, '_> {
    /// Computes the node on this machine. Returns `None` if another process has claimed its key.
    ///
    /// `on_computed` is called when the stage has succeeded, and only publishing is left.
    pub fn run_here(&self, gpus: &[String], on_computed: &dyn Fn()) -> Option<Outcome> {
        let _in_use = self.use_inputs();
        let claim_and_compute = || match self.session.store.claim(self.node.key)? {
            Some(claim) => self.compute(claim, gpus, on_computed).map(Some),
            None => Ok(None),
        };
        let result = catch_panic(claim_and_compute).transpose()?;
        Some(self.conclude(result))
    }

    /// Has a job on the `cluster` compute the node, and waits for that job. The node is expected to
    /// hold `input_memory` bytes of input in memory.
    pub fn run_on_cluster(&self, cluster: &Cluster, input_memory: u64) -> Outcome {
        let _in_use = self.use_inputs();
        self.conclude(catch_panic(|| self.submit(cluster, input_memory)))
    }

    fn use_inputs(&self) -> InUse<'_> {
        let outputs = self.inputs().map(|(_, result)| result.output);
        self.session.evictions.use_outputs(outputs.collect())
    }

    /// Computes each input again whose output was evicted, by calling `run` with its task. Returns
    /// whether all inputs are then in the cache.
    ///
    /// If not, the next pass computes the missing one in its own right. That also happens if an
    /// input comes out differently, since all that was keyed by its old output must be keyed anew.
    fn restore_inputs(&self, run: impl Fn(&Task) -> Result<Outcome>) -> Result<bool> {
        let Self { session, outcomes, .. } = *self;
        for (input, result) in self.inputs() {
            let is_restorable = session.is_disposable(input, result)
                || session.evictions.was_evicted(result.output);
            if (result.path.is_some() && !is_restorable)
                || session.store.blob(result.output).exists()
            {
                continue;
            }
            if !is_restorable {
                session.require_output(input);
                return Ok(false);
            }
            let node = session.identify(input, |id| Some(outcomes[id].finished()?.output))?;
            let outcome = run(&Task { node: &node, ..*self })?;
            if !matches!(outcome, Outcome::Cached(_) | Outcome::Skipped) {
                self.observer.ended(input, &outcome);
            }
            if let Some(error) = outcome.error() {
                bail!("{} could not be computed again: {error}", session.plan.name(input));
            }
            let Some(again) = outcome.finished() else { return Ok(false) };
            if again.output != result.output {
                session.require_output(input);
                return Ok(false);
            }
            session.note_restored(input, &outcome);
        }
        Ok(true)
    }

    /// Computes the node on this machine, or waits for whoever has claimed its key.
    fn run_here_or_wait(&self) -> Result<Outcome> {
        loop {
            match self.run_here(&[], &|| ()) {
                Some(outcome) => return Ok(outcome),
                None => self.session.store.wait_for(self.node.key)?,
            }
        }
    }

    /// Turns an error into a failed outcome, and has the session remember the attempt.
    fn conclude(&self, result: Result<Outcome>) -> Outcome {
        let outcome = result.unwrap_or_else(|error| Outcome::failure(Some(self.node.key), error));
        self.session.remember_attempt(self.node, &outcome);
        outcome
    }

    fn compute(&self, claim: Claim, gpus: &[String], on_computed: &dyn Fn()) -> Result<Outcome> {
        let plan = self.session.plan;
        let id = self.node.id;
        // Another process may have published the node between the lookup and the claim.
        let mut previous_output = None;
        if let Some(CachedResult { finished, blob }) = self.session.find(self.node)? {
            if blob == BlobState::Whole && !plan[id].always_runs() {
                return Ok(Outcome::Cached(finished.into()));
            }
            if blob == BlobState::Damaged {
                self.observer.damaged(id);
            }
            previous_output = Some(finished.output);
        }
        let needed_memory = plan[id].setting.properties.needs.memory;
        machine().ensure_memory(needed_memory as f64, MACHINE_TOO_SMALL)?;
        if !self.restore_inputs(|input| input.run_here_or_wait())?
            || !self.verify_cached_inputs()?
        {
            return Ok(Outcome::Skipped);
        }
        self.ensure_inputs_unchanged()?;

        let observer = self.observer;
        observer.started(id);
        let on_event = |event: &Event| observer.on_event(id, event);
        let after_stage = || {
            on_computed();
            self.ensure_inputs_unchanged()
        };
        let record = self.work().perform(claim, &plan.registry, gpus, &on_event, after_stage)?;
        self.outcome_of(record, previous_output)
    }

    fn submit(&self, cluster: &Cluster, input_memory: u64) -> Result<Outcome> {
        let Session { plan, store, .. } = self.session;
        let KeyedNode { id, key, .. } = *self.node;
        let restore = |input: &Task| {
            // Readers of one input take turns, and the later ones find its output.
            let turn = self.session.evictions.turn_to_restore(input.node.key);
            let _turn = turn.lock();
            Ok(match self.session.find(input.node)? {
                Some(found) if found.blob == BlobState::Whole => {
                    Outcome::Cached(found.finished.into())
                }
                _ => input.run_on_cluster(cluster, input.input_bytes()),
            })
        };
        if !self.restore_inputs(restore)? {
            return Ok(Outcome::Skipped);
        }
        let previous = store.record::<Details>(key)?;
        let order = Order {
            key,
            work: self.work(),
            inputs: self
                .inputs()
                .map(|(input, result)| (plan.name(input), result.output))
                .collect(),
            files: self.node.files.iter().map(|file| (file.path.clone(), file.digest)).collect(),
            replaces: previous.as_ref().map(|record| record.details.finished),
        };
        let demand = Demand { stage: plan[id].stage(), needs: plan.needs(id), input_memory };
        self.observer.started(id);
        let report = |message| self.observer.on_event(id, &Event::Milestone(message));
        let record = cluster.compute(&order, &demand, store, &report)?;
        self.outcome_of(record, previous.map(|record| record.output))
    }

    /// Iterates over the node's inputs and their results.
    fn inputs(&self) -> impl Iterator<Item = (NodeId, &Finished)> {
        let inputs = self.session.plan[self.node.id].input_ids();
        inputs.filter_map(|input| Some((input, self.outcomes[input].finished()?)))
    }

    /// The total size of the node's inputs.
    fn input_bytes(&self) -> u64 {
        self.inputs().map(|(_, result)| result.files.bytes()).sum()
    }

    /// Reads each input that came from the cache in full, once in a run, since a failing disk
    /// changes no file's times. Returns whether all inputs can be used.
    ///
    /// A damaged output is discarded, and the next pass computes it again.
    fn verify_cached_inputs(&self) -> Result<bool> {
        let store = self.session.store;
        let mut all_usable = true;
        for (input, &Finished { key, output, .. }) in self.inputs() {
            // An output of this run was hashed when it was published.
            if self.session.has_attempted(key) {
                continue;
            }
            let was_whole = self.session.verified.get(output, || {
                let is_whole = store.is_whole(output, &Snapshot::default())?;
                if !is_whole {
                    self.observer.damaged(input);
                    store.discard(output)?;
                }
                Ok(is_whole)
            })?;
            // Since it was discarded, any node with an equal output may have brought it back.
            if !was_whole && !store.blob(output).exists() {
                self.session.require_output(input);
                all_usable = false;
            }
        }
        Ok(all_usable)
    }

    /// Fails if an input's output, or one of the user's files, is not as it was for the key.
    fn ensure_inputs_unchanged(&self) -> Result<()> {
        let Session { plan, store, .. } = self.session;
        for (input, result) in self.inputs() {
            let is_whole = store.is_whole(result.output, &result.files)?;
            ensure!(is_whole, "the output of {} was altered during the run", plan.name(input));
        }
        self.node.files.iter().try_for_each(|file| file.ensure_unchanged())
    }

    /// Describes the node so that it can be computed without the plan.
    fn work(&self) -> Work {
        self.session.work(self.node, |input| {
            let result = self.outcomes[input].finished().expect("every input has a result");
            self.session.store.blob(result.output)
        })
    }

    /// Makes the outcome of a node that has just published `record`.
    ///
    /// It fails if the node's program read another version of a file than this run has seen. The
    /// record is valid and stays in the cache, but one table must not mix two versions of a script.
    fn outcome_of(
        &self,
        record: Record<Details>,
        previous_output: Option<Digest>,
    ) -> Result<Outcome> {
        let Session { external, store, .. } = self.session;
        let Record { output, files, details, .. } = record;
        if let (Some(program), Some(reads)) = (&self.node.program, &details.reads)
            && let Some(name) =
                external.read_checker.find_edited(reads, &program.working_dir, store)?
        {
            bail!("{name} changed during the run");
        }
        let finished = Finished {
            key: self.node.key,
            record: self.node.key,
            output,
            path: Some(store.blob(output)),
            seconds: details.seconds,
            messages: details.messages,
            changed: previous_output.map(|previous| previous != output),
            old_code: false,
            files,
        };
        Ok(Outcome::Ran(finished.into()))
    }
}
