//! The rules that keep a search honest, and the checks of `at`.
//!
//! A *chooser* is a node that keeps some of the points that it gathers, as `pareto` does. Results
//! that were chosen on the test rows would look better than they are. So a chooser reads only
//! results that are marked as safe, and all seeds share one split: with a split for each, one
//! seed's validation rows would be another's test rows.

use std::collections::HashSet;

use super::check::CheckedStages;
use super::node::Graph;
use super::setting::Setting;
use crate::manifest::Variables;
use crate::{Diagnostic, Diagnostics, SEED};

/// Returns the stages whose default seed must not follow a sweep over seeds.
///
/// These are the random splits that a chooser's results come from, and the stages that make their
/// data, such as a random selection of sites. A stage that is itself searched keeps its seeds.
pub(super) fn stages_with_one_seed(
    stages: &CheckedStages,
    variables: &Variables,
) -> HashSet<String> {
    if variables.levels(SEED).is_none() {
        return HashSet::new();
    }
    let any_setting = |stage: &str, holds: &dyn Fn(&Setting) -> bool| {
        stages[stage].settings.iter().any(|setting| holds(setting))
    };
    let mut splits = stages.keys().copied().collect::<Vec<_>>();
    splits.retain(|stage| any_setting(stage, &|setting| setting.properties.chooses));
    let mut splits = Vec::from_iter(with_sources(stages, splits));
    splits.retain(|stage| any_setting(stage, &is_random_split));

    let mut with_one_seed = with_sources(stages, splits);
    with_one_seed.retain(|stage| !any_setting(stage, &|setting| setting.is_searched));
    with_one_seed.into_iter().map(str::to_owned).collect()
}

fn is_random_split(setting: &Setting) -> bool {
    setting.properties.holds_out && setting.kind.param(SEED).is_some()
}

/// Returns the stages `readers`, and all that they read directly or through others.
fn with_sources<'a>(stages: &CheckedStages<'a>, mut readers: Vec<&'a str>) -> HashSet<&'a str> {
    let mut found = HashSet::from_iter(readers.clone());
    while let Some(reader) = readers.pop() {
        let edges = stages[reader].settings.iter().flat_map(|setting| &setting.edges);
        for edge in edges.filter(|edge| edge.is_input()) {
            // An edge to an unknown stage is reported elsewhere.
            if let Some((&source, _)) = stages.get_key_value(edge.stage.as_str())
                && found.insert(source)
            {
                readers.push(source);
            }
        }
    }
    found
}

/// Reports each split among the stages `with_one_seed` that is given the swept seed by name.
pub(super) fn refuse_swept_splits(
    stages: &CheckedStages,
    with_one_seed: &HashSet<String>,
    variables: &Variables,
    diagnostics: &mut Diagnostics,
) {
    for setting in stages.values().flat_map(|stage| &stage.settings) {
        if with_one_seed.contains(&setting.stage)
            && is_random_split(setting)
            && let Some(seed) = setting.keys.get(SEED)
            && variables.mentioned([&seed.value]).contains(SEED)
        {
            let message = format!(
                "`{}` must keep one seed, or a search would choose on rows that another seed tests",
                setting.branch
            );
            let hint = "leave `seed` out, or give it a number".to_owned();
            diagnostics.add(seed.value.at.diagnostic(message).hint(hint));
        }
    }
}

/// Fails if a chooser reads results that are not safe to choose on, or an `at` cannot be followed.
pub(super) fn check_choosers(graph: &Graph) -> Result<(), Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    for node in graph.node_weights() {
        for (edge, sources) in node.edges() {
            let mut sources = sources.iter().map(|&source| &graph[source].setting);
            if edge.is_at() {
                if sources.any(|source| !source.properties.chooses) {
                    let message = format!("`{}` keeps no points; `at` takes a pareto", edge.stage);
                    diagnostics.add(edge.at.diagnostic(message));
                } else if node.setting.edges.iter().any(|other| other.gather && other.is_input()) {
                    let message = format!("`{}` gathers all points at once", node.stage());
                    let hint = "put `at` on the stages that it gathers".to_owned();
                    diagnostics.add(edge.at.diagnostic(message).hint(hint));
                }
            } else if edge.is_input()
                && node.setting.properties.chooses
                && let Some(source) = sources.find(|source| !source.properties.may_guide_choice)
            {
                diagnostics.add(unsafe_results(node.stage(), source, edge.at.clone()));
            }
        }
    }
    diagnostics.into_result(())
}

fn unsafe_results(chooser: &str, source: &Setting, at: crate::diagnostic::Span) -> Diagnostic {
    let name = &source.branch;
    let message = format!("`{chooser}` cannot choose on `{name}`, which measures test rows");
    let hint = if source.kind.param("part").is_some() {
        format!("give `{name}` `part = \"validation\"`, and test in another stage, with `at`")
    } else {
        "a search chooses on overheads, and on metrics with `part = \"validation\"`".to_owned()
    };
    at.diagnostic(message).hint(hint)
}
