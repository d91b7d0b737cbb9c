//! Checks one value of a manifest against its parameter's type, and converts it to JSON. The edges
//! and paths in the value are noted on the way.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::Value as Json;

use super::axes::{Axes, Point};
use crate::diagnostic::{Span, nearest};
use crate::manifest::{TomlData, TomlTable, TomlValue};
use crate::param::{AFTER, ANY_ARTIFACT, AT};
use crate::{Diagnostic, Param, Type, suggest};

/// A `"@stage"` among a stage's parameters.
#[derive(Clone, Debug)]
pub(crate) struct Edge {
    /// The edge's position in the parameters, as a JSON pointer.
    pub pointer: String,
    pub at: Span,
    /// The name of the stage that the edge comes from.
    pub stage: String,
    /// The labels in the edge's brackets, as in `"@model[model=df]"`.
    pub picked: Point,
    /// The name of the type of output that the parameter accepts.
    pub expected_type: String,
    /// Whether the edge takes all matching nodes of its stage at once.
    pub gather: bool,
}

impl Edge {
    /// Whether the stage reads what the edge brings. An edge in `after` or `at` only says when or
    /// whether a node runs.
    pub fn is_input(&self) -> bool {
        !matches!(self.pointer.split('/').nth(1), Some(AFTER | AT))
    }

    /// Whether the edge is that of `at`.
    pub fn is_at(&self) -> bool {
        self.pointer.strip_prefix('/') == Some(AT)
    }

    /// Whether the edge can come from a node whose output has the type `output`.
    pub fn accepts(&self, output: &str) -> bool {
        self.expected_type == ANY_ARTIFACT
            || self.expected_type.split(" or ").any(|name| name == output)
    }
}

/// A path among a stage's parameters.
#[derive(Clone, Debug)]
pub(crate) struct PathParam {
    /// The path's position in the parameters, as a JSON pointer.
    pub pointer: String,
    pub at: Span,
    /// The path, resolved from the folder of the file in which it is written.
    pub path: PathBuf,
}

/// Replaces the edge or path that is at `pointer` in `params`.
pub(crate) fn replace_at(params: &mut Json, pointer: &str, value: Json) {
    *params.pointer_mut(pointer).expect("filling in defaults moves no edge or path") = value;
}

/// Converts the values of one setting, and collects the edges and paths in them.
pub(super) struct Binder<'a> {
    axes: &'a Axes,
    pub edges: Vec<Edge>,
    pub files: Vec<PathParam>,
}

impl<'a> Binder<'a> {
    pub fn new(axes: &'a Axes) -> Self {
        Self { axes, edges: Vec::new(), files: Vec::new() }
    }

