//! The checked form of a manifest: a graph of nodes, each a stage at one point of its axes.
//!
//! - An *axis* is a sweep, or the variants of a stage. Each of its values has a *label*.
//! - A *point* has one label on each of some axes.
//! - A *setting* is a stage's checked parameters at one point of the axes that it mentions itself.
//! - A *node* is a setting with its inputs. It also has the axes of those inputs.
//!
//! [`Plan::new`] goes from stages to settings (`check`), from settings to nodes (`expand`), lets
//! nodes ask things of their inputs (`requests`), and keeps the nodes that are wanted (`select`).

mod axes;
mod bind;
mod check;
mod choosing;
mod expand;
mod node;
mod picks;
mod privacy;
mod requests;
mod resources;
mod select;
mod setting;
mod slurm_settings;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::ops::Index;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use axes::Axes;
pub use axes::Labels;
pub(crate) use bind::replace_at;
use node::Graph;
pub(crate) use node::SearchRank;
pub use node::{Node, NodeId};
pub(crate) use privacy::HIDDEN;
use privacy::Secrets;
use select::PointFilter;
pub use select::Selection;
pub(crate) use slurm_settings::SlurmSettings;

use crate::manifest::Variables;
use crate::param::ANY_ARTIFACT;
use crate::{
    Diagnostic, Diagnostics, Manifest, Outcome, Outcomes, Registry, ResourceNeeds, SEED, Threads,
};

/// The nodes that a run needs.
#[derive(Debug)]
pub struct Plan {
    experiment: String,
    title: Option<String>,
    manifest: Json,
    axes: Axes,
    secrets: Secrets,
    is_whole: bool,
    /// The names of the nodes that [`Self::without_unchosen`] has taken out.
    not_chosen: Vec<String>,
    notes: Vec<String>,
    pub(crate) variables: Variables,
    pub(crate) slurm: SlurmSettings,
    pub(crate) registry: Registry,
    pub(crate) graph: Graph,
}

impl Plan {
    /// Checks the whole manifest, and expands the selected part of it.
    pub fn new(
        mut manifest: Manifest,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<Self, Diagnostics> {
        // These steps go on after a mistake, so that all mistakes are shown at once.
        let mut diagnostics = std::mem::take(&mut manifest.diagnostics);
        let title = diagnostics.report(title_of(&manifest)).flatten();
        let axes = Axes::of_manifest(&manifest, &mut diagnostics);
        let mut check_stages = |with_one_seed: &HashSet<String>| {
            check::check_stages(&manifest, registry, &axes, with_one_seed, &mut diagnostics)
        };
        // Only checked stages show which split a search rests on, so they may be checked twice.
        let mut stages = check_stages(&HashSet::new());
        let with_one_seed = choosing::stages_with_one_seed(&stages, &manifest.variables);
        if !with_one_seed.is_empty() {
            stages = check_stages(&with_one_seed);
        }
        let variables = &manifest.variables;
        choosing::refuse_swept_splits(&stages, &with_one_seed, variables, &mut diagnostics);
        let order = expand::order_stages(&stages, &mut diagnostics);
        let filter = PointFilter::new(&manifest, selection, &axes, &mut diagnostics);
        let slurm = diagnostics.report(SlurmSettings::of_manifest(&manifest, &axes));
        let secrets = Secrets::find(&stages, &manifest.variables, &mut diagnostics);
        let slurm = diagnostics.into_result(slurm)?.expect("no mistake was reported");

        let mut graph = expand::expand(&stages, &order)?;
        choosing::check_choosers(&graph)?;
        requests::resolve_auto(&mut graph);
        requests::grant(&mut graph)?;
        requests::check_prerequisites(&graph)?;
        let is_whole = selection.is_whole(&graph);
        let mut graph = select::select(graph, selection, &filter)?;
        rank_searched_nodes(&mut graph, &axes, &manifest.variables);
        resources::refuse_resource_only_axes(&graph)?;
        ensure_files_exist(&graph)?;

        let is_planned = |name: &str| graph.node_weights().any(|node| node.stage() == name);
        let notes = manifest
            .stages
            .iter()
            .filter_map(|(name, stage)| stage.replacement_note(name).filter(|_| is_planned(name)));
        let notes = notes.collect();

        let mut public_manifest = manifest.to_json();
        secrets.hide_in_manifest(&mut public_manifest);
        Ok(Self {
            experiment: manifest.name,
            title,
            manifest: public_manifest,
            axes,
            secrets,
            is_whole,
            not_chosen: Vec::new(),
            notes,
            variables: manifest.variables,
            slurm,
            registry: registry.clone(),
            graph,
        })
    }

    /// Takes the nodes that were not chosen out of a plan that has run, and out of its `outcomes`.
    /// What is left is like any other plan, and can be published.
    pub fn without_unchosen(mut self, mut outcomes: Outcomes) -> (Self, Outcomes) {
        // A node is skipped as soon as one choice has failed, and another may yet drop its input.
        for id in self.ids() {
            let is_dropped = |source: NodeId| matches!(outcomes[source], Outcome::NotChosen);
            if self[id].single_sources().any(is_dropped) {
                outcomes.replace(id, Outcome::NotChosen);
            }
        }
        let is_chosen = |id: NodeId| !matches!(outcomes[id], Outcome::NotChosen);
        let not_chosen = self.ids().filter(|&id| !is_chosen(id));
        self.not_chosen = not_chosen.map(|id| self.name(id)).collect();
        if self.not_chosen.is_empty() {
            return (self, outcomes);
        }
        let is_needed = self.ids().map(is_chosen).collect_vec();
        self.graph = select::keep_nodes(self.graph, &is_needed);
        (self, outcomes.without_unchosen())
    }

    /// The names of the nodes that [`Self::without_unchosen`] has taken out.
    pub fn not_chosen(&self) -> &[String] {
        &self.not_chosen
    }

    /// What the manifest does that is valid, and may yet not be what its author meant.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether the command line asks for the whole experiment, and not for some stages or labels.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The name of the experiment, which is that of the manifest's file without its extension.
    pub fn experiment(&self) -> &str {
        &self.experiment
    }

    /// The manifest's title.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// The manifest, with its includes and overrides merged in and its private values hidden.
    pub fn manifest(&self) -> &Json {
        &self.manifest
    }

    /// Iterates over all nodes, each after its inputs.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = NodeId> + Clone + use<> {
        self.graph.node_indices()
    }

