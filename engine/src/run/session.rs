//! What a run remembers from one pass to the next, and how it gives a node its key.
//!
//! A *pass* goes over the whole plan once. A run takes another if it needs an output that it then
//! finds dropped or damaged. A *key* is the digest of all that a node's output depends on.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::eviction::Evictions;
use super::external::{ExternalInputs, ProbeResult};
use super::history::History;
use crate::memo::Memo;
use crate::plan::replace_at;
use crate::reads::{DeclaredReads, WorkingDir};
use crate::work::{HashedPath, Identity, Work};
use crate::{Digest, NodeId, Outcome, Plan, ReadTracking, Store};

/// The caller's choices for a run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many nodes may run at once.
    pub jobs: usize,
    /// The types of output that the caller will open after the run. For nodes of these types a
    /// record is not enough, wherever they are in the graph.
    pub read: &'static [&'static str],
}

/// The names of all records in the cache, the latest first, by [`Identity::key_without_code`].
pub(super) type OldCodeIndex = HashMap<Digest, Vec<Digest>>;

/// The state of one run, or of one forecast, that all its threads and passes share.
pub(super) struct Session<'a> {
    pub plan: &'a Plan,
    pub store: &'a Store,
    pub options: Options,
    pub external: ExternalInputs<'a>,
    /// For each cached output that has been read in full, whether it had its digest.
    pub verified: Memo<Digest, bool>,
    /// The index for `--accept-old-code`. It is built on first use, since that reads every record.
    pub old_code_index: Memo<(), Arc<OldCodeIndex>>,
    pub evictions: Evictions,
    /// For each node, by its index, whether the nodes that gather it are to do without it.
    not_chosen: Vec<AtomicBool>,
    /// For each node, by its index, whether its output is needed and not just its record.
    output_required: Vec<AtomicBool>,
    another_pass_requested: AtomicBool,
    /// What this run has computed or failed at, by key. No later pass tries those again.
    attempts: Mutex<HashMap<Digest, Vec<Attempt>>>,
    history: OnceLock<History>,
}

/// A node that this run has computed, or has failed to compute.
#[derive(Clone)]
pub(super) struct Attempt {
    pub id: NodeId,
    pub outcome: Outcome,
}

/// A node with its key, and what that key was made from.
pub(super) struct KeyedNode {
    pub id: NodeId,
    pub key: Digest,
    pub identity: Identity,
    /// The user's files whose content is part of the key.
    pub files: Vec<Arc<HashedPath>>,
    /// Set if the node runs a user's program.
    pub program: Option<UserProgram>,
}

/// Where a user's program runs, and what the manifest says that it reads.
pub(super) struct UserProgram {
    pub working_dir: Arc<WorkingDir>,
    pub declared: DeclaredReads,
}

impl<'a> Session<'a> {
    pub fn new(plan: &'a Plan, store: &'a Store, options: Options) -> Self {
        let is_required = |id| {
            plan.is_target(id) || plan[id].chooses() || options.read.contains(&plan[id].output())
        };
        Self {
            plan,
            store,
            options,
            external: ExternalInputs::default(),
            verified: Memo::default(),
            old_code_index: Memo::default(),
            evictions: Evictions::default(),
            not_chosen: plan.ids().map(|_| AtomicBool::new(false)).collect(),
            output_required: plan.ids().map(|id| AtomicBool::new(is_required(id))).collect(),
            another_pass_requested: AtomicBool::new(false),
            attempts: Mutex::default(),
            history: OnceLock::new(),
        }
    }

    /// The experiment's earlier runs, which are read on first use.
    pub fn history(&self) -> &History {
        self.history.get_or_init(|| History::read(self.plan, self.store))
    }

    /// Whether this run has computed `key`, or has failed at it.
    pub fn has_attempted(&self, key: Digest) -> bool {
        self.attempts.lock().contains_key(&key)
    }

    /// Finds this run's attempt at `node`, or at one that must have the same result.
    ///
    /// For a user's program, an equal key is not enough. It must also run in the same folder, since
    /// in another it reads other files.
    pub fn find_earlier_attempt(&self, node: &KeyedNode) -> Option<Attempt> {
        let folder = |id: NodeId| self.plan.program_setting(id).folder();
        let is_equal =
            |attempt: &&Attempt| node.program.is_none() || folder(attempt.id) == folder(node.id);
        self.attempts.lock().get(&node.key)?.iter().find(is_equal).cloned()
    }

    /// Remembers the `outcome` of a node if it was computed or failed, so that it is not tried
    /// again.
    pub fn remember_attempt(&self, node: &KeyedNode, outcome: &Outcome) {
        if matches!(outcome, Outcome::Ran(_) | Outcome::Failed { .. }) {
            let attempt = Attempt { id: node.id, outcome: outcome.clone() };
            // A node that is restored has several attempts, of which the latest counts.
            self.attempts.lock().entry(node.key).or_default().insert(0, attempt);
        }
    }

    /// Lets the next pass compute `key` again.
    pub fn forget_attempts(&self, key: Digest) {
        self.attempts.lock().remove(&key);
    }

