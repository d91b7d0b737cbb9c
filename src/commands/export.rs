//! `pipe export`.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use pipe_data::{Split, Traces};
use pipe_engine::{Artifact, Diagnostic, NodeId, Plan, outside_the_cache};
use pipe_export::{Format, TraceOptions, file_name};

use crate::progress::Progress;
use crate::{Failure, args, terminal};

/// A node to export, and the split by which it is divided.
#[derive(Clone, Copy)]
struct Exported {
    node: NodeId,
    split: Option<NodeId>,
}

pub fn export(args: &args::Export) -> Result<(), Failure> {
    let (stage, folder) = (&args.stage.stage, &args.folder);
    let mut plan = args.stage.plan_with(args.split.as_deref())?;
    let output = nodes_of(&plan, stage).first().map_or("nothing", |&node| plan[node].output());
    let format = Format::choose(output, args.format)
        .map_err(|error| Diagnostic::new(format!("`{stage}`: {error}")))?;
    if args.length.is_some() && format != Format::Wflib {
        return Err(Diagnostic::new("--length is for --format wflib").into());
    }
    if folder.is_file() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Diagnostic::new(format!("{} is not an empty folder", folder.display())).into());
    }
    let mut exports = match &args.split {
        Some(split_stage) => pair(&plan, stage, split_stage)?,
        None if output == Split::NAME => {
            let traces_stage = traces_of_split(&plan, stage)?;
            plan = args.stage.plan_with(Some(&traces_stage))?;
            pair(&plan, &traces_stage, stage)?
        }
        None => {
            nodes_of(&plan, stage).into_iter().map(|node| Exported { node, split: None }).collect()
        }
    };

    let store = args.stage.cache.store()?.for_a_run();
    let outcomes =
        pipe_engine::run(&plan, &store, args.stage.options(), None, &Progress::new(&plan, &store));
    if !outcomes.succeeded() {
        return Err(Failure::AlreadyReported);
    }
    let is_chosen = |node: NodeId| outcomes[node].finished().is_some();
    let has_subfolders = exports.len() > 1;
    exports.retain(|exported| is_chosen(exported.node) && exported.split.is_none_or(is_chosen));
    let stored = |node: NodeId| {
        let path = outcomes[node].finished().and_then(|finished| finished.path.as_deref());
        path.context("the cache has dropped it")
    };
    let mut written = Vec::new();
    let export_all = |aside: &Path| {
        for &exported in &exports {
            let subfolder =
                if has_subfolders { subfolder_of(&plan, exported) } else { String::new() };
            let split = exported.split.map(stored).transpose()?;
            let options = TraceOptions { length: args.length.map(usize::from), split };
            // The variants of a stage may differ in their type of output.
            Format::choose(plan[exported.node].output(), Some(format))
                .and_then(|format| {
                    format.export(stored(exported.node)?, &aside.join(&subfolder), options)
                })
                .with_context(|| plan.name(exported.node))?;
            written.push(folder.join(subfolder).display().to_string());
        }
        Ok(())
    };
    outside_the_cache(|| write_whole(folder, export_all))?;
    Ok(terminal::print(&written.join("\n"))?)
}

fn nodes_of(plan: &Plan, stage: &str) -> Vec<NodeId> {
    plan.ids().filter(|&node| plan[node].stage() == stage).collect()
}

/// The stage whose traces a split was made on.
fn traces_of_split(plan: &Plan, split_stage: &str) -> Result<String, Diagnostic> {
    let splits = nodes_of(plan, split_stage);
    let inputs = splits.iter().flat_map(|&split| plan[split].inputs().iter().flatten());
    let traces = inputs.filter(|&&input| plan[input].output() == Traces::NAME);
    let stage = traces.map(|&input| plan[input].stage()).all_equal_value();
    let refusal = || format!("`{split_stage}` is not a split of one stage's traces");
    stage.map(str::to_owned).map_err(|_| Diagnostic::new(refusal()))
}

/// Pairs each node of traces with each split that has the same labels on the axes they share.
fn pair(plan: &Plan, traces_stage: &str, split_stage: &str) -> Result<Vec<Exported>, Diagnostic> {
    let mut exports = Vec::new();
    for (node, split) in
        nodes_of(plan, traces_stage).into_iter().cartesian_product(nodes_of(plan, split_stage))
    {
        if plan[node].output() != Traces::NAME || plan[split].output() != Split::NAME {
            return Err(Diagnostic::new("--split takes a split, and divides a stage of traces"));
        }
        let split_labels = plan.labels(split);
        let agrees = |(axis, label)| split_labels.get(axis).is_none_or(|other| *other == label);
        if plan.labels(node).into_iter().all(agrees) {
            exports.push(Exported { node, split: Some(split) });
        }
    }
    Ok(exports)
}

/// Names a folder after the labels, as in `defense=front,seed=2`.
fn subfolder_of(plan: &Plan, exported: Exported) -> String {
    let mut labels = plan.labels(exported.node);
    labels.extend(exported.split.into_iter().flat_map(|split| plan.labels(split)));
    file_name(&labels.iter().map(|(axis, label)| format!("{axis}={label}")).join(","))
}

/// Writes aside and then renames, since half a data set would load as if it were whole.
fn write_whole(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    let folder = fs_err::canonicalize(folder)?;
    let aside = tempfile::tempdir_in(folder.parent().unwrap_or(&folder))?;
    fill(&aside.path().join("export"))?;
    Ok(fs_err::rename(aside.path().join("export"), folder)?)
}
