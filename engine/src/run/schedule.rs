//! One pass over the plan, which brings every node to an outcome.
//!
//! - A *node* is one computation of the plan. Its *readers* are the nodes that wait for it.
//! - Its *key* is the digest of all that its output depends on. *Equal* nodes have the same key.
//! - A *claim* is a lock on a key, which keeps other processes from computing it too.
//! - To *publish* an output is to hash it and move it into the cache.
//! - A node is more *urgent* if it and its longest chain of readers are expected to take longer.
//! - A run takes another *pass* if it needs an output that it then finds dropped or damaged.
//!
//! The calling thread only decides. It starts other threads to look nodes up in the cache, to
//! compute them and to follow their jobs, and those report back through one channel. It alone
//! changes the [`NodeState`]s and the resource pool, so neither needs a lock.
//!
//! `docs/design/scheduler.md` explains the states and the order in which nodes start.

use std::cmp::Reverse;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Scope;
use std::time::Duration;

use super::demand::{Choices, Demand};
use super::lookup::Lookup;
use super::observer::Observer;
use super::pool::ResourcePool;
use super::session::{KeyedNode, Session};
use super::state::{Executor, NodeState, NodeStates, QueuedNode};
use super::task::Task;
use crate::{Cluster, NodeId, Outcome, Outcomes, machine};

/// How long free cores wait for a lookup in progress, which may bring a more urgent node. The wait
/// starts again after each message of any kind.
const LOOKUP_WAIT: Duration = Duration::from_millis(50);

/// Fewer lookups than this are not worth a second thread.
const MIN_LOOKUPS_PER_THREAD: usize = 64;

/// A *streamed* output is read sample by sample, and its reader keeps only the samples' ids. Their
/// memory is estimated as the output's size divided by this.
const STREAMED_MEMORY_DIVISOR: u64 = 16;

/// What another thread tells the scheduler.
enum Message {
    /// A batch of nodes has been looked up.
    LookedUp(Vec<(NodeId, Lookup)>),
    /// The node has been computed without error, and its output has yet to be published.
    Computed(NodeId),
    /// Another process holds the claim on the node's key, and the node's thread waits for it.
    FoundClaimed(NodeId),
    /// The other process has released that claim. It may have published a result, or have failed.
    ClaimReleased(Box<KeyedNode>),
    /// The node's thread has brought it to an outcome.
    Done(Box<KeyedNode>, Outcome),
}

struct Scheduler<'a, 'plan> {
    session: &'a Session<'plan>,
    outcomes: &'a Outcomes,
    observer: &'a dyn Observer,
    cluster: Option<&'a Cluster>,
    /// Each thread that is started gets a clone of this.
    sender: Sender<Message>,
    nodes: NodeStates,
    choices: Choices<'plan>,
    /// Whether each node is needed, by its index, given the `choices` so far.
    demands: Vec<Demand>,
    pool: ResourcePool,
    /// The [`QueuedNode::critical_path`] of every node, by its index. It stays empty until a node
    /// is queued, so that a run with nothing to compute does not read earlier runs' records.
    critical_paths: Vec<Duration>,
    reported_statuses: &'a mut [Option<&'static str>],
}

