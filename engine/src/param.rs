//! A stage's parameters, as read from the JSON Schema of its struct.

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

/// The parameter that every kind has, which names the stages that must succeed first.
pub(crate) const AFTER: &str = "after";

/// The parameter that every kind has, which names the stage at whose kept points to run.
pub(crate) const AT: &str = "at";

/// The type of an edge that takes any type of output.
pub(crate) const ANY_ARTIFACT: &str = "any stage";

/// One parameter of a stage, or one key of a table among its parameters.
#[derive(Debug)]
pub struct Param {
    /// The name that manifests use.
    pub name: String,
    /// The field's doc comment.
    pub doc: String,
    /// The values that the parameter accepts.
    pub ty: Type,
    /// Whether a manifest must give the parameter a value.
    pub required: bool,
    /// The default value, unless it depends on other parameters.
    pub default: Option<Value>,
    /// Whether the parameter only says where, when or how fast the stage runs. Changing such a
    /// parameter does not rerun anything.
    pub resource: bool,
    /// Whether the value names people, and so is hidden from all that a run shows.
    pub(crate) private: bool,
    /// For a parameter that a released version lacked: the values that ask for what that version
    /// computed. Otherwise it is empty.
    pub(crate) values_before: Vec<Value>,
    /// The name of the flag without which the parameter has no use.
    pub(crate) only_if_flag: Option<String>,
    /// Whether the parameter defaults to the fields of the labelled sweeps.
    pub(crate) takes_sweeps: bool,
}

/// The values that a parameter accepts.
#[derive(Debug)]
pub enum Type {
    /// `true` or `false`.
    Bool,
    /// A finite number.
    Number {
        /// Whether the number must be an integer.
        whole: bool,
        /// The lowest value allowed.
        min: Option<f64>,
        /// The highest value allowed.
        max: Option<f64>,
    },
    /// Any string.
    Text,
    /// One of these words, each with its doc comment.
    Choice(Vec<(String, String)>),
    /// A file or folder.
    Path,
    /// Another stage's output.
    Edge {
        /// The name of the output's type.
        artifact: String,
        /// Whether the edge takes all of that stage's nodes at once.
        gather: bool,
    },
    /// A list of any length. A single item needs no brackets.
    List(Box<Type>),
    /// A table with these keys.
    Table(Vec<Param>),
    /// A table whose keys are the user's.
    Map(Box<Type>),
    /// Whatever JSON can hold.
    Any,
}

impl Param {
    /// Reads one parameter from each property of an object's schema.
    fn fields(schema: &Value) -> impl Iterator<Item = Self> {
        let fields = schema["properties"].as_object().into_iter().flatten();
        fields.map(|(name, field)| Self {
            name: name.clone(),
            doc: doc(field),
            ty: Type::of(field),
            required: items(&schema["required"]).any(|required| required == name),
            default: field.get("default").filter(|value| !value.is_null()).cloned(),
            resource: field["x-resource"] == true,
            private: field["x-private"] == true,
            values_before: items(&field["x-added"]).cloned().collect(),
            only_if_flag: field["x-if"].as_str().map(str::to_owned),
            takes_sweeps: field["x-sweeps"] == true,
        })
    }

    /// Reads a stage's parameters from the schema of its struct, and adds [`AFTER`] and [`AT`].
    pub(crate) fn all(schema: &Value) -> Vec<Self> {
        let edge = |gather| Type::Edge { artifact: ANY_ARTIFACT.to_owned(), gather };
        let after = Self::of_every_kind(
            AFTER,
            "Stages whose nodes must all succeed before this one starts.",
            Type::List(Box::new(edge(true))),
        );
        let at = Self::of_every_kind(
            AT,
            "A `pareto` stage. This stage runs only at the points that it keeps.",
            edge(false),
        );
        Self::fields(schema).chain([after, at]).collect()
    }

    /// Whether every kind has this parameter. The engine reads it, and no stage's struct has it.
    pub fn is_of_every_kind(&self) -> bool {
        self.name == AFTER || self.name == AT
    }

