//! Narrows the graph to what was asked for: target stages, `--only` and `exclude`.

use itertools::Itertools;

use super::axes::{Axes, Coordinate, Point};
use super::node::{Graph, Node, NodeId};
use crate::diagnostic::Span;
use crate::manifest::{Assignment, Manifest, TomlTable};
use crate::{Diagnostic, Diagnostics, suggest};

/// The part of a manifest to run, as typed on the command line.
#[derive(Debug, Default)]
pub struct Selection {
    /// The stages that are asked for by name. If there are none, the stages of `default_kind` are
    /// run, and if there are none of those either, all stages.
    pub stages: Vec<String>,
    /// The kind of the stages that are wanted by default.
    pub default_kind: &'static str,
    /// The argument of each `--only`: `AXIS=LABEL` or `AXIS=A,B`.
    pub only: Vec<String>,
    /// The stages to compute even where they are cached.
    pub force: Vec<String>,
    /// With `--accept-old-code`, the stages for which a result of other code will do. An empty list
    /// means all stages.
    pub accept_old_code: Option<Vec<String>>,
}

impl Selection {
    /// Whether the selection asks for all that a run without stages or `--only` would, of the
    /// manifest's whole `graph`.
    pub(super) fn is_whole(&self, graph: &Graph) -> bool {
        let is_named = |id: NodeId| self.names(&graph[id]);
        self.only.is_empty()
            && (self.stages.is_empty() || self.default_targets(graph).into_iter().all(is_named))
    }

    /// Whether the stage of `node` is asked for by name.
    fn names(&self, node: &Node) -> bool {
        self.stages.contains(&node.setting.stage)
    }

    /// The nodes that a run without named stages asks for.
    fn default_targets(&self, graph: &Graph) -> Vec<NodeId> {
        let has_default_kind = |&id: &NodeId| graph[id].kind().name == self.default_kind;
        let targets = graph.node_indices().filter(has_default_kind).collect_vec();
        if targets.is_empty() { graph.node_indices().collect() } else { targets }
    }

    /// The nodes that are wanted for their own sake, before `--only` and `exclude` apply.
    fn targets(&self, graph: &Graph) -> Vec<NodeId> {
        if self.stages.is_empty() {
            return self.default_targets(graph);
        }
        let named = graph.node_indices().filter(|&id| self.names(&graph[id])).collect_vec();
        if named.is_empty() { graph.node_indices().collect() } else { named }
    }

    /// Sets the flags that the command line gives to the stage of `node`.
    fn mark(&self, node: &mut Node) {
        let stage = &node.setting.stage;
        node.named = self.stages.contains(stage);
        node.forced = self.force.contains(stage);
        let accepted = self.accept_old_code.as_ref();
        node.accepts_old_code =
            accepted.is_some_and(|stages| stages.is_empty() || stages.contains(stage));
    }
}

/// Tells which points are wanted, by `--only` and the manifest's `exclude`.
pub(super) struct PointFilter {
    only: Vec<Coordinate>,
    exclude: Vec<Point>,
}

impl PointFilter {
    /// Parses `--only` and `exclude`. It also reports each stage in `selection` that does not
    /// exist.
    pub fn new(
        manifest: &Manifest,
        selection: &Selection,
        axes: &Axes,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let named = selection.stages.iter().map(|stage| ("pipe run MANIFEST", stage));
        let forced = selection.force.iter().map(|stage| ("--force", stage));
        let accepted = selection.accept_old_code.iter().flatten();
        let accepted = accepted.map(|stage| ("--accept-old-code", stage));
        for (flag, stage) in named.chain(forced).chain(accepted) {
            if !manifest.stages.contains_key(stage) {
                let at = Span::option(flag, stage);
                let hint = suggest(stage, manifest.stages.keys());
                diagnostics.add(at.diagnostic(format!("unknown stage `{stage}`")).hint(hint));
            }
        }
        let mut filter = Self { only: Vec::new(), exclude: Vec::new() };
        for argument in &selection.only {
            filter.only.extend(diagnostics.report(parse_only(argument, axes)).unwrap_or_default());
        }
        for table in manifest.exclude.iter().filter(|table| !table.is_empty()) {
            filter
                .exclude
                .extend(diagnostics.report(parse_excluded(table, manifest, axes)).flatten());
        }
        filter
    }

