//! The kinds of stage that a program offers, with their types erased.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::{Artifact, Invalid, Job, Param, Stage, Threads, param};

/// One implementation of [`Stage`].
#[derive(Debug)]
pub struct Kind {
    /// The name that manifests use.
    pub name: &'static str,
    /// The doc comment of its struct.
    pub doc: String,
    /// Its keys.
    pub params: Vec<Param>,
    /// The name of its output's type.
    pub output: &'static str,
    /// The digest of the code that shapes its output.
    pub(crate) code: &'static str,
    pub(crate) settle: fn(Value) -> Result<(Value, Threads), Invalid>,
    pub(crate) run: fn(Value, &Job) -> Result<()>,
}

impl Kind {
    /// Describes `S`.
    pub fn of<S: Stage>() -> Self {
        let settings = SchemaSettings::default().with(|s| s.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<S>();
        Self {
            name: S::KIND,
            doc: param::doc(schema.as_value()),
            params: Param::all(schema.as_value()),
            output: S::Output::NAME,
            code: "",
            settle: settle::<S>,
            run: |params, job| serde_json::from_value::<S>(params)?.run(job),
        }
    }

    /// The first sentence of its doc comment.
    pub fn summary(&self) -> &str {
        let ends = self.doc.match_indices(". ").map(|(end, _)| end + 1);
        let mut ends = ends.filter(|&end| self.doc[end + 1..].starts_with(char::is_uppercase));
        ends.next().map_or(&self.doc, |end| &self.doc[..end])
    }

    pub(crate) fn param(&self, name: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.name == name)
    }
}

/// The parameters with every default filled in, and the cores that they call for.
fn settle<S: Stage>(params: Value) -> Result<(Value, Threads), Invalid> {
    let misfit = |error: serde_json::Error| Invalid { param: "kind", message: error.to_string() };
    let mut stage: S = serde_json::from_value(params).map_err(misfit)?;
    stage.settle()?;
    let params = serde_json::to_value(&stage).map_err(misfit)?;
    Ok((params, stage.threads()))
}

/// Every kind that manifests may name.
#[derive(Debug, Default)]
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

    /// The kind of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Kind>> {
        self.kinds.get(name)
    }

    /// Every kind, in the order added.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.values().map(AsRef::as_ref)
    }
}
