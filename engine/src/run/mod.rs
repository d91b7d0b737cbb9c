//! Runs a plan's nodes in parallel, each as soon as its inputs exist.

mod identity;
mod node;
mod pool;

use std::collections::BTreeSet;
use std::ops::Index;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, OnceLock};

use anyhow::Result;
use petgraph::Direction::Incoming;
use serde_json::{Map, Value};

use node::Ready;
pub(crate) use node::catch_panic;
use pool::Pool;
pub use pool::{cores, memory};

use crate::{Digest, Event, NodeId, Plan, Shortage, Store};

/// How a node ended.
#[derive(Debug)]
pub enum Outcome {
    /// This run computed it.
    Ran(Finished),
    /// The cache had it, or another run computed it meanwhile.
    Cached(Finished),
    /// It left nothing in the cache.
    Failed {
        /// Absent if its files could not be read.
        key: Option<Digest>,
        /// What went wrong.
        error: String,
        /// See [`Shortage`].
        limits: Vec<(&'static str, usize)>,
    },
    /// A node that it needs failed.
    Skipped,
}

/// A node whose output is in the cache.
#[derive(Debug)]
pub struct Finished {
    /// The digest of all that the output depends on.
    pub key: Digest,
    /// The digest of the output.
    pub output: Digest,
    /// The output, as a folder.
    pub path: PathBuf,
    /// How long it took when it was computed.
    pub seconds: f64,
    /// What its stage said of it.
    pub said: Said,
}

/// What a stage says beside its output.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Said {
    /// See [`Job::stat`](crate::Job::stat).
    pub stats: Map<String, Value>,
    /// See [`Job::note`](crate::Job::note).
    pub notes: Vec<String>,
    /// See [`Job::warn`](crate::Job::warn).
    pub warnings: Vec<String>,
}

impl Outcome {
    /// The output, if there is one.
    pub fn finished(&self) -> Option<&Finished> {
        match self {
            Self::Ran(finished) | Self::Cached(finished) => Some(finished),
            Self::Failed { .. } | Self::Skipped => None,
        }
    }

    /// The variant, as `run.json` names it.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Ran(_) => "ran",
            Self::Cached(_) => "cached",
            Self::Failed { .. } => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// How each node of a plan ended.
#[derive(Debug)]
pub struct Outcomes(Vec<OnceLock<Outcome>>);

impl Outcomes {
    /// Whether every node has an output.
    pub fn succeeded(&self) -> bool {
        let mut outcomes = self.0.iter().filter_map(OnceLock::get);
        outcomes.all(|outcome| outcome.finished().is_some())
    }
}

impl Index<NodeId> for Outcomes {
    type Output = Outcome;

    fn index(&self, id: NodeId) -> &Outcome {
        self.0[id.index()].get().expect("the node has ended")
    }
}

/// Follows a run. It is called from several threads.
pub trait Observer: Sync {
    /// An equal node is being computed, by this run or another.
    fn waiting(&self, node: NodeId);
    /// The node's cached output was altered, so it will be computed again.
    fn damaged(&self, node: NodeId);
    /// The node's stage has begun.
    fn started(&self, node: NodeId);
    /// The node's stage said something.
    fn heard(&self, node: NodeId, event: &Event);
    /// The node has ended, whether or not it ever started.
    fn ended(&self, node: NodeId, outcome: &Outcome);
}

/// The nodes that have not ended.
struct Queue {
    ready: BTreeSet<NodeId>,
    /// For each node, how many of its inputs have not ended.
    blockers: Vec<usize>,
    left: usize,
}

/// Obtains every node that can be had, at most `jobs` at a time.
pub fn run(plan: &Plan, store: &Store, jobs: usize, observer: &dyn Observer) -> Outcomes {
    let graph = &plan.graph;
    let outcomes = Outcomes(plan.ids().map(|_| OnceLock::new()).collect());
    let inputs = |id| graph.neighbors_directed(id, Incoming);
    let queue = Mutex::new(Queue {
        ready: graph.externals(Incoming).collect(),
        blockers: plan.ids().map(|id| inputs(id).count()).collect(),
        left: graph.node_count(),
    });
    let lock = || queue.lock().expect("nothing panics under this lock");
    let changed = Condvar::new();
    let next = || {
        let queue = changed.wait_while(lock(), |q| q.ready.is_empty() && q.left > 0);
        queue.ok()?.ready.pop_first()
    };
    let pool = Pool::new(jobs);
    let obtain = |id| {
        if inputs(id).any(|input| outcomes[input].finished().is_none()) {
            return Outcome::Skipped;
        }
        let output = |input: NodeId| outcomes[input].finished().expect("checked above").output;
        let mut key = None;
        let obtained = catch_panic(|| {
            let node = Ready::new(plan, store, id, output)?;
            key = Some(node.key);
            node.obtain(&pool, observer)
        });
        obtained.unwrap_or_else(|error| Outcome::Failed {
            key,
            error: format!("{error:#}"),
            limits: error.downcast().map_or(Vec::new(), |short: Shortage| short.limits),
        })
    };
    let work = || {
        while let Some(id) = next() {
            observer.ended(id, outcomes.0[id.index()].get_or_init(|| obtain(id)));
            let mut queue = lock();
            queue.left -= 1;
            for reader in graph.neighbors(id) {
                queue.blockers[reader.index()] -= 1;
                if queue.blockers[reader.index()] == 0 {
                    queue.ready.insert(reader);
                }
            }
            changed.notify_all();
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..jobs.min(graph.node_count()) {
            scope.spawn(work);
        }
    });
    outcomes
}

/// What a run would do with a node.
#[derive(Debug)]
pub enum Forecast {
    /// Reuse it.
    Cached(Finished),
    /// Compute it, under this key.
    WillRun(Digest),
    /// That depends on whether an input comes out as it did before.
    MayRun,
}

/// Looks up each node of the plan, in order, and computes none.
pub fn forecast(plan: &Plan, store: &Store) -> Result<Vec<Forecast>> {
    let mut forecasts = Vec::new();
    for id in plan.ids() {
        let output = |input: NodeId| match &forecasts[input.index()] {
            Forecast::Cached(finished) => Some(finished.output),
            Forecast::WillRun(_) | Forecast::MayRun => None,
        };
        let mut inputs = plan.graph.neighbors_directed(id, Incoming);
        let forecast = if inputs.all(|input| output(input).is_some()) {
            let node = Ready::new(plan, store, id, |input| output(input).expect("checked above"))?;
            node.cached()?.map_or(Forecast::WillRun(node.key), Forecast::Cached)
        } else {
            Forecast::MayRun
        };
        forecasts.push(forecast);
    }
    Ok(forecasts)
}
