//! The `[slurm]` table, and what it makes of a node's needs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use itertools::{Itertools, chain};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;

use super::commands::Host;
use crate::run::TOO_SMALL;
use crate::{Machine, Node, Threads, Type, param};

const GB: f64 = 1e9;

/// How nodes become jobs. None of it is part of any key.
#[serde_inline_default]
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Slurm {
    #[serde(flatten)]
    all: Allocation,
    /// The partition for nodes that can use a GPU. They ask for one if it has any.
    gpu_partition: Option<String>,
    /// Other values of the keys above, by stage.
    #[serde(default)]
    stages: BTreeMap<String, Allocation>,
    /// Stages that never become jobs.
    #[serde(default)]
    local: Vec<String>,
    /// Nor does a node that reads less than this, unless it is a model or a `command`.
    #[serde_inline_default(256.0)]
    #[schemars(range(min = 0))]
    local_mb: f64,
    /// The most jobs that wait or run at once.
    #[serde_inline_default(100)]
    #[schemars(range(min = 1, max = 1000))]
    pub(crate) max_jobs: usize,
    /// How often a job that was stopped or lost is submitted again, since its last checkpoint.
    #[serde_inline_default(3)]
    pub(super) retries: usize,
    /// How long a file may take to show on another machine.
    #[serde_inline_default(90.0)]
    #[schemars(range(min = 0, max = 86_400))]
    patience_s: f64,
    /// The longest pause between two status queries.
    #[serde_inline_default(30.0)]
    #[schemars(range(min = 0.1, max = 3600))]
    pub(super) poll_s: f64,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
struct Allocation {
    /// By default the cluster's.
    partition: Option<String>,
    /// The account to charge.
    account: Option<String>,
    /// Each job's limit, as `sbatch --time` spells it.
    time: Option<String>,
    /// The cores of a node that has no `threads`. By default 8, or 1 for a `command` or beside a GPU.
    #[schemars(range(min = 1))]
    cpus: Option<usize>,
    /// By default 1 more than the node is expected to take, rounded up.
    #[schemars(range(min = 0.01, max = 1e6))]
    memory_gb: Option<f64>,
    /// Further options of `sbatch`, such as `--qos=long`.
    #[serde(default)]
    options: Vec<String>,
}

impl Slurm {
    /// The table's type.
    pub fn keys() -> Type {
        Type::of(&param::schema::<Self>())
    }

    pub(crate) fn named_stages(&self) -> impl Iterator<Item = &String> {
        chain(&self.local, self.stages.keys())
    }

    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs_f64(self.patience_s)
    }

    /// Whether a node that reads so many bytes is computed where the run is.
    pub(crate) fn is_local(&self, node: &Node, bytes: u64) -> bool {
        let is_small = node.setting.traits.quick && (bytes as f64) < self.local_mb * 1e6;
        is_small || self.local.iter().any(|stage| stage == node.stage())
    }

    /// Those of `sbatch` for a node that holds so many bytes of input. They ask for no more than a
    /// host has, or the job would be refused.
    pub(super) fn options(&self, node: &Node, bytes: u64, hosts: &[Host]) -> Result<Vec<String>> {
        let (all, needs) = (&self.all, node.setting.traits.needs);
        let own = self.stages.get(node.stage()).cloned().unwrap_or_default();
        let for_gpus = self.gpu_partition.clone().filter(|_| needs.gpus > 0);
        let partition = own.partition.or(for_gpus).or(all.partition.clone());
        let hosts = hosts.iter().filter(|host| host.is_in(partition.as_deref())).collect_vec();
        let gpus = if hosts.iter().any(|host| host.has_gpu) { needs.gpus } else { 0 };
        let hosts = hosts.iter().filter(|host| host.has_gpu || gpus == 0);
        let cpus = match needs.threads {
            Threads::Own(threads) => threads,
            Threads::Single => own.cpus.unwrap_or(1),
            Threads::All if gpus > 0 => own.cpus.unwrap_or(1),
            Threads::Shared | Threads::All => own.cpus.or(all.cpus).unwrap_or(8),
        };
        let cpus = cpus.min(hosts.clone().map(|host| host.cores).max().unwrap_or(cpus));
        // Rounded, so that a sweep's nodes share an array.
        let expected = (needs.memory_with(bytes) as f64 / GB).ceil() + 1.0;
        let mut memory = Some(own.memory_gb.or(all.memory_gb).unwrap_or(expected) * GB);
        if let Some(largest) = hosts.map(|host| host.memory).max() {
            let machine = largest.map(|memory| Machine { memory, ..Machine::default() });
            machine.iter().try_for_each(|own| own.ensure_room(needs.memory as f64, TOO_SMALL))?;
            memory = memory.zip(largest).map(|(own, largest)| own.min(largest as f64));
        }
        let named = [
            ("partition", partition),
            ("account", own.account.or(all.account.clone())),
            ("time", own.time.or(all.time.clone())),
            ("cpus-per-task", Some(cpus.to_string())),
            ("mem", memory.map(|bytes| format!("{}M", bytes as u64 >> 20))),
            ("gres", (gpus > 0).then(|| format!("gpu:{gpus}"))),
        ];
        let named = named.into_iter().filter_map(|(name, own)| Some(format!("--{name}={}", own?)));
        Ok(chain!(named, all.options.clone(), own.options).collect())
    }
}