    fn of_every_kind(name: &str, doc: &str, ty: Type) -> Self {
        Self {
            name: name.to_owned(),
            doc: doc.to_owned(),
            ty,
            required: false,
            default: None,
            resource: true,
            private: false,
            values_before: Vec::new(),
            only_if_flag: None,
            takes_sweeps: false,
        }
    }
}

impl Type {
    /// The words of a choice, or of a list of choices, each with its doc comment. Any other type
    /// has none.
    pub fn choices(&self) -> &[(String, String)] {
        match self {
            Self::Choice(words) => words,
            Self::List(item) => item.choices(),
            _ => &[],
        }
    }

    /// The keys of a table, or of a list of tables. Any other type has none.
    pub fn keys(&self) -> &[Param] {
        match self {
            Self::Table(keys) => keys,
            Self::List(item) => item.keys(),
            _ => &[],
        }
    }

    /// Whether the type brings data in: it is an edge or a path, or a list or map of them.
    pub(crate) fn is_input(&self) -> bool {
        match self {
            Self::List(item) | Self::Map(item) => item.is_input(),
            other => matches!(other, Self::Edge { .. } | Self::Path),
        }
    }

    /// Reads the type from a field's schema.
    ///
    /// It panics on a type that no manifest can express, which any test that builds the registry
    /// shows.
    pub(crate) fn of(schema: &Value) -> Self {
        if let Some(artifact) = schema["x-edge"].as_str() {
            return Self::Edge {
                artifact: artifact.to_owned(),
                gather: schema["x-gather"] == true,
            };
        }
        // An `Option` is either `anyOf` its type and null, or has a list as its `type`.
        if let Some(inner) = items(&schema["anyOf"]).next() {
            return Self::of(inner);
        }
        if schema["oneOf"].is_array() {
            let word = |choice: &Value| Some((choice["const"].as_str()?.to_owned(), doc(choice)));
            let words: Option<_> = items(&schema["oneOf"]).map(word).collect();
            return Self::Choice(words.expect("each choice has a doc comment"));
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("boolean") => Self::Bool,
            Some(number @ ("integer" | "number")) => Self::Number {
                whole: number == "integer",
                min: schema["minimum"].as_f64(),
                max: schema["maximum"].as_f64(),
            },
            Some("string") if schema["x-path"] == true => Self::Path,
            Some("string") => Self::Text,
            Some("array") => Self::List(Box::new(Self::of(&schema["items"]))),
            Some("object") if !schema["properties"].is_object() => {
                Self::Map(Box::new(Self::of(&schema["additionalProperties"])))
            }
            None if schema == true => Self::Any,
            Some("object") => Self::Table(Param::fields(schema).collect()),
            _ => panic!("a manifest cannot spell {schema}"),
        }
    }
}

/// Writes the words that complete "expected ...".
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => write!(f, "true or false"),
            Self::Number { whole, min, max } => {
                write!(f, "a {}number", if *whole { "whole " } else { "" })?;
                match (min, max) {
                    (Some(min), Some(max)) => write!(f, " from {min} to {max}"),
                    (Some(min), None) => write!(f, " of at least {min}"),
                    (None, Some(max)) => write!(f, " of at most {max}"),
                    (None, None) => Ok(()),
                }
            }
            Self::Text => write!(f, "text"),
            Self::Choice(words) => {
                let mut quoted = words.iter().map(|(word, _)| format!("\"{word}\""));
                write!(f, "{}", quoted.join(" or "))
            }
            Self::Path => write!(f, "a path"),
            Self::Edge { artifact, .. } => write!(f, "an edge to {artifact}"),
            Self::List(item) => write!(f, "{item}, or a list of such"),
            Self::Map(value) => write!(f, "a table, each value {value}"),
            Self::Any => write!(f, "of any type"),
            Self::Table(keys) => {
                write!(f, "a table of {}", keys.iter().map(|key| &key.name).format(", "))
            }
        }
    }
}

/// Generates the JSON Schema of a struct of parameters, with no references in it.
pub(crate) fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// Returns the doc comment in `schema`, on one line.
pub(crate) fn doc(schema: &Value) -> String {
    let text = schema["description"].as_str().unwrap_or_default();
    text.split_whitespace().join(" ")
}

/// Iterates over a JSON array. Any other value has no items.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
