//! The checks before a run that need more than the manifest, such as for a misspelled function.

use itertools::Itertools;

use super::forecast::{ensure_installed, forecast};
use super::session::Options;
use crate::manifest::TomlData;
use crate::python::{Mistake, find_mistakes};
use crate::{Diagnostic, Diagnostics, Node, NodeId, Plan, Store, suggest};

/// Checks the Python stages of all nodes.
pub fn check_python(plan: &Plan) -> Result<(), Diagnostics> {
    check_nodes(plan, plan.ids())
}

/// Fails if a run would come to a node that this installation cannot compute, or whose Python does
/// not fit its stage.
///
/// Importing the user's code can take seconds, so a node that is cached is not checked.
pub fn ensure_ready(plan: &Plan, store: &Store, options: Options) -> Result<(), Diagnostics> {
    ensure_installed(plan, store, options)?;
    if plan.ids().all(|id| plan[id].setting.python().is_none()) {
        return Ok(());
    }
    let forecasts = forecast(plan, store, options).unwrap_or_default();
    let may_run = |id: &NodeId| forecasts.get(id.index()).is_none_or(|one| !one.causes.is_empty());
    check_nodes(plan, plan.ids().filter(may_run))
}

/// Starts Python once for each folder in which any of these nodes run.
fn check_nodes(plan: &Plan, ids: impl Iterator<Item = NodeId>) -> Result<(), Diagnostics> {
    let calls = ids.filter_map(|id| Some((&plan[id], plan[id].setting.python()?)));
    let calls = calls.unique_by(|&(node, signature)| (&node.setting.branch, signature));
    let calls_by_folder = calls.into_group_map_by(|(node, _)| node.setting.folder());

    let mut diagnostics = Diagnostics::default();
    for (folder, calls) in calls_by_folder.into_iter().sorted_by_key(|&(folder, _)| folder) {
        let (nodes, signatures): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let mistakes_by_node = find_mistakes(&signatures, folder).map_err(|error| {
            let setting = &nodes[0].setting;
            setting.at.diagnostic(format!("`{}`: {error:#}", setting.branch))
        })?;
        for (node, mistakes) in nodes.into_iter().zip(mistakes_by_node) {
            for mistake in mistakes {
                diagnostics.add(diagnose(node, mistake));
            }
        }
    }
    diagnostics.into_result(())
}

/// Points at the key of `params` that is at fault, or else at the target.
fn diagnose(node: &Node, mistake: Mistake) -> Diagnostic {
    let setting = &node.setting;
    let target = setting.properties.reading.as_ref().and_then(|how| setting.keys.get(how.param));
    let mut at = target.map_or(&setting.at, |entry| &entry.value.at);
    if let Some(keyword) = &mistake.keyword
        && let Some(TomlData::Table(params)) = setting.keys.get("params").map(|all| &all.value.data)
        && let Some(entry) = params.get(keyword)
    {
        at = &entry.key;
    }
    let hint = mistake.typed.and_then(|typed| suggest(&typed, &mistake.valid));
    at.diagnostic(format!("`{}`: {}", setting.branch, mistake.message)).hint(hint)
}
