//! `pipe plan` and `pipe check`.

use itertools::Itertools;
use pipe_engine::{Forecast, forecast};
use serde_json::json;

use crate::{Failure, args, terminal};

pub fn check(experiment: &args::Experiment) -> Result<(), Failure> {
    let plan = experiment.plan()?;
    let stages = plan.ids().map(|id| plan[id].stage()).unique().count();
    let (manifest, nodes) = (experiment.manifest.display(), plan.ids().len());
    Ok(terminal::print(&format!("{manifest} is valid: {stages} stages, {nodes} nodes"))?)
}

pub fn plan(args: &args::Run) -> Result<(), Failure> {
    let plan = args.experiment.plan()?;
    let forecasts = forecast(&plan, &args.cache.store()?)?;
    let nodes = plan.ids().zip(&forecasts).map(|(id, forecast)| match forecast {
        Forecast::Cached(finished) => (id, "cached", Some(finished.key)),
        Forecast::WillRun(key) => (id, "will run", Some(*key)),
        Forecast::MayRun => (id, "may run", None),
    });
    if args.json {
        let nodes = nodes.map(|(id, status, key)| {
            let (stage, axes, kind) = (plan[id].stage(), plan.labels(id), plan[id].kind().name);
            json!({ "stage": stage, "axes": axes, "kind": kind, "key": key, "status": status })
        });
        return Ok(terminal::print(&format!("{:#}", json!({ "nodes": nodes.collect_vec() })))?);
    }
    let due = nodes.clone().filter(|(_, status, _)| *status != "cached");
    let mut lines =
        due.map(|(id, status, _)| format!("{status:8}  {}", plan.name(id))).collect_vec();
    let counts = nodes.counts_by(|(_, status, _)| status);
    let counts = ["will run", "may run", "cached"]
        .map(|status| Some(format!("{} {status}", counts.get(status)?)));
    lines.push(format!("Nodes: {}", counts.iter().flatten().join(", ")));
    Ok(terminal::print(&lines.join("\n"))?)
}
