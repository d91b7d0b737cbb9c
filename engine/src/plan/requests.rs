//! Sets the parameters that follow from a node's neighbours: the extra work that readers request,
//! such as a model's calibration, and what `auto` means for an input.
//!
//! This happens before the graph is narrowed to what was asked for, so that a node has the same
//! key whether or not its reader is part of the run.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use super::node::{Graph, NodeId};
use super::setting::Setting;
use crate::{Diagnostic, Reply, Request, Resolution};

/// Changes the settings of nodes. Nodes that shared a setting, and get the same change, still share
/// one afterwards.
#[derive(Default)]
struct SettingEditor {
    /// The changes so far, by the address of the old setting and the parameter's name.
    edits: HashMap<(*const Setting, &'static str), Edit>,
}

struct Edit {
    /// Only keeps the old setting alive, so that no other gets its address.
    _old: Arc<Setting>,
    new: Arc<Setting>,
}

impl SettingEditor {
    /// Replaces `setting` by one in which `param` has this `value`.
    fn set(&mut self, setting: &mut Arc<Setting>, param: &'static str, value: Json) {
        let edit = self.edits.entry((Arc::as_ptr(setting), param)).or_insert_with(|| Edit {
            _old: setting.clone(),
            new: with_value(setting, param, value),
        });
        *setting = edit.new.clone();
    }
}

/// Replaces each `auto` for which an input has a [`Resolution`].
pub(super) fn resolve_auto(graph: &mut Graph) {
    let mut editor = SettingEditor::default();
    for reader in graph.node_indices() {
        for input in graph[reader].inputs().concat() {
            if let Some(Resolution { param, value }) = graph[input].setting.properties.resolves
                && graph[reader].setting.params[param] == "auto"
            {
                editor.set(&mut graph[reader].setting, param, value.into());
            }
        }
    }
}

/// Meets every node's [`Request`], or fails at the first that an input refuses.
pub(super) fn grant(graph: &mut Graph) -> Result<(), Diagnostic> {
    let mut editor = SettingEditor::default();
    for reader in graph.node_indices() {
        let Some(request) = graph[reader].setting.properties.request else { continue };
        let mut to_ask: Vec<NodeId> = graph[reader].inputs().concat();
        while let Some(input) = to_ask.pop() {
            let asked = graph[input].setting.clone();
            let refusal = |reason: &str| {
                let Setting { branch, at, .. } = &*graph[reader].setting;
                let need = request.need;
                at.diagnostic(format!("`{branch}` needs {need}, but `{}` {reason}", asked.branch))
            };
            match asked.params[request.flag].as_bool() {
                Some(true) => {}
                // What the user has switched off in so many words is not switched on again.
                Some(false) if asked.keys.contains_key(request.flag) => {
                    return Err(refusal(&format!("has `{} = false`", request.flag)));
                }
                Some(false) => editor.set(&mut graph[input].setting, request.flag, true.into()),
                None => match request.refusal.map_or(asked.properties.reply, Reply::Refused) {
                    Reply::AlreadyMet => {}
                    Reply::PassedOn => to_ask.extend(graph[input].input_ids()),
                    Reply::Refused(reason) => return Err(refusal(reason)),
                },
            }
        }
    }
    Ok(())
}

/// Fails at the first input that does not meet its reader's prerequisite.
pub(super) fn check_prerequisites(graph: &Graph) -> Result<(), Diagnostic> {
    for reader in graph.node_weights() {
        let Some(Request { flag, need, .. }) = reader.setting.properties.prerequisite else {
            continue;
        };
        let mut to_ask = reader.inputs().concat();
        while let Some(input) = to_ask.pop() {
            let Setting { params, properties, branch, at, .. } = &*graph[input].setting;
            match (params[flag].as_bool(), properties.reply) {
                (Some(false), _) => {
                    let message =
                        format!("`{}` needs {need} from `{branch}`", reader.setting.branch);
                    return Err(at.diagnostic(message).hint(format!("give it `{flag} = true`")));
                }
                (None, Reply::PassedOn) => to_ask.extend(graph[input].input_ids()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Copies a setting with one parameter changed, and with its defaults and properties worked out
/// again.
fn with_value(setting: &Setting, param: &str, value: Json) -> Arc<Setting> {
    let mut params = setting.params.clone();
    params[param] = value;
    let (params, properties) =
        setting.kind.resolve_defaults(params).expect("stages ask only for valid values");
    Arc::new(Setting {
        stage: setting.stage.clone(),
        kind: setting.kind.clone(),
        params,
        edges: setting.edges.clone(),
        files: setting.files.clone(),
        properties,
        point: setting.point.clone(),
        is_searched: setting.is_searched,
        branch: setting.branch.clone(),
        keys: setting.keys.clone(),
        at: setting.at.clone(),
    })
}
