//! How nodes end.

use std::ops::Index;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use pipe_cache::Snapshot;

use crate::{Digest, Messages, NodeId, Shortage};

/// How a node ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// This run computed the node.
    Ran(Arc<Finished>),
    /// The cache had the result, or an equal node was computed meanwhile.
    Cached(Arc<Finished>),
    /// The node failed, and left no result in the cache.
    Failed {
        /// The node's key. It is absent if the node failed before it had one, as on an unreadable
        /// file.
        key: Option<Digest>,
        /// What went wrong.
        error: String,
        /// For a [`Shortage`]: each parameter that was too large, and its largest value that fits.
        limits: Vec<(&'static str, usize)>,
    },
    /// The node did not run, because a node that it needs has no result.
    Skipped,
    /// The node was not needed, because its point, or that of each of its readers, was not kept.
    NotChosen,
}

/// A node whose result is known.
#[derive(Clone, Debug)]
pub struct Finished {
    /// The digest of all that the output is known to depend on before it is computed.
    pub key: Digest,
    /// The name under which the record is stored. That is the key, unless the key has several
    /// results, for different versions of what a program read.
    pub record: Digest,
    /// The digest of the output.
    pub output: Digest,
    /// The output as a folder, unless the cache has dropped it and nothing needed it.
    pub path: Option<PathBuf>,
    /// How long the node took when it was computed.
    pub seconds: f64,
    /// The statistics, notes and warnings of the node's stage.
    pub messages: Messages,
    /// Whether the output differs from the key's earlier one. It is set only if this run has
    /// computed a key that had a record.
    pub changed: Option<bool>,
    /// Whether the result was made by other code, and accepted with `--accept-old-code`.
    pub old_code: bool,
    /// The output's files, as they were when last seen whole.
    pub files: Snapshot,
}

impl Outcome {
    pub(crate) fn failure(key: Option<Digest>, error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let limits = error.downcast::<Shortage>().map(|shortage| shortage.limits);
        Self::Failed { key, error: message, limits: limits.unwrap_or_default() }
    }

    /// The node's result, if it has one.
    pub fn finished(&self) -> Option<&Finished> {
        match self {
            Self::Ran(finished) | Self::Cached(finished) => Some(finished),
            Self::Failed { .. } | Self::Skipped | Self::NotChosen => None,
        }
    }

    /// The node's key, if it got as far as having one.
    pub fn key(&self) -> Option<Digest> {
        match self {
            Self::Failed { key, .. } => *key,
            _ => self.finished().map(|finished| finished.key),
        }
    }

    /// Why the node failed, if it did.
    pub fn error(&self) -> Option<&str> {
        if let Self::Failed { error, .. } = self { Some(error) } else { None }
    }

    /// The name of the variant in `run.json`.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Ran(_) => "ran",
            Self::Cached(_) => "cached",
            Self::Failed { .. } => "failed",
            Self::Skipped => "skipped",
            Self::NotChosen => "not chosen",
        }
    }

    /// Whether the node has a result, or needs none.
    pub fn is_success(&self) -> bool {
        !matches!(self, Self::Failed { .. } | Self::Skipped)
    }

    /// The same outcome, once the node's output has left the cache.
    pub(crate) fn without_path(&self) -> Self {
        let without_path = |result: &Finished| Arc::new(Finished { path: None, ..result.clone() });
        match self {
            Self::Ran(result) => Self::Ran(without_path(result)),
            Self::Cached(result) => Self::Cached(without_path(result)),
            other => other.clone(),
        }
    }
}

/// How each node of a plan ended.
///
/// During a run, the scheduler fills it in while other threads read the nodes that have ended.
#[derive(Debug)]
pub struct Outcomes(Vec<OnceLock<Outcome>>);

impl Outcomes {
    /// Creates the outcomes of `node_count` nodes, none of which has ended.
    pub(crate) fn pending(node_count: usize) -> Self {
        Self((0..node_count).map(|_| OnceLock::new()).collect())
    }

    /// Stores how a node ended. Each node ends once.
    pub(crate) fn set(&self, id: NodeId, outcome: Outcome) {
        self.0[id.index()].get_or_init(|| outcome);
    }

    /// Corrects how a node ended, once the pass is over.
    pub(crate) fn replace(&mut self, id: NodeId, outcome: Outcome) {
        self.0[id.index()] = outcome.into();
    }

    /// Leaves out the nodes that were not chosen, which renumbers the others.
    pub(crate) fn without_unchosen(mut self) -> Self {
        self.0.retain(|outcome| !matches!(outcome.get(), Some(Outcome::NotChosen)));
        self
    }

    /// Whether every node that was needed has a result.
    pub fn succeeded(&self) -> bool {
        self.0.iter().filter_map(OnceLock::get).all(Outcome::is_success)
    }
}

impl Index<NodeId> for Outcomes {
    type Output = Outcome;

    fn index(&self, id: NodeId) -> &Outcome {
        self.0[id.index()].get().expect("the node has ended")
    }
}
