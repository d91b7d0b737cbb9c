//! The record of a run, which is published as `run.json` and also kept in the cache.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::plan::node_name;
use crate::{Digest, Machine, Messages, NodeId, Outcomes, Plan, machine};

/// The version of the record's format.
const VERSION: u32 = 1;

/// What was run, and how each node ended.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    version: u32,
    /// The run's id. See [`RunRecord::id_of`].
    pub id: String,
    /// The version of the program.
    pub pipe: String,
    /// When the run ended.
    pub finished: String,
    /// The command line, with private values hidden.
    pub command: Vec<String>,
    /// The manifest's file name, less its extension.
    pub name: String,
    /// The manifest's title.
    pub title: Option<String>,
    /// The machine that the run was started on. Cached nodes may come from elsewhere.
    pub machine: Machine,
    /// The manifest, with its includes and overrides merged in.
    pub manifest: Value,
    /// The nodes, each after its inputs.
    pub nodes: Vec<NodeRecord>,
    /// The names of the nodes that were not needed, because a search did not keep their points.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_chosen: Vec<String>,
    /// The digest of each file that was published beside the record.
    pub files: IndexMap<String, Digest>,
}

/// One node of a run.
#[derive(Serialize, Deserialize)]
pub struct NodeRecord {
    /// The name of the node's stage.
    pub stage: String,
    /// The node's label on each of its axes.
    pub axes: IndexMap<String, String>,
    /// The kind of the node's stage.
    pub kind: String,
    /// The positions of the node's inputs in [`RunRecord::nodes`].
    pub inputs: Vec<usize>,
    /// The node's key. It is absent if an input or a file was missing, or if the key would give a
    /// private value away.
    pub key: Option<Digest>,
    /// How the node ended. See [`Outcome::status`](crate::Outcome::status).
    pub status: String,
    /// How long the node took to compute, in this run or an earlier one.
    pub seconds: Option<f64>,
    /// The folder of the node's output, unless the cache has dropped it.
    pub path: Option<PathBuf>,
    /// The digest of the node's output.
    pub output: Option<Digest>,
    /// See [`Finished::changed`](crate::Finished::changed).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<bool>,
    /// See [`Finished::old_code`](crate::Finished::old_code).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub old_code: bool,
    /// The statistics, notes and warnings of the node's stage.
    #[serde(flatten)]
    pub messages: Messages,
    /// The node's parameters, with defaults filled in and private values hidden.
    pub params: Value,
    /// The values of the metrics that the node measured.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub results: IndexMap<String, Option<f64>>,
    /// Why the node failed.
    pub error: Option<String>,
}

impl RunRecord {
    /// The name of the record's file among a run's results.
    pub const FILE: &str = pipe_cache::RUN_RECORD;

    /// Describes a run that has ended. The nodes' `results` and the `files` are left for publishing
    /// to add.
    pub fn new(plan: &Plan, outcomes: &Outcomes) -> Self {
        let words = std::env::args_os().skip(1);
        let words = words.map(|word| plan.public_argument(&word.to_string_lossy()));
        let node = |index| NodeRecord::new(plan, NodeId::new(index), outcomes);
        Self {
            version: VERSION,
            id: Self::id_of(plan, outcomes),
            pipe: env!("CARGO_PKG_VERSION").to_owned(),
            finished: format!("{:.0}", jiff::Timestamp::now()),
            command: ["pipe".to_owned()].into_iter().chain(words).collect(),
            name: plan.experiment().to_owned(),
            title: plan.title().map(str::to_owned),
            machine: machine().clone(),
            manifest: plan.manifest().clone(),
            nodes: (0..plan.ids().len()).into_par_iter().map(node).collect(),
            not_chosen: plan.not_chosen().to_vec(),
            files: IndexMap::new(),
        }
    }

