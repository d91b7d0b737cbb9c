//! A stage's checked parameters at one point of its own axes.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use super::axes::Point;
use super::bind::{Edge, PathParam};
use crate::diagnostic::Span;
use crate::manifest::TomlTable;
use crate::python::Signature;
use crate::{Kind, Param, StageProperties};

/// One variant of a stage, with one value of each sweep that it mentions. The nodes that differ
/// only in their inputs share a setting.
#[derive(Debug)]
pub(crate) struct Setting {
    /// The name of the stage.
    pub stage: String,
    pub kind: Arc<Kind>,
    /// The parameters, with defaults filled in and a placeholder for each edge.
    pub params: Json,
    /// The edges among the parameters. Those in `after` and `at` come first.
    pub edges: Vec<Edge>,
    /// The paths among the parameters.
    pub files: Vec<PathParam>,
    pub properties: StageProperties,
    /// The label of the variant, and of each sweep that is mentioned.
    pub point: Point,
    /// Whether one of those sweeps is a search.
    pub is_searched: bool,
    /// The name by which `--set` addresses the variant: `stage` or `stage.label`.
    pub branch: String,
    /// The keys as the manifest has them, before variables are substituted.
    pub keys: Arc<TomlTable>,
    /// Where the stage or the variant is named.
    pub at: Span,
}

impl Setting {
    /// The folder of the manifest that defines the stage, in which a user's program runs.
    ///
    /// If another manifest patches the stage and names the program, that one's folder counts. A
    /// Python file that is named on the command line is sought from the working directory.
    pub fn folder(&self) -> &Path {
        if let Some(reading) = &self.properties.reading
            && let Some(program) = self.keys.get(reading.param)
            && (reading.python.is_some() || !program.key.is_option())
        {
            return program.key.folder();
        }
        self.at.folder()
    }

    /// How the user's function or class is called, if this is a Python stage.
    pub fn python(&self) -> Option<&Signature> {
        self.properties.reading.as_ref()?.python.as_ref()
    }

    /// Iterates over the private parameters that the manifest gives a value.
    pub fn private_params(&self) -> impl Iterator<Item = &Param> {
        self.kind.params.iter().filter(|param| param.private && self.keys.contains_key(&param.name))
    }
}
