//! Keeps the large outputs of a search from piling up in the cache.
//!
//! Each point of a search may have hundreds of megabytes of defended traces and features, which
//! took a second to make. Such an output is *disposable*. The run *evicts* it as soon as the
//! readers that are known to be needed have ended, and its record stays. A reader that turns out to
//! be needed later *restores* it, by computing it again. See "Searches" in
//! `docs/design/scheduler.md`.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::session::Session;
use crate::{Digest, Finished, NodeId, Outcome, Outcomes, RunRecord};

/// A smaller output always stays.
const MIN_DISPOSABLE_BYTES: u64 = 10_000_000;

/// An output that was made more slowly than this stays, as a network's weights do.
const MIN_BYTES_PER_SECOND: f64 = 1e6;

/// What a run knows of its disposable outputs.
#[derive(Default)]
pub(super) struct Evictions {
    state: Mutex<State>,
    /// The outputs of the runs that the user has pinned. They are read on first use.
    pinned: OnceLock<HashSet<Digest>>,
}

#[derive(Default)]
struct State {
    /// The disposable outputs that this run has made and not yet tried to evict, by their nodes.
    /// What an earlier run has left in the cache is never among them.
    held: HashMap<NodeId, Digest>,
    /// How many running nodes read each output.
    in_use: HashMap<Digest, usize>,
    /// The large outputs of nodes that are not disposable. A disposable node may have the same.
    protected: HashSet<Digest>,
    /// Every output that has been evicted, even if it was restored since.
    evicted: HashSet<Digest>,
    /// How each node came out that was computed only for a reader, after it had ended as cached.
    restored: HashMap<NodeId, Outcome>,
    /// A lock for each key that has been restored by a job.
    turns: HashMap<Digest, Arc<Mutex<()>>>,
}

/// Keeps some outputs from being evicted while it lives.
pub(super) struct InUse<'a> {
    evictions: &'a Evictions,
    outputs: Vec<Digest>,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        let mut state = self.evictions.state.lock();
        for output in &self.outputs {
            *state.in_use.get_mut(output).expect("the output was counted") -= 1;
        }
    }
}

impl Evictions {
    /// Keeps `outputs` from being evicted. Call this before looking whether they exist.
    pub fn use_outputs(&self, outputs: Vec<Digest>) -> InUse<'_> {
        let mut state = self.state.lock();
        for &output in &outputs {
            *state.in_use.entry(output).or_default() += 1;
        }
        InUse { evictions: self, outputs }
    }

    /// Returns the held outputs that no running node reads, and whose nodes all have no reader
    /// left to wait for. They are no longer held.
    pub fn take_unused(&self, awaits_reader: impl Fn(NodeId) -> bool) -> Vec<Digest> {
        let State { held, in_use, .. } = &mut *self.state.lock();
        let mut unused = HashSet::<Digest>::from_iter(held.values().copied());
        for (&id, output) in held.iter() {
            if awaits_reader(id) || in_use.get(output).is_some_and(|&readers| readers > 0) {
                unused.remove(output);
            }
        }
        held.retain(|_, output| !unused.contains(output));
        unused.into_iter().collect()
    }

    /// The lock that keeps two readers from both submitting a job to restore `key`.
    pub fn turn_to_restore(&self, key: Digest) -> Arc<Mutex<()>> {
        self.state.lock().turns.entry(key).or_default().clone()
    }

    pub fn was_evicted(&self, output: Digest) -> bool {
        self.state.lock().evicted.contains(&output)
    }
}

impl Session<'_> {
    /// Whether the `result` of a node is one of a search's large outputs that are quick to make.
    pub fn is_disposable(&self, id: NodeId, result: &Finished) -> bool {
        let bytes = result.files.bytes();
        self.plan[id].is_searched()
            && bytes >= MIN_DISPOSABLE_BYTES
            && result.seconds * MIN_BYTES_PER_SECOND <= bytes as f64
            && self.plan[id].setting.properties.cacheable
            && self.plan.needs(id).gpus == 0
            && !self.is_output_required(id)
    }

    /// Notes how a node has ended, so that its output is either evicted in time or protected.
    pub fn note_output(&self, id: NodeId, outcome: &Outcome) {
        let Some(result) = outcome.finished() else { return };
        if result.files.bytes() < MIN_DISPOSABLE_BYTES {
            return;
        }
        let mut state = self.evictions.state.lock();
        if !self.is_disposable(id, result) {
            state.protected.insert(result.output);
        } else if matches!(outcome, Outcome::Ran(_)) {
            state.held.insert(id, result.output);
        }
    }

    /// Notes that a reader has had the node `id` computed again, to the same output.
    pub fn note_restored(&self, id: NodeId, outcome: &Outcome) {
        if let Outcome::Ran(result) = outcome {
            let mut state = self.evictions.state.lock();
            state.held.insert(id, result.output);
            state.restored.insert(id, outcome.clone());
        }
    }

    /// Removes `output` from the cache, unless this run, another or a pinned one relies on it. A
    /// failure only leaves the output to `gc`.
    pub fn evict(&self, output: Digest) {
        if self.evictions.pinned.get_or_init(|| self.read_pinned_outputs()).contains(&output) {
            return;
        }
        // The state stays locked until the output is gone, so that no reader finds it meanwhile.
        let lock_if_unused = || {
            let mut state = self.evictions.state.lock();
            let is_in_use = state.in_use.get(&output).is_some_and(|&readers| readers > 0);
            if is_in_use || state.protected.contains(&output) {
                return None;
            }
            state.evicted.insert(output);
            Some(state)
        };
        self.store.evict(output, lock_if_unused).ok();
    }

    fn read_pinned_outputs(&self) -> HashSet<Digest> {
        let runs = self.store.runs().unwrap_or_default();
        let pinned = runs.iter().filter(|run| run.is_pinned());
        let records = pinned.filter_map(|run| RunRecord::read(&run.path).ok());
        records.flat_map(|record| record.nodes).filter_map(|node| node.output).collect()
    }

    /// Brings the `outcomes` of a pass up to date: a restored node has run, and an evicted output
    /// has no path. If the caller needs one of those after all, it asks for another pass.
    pub fn account_for_evictions(&self, outcomes: &mut Outcomes) {
        let state = self.evictions.state.lock();
        if state.evicted.is_empty() && state.restored.is_empty() {
            return;
        }
        for id in self.plan.ids() {
            let Some(result) = outcomes[id].finished() else { continue };
            let (key, output) = (result.key, result.output);
            if let Some(restored) = state.restored.get(&id)
                && restored.finished().is_some_and(|again| again.output == output)
            {
                outcomes.replace(id, restored.clone());
            }
            if state.evicted.contains(&output) && !self.store.blob(output).exists() {
                outcomes.replace(id, outcomes[id].without_path());
                if self.is_output_required(id) {
                    self.forget_attempts(key);
                    self.require_output(id);
                }
            }
        }
    }
}
