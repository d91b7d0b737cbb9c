//! Opening the outputs of metrics nodes.
//!
//! The output of a `pareto` node holds the results of many points. It is opened as one node for
//! each kept point, with that point's labels, so that tables, figures and files treat those results
//! as any others.

use std::path::Path;

use anyhow::Result;
use pipe_data::Metrics;
use pipe_engine::{Artifact, Gathered};
use rayon::prelude::*;

use crate::frontier::{Frontier, POINTS_DETAIL};
use crate::node::{Labels, NodeResults, Origin};

/// Reads the metrics of every node of `stages`, stage by stage.
pub fn read_gathered(stages: &[Gathered<Metrics>]) -> Result<Vec<NodeResults>> {
    let mut inputs = Vec::new();
    for (stage_index, stage) in stages.iter().enumerate() {
        inputs.extend(stage.nodes().iter().map(|node| (stage_index, node)));
    }
    let opened = inputs.into_par_iter().map(|(stage_index, (labels, input))| {
        read_node(stage_index, labels.clone(), input.folder())
    });
    Ok(opened.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Reads the output of one node from `folder`. That of a `pareto` node is followed by its points.
pub fn read_node(stage_index: usize, labels: Labels, folder: &Path) -> Result<Vec<NodeResults>> {
    let mut metrics = Metrics::open(folder)?;
    if !metrics.details.contains_key(POINTS_DETAIL) {
        return Ok(vec![NodeResults { stage_index, labels, metrics, origin: Origin::Node }]);
    }
    let frontier = Frontier::open(folder)?;
    let mut nodes = Vec::new();
    for candidate in frontier.kept() {
        let mut point_labels = candidate.labels.clone();
        point_labels.extend(labels.clone());
        nodes.push(NodeResults {
            stage_index,
            labels: point_labels,
            metrics: Metrics {
                metrics: candidate.metrics.clone(),
                ..Metrics::new(metrics.synthetic)
            },
            origin: Origin::KeptPoint,
        });
    }
    metrics.metrics.clear();
    let origin = Origin::Pareto(Box::new(frontier));
    nodes.insert(0, NodeResults { stage_index, labels, metrics, origin });
    Ok(nodes)
}
