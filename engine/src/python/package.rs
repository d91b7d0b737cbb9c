//! The package `pipe_privacy`, which this program carries within itself. So any interpreter can
//! run a stage, and always with the version of the package that fits.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use include_dir::{Dir, File, include_dir};
use serde_json::Value;

use super::interpreter::interpreter;
use crate::{Digest, program};

static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../python/pipe_privacy");

/// The subpackage that every kind of stage uses.
const SHARED_SUBPACKAGE: &str = "_stage";

/// The environment variable that is 1 in a Python stage's processes, by which their watcher knows
/// them.
pub const STAGE_MARK: &str = "PIPE_PYTHON_STAGE";

/// Puts the unpacked package first on the path, and calls `main` of one of its modules. The
/// working directory is taken off the path, so that a file of the user's hides nothing from it.
const LAUNCHER: &str = "\
import importlib, json, sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
importlib.import_module(sys.argv[2]).main(json.loads(sys.argv[3]))";

/// Lists the Python sources below `folder`, in a fixed order.
fn sources(folder: &'static Dir) -> Vec<&'static File<'static>> {
    let is_source = |file: &&File| file.path().extension() == Some("py".as_ref());
    let mut files = Vec::from_iter(folder.files().filter(is_source));
    files.extend(folder.dirs().flat_map(sources));
    files
}

/// Hashes the code of the package that can shape the output of a stage whose `module` is in a
/// subpackage, such as `_traces.defense`. That is this subpackage, and the shared one.
pub fn digest(module: &str) -> Digest {
    let subpackage = module.split('.').next().unwrap_or(module);
    let mut hashed = Vec::new();
    for file in sources(&PACKAGE) {
        if file.path().starts_with(subpackage) || file.path().starts_with(SHARED_SUBPACKAGE) {
            hashed.extend(Digest::of(file.contents()).to_string().into_bytes());
        }
    }
    Digest::of(&hashed)
}

/// Unpacks the package into the folder `unpacked`, and builds the command that calls
/// `main(argument)` of a `module` of the shared subpackage, in the working directory `folder`.
pub fn command(unpacked: &Path, module: &str, argument: &Value, folder: &Path) -> Result<Command> {
    let unpacked = std::path::absolute(unpacked)?;
    for file in sources(&PACKAGE) {
        let path = unpacked.join("pipe_privacy").join(file.path());
        fs_err::create_dir_all(path.parent().expect("the file is in the package's folder"))?;
        fs_err::write(path, file.contents())?;
    }
    let mut command = program::command(&[interpreter()?.to_string_lossy().into_owned()], folder)?;
    command.args(["-u", "-c", LAUNCHER]).arg(unpacked);
    command.arg(format!("pipe_privacy.{SHARED_SUBPACKAGE}.{module}")).arg(argument.to_string());
    // Otherwise the order of a set of strings would differ from one run to the next.
    command.env("PYTHONHASHSEED", "0").env(STAGE_MARK, "1");
    Ok(command)
}
