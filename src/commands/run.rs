//! `pipe run`, which computes a plan, publishes its results and prints them.

use std::mem::ManuallyDrop;
use std::path::Path;

use anyhow::Context;
use itertools::Itertools;
use pipe_engine::{Cluster, Observer, Outcomes, Plan, RunRecord, Store};
use pipe_report::{Destination, Publication};

use crate::args::{self, Executor};
use crate::events::{self, StatusEvents};
use crate::failure::Failure;
use crate::progress::Progress;
use crate::{interrupt, terminal};

pub fn run(args: &args::Run) -> Result<(), Failure> {
    let plan = args.plan()?;
    terminal::log_notes(&plan);
    let store = args.cache.store()?.for_a_run();
    if let Some(folder) = &args.out {
        // Publishing must read the record there, so one that cannot be read fails before any work.
        RunRecord::files_beside(&folder.join(RunRecord::FILE))?;
    }
    let outcomes = compute(&plan, &store, args)?;
    let (plan, outcomes) = plan.without_unchosen(outcomes);
    // The plan, its outcomes and the publication are never freed. For a large plan, freeing them
    // would take a good part of a run in which everything is cached.
    let (plan, outcomes) = (ManuallyDrop::new(plan), ManuallyDrop::new(outcomes));
    for command in super::debug::commands_to_repeat(args, &plan, &store, &outcomes) {
        terminal::log(&format!("To repeat the failure in the foreground: {command}"));
    }
    if let Some(options) = plan.remedy(&outcomes) {
        terminal::log(&format!("The data is too small. This fits it: {options}"));
    }

    let publication = ManuallyDrop::new(Publication::new(&plan, &outcomes)?);
    let destination = match &args.out {
        Some(folder) => Destination::Folder(folder),
        None => Destination::History(Path::new("results")),
    };
    let folder = publication.publish(destination, &store)?;

    if args.events {
        events::send_ending(&publication, &folder);
    } else if args.json {
        terminal::print_bytes(publication.run_json()?)?;
    } else {
        let (appendix, tables): (Vec<_>, Vec<_>) =
            publication.tables().partition(|table| table.is_appendix);
        let mut paragraphs = tables.into_iter().map(terminal::result_table).collect_vec();
        if !appendix.is_empty() {
            let titles =
                appendix.iter().map(|table| format!("\"{}\" ({})", table.title, table.name));
            let sentence = format!("The report also has the tables {}.", titles.format(" and "));
            paragraphs.push(terminal::wrap(&sentence));
        }
        paragraphs.extend(publication.remarks().iter().map(|remark| terminal::wrap(&remark.text)));
        let (counts, page) = (count_statuses(&plan, &outcomes), folder.join("report.html"));
        paragraphs.push(format!("Nodes: {counts}\nReport: {}", page.display()));
        terminal::print(&paragraphs.join("\n\n"))?;
    }
    if outcomes.succeeded() { Ok(()) } else { Err(Failure::AlreadyReported) }
}

/// Runs the nodes of `plan` that are not cached, and shows their progress.
fn compute(plan: &Plan, store: &Store, args: &args::Run) -> Result<Outcomes, Failure> {
    pipe_engine::ensure_ready(plan, store, args.options())?;
    let cluster = match args.executor {
        Executor::Local => None,
        Executor::Slurm => Some(Cluster::connect(plan, store)?),
    };
    let progress = Progress::new(plan, store);
    interrupt::explain_ctrl_c(args.executor, progress.eraser()).context("cannot handle Ctrl-C")?;
    let observer: &dyn Observer =
        if args.events { &StatusEvents::new(plan, &progress) } else { &progress };
    Ok(progress.watch(|| pipe_engine::run(plan, store, args.options(), cluster.as_ref(), observer)))
}

/// Says how many nodes ended in each way, as in `2 ran, 5 cached`.
fn count_statuses(plan: &Plan, outcomes: &Outcomes) -> String {
    let mut parts = Vec::new();
    for status in ["ran", "cached", "failed", "skipped"] {
        let count = plan.ids().filter(|&id| outcomes[id].status() == status).count();
        if count > 0 {
            parts.push(format!("{count} {status}"));
        }
    }
    if !plan.not_chosen().is_empty() {
        parts.push(format!("{} not chosen", plan.not_chosen().len()));
    }
    parts.join(", ")
}