    fn wants(&self, point: &Point) -> bool {
        point.is_among(&self.only) && !self.exclude.iter().any(|other| point.contains(other))
    }
}

fn parse_only(argument: &str, axes: &Axes) -> Result<Vec<Coordinate>, Diagnostic> {
    let Assignment { name: axis, value: labels } = Assignment::parse("--only", argument)?;
    labels.split(',').map(|label| axes.find(axis.text(), label.text(), &label)).collect()
}

/// Returns the point that one `table` of `exclude` names.
///
/// If the command line has redefined a variable so that the point no longer exists, that is no
/// mistake, and there is nothing to exclude.
fn parse_excluded(
    table: &TomlTable,
    manifest: &Manifest,
    axes: &Axes,
) -> Result<Option<Point>, Diagnostic> {
    let mut coordinates = Vec::new();
    for (axis, entry) in table {
        let value = &entry.value;
        let label = value.label().ok_or_else(|| value.mismatch(axis, "a label"))?;
        let is_overridden = manifest.variables.get(axis).is_some_and(|found| found.at.is_option());
        match axes.find(axis, &label, &value.at) {
            Ok(coordinate) => coordinates.push(coordinate),
            Err(_) if is_overridden => return Ok(None),
            Err(diagnostic) => return Err(diagnostic),
        }
    }
    Ok(Some(coordinates.into_iter().collect()))
}

/// Narrows the `whole` graph to the wanted nodes of the target stages and all that they need.
pub(super) fn select(
    mut whole: Graph,
    selection: &Selection,
    filter: &PointFilter,
) -> Result<Graph, Diagnostic> {
    let is_needed = find_needed(&mut whole, selection, filter)?;
    let mut graph = keep_nodes(whole, &is_needed);
    if graph.node_count() == 0 {
        return Err(Diagnostic::new("there is nothing to run"));
    }
    for node in graph.node_weights_mut() {
        selection.mark(node);
    }
    for stage in &selection.force {
        if !graph.node_weights().any(|node| node.stage() == stage) {
            let message = format!("this run does not need `{stage}`");
            return Err(Span::option("--force", stage).diagnostic(message));
        }
    }
    Ok(graph)
}

/// Returns for each node, by its index, whether the run needs it. Sources that the `filter` does
/// not want are removed from the edges that gather.
fn find_needed(
    graph: &mut Graph,
    selection: &Selection,
    filter: &PointFilter,
) -> Result<Vec<bool>, Diagnostic> {
    let mut is_needed = vec![false; graph.node_count()];
    for id in selection.targets(graph) {
        is_needed[id.index()] = filter.wants(&graph[id].point);
    }
    // Readers have higher ids than their inputs, so one backward pass finds them all.
    for id in graph.node_indices().rev() {
        if !is_needed[id.index()] {
            continue;
        }
        let mut sources_by_edge = std::mem::take(&mut graph[id].sources);
        for (edge, sources) in graph[id].setting.edges.iter().zip(&mut sources_by_edge) {
            if edge.gather {
                sources.retain(|&source| filter.wants(&graph[source].point));
            }
            for source in sources {
                is_needed[source.index()] = true;
            }
        }
        if !sources_by_edge.is_empty() && sources_by_edge.iter().all(Vec::is_empty) {
            let message = format!("`--only` and `exclude` leave `{}` no input", graph[id].stage());
            return Err(graph[id].setting.at.diagnostic(message));
        }
        graph[id].sources = sources_by_edge;
    }
    Ok(is_needed)
}

/// Moves the needed nodes into a new graph, renumbers them, and adds edges from input to reader.
/// An edge that gathers loses the nodes that are not needed.
pub(super) fn keep_nodes(whole: Graph, is_needed: &[bool]) -> Graph {
    let mut graph = Graph::new();
    let mut new_ids = vec![NodeId::end(); is_needed.len()];
    let (entries, _no_edges) = whole.into_nodes_edges();
    for (old_index, entry) in entries.into_iter().enumerate() {
        if !is_needed[old_index] {
            continue;
        }
        let mut node = entry.weight;
        for sources in &mut node.sources {
            sources.retain(|source| is_needed[source.index()]);
            for source in sources {
                *source = new_ids[source.index()];
            }
        }
        let sources = node.sources.concat();
        let id = graph.add_node(node);
        for source in sources {
            graph.add_edge(source, id, ());
        }
        new_ids[old_index] = id;
    }
    graph
}