    /// Derives a run's id. Runs that asked for the same and got the same have the same id, whether
    /// or not their nodes came from the cache.
    pub fn id_of(plan: &Plan, outcomes: &Outcomes) -> String {
        let mut nodes = Vec::new();
        let mut made_by_old_code = String::new();
        for id in plan.ids() {
            let outcome = &outcomes[id];
            let key = outcome.key().filter(|_| !plan.has_secret_key(id));
            let output = outcome.finished().map(|finished| finished.output);
            nodes.push((plan[id].stage(), plan.labels(id), key, output, outcome.error()));
            // The record must say where old code was accepted, so such a run needs its own id.
            if outcome.finished().is_some_and(|finished| finished.old_code) {
                made_by_old_code += &plan.name(id);
            }
        }
        let header = (env!("CARGO_PKG_VERSION"), plan.experiment(), plan.title());
        let mut description = serde_json::to_vec(&(header, nodes)).expect("plain data");
        description.extend(made_by_old_code.as_bytes());
        Digest::of(&description).to_string()[..12].to_owned()
    }

    /// Returns the JSON of a `published` record with the keys of private nodes put back. Only the
    /// cache's own copy of the record may have those.
    pub fn with_secret_keys<'a>(
        published: &'a [u8],
        plan: &Plan,
        outcomes: &Outcomes,
    ) -> Result<Cow<'a, [u8]>> {
        let secret = plan.ids().filter(|&id| plan.has_secret_key(id)).collect::<Vec<_>>();
        if secret.is_empty() {
            return Ok(published.into());
        }
        let mut record: Self = serde_json::from_slice(published)?;
        for id in secret {
            record.nodes[id.index()].key = outcomes[id].key();
        }
        Ok(serde_json::to_vec_pretty(&record)?.into())
    }

    /// Returns the run's command, quoted for a shell.
    pub fn command_line(&self) -> String {
        shell_words::join(&self.command)
    }

    /// Reads a record's file.
    pub fn read(path: &Path) -> Result<Self> {
        let json = fs_err::read(path)?;
        let record = serde_json::from_slice::<Self>(&json);
        match &record {
            Ok(record) => refuse_newer(path, record.version)?,
            // A newer format may be why it cannot be parsed, and must not be taken for damage.
            Err(_) => drop(Self::files_beside(path)?),
        }
        record.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Reads a record's file. Returns `None` if it cannot be parsed, as after a power cut.
    pub fn read_unless_damaged(path: &Path) -> Result<Option<Self>> {
        match Self::read(path) {
            Err(error) if error.is::<serde_json::Error>() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reads only the `files` of the record at `path`. A missing or damaged record has none, and
    /// one in a newer format is an error.
    pub fn files_beside(path: &Path) -> Result<IndexMap<String, Digest>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Outline {
            version: u32,
            files: Value,
        }
        let json = std::fs::read(path).unwrap_or_default();
        let Outline { version, files } = serde_json::from_slice(&json).unwrap_or_default();
        refuse_newer(path, version)?;
        Ok(serde_json::from_value(files).unwrap_or_default())
    }
}

fn refuse_newer(path: &Path, version: u32) -> Result<()> {
    ensure!(
        version <= VERSION,
        "{} has format {version}, and this pipe reads up to {VERSION}; use a newer pipe",
        path.display()
    );
    Ok(())
}

impl NodeRecord {
    fn new(plan: &Plan, id: NodeId, outcomes: &Outcomes) -> Self {
        let outcome = &outcomes[id];
        let finished = outcome.finished();
        Self {
            stage: plan[id].stage().to_owned(),
            axes: plan
                .labels(id)
                .into_iter()
                .map(|(axis, label)| (axis.into(), label.into()))
                .collect(),
            kind: plan[id].kind().name.to_owned(),
            inputs: plan[id].inputs().iter().flatten().map(|input| input.index()).collect(),
            key: outcome.key().filter(|_| !plan.has_secret_key(id)),
            status: outcome.status().to_owned(),
            seconds: finished.map(|finished| finished.seconds),
            path: finished.and_then(|finished| finished.path.clone()),
            output: finished.map(|finished| finished.output),
            changed: finished.and_then(|finished| finished.changed),
            old_code: finished.is_some_and(|finished| finished.old_code),
            messages: finished.map(|finished| finished.messages.clone()).unwrap_or_default(),
            params: plan.params(id),
            results: IndexMap::new(),
            error: outcome.error().map(str::to_owned),
        }
    }

    /// The node's name, as [`Plan::name`] gives it.
    pub fn name(&self) -> String {
        node_name(&self.stage, &self.axes)
    }
}
