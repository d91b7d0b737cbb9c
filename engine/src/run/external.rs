//! What nodes depend on outside the cache: users' files, programs and environment variables.
//!
//! A run looks at each of them once and remembers what it saw. So all its keys describe one version
//! of a file, even if that file is edited meanwhile.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::memo::Memo;
use crate::reads::{ReadChecker, WorkingDir};
use crate::work::HashedPath;
use crate::{Digest, Probe, Store, program, python};

/// What a [`Probe`] found.
#[derive(Clone)]
pub(super) enum ProbeResult {
    /// The environment variable is not set.
    Unset,
    /// The digest of a variable's value, or of what a command printed.
    Text(Digest),
    /// The executable of a program.
    File(Arc<HashedPath>),
}

/// All that one run has seen outside the cache. Where a key of these maps has a folder, that is the
/// folder of the manifest that defines the stage.
#[derive(Default)]
pub(super) struct ExternalInputs<'a> {
    files: Memo<PathBuf, Arc<HashedPath>>,
    probes: Memo<(&'a Path, &'a Probe), ProbeResult>,
    working_dirs: Memo<&'a Path, Arc<WorkingDir>>,
    argument_paths: Memo<(&'a Path, &'a str), Option<String>>,
    /// Checks what users' programs read when they last ran.
    pub read_checker: ReadChecker,
}

impl<'a> ExternalInputs<'a> {
    /// Hashes a file or folder.
    pub fn hash(&self, store: &Store, path: &Path) -> Result<Arc<HashedPath>> {
        self.files.get(path.to_owned(), || {
            let snapshot = store.snapshot(path)?;
            Ok(Arc::new(HashedPath { path: path.to_owned(), digest: snapshot.digest(), snapshot }))
        })
    }

    pub fn working_dir(&self, folder: &'a Path) -> Result<Arc<WorkingDir>> {
        self.working_dirs.get(folder, || WorkingDir::new(folder).map(Arc::new))
    }

    /// Returns the portable name of the file or data folder that a program's `argument` names, if
    /// it names one. The program runs in `folder`.
    pub fn path_named_by(
        &self,
        store: &Store,
        folder: &'a Path,
        argument: &'a str,
    ) -> Result<Option<String>> {
        self.argument_paths.get((folder, argument), || {
            let path = folder.join(argument);
            if !path.is_file() && !is_data_folder(&path, folder, store) {
                return Ok(None);
            }
            Ok(Some(self.working_dir(folder)?.portable_name_of_param(&path)?))
        })
    }

    /// Evaluates a `probe` as a shell in `folder` would.
    pub fn probe(&self, store: &Store, folder: &'a Path, probe: &'a Probe) -> Result<ProbeResult> {
        self.probes.get((folder, probe), || {
            Ok(match probe {
                Probe::Program(name) => {
                    ProbeResult::File(self.hash(store, &program::locate(name, folder)?)?)
                }
                Probe::Variable(name) => match std::env::var_os(name) {
                    Some(value) => ProbeResult::Text(Digest::of(value.as_encoded_bytes())),
                    None => ProbeResult::Unset,
                },
                Probe::Printed(words) => ProbeResult::Text(hash_printed(words, folder)?),
                Probe::PythonPackage(module) => ProbeResult::Text(python::package_digest(module)),
            })
        })
    }
}

/// Runs a command in `folder`, and hashes all that it prints.
fn hash_printed(words: &[String], folder: &Path) -> Result<Digest> {
    let output = program::command(words, folder)?.output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{}` failed: {}", words.join(" "), stderr.trim());
    Ok(Digest::of(&[output.stdout, output.stderr].join(&0)))
}

/// Whether `path` is a folder whose content can count as a program's input.
///
/// The folder for temporary files cannot. Nor can one, such as `.`, that holds the program's
/// folder, the working directory or the cache. These are places to work in, and change with every
/// run.
fn is_data_folder(path: &Path, program_folder: &Path, store: &Store) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    if !path.is_dir() || path == std::env::temp_dir() {
        return false;
    }
    let cache = store.home().ancestors().find_map(|folder| folder.canonicalize().ok());
    let work_places = [program_folder.canonicalize().ok(), std::env::current_dir().ok(), cache];
    !work_places.iter().flatten().any(|place| place.starts_with(&path))
}
