//! Has Python check that targets exist, and take the arguments that they will be given.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::interpreter::interpreter;
use super::package;

/// How a target will be called, without the arguments' values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Signature {
    /// See [`PythonCall::module`](super::PythonCall::module).
    pub module: &'static str,
    /// The function or class, as the manifest names it.
    pub target: String,
    /// The names of the positional arguments.
    pub arguments: &'static [&'static str],
    /// The keys of the stage's `params`.
    pub keywords: Vec<String>,
}

/// Why a call would fail.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Mistake {
    pub message: String,
    /// The key of `params` that is at fault. Without one, the target is.
    pub keyword: Option<String>,
    /// The name that was not found.
    pub typed: Option<String>,
    /// The names that there are instead.
    pub valid: Vec<String>,
}

/// Imports the targets in the working directory `folder`. Returns the mistakes of each signature.
pub(crate) fn find_mistakes(signatures: &[&Signature], folder: &Path) -> Result<Vec<Vec<Mistake>>> {
    let unpacked = tempfile::tempdir()?;
    // The user's modules may print anything, so the answer goes into a file.
    let answer = std::path::absolute(unpacked.path().join("mistakes.json"))?;
    let order = json!({ "signatures": signatures, "answer": answer });
    let python = interpreter()?.display();
    let output = package::command(unpacked.path(), "check", &order, folder)?.output();
    let output = output.with_context(|| format!("cannot start {python}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail!(
            "{python} failed ({}): {}\nPython stages need Python 3.10 or later with NumPy; \
             PIPE_PYTHON names another interpreter",
            output.status,
            stderr.lines().last().unwrap_or_default()
        );
    }
    Ok(serde_json::from_slice(&fs_err::read(answer)?)?)
}
