//! The state of each node during one pass over the plan. `schedule` defines the terms used here.
//!
//! ```text
//! Blocked → Ready → LookingUp → Queued → Running → (Publishing) → Ended
//!                                    └─→ Submitted ─────────────→ Ended
//! ```
//!
//! A node that the lookup finds cached, or cannot run, goes from `LookingUp` straight to `Ended`.
//! Two states wait for an equal node, and then lead back to `Ready`: `Duplicate` after `LookingUp`,
//! and `WaitingForOtherRun` after `Running`. See "States" in `docs/design/scheduler.md`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::demand::Demand;
use super::pool::Reservation;
use super::session::KeyedNode;
use crate::plan::SearchRank;
use crate::{Digest, NodeId, Plan};

/// Where one node stands. Each variant says what is already true.
pub(super) enum NodeState {
    /// The node has `obstacles` left: each input, or node named in `after` or `at`, that has not
    /// ended, and one more while it is undecided whether the node is needed.
    Blocked { obstacles: usize },
    /// Every input has ended, so the node's key can be made, or else the node will not run. No
    /// thread has taken it up yet.
    Ready,
    /// A thread is making the node's key and looking it up in the cache.
    LookingUp,
    /// The cache has no usable result, and another node of this pass is obtaining the same `key`.
    /// This node becomes ready again when that one is done.
    Duplicate { key: Digest },
    /// The cache has no usable result, every input's output was there at the lookup, and no other
    /// node of this pass is obtaining the key. The node waits for resources or for a free job.
    Queued(QueuedNode),
    /// The node has its part of this machine, and a thread is claiming its key, computing it or
    /// publishing it.
    Running(Reservation),
    /// The stage has succeeded and the node has given its resources back. Its thread is checking
    /// the inputs once more and writing the output to the cache.
    Publishing,
    /// Another process holds the claim on the key. The node has given its resources back, and its
    /// thread sleeps until that claim is released. The node then becomes ready again.
    WaitingForOtherRun,
    /// A thread is submitting or following the node's job on the cluster. The node takes nothing of
    /// this machine.
    Submitted,
    /// The node's outcome is stored, and does not change in this pass.
    Ended,
}

/// A node that has to be computed, and what decides when and where.
pub(super) struct QueuedNode {
    pub node: Box<KeyedNode>,
    pub executor: Executor,
    /// The node's place in a search. Nodes without one go first, and then the earliest place.
    pub search_rank: Option<SearchRank>,
    /// The expected time of the node and of the longest chain of readers after it. The node with
    /// the longest goes first among those of its `search_rank`.
    pub critical_path: Duration,
    /// The bytes of input that the node is expected to hold in memory.
    pub input_memory: u64,
}

/// Where a node is computed.
#[derive(Clone, Copy)]
pub(super) enum Executor {
    Local,
    Cluster,
}

/// Where a queued node stands. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition {
    search_rank: Option<SearchRank>,
    critical_path: Reverse<Duration>,
    id: NodeId,
}

impl QueuedNode {
    fn position(&self) -> QueuePosition {
        let critical_path = Reverse(self.critical_path);
        QueuePosition { search_rank: self.search_rank, critical_path, id: self.node.id }
    }
}

type Queue = BTreeSet<QueuePosition>;

/// The state of every node.
///
/// All fields but `states` are indexes, which spare the scheduler a scan of up to a million nodes
/// at each step. [`Self::set`] keeps them in step with the states.
#[derive(Default)]
pub(super) struct NodeStates {
    /// The state of each node, by its index in the plan.
    states: Vec<NodeState>,
    /// The nodes that are [`NodeState::Ready`], in the order in which they became so.
    ready: Vec<NodeId>,
    local_queue: Queue,
    cluster_queue: Queue,
    /// Each key that a node is obtaining, with the nodes that are [`NodeState::Duplicate`]s of it.
    /// A key enters when its node is queued, and leaves by [`Self::end_key_in_progress`].
    keys_in_progress: HashMap<Digest, Vec<NodeId>>,
    counts: StateCounts,
}

/// The number of nodes in each state whose size the scheduler asks for.
#[derive(Clone, Copy, Default)]
pub(super) struct StateCounts {
    pub looking_up: usize,
    pub publishing: usize,
    pub submitted: usize,
    pub ended: usize,
}

impl StateCounts {
    fn counter_for(&mut self, state: &NodeState) -> Option<&mut usize> {
        match state {
            NodeState::LookingUp => Some(&mut self.looking_up),
            NodeState::Publishing => Some(&mut self.publishing),
            NodeState::Submitted => Some(&mut self.submitted),
            NodeState::Ended => Some(&mut self.ended),
            _ => None,
        }
    }
}

