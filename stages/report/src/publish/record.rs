//! `run.json`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use pipe_engine::{Digest, NodeId, Outcome, Outcomes, Plan, Said};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::stage::Labels;

const VERSION: u32 = 1;

/// What was run, and how each node ended.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// The version of the program.
    pub pipe: String,
    pub finished: String,
    pub command: Vec<String>,
    /// The manifest's file name, less its extension.
    pub name: String,
    pub title: Option<String>,
    /// With its includes and overrides merged in.
    pub manifest: Value,
    pub nodes: Vec<Node>,
    /// The digest of each file that was published beside this.
    pub files: IndexMap<String, Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub stage: String,
    pub axes: Labels,
    pub kind: String,
    pub key: Option<Digest>,
    pub status: String,
    /// What it took to compute, in this run or an earlier one.
    pub seconds: Option<f64>,
    pub path: Option<PathBuf>,
    pub output: Option<Digest>,
    #[serde(flatten)]
    pub said: Said,
    pub params: Value,
    pub error: Option<String>,
}

impl Record {
    pub fn new(manifest: &Path, plan: &Plan, outcomes: &Outcomes) -> Self {
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        Self {
            version: VERSION,
            pipe: env!("CARGO_PKG_VERSION").to_owned(),
            finished: format!("{:.0}", jiff::Timestamp::now()),
            command: ["pipe".to_owned()].into_iter().chain(words).collect(),
            name: manifest.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            title: plan.title().map(str::to_owned),
            manifest: plan.manifest().clone(),
            nodes: plan.ids().map(|id| Node::new(plan, id, &outcomes[id])).collect(),
            files: IndexMap::new(),
        }
    }

    /// Reads the record of the run in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = folder.join(super::RECORD);
        let json = fs_err::read(&path)?;
        let read = || {
            let Versioned { version } = serde_json::from_slice(&json)?;
            ensure!(
                version <= VERSION,
                "it has format {version}, and this pipe reads up to {VERSION}"
            );
            Ok(serde_json::from_slice(&json)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Whether both runs asked for the same and got the same, from the cache or not.
    pub fn repeats(&self, other: &Self) -> bool {
        fn essence(node: &Node) -> impl PartialEq {
            (&node.stage, &node.axes, node.key, node.output, &node.error)
        }
        self.title == other.title
            && self.nodes.iter().map(essence).eq(other.nodes.iter().map(essence))
    }
}

impl Node {
    fn new(plan: &Plan, id: NodeId, outcome: &Outcome) -> Self {
        let finished = outcome.finished();
        let (key, error) = match outcome {
            Outcome::Failed { key, error, .. } => (*key, Some(error.clone())),
            _ => (finished.map(|finished| finished.key), None),
        };
        Self {
            stage: plan[id].stage().to_owned(),
            axes: super::labels(plan, id),
            kind: plan[id].kind().name.to_owned(),
            key,
            status: outcome.status().to_owned(),
            seconds: finished.map(|finished| finished.seconds),
            path: finished.map(|finished| finished.path.clone()),
            output: finished.map(|finished| finished.output),
            said: finished.map(|finished| finished.said.clone()).unwrap_or_default(),
            params: plan[id].params(),

            error,
        }
    }
}
