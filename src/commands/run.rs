//! `pipe run`.

use itertools::Itertools;
use pipe_engine::cores;
use pipe_report::{Destination, Publication};

use crate::progress::Progress;
use crate::{Failure, args, terminal};

pub fn run(args: &args::Run) -> Result<(), Failure> {
    let plan = args.experiment.plan()?;
    let store = args.cache.store()?;
    let progress = Progress::new(&plan);
    let outcomes =
        pipe_engine::run(&plan, &store, args.jobs.map_or_else(cores, usize::from), &progress);
    drop(progress);
    if let Some(options) = plan.remedy(&outcomes) {
        terminal::log(&format!("The data is too small. This fits it: {options}"));
    }

    let manifest = &args.experiment.manifest;
    let publication = Publication::new(manifest, &plan, &outcomes)?;
    let folder = publication.publish(match &args.out {
        Some(folder) => Destination::Folder(folder),
        None => Destination::History("results".as_ref()),
    })?;

    if args.json {
        terminal::print(publication.run_json())?;
    } else {
        let mut parts = publication.tables().iter().map(terminal::results).collect_vec();
        parts.extend(publication.remarks().iter().map(|remark| terminal::wrap(remark)));
        let count = |status| plan.ids().filter(|&id| outcomes[id].status() == status).count();
        let counts = ["ran", "cached", "failed", "skipped"].map(|status| (count(status), status));
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts = counts.map(|(count, status)| format!("{count} {status}")).join(", ");
        parts.push(format!("Nodes: {counts}\nReport: {}", folder.join("report.html").display()));
        terminal::print(&parts.join("\n\n"))?;
    }
    outcomes.succeeded().then_some(()).ok_or(Failure::Nodes)
}
