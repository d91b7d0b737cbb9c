//! Refuses an axis along which only resources vary.
//!
//! Resources such as `threads` and `device` are no part of a key. Nodes that differ in nothing else
//! would be computed once, and that one result would be shown under each of their labels.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::Value as Json;

use super::node::{Graph, Node};
use crate::{Diagnostic, Param};

/// Fails if two nodes of a stage have the same inputs, and differ only in a resource.
pub(super) fn refuse_resource_only_axes(graph: &Graph) -> Result<(), Diagnostic> {
    for (_, nodes) in &graph.node_weights().chunk_by(|node| node.stage()) {
        let nodes = nodes.collect_vec();
        if nodes.iter().all(|node| differing_resource(nodes[0], node).is_none()) {
            continue;
        }
        let mut first_with_same_key = HashMap::new();
        for node in nodes {
            let first =
                *first_with_same_key.entry((node.inputs(), keyed_params(node))).or_insert(node);
            if let Some(Param { name, .. }) = differing_resource(first, node) {
                let message = format!(
                    "nodes of `{}` differ only in `{name}`, which changes no result, so one run of \
                     it would be shown under each label",
                    node.stage()
                );
                let hint = format!(
                    "to compare times, make a run for each `{name}` with `--force {}`",
                    node.stage()
                );
                let entry = node.setting.keys.get(name);
                let at = entry.map_or(&node.setting.at, |entry| &entry.key);
                return Err(at.diagnostic(message).hint(hint));
            }
        }
    }
    Ok(())
}

/// Returns the first resource to which two nodes give different values.
fn differing_resource<'a>(first: &Node, other: &'a Node) -> Option<&'a Param> {
    let mut resources =
        other.kind().params.iter().filter(|param| param.resource && !param.is_of_every_kind());
    resources.find(|param| first.setting.params[&param.name] != other.setting.params[&param.name])
}

/// Returns a node's kind and, as JSON text, those of its parameters that are part of its key.
fn keyed_params(node: &Node) -> (&'static str, String) {
    let keyed = node.kind().params.iter().filter(|param| !param.resource);
    let values = keyed.map(|param| node.setting.params[&param.name].clone());
    (node.kind().name, Json::from_iter(values).to_string())
}
