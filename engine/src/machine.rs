//! What this process may use of its machine.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, System};

/// What a result was computed on. It is no part of any key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The processor's name.
    pub cpu: String,
    /// Within the process's cgroup, its affinity and its Slurm job.
    pub cores: usize,
    /// In bytes, within the process's cgroup.
    pub memory: u64,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub gpus: Vec<String>,
}

impl Machine {
    /// Fails, with both sizes and the `remedy`, unless it has so many bytes of memory.
    pub fn ensure_room(&self, bytes: f64, remedy: &str) -> Result<()> {
        let [needed, had] = [bytes, self.memory as f64].map(|bytes| bytes / 1e9);
        ensure!(
            needed <= had,
            "it needs at least {needed:.1} GB of memory, and the machine has {had:.1} GB; {remedy}"
        );
        Ok(())
    }
}

/// This one.
pub fn machine() -> &'static Machine {
    static MACHINE: LazyLock<Machine> = LazyLock::new(|| {
        let mut system = System::new();
        system.refresh_memory();
        system.refresh_cpu_list(CpuRefreshKind::nothing());
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = memory_limit(&groups, Path::new("/sys/fs/cgroup"));
        // Not every cluster confines a job to what it was given.
        let given = std::env::var("SLURM_CPUS_PER_TASK").ok().and_then(|own| own.parse().ok());
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Machine {
            cpu: system.cpus().first().map_or("", |cpu| cpu.brand()).to_owned(),
            cores: cores.min(given.unwrap_or(cores)).get(),
            memory: limit.unwrap_or(u64::MAX).min(system.total_memory()),
            gpus: gpus(),
        }
    });
    &MACHINE
}

/// The least on the way down to the process's own group. A cluster's job has one of its own, and
/// sysinfo reads only the topmost.
fn memory_limit(groups: &str, root: &Path) -> Option<u64> {
    let files =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.join(group), "memory.max")),
            ("memory", group) => Some((root.join("memory").join(group), "memory.limit_in_bytes")),
            _ => None,
        });
    let limits = files.filter_map(|(group, file)| {
        let read =
            |group: &Path| std::fs::read_to_string(group.join(file)).ok()?.trim().parse().ok();
        group.ancestors().filter_map(read).min()
    });
    limits.min()
}

/// CUDA stops reading its variable at the first entry that names no device.
fn gpus() -> Vec<String> {
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        let names = visible.split(',').map(str::trim);
        let names = names.take_while(|name| {
            name.parse::<u32>().is_ok() || name.contains("GPU-") || name.starts_with("MIG-")
        });
        return names.map(str::to_owned).collect();
    }
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten().filter(|device| {
        let name = device.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("nvidia"));
        // A cluster leaves other jobs' devices in place, and forbids opening them.
        number.is_some_and(|n| n.parse::<u32>().is_ok())
            && std::fs::File::open(device.path()).is_ok()
    });
    (0..devices.count()).map(|number| number.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_on_any_enclosing_group_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, limit: &str| {
            pipe_cache::write_atomically(&root.path().join(file), limit.as_bytes()).unwrap();
        };
        write("job/memory.max", "4096\n");
        write("job/step/memory.max", "max\n");
        write("memory/old/memory.limit_in_bytes", "512\n");
        assert_eq!(memory_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(memory_limit("5:cpu:/job\n4:memory:/old\n", root.path()), Some(512));
        assert_eq!(memory_limit("0::/\n", root.path()), None);
    }
}