    /// The nodes that must end before the node `id` starts: its inputs, and those in its `after`
    /// and `at`.
    pub fn before(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.neighbors_directed(id, petgraph::Incoming)
    }

    /// The nodes that wait for the node `id`, once for each edge. This is the reverse of
    /// [`Self::before`].
    pub(crate) fn readers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.neighbors(id)
    }

    /// Whether a node is wanted for its own sake: its stage was asked for, or nothing reads it.
    pub(crate) fn is_target(&self, id: NodeId) -> bool {
        self[id].named || self.readers(id).next().is_none()
    }

    /// What a node takes of the machine while it runs.
    pub(crate) fn needs(&self, id: NodeId) -> ResourceNeeds {
        let properties = &self[id].setting.properties;
        // Applying a forest must not ask for the GPU that applying a network would.
        if properties.applies_input
            && let Some(model) = self[id].input_ids().next()
            && self[model].setting.properties.needs.threads == Threads::Shared
        {
            return self[model].setting.properties.needs;
        }
        properties.needs
    }

    /// The setting that says which program of the user's a node runs. That is its own, unless the
    /// node applies the model of a Python stage, and so runs that stage's code.
    pub(crate) fn program_setting(&self, id: NodeId) -> &setting::Setting {
        if self[id].setting.properties.applies_input
            && let Some(model) = self[id].input_ids().next()
            && self[model].setting.python().is_some()
        {
            return &self[model].setting;
        }
        &self[id].setting
    }

    /// Whether a node runs code of the user's, which `pipe debug` can stop in.
    pub fn runs_users_code(&self, id: NodeId) -> bool {
        self.program_setting(id).properties.reading.is_some()
    }

    /// The names of the manifest's axes: those of `each`, and then the sweeps.
    pub fn axes(&self) -> impl Iterator<Item = &str> {
        self.axes.names()
    }

    /// A node's label on each of its axes.
    pub fn labels(&self, id: NodeId) -> Labels<'_> {
        self.axes.labels(&self[id].point)
    }

    /// Returns for each of `nodes` the labels by which to compare its results with the others'.
    ///
    /// These are its own labels, and what an edge picked for it on any axis that another of the
    /// `nodes` has. A node that was made from several labels of one axis has them joined by `+`.
    pub fn labels_among(&self, nodes: &[NodeId]) -> Vec<IndexMap<String, String>> {
        picks::labels_among(&self.graph, &self.axes, nodes)
    }

    /// A node's name, as an edge would pick it, such as `model[defense=none,seed=2]`.
    pub fn name(&self, id: NodeId) -> String {
        node_name(self[id].stage(), &self.labels(id))
    }

    /// A node's parameters as the user may see them: with defaults filled in, each edge as
    /// `@stage`, and private values hidden.
    pub fn params(&self, id: NodeId) -> Json {
        self.secrets.public_params(&self[id].setting)
    }

    /// A node's parameters, with each edge replaced by what `describe` says of its input.
    ///
    /// An edge that gathers is replaced by a list of `[labels, description]`, of the nodes for
    /// which `is_chosen` holds. Those in `after` and `at` are left as they are.
    pub(crate) fn params_with_inputs(
        &self,
        id: NodeId,
        is_chosen: impl Fn(NodeId) -> bool,
        describe: impl Fn(NodeId) -> Json,
    ) -> Json {
        let node = &self[id];
        let chosen = |inputs: &[NodeId]| {
            inputs.iter().copied().filter(|&input| is_chosen(input)).collect_vec().into_iter()
        };
        // A stage that gathers one type, such as a report, compares the nodes of all its edges. A
        // user's program, which gathers any type, gets each node's own labels.
        let mut compared = Vec::new();
        for (edge, inputs) in node.edges() {
            if edge.gather && edge.expected_type != ANY_ARTIFACT {
                compared.extend(chosen(inputs));
            }
        }
        let mut compared_labels = self.labels_among(&compared).into_iter();

        let mut params = node.setting.params.clone();
        for (edge, inputs) in node.edges().filter(|(edge, _)| edge.is_input()) {
            let value = if !edge.gather {
                describe(inputs[0])
            } else if edge.expected_type == ANY_ARTIFACT {
                chosen(inputs).map(|input| json!([self.labels(input), describe(input)])).collect()
            } else {
                chosen(inputs)
                    .map(|input| json!([compared_labels.next(), describe(input)]))
                    .collect()
            };
            replace_at(&mut params, &edge.pointer, value);
        }
        params
    }

    /// Whether a node's key must not be published, because the node has a private parameter. All
    /// else that went into the key is published, so trying every short id would find the value.
    pub(crate) fn has_secret_key(&self, id: NodeId) -> bool {
        self[id].setting.private_params().next().is_some()
    }

    /// Returns one word of the command line, with its value hidden if it sets a private one.
    pub fn public_argument(&self, word: &str) -> String {
        self.secrets.public_argument(word)
    }
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.graph[id]
    }
}

