//! The kinds of stage that a program offers, with their types erased.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::job::StageRunner;
use crate::preset::Presets;
use crate::{Artifact, Invalid, Job, Param, Recipe, Stage, StageProperties, Type, param};

/// One implementation of [`Stage`], as data and function pointers.
#[derive(Debug)]
pub struct Kind {
    /// The name that manifests use.
    pub name: &'static str,
    /// The doc comment of the stage's struct.
    pub doc: String,
    /// The stage's parameters.
    pub params: Vec<Param>,
    /// The name of the output's type, unless a node's parameters choose another.
    pub output: &'static str,
    /// The digest of the code that shapes the stage's output.
    pub(crate) code: &'static str,
    /// Fails if this installation cannot run the stage.
    pub(crate) ready: fn() -> Result<()>,
    presets: Presets,
    resolve_defaults: fn(Value) -> Result<(Value, StageProperties), Invalid>,
    /// Runs the stage with the given parameters.
    pub(crate) run: fn(Value, &Job) -> Result<()>,
}

impl Kind {
    /// Describes the stage `S`.
    pub fn of<S: Stage>() -> Self {
        let mut schema = param::schema::<S>();
        Self {
            name: S::KIND,
            presets: Presets::extract(&mut schema),
            doc: param::doc(&schema),
            params: Param::all(&schema),
            ready: || Ok(()),
            output: S::Output::NAME,
            code: "",
            resolve_defaults: resolve_defaults::<S>,
            run: |params, job| serde_json::from_value::<S>(params)?.run(job),
        }
    }

    /// Makes a run refuse to start if it has to compute a node of this kind and `ready` fails.
    pub fn requiring(self, ready: fn() -> Result<()>) -> Self {
        Self { ready, ..self }
    }

    /// Fills in the preset and all other defaults. Returns the complete parameters, and the
    /// properties of a node that has them.
    pub(crate) fn resolve_defaults(
        &self,
        mut params: Value,
    ) -> Result<(Value, StageProperties), Invalid> {
        self.presets.fill(&mut params);
        (self.resolve_defaults)(params)
    }

    /// The first sentence of the stage's doc comment.
    pub fn summary(&self) -> &str {
        for (position, separator) in self.doc.match_indices(". ") {
            // A full stop before a small letter or a digit belongs to an abbreviation.
            if self.doc[position + separator.len()..].starts_with(char::is_uppercase) {
                return &self.doc[..=position];
            }
        }
        &self.doc
    }

    /// Returns the recipe of a node whose complete parameters are `params`.
    pub(crate) fn recipe(&self, params: &Value) -> Recipe {
        let mut recipe = Recipe { kind: self.name.to_owned(), params: Map::new() };
        for param in &self.params {
            if !param.resource && !param.ty.is_input() {
                recipe.params.insert(param.name.clone(), params[&param.name].clone());
            }
        }
        recipe
    }

    pub(crate) fn param(&self, name: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.name == name)
    }
}

/// Passes `params` through the struct `S`, which fills in their defaults and checks them.
fn resolve_defaults<S: Stage>(params: Value) -> Result<(Value, StageProperties), Invalid> {
    let invalid = |error: serde_json::Error| Invalid { param: "kind", message: error.to_string() };
    let mut stage = S::deserialize(&params).map_err(invalid)?;
    stage.resolve_defaults()?;
    let mut resolved = serde_json::to_value(&stage).map_err(invalid)?;
    // No stage's struct has a field for these.
    for name in [param::AFTER, param::AT] {
        if let Some(edges) = params.get(name) {
            resolved[name] = edges.clone();
        }
    }
    Ok((resolved, stage.properties()))
}

/// Every kind that manifests may name.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    kinds: IndexMap<&'static str, Arc<Kind>>,
}

impl Registry {
    /// Adds the kinds of one crate, whose sources have the digest `code`.
    pub fn with(mut self, code: &'static str, kinds: Vec<Kind>) -> Self {
        for kind in kinds {
            self.kinds.insert(kind.name, Arc::new(Kind { code, ..kind }));
        }
        self
    }

    /// Finds a kind by its name.
    pub fn get(&self, name: &str) -> Option<&Arc<Kind>> {
        self.kinds.get(name)
    }

    /// Iterates over the kinds in the order in which they were added.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.values().map(AsRef::as_ref)
    }
}

impl StageRunner for Registry {
    fn run_recipe(&self, job: &Job, inputs: &[(&str, Vec<&Path>)]) -> Result<()> {
        let Recipe { kind, params } = job.recipe;
        let kind = self.get(kind).with_context(|| format!("unknown kind `{kind}`"))?;
        let mut params = Value::from(params.clone());
        for (name, folders) in inputs {
            params[name] = match kind.param(name).map(|param| &param.ty) {
                Some(Type::List(_)) => json!(folders),
                _ => json!(folders.first()),
            };
        }
        (kind.run)(params, &Job { code: kind.code, ..*job })
    }
}
