//! What a node's output depends on, and nothing else.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::plan::put;
use crate::{Digest, NodeId, Plan};

/// A node's kind, code and parameters, with content digests for its inputs and files.
///
/// The key is the digest of this, and the record keeps it whole to explain the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    kind: String,
    code: String,
    params: Value,
}

impl Identity {
    /// `files` has a digest for each path among the node's parameters.
    pub fn new(
        plan: &Plan,
        id: NodeId,
        output: impl Fn(NodeId) -> Digest,
        files: &[Digest],
    ) -> Self {
        let setting = &plan[id].setting;
        let mut params = with_inputs(plan, id, |input| json!(output(input)));
        for (file, digest) in setting.files.iter().zip(files) {
            put(&mut params, &file.pointer, json!(digest));
        }
        let keyed = |name: &String| setting.kind.param(name).is_some_and(|param| !param.resource);
        params.as_object_mut().expect("parameters have names").retain(|name, _| keyed(name));
        Self { kind: setting.kind.name.to_owned(), code: setting.kind.code.to_owned(), params }
    }

    pub fn key(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).expect("an identity is plain data"))
    }
}

/// A node's parameters, with `describe` of each input in the place of its edge.
pub(super) fn with_inputs(plan: &Plan, id: NodeId, describe: impl Fn(NodeId) -> Value) -> Value {
    let node = &plan[id];
    let mut params = node.setting.params.clone();
    for (edge, inputs) in node.setting.edges.iter().zip(&node.inputs) {
        let value = if edge.gather {
            let labelled = |&input: &NodeId| json!([plan.labels(input), describe(input)]);
            inputs.iter().map(labelled).collect()
        } else {
            describe(inputs[0])
        };
        put(&mut params, &edge.pointer, value);
    }
    params
}