/// Formats a node's name as `stage[axis=label,...]`, or as `stage` if it has no axis.
pub(crate) fn node_name(stage: &str, labels: &IndexMap<impl Display, impl Display>) -> String {
    let picks =
        labels.iter().format_with(",", |(axis, label), f| f(&format_args!("{axis}={label}")));
    if labels.is_empty() { stage.to_owned() } else { format!("{stage}[{picks}]") }
}

/// Gives each node that has the axis of a search its [`SearchRank`].
fn rank_searched_nodes(graph: &mut Graph, axes: &Axes, variables: &Variables) {
    let searches = variables.search_names();
    if searches.is_empty() {
        return;
    }
    let mut nodes_by_position = BTreeMap::<_, Vec<NodeId>>::new();
    for id in graph.node_indices() {
        let point = axes.restrict(&graph[id].point, |axis| searches.contains(axis));
        let seed = axes.restrict(&graph[id].point, |axis| axis == SEED);
        if point != Default::default() {
            nodes_by_position.entry((point, seed)).or_default().push(id);
        }
    }
    for (rank, ids) in nodes_by_position.into_values().enumerate() {
        for id in ids {
            graph[id].search_rank = Some(rank);
        }
    }
}

fn title_of(manifest: &Manifest) -> Result<Option<String>, Diagnostic> {
    let Some(title) = &manifest.title else { return Ok(None) };
    let title = manifest.variables.substitute(title, &Labels::new())?;
    Ok(Some(title.text("title")?.to_owned()))
}

/// Fails with each path among the nodes' parameters that does not exist.
fn ensure_files_exist(graph: &Graph) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let files = graph.node_weights().flat_map(|node| &node.setting.files);
    for file in files.unique_by(|file| &file.path) {
        if let Err(error) = file.path.metadata() {
            let message = format!("cannot read {}: {error}", file.path.display());
            diagnostics.add(file.at.diagnostic(message));
        }
    }
    diagnostics.into_result(())
}
