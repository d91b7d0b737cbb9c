//! What the cache stores about a node, beside its output.

use std::collections::VecDeque;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::identity::Identity;
use crate::reads::Reads;
use crate::{Digest, Machine, Store};

/// What a node's record holds beside the digest of its output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Details {
    pub(crate) identity: Identity,
    /// When the node was computed.
    pub finished: jiff::Timestamp,
    /// The machine that computed the node.
    pub machine: Machine,
    /// The stage's last milestones, or the last lines that its program printed.
    pub log: VecDeque<String>,
    pub(crate) seconds: f64,
    #[serde(rename = "said")]
    pub(crate) messages: Messages,
    /// What the user's program read, if the stage ran one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reads: Option<Reads>,
    /// The names of this key's earlier records, the latest first. Their programs read other
    /// versions of the user's files, so one of them is a hit again when an edit is undone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) variants: Vec<Digest>,
}

impl Details {
    /// Reads the details in the record that is stored under `key`, if there is one.
    pub fn of(store: &Store, key: Digest) -> Result<Option<Self>> {
        Ok(store.record(key)?.map(|record| record.details))
    }
}

/// What a stage reports beside its output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Messages {
    /// The values from [`Job::stat`](crate::Job::stat), by name.
    pub stats: Map<String, Value>,
    /// The messages from [`Job::note`](crate::Job::note).
    pub notes: Vec<String>,
    /// The messages from [`Job::warn`](crate::Job::warn).
    pub warnings: Vec<String>,
}

/// What is stored of the last attempt at a key, if that attempt failed.
#[derive(Serialize, Deserialize)]
pub struct FailedAttempt {
    /// What went wrong.
    pub error: String,
    /// The name of the sample that caused it, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    /// The stage's last milestones, or the last lines that its program printed.
    pub log: VecDeque<String>,
}