/// Brings every node of the plan to an outcome.
///
/// `reported_statuses` has the status with which the observer last saw each node end, in an earlier
/// pass. A node that ends the same way again is not reported again.
pub(super) fn run_pass(
    session: &Session,
    cluster: Option<&Cluster>,
    observer: &dyn Observer,
    reported_statuses: &mut [Option<&'static str>],
) -> Outcomes {
    let (sender, messages) = channel();
    let outcomes = Outcomes::pending(session.plan.ids().len());
    let choices = Choices::new(session.plan);
    let demands = choices.demands();
    let mut scheduler = Scheduler {
        session,
        outcomes: &outcomes,
        observer,
        cluster,
        sender,
        nodes: NodeStates::new(session.plan, &demands),
        choices,
        demands,
        pool: ResourcePool::new(machine(), session.options.jobs),
        critical_paths: Vec::new(),
        reported_statuses,
    };
    std::thread::scope(|scope| {
        while !scheduler.nodes.all_have_ended() {
            scheduler.step(&messages, scope);
        }
    });
    outcomes
}

impl<'a> Scheduler<'a, '_> {
    /// Starts what can be started, waits for at least one message, and handles all that have come.
    fn step<'scope>(&mut self, messages: &Receiver<Message>, scope: &'scope Scope<'scope, 'a>) {
        self.look_up_ready_nodes(scope);
        // A lookup in progress may bring a node that should go before all that are queued. So
        // nothing is started until the lookups are done, or no message has come for a while.
        if self.nodes.counts().looking_up > 0
            && let Ok(message) = messages.recv_timeout(LOOKUP_WAIT)
        {
            self.handle(message);
        } else {
            self.submit_queued_nodes(scope);
            self.start_queued_nodes(scope);
            self.handle(messages.recv().expect("the scheduler keeps a sender"));
        }
        for message in messages.try_iter() {
            self.handle(message);
        }
        self.evict_unused_outputs(scope);
    }

    /// Evicts the disposable outputs whose readers have all ended, or may never be needed.
    fn evict_unused_outputs<'scope>(&self, scope: &'scope Scope<'scope, 'a>) {
        let session = self.session;
        let is_awaited = |reader: NodeId| {
            self.demands[reader.index()] == Demand::Needed && !self.nodes.has_ended(reader)
        };
        for output in session.evictions.take_unused(|id| session.plan.readers(id).any(is_awaited)) {
            scope.spawn(move || session.evict(output));
        }
    }

    /// Divides the ready nodes among threads that look them up in the cache.
    fn look_up_ready_nodes<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) {
        let Self { session, outcomes, .. } = *self;
        let ready = self.nodes.begin_lookups();
        let batch_size = ready.len().div_ceil(machine().cores).max(MIN_LOOKUPS_PER_THREAD);
        for batch in ready.chunks(batch_size) {
            let batch: Vec<_> = batch.iter().map(|&id| (id, self.demands[id.index()])).collect();
            let sender = self.sender.clone();
            scope.spawn(move || {
                let look_up = |(id, demand)| match demand {
                    Demand::Needed => (id, session.look_up(id, outcomes)),
                    Demand::NotChosen => (id, Lookup::Ended(Outcome::NotChosen)),
                    Demand::Unknowable | Demand::Undecided => (id, Lookup::Ended(Outcome::Skipped)),
                };
                // This leases all the outputs that the batch finds with one write.
                let lookups = session.store.without_gc(|| batch.into_iter().map(look_up).collect());
                sender.send(Message::LookedUp(lookups)).ok();
            });
        }
    }

    /// Gives the most urgent nodes in the cluster's queue their Slurm jobs, up to `max_jobs` at
    /// once. That limit is separate from `--jobs`, which counts the nodes on this machine.
    fn submit_queued_nodes<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) {
        let Self { session, outcomes, observer, .. } = *self;
        let Some(cluster) = self.cluster else { return };
        let free_jobs = session.plan.slurm.max_jobs - self.nodes.counts().submitted;
        let most_urgent = self.nodes.queued(Executor::Cluster).take(free_jobs);
        let ids: Vec<NodeId> = most_urgent.map(|queued| queued.node.id).collect();
        for id in ids {
            let QueuedNode { node, input_memory, .. } =
                self.nodes.dequeue(id, NodeState::Submitted);
            let sender = self.sender.clone();
            scope.spawn(move || {
                let task = Task { session, outcomes, observer, node: &node };
                let outcome = task.run_on_cluster(cluster, input_memory);
                sender.send(Message::Done(node, outcome)).ok();
            });
        }
    }

    /// Goes through the local queue, the most urgent first, and starts each node that fits in what
    /// is still free. A node that does not fit holds up no smaller one behind it.
    ///
    /// A search's later points are the exception. They wait while a node of an earlier point waits,
    /// here or for a job, since their outputs would only pile up.
    fn start_queued_nodes<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) {
        let mut starting = Vec::new();
        let mut waiting_rank =
            self.nodes.queued(Executor::Cluster).next().and_then(|queued| queued.search_rank);
        for queued in self.nodes.queued(Executor::Local) {
            let is_held_up = waiting_rank.is_some() && queued.search_rank > waiting_rank;
            if is_held_up || self.pool.is_exhausted() {
                break;
            }
            let needs = self.session.plan.needs(queued.node.id);
            if let Some(reservation) = self.pool.reserve(&needs, queued.input_memory) {
                starting.push((queued.node.id, reservation));
            } else if queued.search_rank.is_some() {
                waiting_rank = queued.search_rank;
            }
        }
        let Self { session, outcomes, observer, .. } = *self;
        for (id, reservation) in starting {
            let gpus = reservation.gpus.clone();
            let node = self.nodes.dequeue(id, NodeState::Running(reservation)).node;
            let sender = self.sender.clone();
            scope.spawn(move || {
                let send = |message| {
                    sender.send(message).ok();
                };
                let task = Task { session, outcomes, observer, node: &node };
                if let Some(outcome) = task.run_here(&gpus, &|| send(Message::Computed(id))) {
                    return send(Message::Done(node, outcome));
                }
                // Without an outcome, another process has claimed the key.
                send(Message::FoundClaimed(id));
                observer.waiting(id);
                let key = node.key;
                match session.store.wait_for(key) {
                    Ok(()) => send(Message::ClaimReleased(node)),
                    Err(error) => send(Message::Done(node, Outcome::failure(Some(key), error))),
                }
            });
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::LookedUp(lookups) => {
                for (id, lookup) in lookups {
                    match lookup {
                        Lookup::Ended(outcome) => self.end(id, outcome),
                        Lookup::MustCompute(node) => self.enqueue(node),
                    }
                }
            }
            Message::Computed(id) => {
                if self.may_release_early(id) {
                    self.transition(id, NodeState::Publishing);
                }
            }
            Message::FoundClaimed(id) => self.transition(id, NodeState::WaitingForOtherRun),
            Message::ClaimReleased(node) => {
                self.nodes.end_key_in_progress(node.key);
                self.transition(node.id, NodeState::Ready);
            }
            Message::Done(node, outcome) => {
                self.nodes.end_key_in_progress(node.key);
                self.end(node.id, outcome);
            }
        }
    }

    /// Moves a node to a new state. If it was running, its resources go back to the pool.
    fn transition(&mut self, id: NodeId, new: NodeState) {
        if let NodeState::Running(reservation) = self.nodes.set(id, new) {
            self.pool.release(reservation);
        }
    }

    /// Whether a node that has been computed should give its resources back before it is published,
    /// so that the next node need not wait for the disk.
    ///
    /// It keeps them if one of its readers is more urgent than every node in the local queue, as
    /// any reader is if that queue is empty. The reader cannot be queued until this node has ended,
    /// and another node would take the cores first. It also keeps them if `--jobs` nodes are
    /// publishing already, so that a slow disk does not pile up threads.
    fn may_release_early(&self, id: NodeId) -> bool {
        let next_in_queue = self.nodes.queued(Executor::Local).next();
        let has_urgent_reader = self.session.plan.readers(id).any(|reader| {
            let rank = self.session.plan[reader].search_rank;
            let path = self.critical_paths[reader.index()];
            self.demands[reader.index()] == Demand::Needed
                && next_in_queue.is_none_or(|next| {
                    (rank, Reverse(path)) < (next.search_rank, Reverse(next.critical_path))
                })
        });
        self.nodes.counts().publishing < self.session.options.jobs && !has_urgent_reader
    }

    /// Queues a node that the cache lacks, unless an equal node makes computing it unnecessary.
    fn enqueue(&mut self, node: Box<KeyedNode>) {
        let plan = self.session.plan;
        let id = node.id;
        if self.nodes.is_in_progress(node.key) {
            return self.transition(id, NodeState::Duplicate { key: node.key });
        }
        // An equal node ended while this one was being looked up. A second lookup will find that.
        if self.session.find_earlier_attempt(&node).is_some() {
            return self.transition(id, NodeState::Ready);
        }
        if self.critical_paths.is_empty() {
            self.critical_paths = self.session.history().critical_paths(plan);
        }

        let mut bytes_read = self.session.bytes_of_user_files(&node);
        let mut bytes_in_memory = bytes_read;
        for input in plan[id].input_ids() {
            let bytes = self.outcomes[input].finished().map_or(0, |result| result.files.bytes());
            let is_streamed = plan[input].setting.properties.streamed;
            bytes_read += bytes;
            bytes_in_memory += if is_streamed { bytes / STREAMED_MEMORY_DIVISOR } else { bytes };
        }
        let is_local = self.cluster.is_none() || plan.slurm.stays_local(&plan[id], bytes_read);
        let queued = QueuedNode {
            node,
            executor: if is_local { Executor::Local } else { Executor::Cluster },
            search_rank: plan[id].search_rank,
            critical_path: self.critical_paths[id.index()],
            input_memory: bytes_in_memory,
        };
        self.transition(id, NodeState::Queued(queued));
    }

    /// Stores a node's outcome, tells the observer, and unblocks the node's readers.
    fn end(&mut self, id: NodeId, mut outcome: Outcome) {
        if self.session.plan[id].chooses() {
            if let Err(error) = self.choices.add(id, outcome.finished()) {
                outcome = Outcome::failure(outcome.key(), error);
            }
            self.update_demands();
        }
        self.session.set_chosen(id, !matches!(outcome, Outcome::NotChosen));
        self.session.note_output(id, &outcome);
        let status = outcome.status();
        self.outcomes.set(id, outcome);
        self.transition(id, NodeState::Ended);
        if self.reported_statuses[id.index()] != Some(status) {
            self.reported_statuses[id.index()] = Some(status);
            self.observer.ended(id, &self.outcomes[id]);
        }
        for reader in self.session.plan.readers(id) {
            // Any other reader has stopped waiting already.
            if matches!(self.demands[reader.index()], Demand::Needed | Demand::Undecided) {
                self.nodes.remove_obstacle(reader);
            }
        }
    }

    /// Works out the demands after a choice, and unblocks the nodes that it has decided.
    ///
    /// A node that will not run must not wait for its inputs. One of those may be undecided until a
    /// later choice, which in turn gathers this node and so waits for it to end.
    fn update_demands(&mut self) {
        let before = std::mem::replace(&mut self.demands, self.choices.demands());
        for id in self.session.plan.ids() {
            if before[id.index()] != Demand::Undecided {
                continue;
            }
            match self.demands[id.index()] {
                Demand::Undecided => {}
                Demand::Needed => self.nodes.remove_obstacle(id),
                Demand::NotChosen | Demand::Unknowable => self.transition(id, NodeState::Ready),
            }
        }
    }
}
