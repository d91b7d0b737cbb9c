//! `pipe check`, which validates a manifest, and `pipe plan`, which says what a run would compute.

use itertools::Itertools;
use pipe_engine::{Cause, Forecast, NodeId, Plan, forecast};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::{args, terminal};

/// If more nodes of a stage than this have the same causes, they share one line.
const MAX_LISTED_NODES: usize = 8;

/// The most causes that one line lists.
const MAX_LISTED_CAUSES: usize = 8;

pub fn check(experiment: &args::Experiment) -> Result<(), Failure> {
    let plan = experiment.plan()?;
    terminal::log_notes(&plan);
    pipe_engine::check_python(&plan)?;
    let stages = plan.ids().map(|id| plan[id].stage()).unique().count();
    let (manifest, nodes) = (experiment.manifest.display(), plan.ids().len());
    Ok(terminal::print(&format!("{manifest} is valid: {stages} stages, {nodes} nodes"))?)
}

pub fn plan(args: &args::Run) -> Result<(), Failure> {
    let plan = args.plan()?;
    terminal::log_notes(&plan);
    let forecasts = forecast(&plan, &args.cache.store()?, args.options())?;
    if args.json {
        let nodes = plan.ids().map(|id| node_to_json(&plan, id, &forecasts[id.index()]));
        return Ok(terminal::print_json(&json!({ "nodes": nodes.collect_vec() }))?);
    }
    let mut lines = list_uncached_nodes(&plan, &forecasts);
    lines.push(format!("Nodes: {}", count_statuses(&forecasts)));
    lines.extend(estimate_time(&forecasts));
    Ok(terminal::print(&lines.join("\n"))?)
}

/// Whether a node will or may run. Only such a node has causes.
fn is_uncached(forecast: &Forecast) -> bool {
    !forecast.causes.is_empty()
}

/// Returns a line for each node that will or may run, with the reasons.
fn list_uncached_nodes(plan: &Plan, forecasts: &[Forecast]) -> Vec<String> {
    let uncached = plan.ids().filter(|id| is_uncached(&forecasts[id.index()]));
    let groups = uncached.chunk_by(|&id| {
        let forecast = &forecasts[id.index()];
        (forecast.status(), plan[id].stage(), list_causes(&forecast.causes))
    });
    let mut lines = Vec::new();
    for ((status, stage, causes), nodes) in &groups {
        let mut names = nodes.map(|id| plan.name(id)).collect_vec();
        if names.len() > MAX_LISTED_NODES {
            names = vec![format!("{} nodes of {stage}", names.len())];
        }
        lines.extend(names.iter().map(|name| format!("{status:8}  {name}  ({causes})")));
    }
    lines
}

fn list_causes(causes: &[Cause]) -> String {
    let listed = causes.iter().take(MAX_LISTED_CAUSES).join("; ");
    match causes.len().saturating_sub(MAX_LISTED_CAUSES) {
        0 => listed,
        omitted => format!("{listed}; and {omitted} more, which --json lists"),
    }
}

/// Says how many nodes have each status, as in `2 will run, 5 cached`.
fn count_statuses(forecasts: &[Forecast]) -> String {
    let counts = forecasts.iter().counts_by(Forecast::status);
    let mut parts = Vec::new();
    for status in ["will run", "may run", "cached", "not chosen"] {
        if let Some(count) = counts.get(status) {
            parts.push(format!("{count} {status}"));
        }
    }
    parts.join(", ")
}

/// Adds up the earlier times of the nodes that will or may run. Returns `None` if none has one.
fn estimate_time(forecasts: &[Forecast]) -> Option<String> {
    let uncached = forecasts.iter().filter(|forecast| is_uncached(forecast)).collect_vec();
    let times = uncached.iter().filter_map(|forecast| forecast.seconds).collect_vec();
    if times.is_empty() {
        return None;
    }
    let duration = terminal::duration(times.iter().sum());
    let mut line = format!("Time: about {duration} if all run one after another");
    if uncached.iter().any(|forecast| forecast.status() == "may run") {
        line += ", and less if those that may run are not needed";
    }
    let untimed = uncached.len() - times.len();
    if untimed > 0 {
        line += &format!(". That leaves out {untimed} whose time is not known yet");
    }
    Some(line)
}

fn node_to_json(plan: &Plan, id: NodeId, forecast: &Forecast) -> Value {
    let changes = forecast.causes.iter().filter_map(|cause| match cause {
        Cause::Changed(change) => Some(change),
        _ => None,
    });
    json!({
        "stage": plan[id].stage(),
        "axes": plan.labels(id),
        "kind": plan[id].kind().name,
        "key": forecast.key,
        "status": forecast.status(),
        "causes": forecast.causes.iter().map(Cause::to_string).collect_vec(),
        "changes": changes.collect_vec(),
        "seconds": forecast.seconds,
    })
}
