//! Finds the Python in which the user's code runs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, anyhow};

/// The environment variable that names another interpreter.
const VARIABLE: &str = "PIPE_PYTHON";

/// Returns the interpreter for Python stages. It is the one that `PIPE_PYTHON` names, or else the
/// first that exists of: the one that this program was installed into, that of the checkout in
/// which it was built, and `python3` on the `PATH`.
///
/// The path keeps its links, since those are what tells one virtual environment from another.
pub fn interpreter() -> Result<&'static Path> {
    static FOUND: LazyLock<Result<PathBuf, String>> = LazyLock::new(search);
    FOUND.as_deref().map_err(|reason| anyhow!("{reason}"))
}

fn search() -> Result<PathBuf, String> {
    if let Some(named) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
        let found = which::which(&named).ok().and_then(|path| std::path::absolute(path).ok());
        return found.ok_or_else(|| format!("{VARIABLE} is {named:?}, which is no program"));
    }
    let installed = std::env::current_exe().map(|program| program.with_file_name("python3"));
    let of_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".venv/bin/python3");
    let nearby = installed.into_iter().chain([of_checkout]).find(|path| path.exists());
    let found = nearby.or_else(|| which::which("python3").ok());
    found.ok_or_else(|| format!("there is no `python3`; install one, or name one in {VARIABLE}"))
}
