//! The types of stages' outputs, and the parameters through which a stage receives data.
//!
//! A manifest writes an edge as `"@stage"`. Before a stage runs, the engine replaces that text by
//! the folder of the input's output, and the types here are deserialised from it.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A type of output, and so the type of an edge.
pub trait Artifact: Sized {
    /// The name that messages and the reference use, such as `traces`. A type that can open several
    /// others joins their names by ` or `.
    const NAME: &'static str;

    /// Whether making such an output takes about as long as reading its inputs. A cluster's login
    /// node may then make a small one without submitting a job.
    const QUICK: bool = true;

    /// Whether the readers of such an output hold only a little of it in memory at a time.
    const STREAMED: bool = false;

    /// Whether such an output sets rows aside for testing. In a search, all seeds must share it.
    const HOLDS_OUT: bool = false;

    /// Opens the output that a stage wrote into `folder`.
    fn open(folder: &Path) -> Result<Self>;
}

/// An edge from one node, written `"@stage"`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Input<T> {
    folder: PathBuf,
    #[serde(skip)]
    artifact: PhantomData<fn() -> T>,
}

impl<T: Artifact> Input<T> {
    /// Opens the input node's output.
    pub fn open(&self) -> Result<T> {
        T::open(&self.folder)
    }

    /// The folder that holds the input node's output.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl<T: Artifact> JsonSchema for Input<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Input of {}", T::NAME).into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "x-edge": T::NAME })
    }
}

/// An edge from every node of a stage at once. The reader does not get those nodes' axes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Gathered<T>(Vec<(IndexMap<String, String>, Input<T>)>);

impl<T> Gathered<T> {
    /// Returns each gathered node's labels by axis, and its output.
    pub fn nodes(&self) -> &[(IndexMap<String, String>, Input<T>)] {
        &self.0
    }
}

impl<T: Artifact> JsonSchema for Gathered<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Gathered {}", T::NAME).into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "x-edge": T::NAME, "x-gather": true })
    }
}

/// An edge from a stage of any type. The reader's property `gathers` decides the variant.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(extend("x-edge" = crate::param::ANY_ARTIFACT))]
pub enum AnyInput {
    /// The folder of one node's output.
    One(PathBuf),
    /// Each gathered node's labels by axis, and the folder of its output.
    #[schemars(skip)]
    All(Vec<(IndexMap<String, String>, PathBuf)>),
}

/// A file or folder of the user's. Its content is part of the key, and its location is not.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(extend("x-path" = true))]
pub struct UserPath(pub PathBuf);
