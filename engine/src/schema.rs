//! The JSON Schema of manifests, for editors.

use serde_json::{Map, Value, json};

use crate::{Param, Registry, Slurm, Type};

impl Registry {
    /// It asks for no key, since a stage may get any from its variants or from an included file.
    pub fn schema(&self) -> Value {
        let kinds = self.kinds().map(|kind| json!({ "const": kind.name, "description": kind.doc }));
        let by_kind = self.kinds().map(|kind| {
            let mut keys = properties(&kind.params);
            keys.extend(["kind", "each", "axis"].map(|key| (key.to_owned(), json!(true))));
            json!({
                "if": { "properties": { "kind": { "const": kind.name } }, "required": ["kind"] },
                "then": {
                    "properties": keys,
                    // Variants may have other kinds, which take other keys.
                    "if": { "required": ["each"] },
                    "else": { "propertyNames": { "enum": Vec::from_iter(keys.keys()) } },
                },
            })
        });
        let stage = json!({ "$ref": "#/definitions/stage" });
        let table = |values: &Value, doc: &str| {
            json!({
                "type": "object",
                "additionalProperties": values,
                "description": doc,
            })
        };
        let list = |items: &str, doc: &str| json!({ "type": "array", "items": { "type": items }, "description": doc });
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "A manifest of pipe",
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "title": { "type": "string", "description": "Heads the report." },
                "include": list("string", "Manifests to merge first."),
                "vars": table(&json!(true), "Variables, which \"${name}\" refers to."),
                "sweep": table(&json!({ "type": ["array", "object"] }), "Variables with several values."),
                "exclude": list("object", "Points to drop, each a label by axis."),
                "slurm": of(&Slurm::keys()),
                "stages": table(&stage, "The stages, which \"@name\" refers to."),
            },
            "definitions": {
                "variable": { "type": "string", "pattern": "\\$\\{" },
                "stage": {
                    "type": "object",
                    "properties": {
                        "kind": or_variable(json!({ "oneOf": Vec::from_iter(kinds) })),
                        "each": table(&stage, "Variants of the stage, by label."),
                        "axis": { "type": "string", "description": "Names the variants' axis." },
                    },
                    "allOf": Vec::from_iter(by_kind),
                },
            },
        })
    }
}

fn or_variable(schema: Value) -> Value {
    json!({ "anyOf": [schema, { "$ref": "#/definitions/variable" }] })
}

fn properties(params: &[Param]) -> Map<String, Value> {
    let described = params.iter().map(|param| {
        let mut schema = of(&param.ty);
        schema["description"] = json!(param.doc);
        if let Some(default) = &param.default {
            schema["default"] = default.clone();
        }
        (param.name.clone(), schema)
    });
    described.collect()
}

fn of(ty: &Type) -> Value {
    or_variable(match ty {
        Type::Bool => json!({ "type": "boolean" }),
        Type::Number { whole, min, max } => {
            let mut schema = json!({ "type": if *whole { "integer" } else { "number" } });
            for (key, limit) in [("minimum", min), ("maximum", max)] {
                limit.inspect(|&limit| schema[key] = json!(limit));
            }
            schema
        }
        Type::Text | Type::Path => json!({ "not": { "type": ["array", "object"] } }),
        Type::Choice(words) => {
            let words =
                words.iter().map(|(word, doc)| json!({ "const": word, "description": doc }));
            json!({ "oneOf": Vec::from_iter(words) })
        }
        Type::Edge { .. } => json!({ "type": "string", "pattern": "^@" }),
        Type::List(item) => json!({ "anyOf": [{ "type": "array", "items": of(item) }, of(item)] }),
        Type::Map(value) => json!({ "type": "object", "additionalProperties": of(value) }),
        Type::Table(keys) => {
            json!({ "type": "object", "properties": properties(keys), "additionalProperties": false })
        }
        Type::Any => json!({}),
    })
}
