//! The JSON Schema of manifests, for editors.

use serde_json::{Map, Value, json};

use crate::plan::SlurmSettings;
use crate::{Kind, Param, Registry, Type};

impl Registry {
    /// Returns the JSON Schema of manifests that use these kinds.
    ///
    /// It marks no parameter as required, since a stage may get any from its variants or from an
    /// included file.
    pub fn schema(&self) -> Value {
        let kind_names: Vec<_> = self
            .kinds()
            .map(|kind| json!({ "const": kind.name, "description": kind.doc }))
            .collect();
        let kind_rules: Vec<_> = self.kinds().map(rule_for_kind).collect();
        let stage = json!({ "$ref": "#/definitions/stage" });
        let sweep = json!({ "type": ["array", "object"] });
        let without = json!({
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "vars": { "$ref": "#/properties/vars" },
                "stages": { "$ref": "#/properties/stages" },
            },
        });
        let search = json!({
            "type": "object",
            "required": ["points"],
            "properties": {
                "points": or_variable(json!({ "type": "integer", "minimum": 1 })),
                "seed": or_variable(json!({ "type": "integer", "minimum": 0 })),
                "also": or_variable(list_of("object", "Fixed points, each with every field.")),
            },
            "additionalProperties": or_variable(sweep.clone()),
        });
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "A manifest of pipe",
            "type": "object",
            "additionalProperties": false,
            "properties": {
                "title": { "type": "string", "description": "Heads the report." },
                "include": list_of("string", "Manifests to merge first."),
                "vars": table_of(&json!(true), "Variables, which \"${name}\" refers to."),
                "sweep": table_of(&sweep, "Variables with several values."),
                "search": table_of(&search, "Sweeps whose values are drawn from ranges."),
                "exclude": list_of("object", "Points to drop, each a label by axis."),
                "slurm": type_schema(&SlurmSettings::table_type()),
                "stages": table_of(&stage, "The stages, which \"@name\" refers to."),
                "without": table_of(&without, "What to merge if this variable is not set."),
            },
            "definitions": {
                "variable": { "type": "string", "pattern": "\\$\\{" },
                "stage": {
                    "type": "object",
                    "properties": {
                        "kind": or_variable(json!({ "oneOf": kind_names })),
                        "each": table_of(&stage, "Variants of the stage, by label."),
                        "add": table_of(&stage, "Variants to add to an included stage, by label."),
                        "axis": { "type": "string", "description": "Names the variants' axis." },
                    },
                    "allOf": kind_rules,
                },
            },
        })
    }
}

/// The rule that a stage of this `kind` has only that kind's parameters.
fn rule_for_kind(kind: &Kind) -> Value {
    let mut keys = properties(&kind.params);
    for key in ["kind", "each", "add", "axis"] {
        keys.insert(key.to_owned(), json!(true));
    }
    json!({
        "if": { "properties": { "kind": { "const": kind.name } }, "required": ["kind"] },
        "then": {
            "properties": keys,
            // Variants may have other kinds, which take other keys.
            "if": { "required": ["each"] },
            "else": { "propertyNames": { "enum": keys.keys().collect::<Vec<_>>() } },
        },
    })
}

fn table_of(values: &Value, doc: &str) -> Value {
    json!({ "type": "object", "additionalProperties": values, "description": doc })
}

fn list_of(item_type: &str, doc: &str) -> Value {
    json!({ "type": "array", "items": { "type": item_type }, "description": doc })
}

/// Widens `schema` to accept a reference to a variable as well.
fn or_variable(schema: Value) -> Value {
    json!({ "anyOf": [schema, { "$ref": "#/definitions/variable" }] })
}

/// Returns the schema of each parameter, with its description and default.
fn properties(params: &[Param]) -> Map<String, Value> {
    let described = params.iter().map(|param| {
        let mut schema = type_schema(&param.ty);
        schema["description"] = json!(param.doc);
        if let Some(default) = &param.default {
            schema["default"] = default.clone();
        }
        (param.name.clone(), schema)
    });
    described.collect()
}

/// Returns the schema of the values that a manifest may write for the type `ty`.
fn type_schema(ty: &Type) -> Value {
    or_variable(match ty {
        Type::Bool => json!({ "type": "boolean" }),
        Type::Number { whole, min, max } => {
            let mut schema = json!({ "type": if *whole { "integer" } else { "number" } });
            for (key, limit) in [("minimum", min), ("maximum", max)] {
                if let Some(limit) = limit {
                    schema[key] = json!(limit);
                }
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
        Type::List(item) => {
            let item = type_schema(item);
            json!({ "anyOf": [{ "type": "array", "items": item }, item] })
        }
        Type::Map(value) => json!({ "type": "object", "additionalProperties": type_schema(value) }),
        Type::Table(keys) => {
            let keys = properties(keys);
            json!({ "type": "object", "properties": keys, "additionalProperties": false })
        }
        Type::Any => json!({}),
    })
}
