//! `pipe doctor`, which checks the installation and says what it found.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use pipe_neural::install::{self, PYTORCH};

use crate::args;
use crate::failure::Failure;
use crate::terminal::{self, byte_size};

pub fn doctor(cache: &args::Cache) -> Result<(), Failure> {
    let machine = pipe_engine::machine();
    let hardware =
        format!("{}, {} cores, {}", machine.cpu, machine.cores, byte_size(machine.memory));
    let gpus = if machine.gpus.is_empty() { "none".to_owned() } else { machine.gpus.join(", ") };
    let checks = [
        ("pipe", Ok(env!("CARGO_PKG_VERSION").to_owned())),
        ("machine", Ok(hardware)),
        ("GPUs", Ok(gpus)),
        ("LibTorch", check_libtorch()),
        ("networks", check_worker()),
        ("Python", Ok(describe_python())),
        ("cache", check_cache(cache)),
    ];
    let all_passed = checks.iter().all(|(_, finding)| finding.is_ok());
    for (subject, finding) in checks {
        let text = finding.unwrap_or_else(|error| format!("FAULT: {error:#}"));
        terminal::print(&format!("{subject:9} {text}"))?;
    }
    if all_passed { Ok(()) } else { Err(Failure::AlreadyReported) }
}

fn check_libtorch() -> Result<String> {
    let libtorch = install::libtorch()?;
    let version = libtorch.version.as_deref().unwrap_or("an unknown version");
    Ok(format!("{version} in {}", libtorch.folder.display()))
}

/// Says which interpreter Python stages would run in. Nothing else needs it, so it is no fault if
/// there is none.
fn describe_python() -> String {
    match pipe_engine::python::interpreter() {
        Ok(interpreter) => interpreter.display().to_string(),
        Err(reason) => format!("none: {reason}"),
    }
}

/// Starts `pipe-torch`, and asks it which device, precision and kernels it would train with.
fn check_worker() -> Result<String> {
    let output =
        install::worker()?.arg("--describe").output().context("cannot start `pipe-torch`")?;
    ensure!(
        output.status.success(),
        "the worker does not start: {}; it needs the build of PyTorch that it was linked against, \
         which `pip install --force-reinstall torch=={PYTORCH}` gets",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    // Each line of the worker's output is a name, a space and a value.
    let stdout = String::from_utf8_lossy(&output.stdout);
    let facts: HashMap<_, _> = stdout.lines().filter_map(|line| line.split_once(' ')).collect();
    let fact = |name| facts.get(name).copied();
    ensure!(
        fact("code") == Some(env!("PIPE_CODE_NETWORKS")),
        "the worker was built from other code than pipe; install or build the two together"
    );
    let (Some(device), Some(precision)) = (fact("device"), fact("precision")) else {
        bail!("{}", fact("fault").unwrap_or_default());
    };
    let kernels = match fact("kernels") {
        Some(instruction_set) => format!("pipe's own {instruction_set}"),
        None => "LibTorch's".to_owned(),
    };
    let mut finding = format!("device {device}, precision {precision}, with {kernels} kernels");
    if let Some(state) = fact("cuda_graphs") {
        finding += &format!(", and CUDA graphs {state}");
    }
    Ok(finding)
}

/// Checks that files can be written and locked where the cache is, or where it would be made.
fn check_cache(cache: &args::Cache) -> Result<String> {
    const REMEDY: &str = "`--cache` or PIPE_CACHE names another";
    let store = cache.store()?;
    let folder = store.home().ancestors().find(|path| path.exists()).context("it has no folder")?;
    let Ok(probe) = tempfile::NamedTempFile::new_in(folder) else {
        bail!("cannot write in {}; {REMEDY}", folder.display());
    };
    ensure!(
        probe.as_file().lock().is_ok(),
        "{} has no file locks (Lustre needs `flock`); {REMEDY}",
        folder.display()
    );
    store.ensure_shared_locks()?;
    let outputs = store.usage()?.blobs;
    let (home, size) = (store.home().display(), byte_size(outputs.bytes));
    Ok(format!("{home}, with {} outputs of {size}", outputs.count))
}
