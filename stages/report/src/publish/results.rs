//! Reading the metrics of a run's nodes back from the cache.

use std::path::Path;

use anyhow::Result;
use pipe_engine::{Artifact, NodeId, Outcomes, Plan};
use rayon::prelude::*;

use crate::gather::read_node;
use crate::node::{Labels, NodeResults};

/// The results of some nodes, and the names of their stages.
pub struct NamedResults<'a> {
    /// [`NodeResults::stage_index`] is an index into these.
    pub stage_names: Vec<&'a str>,
    pub nodes: Vec<NodeResults>,
}

impl<'a> NamedResults<'a> {
    /// Reads the results of the finished nodes among `stages`, each with all of its labels.
    pub fn read(stages: &[Vec<NodeId>], plan: &'a Plan, outcomes: &Outcomes) -> Result<Self> {
        let labels_of = |&id: &NodeId| -> Labels {
            plan.labels(id).into_iter().map(|(axis, label)| (axis.into(), label.into())).collect()
        };
        let nodes = label_nodes(stages, stages.iter().flatten().map(labels_of));
        Ok(Self { stage_names: stage_names(stages, plan), nodes: read_metrics(nodes, outcomes)? })
    }

    pub fn stage_of(&self, node: &NodeResults) -> &'a str {
        self.stage_names[node.stage_index]
    }

    pub fn are_synthetic(&self) -> bool {
        self.nodes.iter().any(|node| node.metrics.synthetic)
    }
}

/// A node whose output has not been read yet.
pub struct LabelledNode {
    pub id: NodeId,
    pub stage_index: usize,
    pub labels: Labels,
}

/// Lists the nodes of `stages` with the labels that a `report` stage would see if it gathered them.
pub fn gathered_nodes(stages: &[Vec<NodeId>], plan: &Plan) -> Vec<LabelledNode> {
    label_nodes(stages, plan.labels_among(&stages.concat()))
}

/// Pairs the nodes of `stages`, in order, with `labels`.
fn label_nodes(
    stages: &[Vec<NodeId>],
    labels: impl IntoIterator<Item = Labels>,
) -> Vec<LabelledNode> {
    let mut labels = labels.into_iter();
    let mut nodes = Vec::new();
    for (stage_index, ids) in stages.iter().enumerate() {
        for (&id, labels) in ids.iter().zip(&mut labels) {
            nodes.push(LabelledNode { id, stage_index, labels });
        }
    }
    nodes
}

/// Reads the metrics of `nodes`, and leaves out those that failed or were skipped.
pub fn read_metrics(nodes: Vec<LabelledNode>, outcomes: &Outcomes) -> Result<Vec<NodeResults>> {
    let read = nodes.into_par_iter().map(|LabelledNode { id, stage_index, labels }| {
        output_folder(outcomes, id)
            .map_or(Ok(Vec::new()), |folder| read_node(stage_index, labels, folder))
    });
    Ok(read.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn output_folder(outcomes: &Outcomes, id: NodeId) -> Option<&Path> {
    outcomes[id].finished()?.path.as_deref()
}

/// Opens the output of the node `id`, or returns `None` if it has none.
pub fn open_output<T: Artifact>(outcomes: &Outcomes, id: NodeId) -> Result<Option<T>> {
    output_folder(outcomes, id).map(T::open).transpose()
}

/// Returns the name of each stage, given its nodes. A stage without nodes gets an empty name.
pub fn stage_names<'a>(stages: &[Vec<NodeId>], plan: &'a Plan) -> Vec<&'a str> {
    stages.iter().map(|nodes| nodes.first().map_or("", |&id| plan[id].stage())).collect()
}