    /// Notes whether a node is chosen. That must be known before any of its readers is keyed.
    pub fn set_chosen(&self, id: NodeId, is_chosen: bool) {
        self.not_chosen[id.index()].store(!is_chosen, Relaxed);
    }

    /// Whether the nodes that gather the node `id` get it.
    pub fn is_chosen(&self, id: NodeId) -> bool {
        !self.not_chosen[id.index()].load(Relaxed)
    }

    /// Iterates over a node's inputs, without the gathered ones that were not chosen.
    pub fn chosen_inputs(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.plan[id].input_ids().filter(|&input| self.is_chosen(input))
    }

    /// A node's parameters, with each chosen input replaced by what `describe` says of it.
    pub fn params_with_inputs(&self, id: NodeId, describe: impl Fn(NodeId) -> Value) -> Value {
        self.plan.params_with_inputs(id, |input| self.is_chosen(input), describe)
    }

    /// Whether the node's output is needed, so that a record without its blob is no cache hit.
    pub fn is_output_required(&self, id: NodeId) -> bool {
        self.output_required[id.index()].load(Relaxed)
    }

    /// Asks for another pass, in which this node's missing output is computed again.
    pub fn require_output(&self, id: NodeId) {
        self.output_required[id.index()].store(true, Relaxed);
        self.another_pass_requested.store(true, Relaxed);
    }

    /// Whether [`Self::require_output`] has been called since this was last asked.
    pub fn take_request_for_another_pass(&self) -> bool {
        self.another_pass_requested.swap(false, Relaxed)
    }

    /// Makes a node's key. `output_of` gives the digest of an input's output.
    ///
    /// A forecast may not know some of those digests. The key then means nothing, but the identity
    /// still shows what else has changed.
    pub fn identify(
        &self,
        id: NodeId,
        output_of: impl Fn(NodeId) -> Option<Digest>,
    ) -> Result<KeyedNode> {
        let setting = self.plan.program_setting(id);
        let mut params = self.params_with_inputs(id, |input| json!(output_of(input)));
        let mut files = Vec::new();
        let mut program = None;
        if let Some(tracking) = &setting.properties.reading {
            program = Some(self.describe_program(id, tracking, &mut params)?);
        } else {
            for file in &setting.files {
                let hashed = self.external.hash(self.store, &file.path)?;
                replace_at(&mut params, &file.pointer, json!(hashed.digest));
                files.push(hashed);
            }
        }
        let mut identity = Identity::new(&self.plan[id].setting.kind, params);
        for probe in &setting.properties.probes {
            let digest = match self.external.probe(self.store, setting.folder(), probe)? {
                ProbeResult::Unset => continue,
                ProbeResult::Text(digest) => digest,
                ProbeResult::File(hashed) => {
                    files.push(hashed.clone());
                    hashed.digest
                }
            };
            identity.probed.insert(probe.to_string(), digest);
        }
        Ok(KeyedNode { id, key: identity.key(), identity, files, program })
    }

    /// Collects the paths that the manifest names for a user's program. Those among the `params`
    /// are replaced there by their portable names, since their content is checked with the reads.
    fn describe_program(
        &self,
        id: NodeId,
        tracking: &'a ReadTracking,
        params: &mut Value,
    ) -> Result<UserProgram> {
        let setting = self.plan.program_setting(id);
        let is_of_model = self.plan[id].setting.properties.applies_input;
        let working_dir = self.external.working_dir(setting.folder())?;
        let mut paths = Vec::new();
        for file in &setting.files {
            let name = working_dir.portable_name_of_param(&file.path)?;
            if !is_of_model {
                replace_at(params, &file.pointer, json!(name));
            }
            paths.push(name);
        }
        for argument in &tracking.arguments {
            paths.extend(self.external.path_named_by(self.store, setting.folder(), argument)?);
        }
        let declared = DeclaredReads {
            paths,
            is_exhaustive: !setting.files.is_empty(),
            is_watched: tracking.is_watched,
        };
        Ok(UserProgram { working_dir, declared })
    }

    /// Describes a node so that it can be computed without the plan. `folder_of` gives the output
    /// of each of its inputs.
    pub fn work(&self, node: &KeyedNode, folder_of: impl Fn(NodeId) -> PathBuf) -> Work {
        let (plan, id) = (self.plan, node.id);
        let describe = |input| (folder_of(input), plan[input].output().to_owned());
        Work {
            identity: node.identity.clone(),
            inputs: self.chosen_inputs(id).map(describe).collect(),
            params: self.params_with_inputs(id, |input| json!(folder_of(input).to_string_lossy())),
            folder: plan.program_setting(id).folder().to_owned(),
            declared: node.program.as_ref().map(|program| program.declared.clone()),
        }
    }

    /// The total size of the user's files that the node's parameters name.
    pub fn bytes_of_user_files(&self, node: &KeyedNode) -> u64 {
        let mut bytes = node.files.iter().map(|file| file.snapshot.bytes()).sum();
        if let Some(UserProgram { working_dir, declared }) = &node.program {
            for name in &declared.paths {
                let path = working_dir.resolve(name);
                if let Ok(Some(snapshot)) = self.external.read_checker.snapshot(&path, self.store) {
                    bytes += snapshot.bytes();
                }
            }
        }
        bytes
    }
}
