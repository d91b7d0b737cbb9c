//! Looks a node up in the cache, and decides whether it has to be computed.
//!
//! A *record* maps a key to the digest of its output. The output itself, the *blob*, may have been
//! dropped by `gc`, and the record is still enough for a node whose output nobody reads.
//!
//! For most nodes, a record under the key is a hit. A node that runs a user's program also depends
//! on what that program read, which is known only afterwards. Its record is a hit only while all of
//! that is unchanged, and one key may have several records, for several versions of the files.
//! The record under the key lists the others as its `variants`, which are not a stage's variants.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use pipe_cache::{BlobState, Record};
use serde::Deserialize;

use super::session::{Attempt, KeyedNode, OldCodeIndex, Session};
use crate::panic::catch_panic;
use crate::reads::{Difference, Reads};
use crate::{Details, Digest, Finished, Messages, NodeId, Outcome, Outcomes};

/// The result of looking up a node whose inputs have all ended.
pub(super) enum Lookup {
    /// The node needs no computing in this pass: it is cached, has failed, or cannot run.
    Ended(Outcome),
    MustCompute(Box<KeyedNode>),
}

/// A record that applies to a node, and the state of its output.
pub(super) struct CachedResult {
    pub finished: Finished,
    pub blob: BlobState,
}

/// The part of [`Details`] that a cache hit needs. Skipping the rest makes lookups faster.
#[derive(Deserialize)]
struct HitDetails {
    seconds: f64,
    #[serde(rename = "said")]
    messages: Messages,
    reads: Option<Reads>,
    #[serde(default)]
    variants: Vec<Digest>,
}

impl Session<'_> {
    /// Makes the key of a node whose inputs have all ended, and looks it up.
    pub fn look_up(&self, id: NodeId, outcomes: &Outcomes) -> Lookup {
        if self.plan.before(id).any(|input| !outcomes[input].is_success()) {
            return Lookup::Ended(Outcome::Skipped);
        }
        catch_panic(|| self.try_look_up(id, outcomes))
            .unwrap_or_else(|error| Lookup::Ended(Outcome::failure(None, error)))
    }

    fn try_look_up(&self, id: NodeId, outcomes: &Outcomes) -> Result<Lookup> {
        let node = self.identify(id, |input| Some(outcomes[input].finished()?.output))?;
        if let Some(Attempt { id: attempted, outcome }) = self.find_earlier_attempt(&node) {
            return Ok(Lookup::Ended(match outcome {
                // Of several equal nodes, only the one that did the work counts as having run.
                Outcome::Ran(finished) if attempted != id => Outcome::Cached(finished),
                other => other,
            }));
        }

        // Even a node that always runs is sought, so that a record from a newer pipe is refused.
        if let Some(CachedResult { finished, blob }) = self.find(&node)?
            && !self.plan[id].always_runs()
        {
            let is_enough = match blob {
                BlobState::Whole => true,
                BlobState::Absent => !self.is_output_required(id),
                BlobState::Damaged => false,
            };
            if is_enough {
                return Ok(Lookup::Ended(Outcome::Cached(finished.into())));
            }
        }

        // The node has to run. If an input has only its record, both wait for the next pass,
        // unless the input is one that its reader restores.
        let mut lacks_input = false;
        for input in self.plan[id].input_ids() {
            if let Some(result) = outcomes[input].finished()
                && result.path.is_none()
                && !self.is_disposable(input, result)
            {
                self.require_output(input);
                lacks_input = true;
            }
        }
        if lacks_input {
            return Ok(Lookup::Ended(Outcome::Skipped));
        }
        Ok(Lookup::MustCompute(Box::new(node)))
    }

    /// Finds the record that applies to `node`: the one under its key or one of that record's
    /// variants, or else, where the user accepts that, one made by old code.
    pub fn find(&self, node: &KeyedNode) -> Result<Option<CachedResult>> {
        let mut candidates = vec![node.key];
        while let Some(name) = candidates.pop() {
            let Some(record) = self.store.record::<HitDetails>(name)? else { continue };
            let applies = match &record.details.reads {
                Some(reads) => {
                    reads.incomplete.is_none() && self.differences(node, reads)?.is_empty()
                }
                None => true,
            };
            if applies {
                return self.check_output(node.key, name, record).map(Some);
            }
            // The stack is taken from its end, so the latest variant is tried first.
            candidates.extend(record.details.variants.iter().rev());
        }
        if self.plan[node.id].accepts_old_code { self.find_by_old_code(node) } else { Ok(None) }
    }

    /// Lists what the node's program would find changed since it made these `reads`.
    pub fn differences(&self, node: &KeyedNode, reads: &Reads) -> Result<Vec<Difference>> {
        let Some(program) = &node.program else { return Ok(Vec::new()) };
        self.external.read_checker.differences(reads, &program.working_dir, self.store)
    }

    /// Finds the latest result that differs only in `pipe`'s code. Failing that, it takes the
    /// latest that differs in the user's code too. No result for other data is ever taken.
    fn find_by_old_code(&self, node: &KeyedNode) -> Result<Option<CachedResult>> {
        let index = self.old_code_index.get((), || self.build_old_code_index().map(Arc::new))?;
        let mut chosen = None;
        for &name in index.get(&node.identity.key_without_code()).into_iter().flatten() {
            let Some(record) = self.store.record::<Details>(name)? else { continue };
            let Details { identity, reads, .. } = record.details;
            let reads = reads.unwrap_or_else(|| identity.implied_reads(&node.identity));
            let differences = self.differences(node, &reads)?;
            let data_differs = differences.iter().any(|difference| !difference.is_code);
            if reads.incomplete.is_some() || data_differs {
                continue;
            }
            if differences.is_empty() && identity.agrees_on_probes_of(&node.identity) {
                chosen = Some((name, identity.key()));
                break;
            }
            // The user's code differs. Another project may well have a `train.py` of its own, with
            // the same parameters, so only a result that this experiment has had will do.
            if chosen.is_none() && self.history().has_output(record.output) {
                chosen = Some((name, identity.key()));
            }
        }
        let Some((name, old_key)) = chosen else { return Ok(None) };
        let Some(record) = self.store.record(name)? else { return Ok(None) };
        let mut result = self.check_output(old_key, name, record)?;
        result.finished.old_code = true;
        Ok(Some(result))
    }

    /// Leases and checks the output of a `record` for `key`, which is stored under `record_name`.
    fn check_output(
        &self,
        key: Digest,
        record_name: Digest,
        mut record: Record<HitDetails>,
    ) -> Result<CachedResult> {
        let blob = self.store.check(record_name, &mut record)?;
        let finished = Finished {
            key,
            record: record_name,
            output: record.output,
            path: (blob == BlobState::Whole).then(|| self.store.blob(record.output)),
            seconds: record.details.seconds,
            messages: record.details.messages,
            changed: None,
            old_code: false,
            files: record.files,
        };
        Ok(CachedResult { finished, blob })
    }

    fn build_old_code_index(&self) -> Result<OldCodeIndex> {
        let mut entries = Vec::new();
        for name in self.store.keys()? {
            let Some(details) = Details::of(self.store, name)? else { continue };
            let Some(kind) = self.plan.registry.get(&details.identity.kind) else { continue };
            for identity in details.identity.with_added_params(kind) {
                entries.push((details.finished, identity.key_without_code(), name));
            }
        }
        entries.sort_by_key(|&(finished, ..)| Reverse(finished));
        let mut index = OldCodeIndex::new();
        for (_, key_without_code, name) in entries {
            index.entry(key_without_code).or_default().push(name);
        }
        Ok(index)
    }
}
