//! How long the models behind each result took to train.
//!
//! A time differs from run to run, so no cached output may hold one. It is read from the nodes'
//! statistics when a run is published.

use std::collections::BTreeSet;

use pipe_data::{Metric, Metrics, Unit};
use pipe_engine::{NodeId, Outcomes, Plan};

use super::results::{LabelledNode, gathered_nodes};
use crate::node::{NodeResults, Origin};

/// The name of the learners' statistic, and of the metric that is made from it.
const TRAINING_SECONDS: &str = "training_seconds";

/// For each finished node of `stages` that depends on a model, returns the total training time of
/// all the models that it depends on, as if the node had measured that.
pub fn training_times(
    stages: &[Vec<NodeId>],
    plan: &Plan,
    outcomes: &Outcomes,
) -> Vec<NodeResults> {
    let seconds_of = |id| outcomes[id].finished()?.messages.stats.get(TRAINING_SECONDS)?.as_f64();
    let mut times = Vec::new();
    for LabelledNode { id, stage_index, labels } in gathered_nodes(stages, plan) {
        let seconds: Vec<f64> = ancestors(plan, id).into_iter().filter_map(seconds_of).collect();
        if outcomes[id].finished().is_none() || seconds.is_empty() {
            continue;
        }
        let mut metric = Metric::new(TRAINING_SECONDS, "Training", seconds.iter().sum()).headline();
        metric.unit = Unit::Seconds;
        let metrics = Metrics { metrics: vec![metric], ..Metrics::new(false) };
        times.push(NodeResults { stage_index, labels, metrics, origin: Origin::Node });
    }
    times
}

/// Returns every node that `id` depends on, directly or not.
fn ancestors(plan: &Plan, id: NodeId) -> BTreeSet<NodeId> {
    let mut found = BTreeSet::new();
    let mut to_visit = vec![id];
    while let Some(node) = to_visit.pop() {
        for &input in plan[node].inputs().iter().flatten() {
            if found.insert(input) {
                to_visit.push(input);
            }
        }
    }
    found
}
