//! The nodes of a plan.

use std::sync::Arc;

use petgraph::graph::{DiGraph, NodeIndex};
use serde_json::Value as Json;

use super::axes::Point;
use super::bind::Edge;
use super::setting::Setting;
use crate::diagnostic::Span;
use crate::{Diagnostic, Kind, SEED};

/// The most nodes that a manifest may expand to.
pub(super) const MAX_NODES: usize = 1_000_000;

/// A node's position in its [`Plan`](crate::Plan). Inputs come before the nodes that read them.
pub type NodeId = NodeIndex;

/// The nodes, with edges from input to reader. Those edges are added only when the wanted nodes are
/// selected. Until then, only [`Node::inputs`] connects the nodes.
pub(crate) type Graph = DiGraph<Node, ()>;

/// The position of a point and a seed among all of a plan's searches. A run finishes one such
/// position before it starts many others, so that few of their outputs exist at once.
pub(crate) type SearchRank = usize;

/// A stage at one point of its axes.
#[derive(Debug)]
pub struct Node {
    pub(crate) setting: Arc<Setting>,
    /// The labels of the setting and of the inputs.
    pub(super) point: Point,
    /// For each of the setting's edges, the one node that it reads or all that it gathers.
    pub(super) sources: Vec<Vec<NodeId>>,
    /// Where the node stands in a search, if it has the axis of one.
    pub(crate) search_rank: Option<SearchRank>,
    /// Whether the command line asks for the node's stage by name.
    pub(super) named: bool,
    /// Whether `--force` names the node's stage.
    pub(crate) forced: bool,
    /// Whether a result will do that differs only in the code that made it.
    pub(crate) accepts_old_code: bool,
}

impl Node {
    /// Creates the node of a setting, as yet without any input.
    pub(super) fn new(setting: &Arc<Setting>) -> Self {
        Self {
            setting: setting.clone(),
            point: setting.point.clone(),
            sources: Vec::new(),
            search_rank: None,
            named: false,
            forced: false,
            accepts_old_code: false,
        }
    }

    /// The name of the node's stage.
    pub fn stage(&self) -> &str {
        &self.setting.stage
    }

    /// The kind of the node's stage.
    pub fn kind(&self) -> &Kind {
        &self.setting.kind
    }

    /// The name of the type of the node's output.
    pub fn output(&self) -> &'static str {
        self.setting.properties.output
    }

    /// Whether the node is computed even if the cache has a result for it.
    pub fn always_runs(&self) -> bool {
        self.forced || !self.setting.properties.cacheable
    }

    /// The nodes whose outputs this node reads, edge by edge. Those in `after` and `at` are not
    /// among them.
    pub fn inputs(&self) -> &[Vec<NodeId>] {
        let first_input = self.setting.edges.partition_point(|edge| !edge.is_input());
        &self.sources[first_input..]
    }

    /// The node in this one's `at`, if it has one.
    pub fn chooser(&self) -> Option<NodeId> {
        self.edges().find(|(edge, _)| edge.is_at()).map(|(_, sources)| sources[0])
    }

    /// Whether other nodes can run `at` this one.
    pub(crate) fn chooses(&self) -> bool {
        self.setting.properties.chooses
    }

    /// Whether the node has the axis of a search.
    pub(crate) fn is_searched(&self) -> bool {
        self.search_rank.is_some()
    }

    /// Iterates over the sources of the edges that do not gather. The node cannot do without any.
    pub(crate) fn single_sources(&self) -> impl Iterator<Item = NodeId> {
        self.edges().filter(|(edge, _)| !edge.gather).map(|(_, sources)| sources[0])
    }

    /// Iterates over the nodes in [`Self::inputs`], of all edges in turn.
    pub(crate) fn input_ids(&self) -> impl Iterator<Item = NodeId> {
        self.inputs().iter().flatten().copied()
    }

    /// Iterates over all edges, those in `after` and `at` too, each with the nodes that it comes
    /// from.
    pub(super) fn edges(&self) -> impl Iterator<Item = (&Edge, &Vec<NodeId>)> {
        self.setting.edges.iter().zip(&self.sources)
    }

    /// Iterates over the parameters that the manifest sets to other values than their defaults, as
    /// `(name, value, default)`. The seed, inputs, resources and private values are left out.
    pub fn departures(&self) -> impl Iterator<Item = (&str, &Json, Option<&Json>)> {
        let Setting { kind, params, keys, .. } = &*self.setting;
        kind.params.iter().filter_map(|param| {
            let is_left_out =
                param.name == SEED || param.resource || param.private || param.ty.is_input();
            let value = &params[&param.name];
            let default = param.default.as_ref();
            let departs = keys.contains_key(&param.name) && Some(value) != default;
            (departs && !is_left_out).then_some((param.name.as_str(), value, default))
        })
    }
}

/// The mistake that what is written `at` this place takes the manifest past [`MAX_NODES`].
pub(super) fn too_many_nodes(at: &Span) -> Diagnostic {
    at.diagnostic(format!("this makes more than {MAX_NODES} nodes"))
}