    /// Converts `value` to the JSON from which the stage's struct reads a field of type `ty`.
    ///
    /// Messages call the value `name`, and `pointer` is its position in the stage's parameters.
    pub fn bind(
        &mut self,
        name: &str,
        pointer: String,
        ty: &Type,
        value: &TomlValue,
    ) -> Result<Json, Diagnostic> {
        let mismatch = || value.mismatch(name, ty);
        match (ty, &value.data) {
            (Type::Bool, TomlData::Bool(flag)) => Ok((*flag).into()),
            (Type::Number { whole, min, max }, data) => {
                let (number, json) = match *data {
                    TomlData::Integer(number) => (number as f64, number.into()),
                    TomlData::Float(number) if !whole => (number, number.into()),
                    _ => return Err(mismatch()),
                };
                // No such range holds an infinity or a NaN.
                let allowed = min.unwrap_or(f64::MIN)..=max.unwrap_or(f64::MAX);
                if allowed.contains(&number) { Ok(json) } else { Err(mismatch()) }
            }
            (Type::Choice(choices), TomlData::Text(text)) => {
                let words = choices.iter().map(|(word, _doc)| word);
                if !words.clone().contains(text) {
                    return Err(mismatch().hint(nearest(text, words)));
                }
                Ok(text.as_str().into())
            }
            (Type::Text, _) => Ok(plain_text(value, mismatch)?.into()),
            (Type::Path, _) => {
                let path = value.at.resolve(plain_text(value, mismatch)?);
                let json = path.to_string_lossy().into();
                self.files.push(PathParam { pointer, at: value.at.clone(), path });
                Ok(json)
            }
            (Type::Edge { artifact, gather }, TomlData::Text(text)) => {
                let Some(target) = edge_target(text) else {
                    return Err(mismatch().hint(format!("write \"@{text}\"")));
                };
                let (stage, picked) = self.parse_target(target, &value.at)?;
                self.edges.push(Edge {
                    pointer,
                    at: value.at.clone(),
                    stage: stage.to_owned(),
                    picked,
                    expected_type: artifact.clone(),
                    gather: *gather,
                });
                // This is a placeholder of the right shape, until the node's inputs exist.
                Ok(if *gather { Json::Array(vec![]) } else { text.as_str().into() })
            }
            (Type::List(item_type), data) => {
                let items = match data {
                    TomlData::List(items) => items.as_slice(),
                    _ => std::slice::from_ref(value),
                };
                let mut list = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    list.push(self.bind(name, format!("{pointer}/{index}"), item_type, item)?);
                }
                Ok(list.into())
            }
            (Type::Table(keys), TomlData::Table(table)) => {
                self.bind_table(name, &pointer, keys, table, &value.at)
            }
            (Type::Map(value_type), TomlData::Table(table)) => {
                self.bind_map(name, &pointer, value_type, table)
            }
            (Type::Any, TomlData::Table(table)) => self.bind_map(name, &pointer, ty, table),
            // A value of any type holds no edge or path, so its pointer is never used.
            (Type::Any, TomlData::List(items)) => {
                items.iter().map(|item| self.bind(name, String::new(), ty, item)).collect()
            }
            (Type::Any, TomlData::Text(_)) => {
                Ok(plain_text(value, || value.mismatch(name, "text"))?.into())
            }
            (Type::Any, TomlData::Float(number)) if !number.is_finite() => {
                Err(value.mismatch(name, "a finite number"))
            }
            (Type::Any, scalar) => Ok(serde_json::json!(scalar)),
            _ => Err(mismatch()),
        }
    }

    /// Converts a table whose keys the user chooses. They are sorted, so that their order is not
    /// part of the node's key.
    fn bind_map(
        &mut self,
        name: &str,
        pointer: &str,
        value_type: &Type,
        table: &TomlTable,
    ) -> Result<Json, Diagnostic> {
        let mut map = serde_json::Map::new();
        for (key, entry) in table.iter().sorted_by_key(|(key, _)| *key) {
            // These two escapes are those of a JSON pointer.
            let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
            let json = self.bind(&format!("{name}.{key}"), pointer, value_type, &entry.value)?;
            map.insert(key.clone(), json);
        }
        Ok(map.into())
    }

    /// Converts a table, written `at` this place, that may have only the given `keys`.
    fn bind_table(
        &mut self,
        name: &str,
        pointer: &str,
        keys: &[Param],
        table: &TomlTable,
        at: &Span,
    ) -> Result<Json, Diagnostic> {
        if let Some(missing) =
            keys.iter().find(|key| key.required && !table.contains_key(&key.name))
        {
            return Err(at.diagnostic(format!("`{name}` needs `{}`: {}", missing.name, missing.ty)));
        }
        let mut map = serde_json::Map::new();
        for (field, entry) in table {
            let Some(key) = keys.iter().find(|key| key.name == *field) else {
                let message = format!("unknown key `{field}` in `{name}`");
                let hint = suggest(field, keys.iter().map(|key| &key.name));
                return Err(entry.key.diagnostic(message).hint(hint));
            };
            let pointer = format!("{pointer}/{field}");
            let json = self.bind(&format!("{name}.{field}"), pointer, &key.ty, &entry.value)?;
            map.insert(field.clone(), json);
        }
        Ok(map.into())
    }

    /// Splits `model[model=df,seed=1]` into the stage and the labels.
    fn parse_target<'t>(&self, target: &'t str, at: &Span) -> Result<(&'t str, Point), Diagnostic> {
        let Some((stage, brackets)) = target.split_once('[') else {
            return Ok((target, Point::default()));
        };
        let malformed = || at.diagnostic("an edge picks labels as \"@stage[axis=label]\"");
        let picks = brackets.strip_suffix(']').ok_or_else(malformed)?.split(',');
        let picked = picks.map(|pick| {
            let (axis, label) = pick.split_once('=').ok_or_else(malformed)?;
            self.axes.find(axis.trim(), label.trim(), at)
        });
        Ok((stage, picked.collect::<Result<_, _>>()?))
    }
}

/// Returns what follows the `@` of an edge. Text that starts with the escape `@@` is no edge.
fn edge_target(text: &str) -> Option<&str> {
    text.strip_prefix('@').filter(|rest| !rest.starts_with('@'))
}

/// Returns a scalar as text, with the escape `@@` undone. Any other value, and an edge, is a
/// `mismatch`.
fn plain_text(value: &TomlValue, mismatch: impl Fn() -> Diagnostic) -> Result<&str, Diagnostic> {
    let text = value.spelling().ok_or_else(&mismatch)?;
    if edge_target(text).is_some() {
        return Err(mismatch().hint("this is an edge; write `@@` for the character".to_owned()));
    }
    Ok(text.strip_prefix('@').unwrap_or(text))
}
