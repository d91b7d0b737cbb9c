//! The trait that a kind of stage implements.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Artifact, Job, Reply, ResourceNeeds, StageProperties};

/// A kind of stage.
///
/// The implementing struct holds the stage's parameters, and is their only definition: checks,
/// defaults and the reference all derive from its fields and their doc comments. A field named
/// `seed` defaults to the variable of that name.
///
/// A field can be marked with `#[schemars(extend("x-NAME" = VALUE))]`:
///
/// | Mark | Effect |
/// |---|---|
/// | `"x-resource" = true` | The field says only where or how fast to run, and is not in the key. |
/// | `"x-private" = true` | The value is hidden from reports and records. |
/// | `"x-if" = "FLAG"` | The field `seed` gets its default only where that flag is set. |
/// | `"x-sweeps" = true` | The field defaults to the values of the swept fields. |
/// | `"x-added" = [VALUES]` | A release lacked the field, and behaved as these values do. |
/// | `"x-sets" = {KEYS}` | On a choice of the field `preset`: the defaults that it gives. |
///
/// With `x-added`, `--accept-old-code` can take that release's results for those values.
pub trait Stage: Serialize + DeserializeOwned + JsonSchema + 'static {
    /// The name that manifests use, such as `defense.tamaraw`.
    const KIND: &'static str;

    /// The type of the stage's output.
    type Output: Artifact;

    /// Checks the parameters against each other, and fills in defaults that depend on others.
    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Ok(())
    }

    /// Says how the engine is to treat a node with these parameters.
    fn properties(&self) -> StageProperties {
        StageProperties::of::<Self>()
    }

    /// Writes the output into [`Job::out`].
    fn run(&self, job: &Job) -> Result<()>;
}

impl StageProperties {
    /// The default properties of the stage `S`: it is cached, runs on the shared thread pool, and
    /// depends only on its parameters.
    pub fn of<S: Stage>() -> Self {
        Self {
            needs: ResourceNeeds::default(),
            applies_input: false,
            output: S::Output::NAME,
            gathers: false,
            probes: Vec::new(),
            cacheable: true,
            quick: S::Output::QUICK,
            streamed: S::Output::STREAMED,
            holds_out: S::Output::HOLDS_OUT,
            chooses: false,
            may_guide_choice: false,
            request: None,
            prerequisite: None,
            reply: Reply::AlreadyMet,
            resolves: None,
            reading: None,
        }
    }
}

/// The error for a parameter whose value does not fit with the others.
#[derive(Debug)]
pub struct Invalid {
    pub(crate) param: &'static str,
    pub(crate) message: String,
}

impl Invalid {
    /// Fails with `message`, pointing at `param` in the manifest, unless the condition `holds`.
    pub fn unless(holds: bool, param: &'static str, message: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self { param, message: message.to_owned() }) }
    }
}