impl NodeStates {
    /// Starts a pass: the nodes without obstacles are ready, and all others are blocked.
    pub fn new(plan: &Plan, demands: &[Demand]) -> Self {
        let mut nodes = Self::default();
        for id in plan.ids() {
            let is_undecided = demands[id.index()] == Demand::Undecided;
            let obstacles = plan.before(id).count() + usize::from(is_undecided);
            nodes.states.push(NodeState::Blocked { obstacles });
            if obstacles == 0 {
                nodes.set(id, NodeState::Ready);
            }
        }
        nodes
    }

    pub fn counts(&self) -> StateCounts {
        self.counts
    }

    pub fn all_have_ended(&self) -> bool {
        self.counts.ended == self.states.len()
    }

    /// Moves a node to a new state, and returns its old one with whatever that holds.
    ///
    /// A node must leave [`NodeState::Ready`] only by [`Self::begin_lookups`], and
    /// [`NodeState::Duplicate`] only by [`Self::end_key_in_progress`].
    pub fn set(&mut self, id: NodeId, new: NodeState) -> NodeState {
        if let Some(count) = self.counts.counter_for(&new) {
            *count += 1;
        }
        match &new {
            NodeState::Ready => self.ready.push(id),
            NodeState::Duplicate { key } => {
                self.keys_in_progress.get_mut(key).expect("the key is in progress").push(id);
            }
            NodeState::Queued(queued) => {
                self.keys_in_progress.insert(queued.node.key, Vec::new());
                self.queue_mut(queued.executor).insert(queued.position());
            }
            _ => {}
        }

        let old = std::mem::replace(&mut self.states[id.index()], new);
        if let Some(count) = self.counts.counter_for(&old) {
            *count -= 1;
        }
        if let NodeState::Queued(queued) = &old {
            self.queue_mut(queued.executor).remove(&queued.position());
        }
        old
    }

    /// Removes one obstacle of a blocked node. The last one makes the node ready.
    pub fn remove_obstacle(&mut self, id: NodeId) {
        let NodeState::Blocked { obstacles } = &mut self.states[id.index()] else {
            unreachable!("a node is blocked until all its obstacles are gone");
        };
        *obstacles -= 1;
        if *obstacles == 0 {
            self.set(id, NodeState::Ready);
        }
    }

    pub fn has_ended(&self, id: NodeId) -> bool {
        matches!(self.states[id.index()], NodeState::Ended)
    }

    /// Moves all ready nodes to [`NodeState::LookingUp`], and returns them.
    pub fn begin_lookups(&mut self) -> Vec<NodeId> {
        let ready = std::mem::take(&mut self.ready);
        for &id in &ready {
            self.set(id, NodeState::LookingUp);
        }
        ready
    }

    /// Whether some node of this pass has been queued for `key`, and is not yet done with it.
    pub fn is_in_progress(&self, key: Digest) -> bool {
        self.keys_in_progress.contains_key(&key)
    }

    /// Notes that no node is obtaining `key` any more, and makes the key's duplicates ready. This
    /// concerns only this process, and not the claim that keeps other processes off the key.
    pub fn end_key_in_progress(&mut self, key: Digest) {
        for duplicate in self.keys_in_progress.remove(&key).unwrap_or_default() {
            self.set(duplicate, NodeState::Ready);
        }
    }

    /// Iterates over the nodes that are queued for `executor`, the most urgent first.
    pub fn queued(&self, executor: Executor) -> impl Iterator<Item = &QueuedNode> {
        let queue = match executor {
            Executor::Local => &self.local_queue,
            Executor::Cluster => &self.cluster_queue,
        };
        queue.iter().map(|position| match &self.states[position.id.index()] {
            NodeState::Queued(queued) => queued,
            _ => unreachable!("a queue holds only queued nodes"),
        })
    }

    /// Moves a queued node to a new state, and hands over what is needed to compute it.
    pub fn dequeue(&mut self, id: NodeId, new: NodeState) -> QueuedNode {
        match self.set(id, new) {
            NodeState::Queued(queued) => queued,
            _ => unreachable!("only a queued node is started"),
        }
    }

    fn queue_mut(&mut self, executor: Executor) -> &mut Queue {
        match executor {
            Executor::Local => &mut self.local_queue,
            Executor::Cluster => &mut self.cluster_queue,
        }
    }
}
