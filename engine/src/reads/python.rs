//! Recognises Python's interpreters and packages among the files that a program reads.
//!
//! A package counts by its version and not by its files. The version is the same wherever the
//! package is installed, and checking it takes no hashing of gigabytes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Result, ensure};
use itertools::{Itertools, chain};
use serde::Deserialize;

use super::working_dir::WorkingDir;
use crate::memo::Memo;
use crate::{Digest, Store, program, write_atomically};

const DESCRIBE_SCRIPT: &str = include_str!("environment.py");
const SITECUSTOMIZE: &str = include_str!("sitecustomize.py");

/// `sitecustomize.py` appends this to a folder's path when it lists that folder only in search of
/// packages. Such a listing is no input.
const PACKAGE_SEARCH_MARK: &[u8] = b"/./.";

/// The name under which records have the interpreter of a Python stage. A lookup takes it for
/// whichever interpreter such a stage would run in then.
pub const INTERPRETER_OF_STAGES: &str = "pipe's Python";

/// What `environment.py` says of an interpreter.
#[derive(Deserialize)]
pub struct Environment {
    version: String,
    /// The folders of the interpreter itself and its standard library.
    installation: Vec<PathBuf>,
    /// The folders in which packages are installed.
    sites: Vec<PathBuf>,
    /// The other folders in which the interpreter looks for modules, by their portable names.
    others: Vec<String>,
    /// For each file or folder at the top of a site, the distribution and version that installed
    /// it.
    pub packages: BTreeMap<String, String>,
}

/// What an installed file belongs to.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Interpreter,
    /// The package with this name at the top of a site.
    Package(&'a str),
}

impl Environment {
    /// Describes the interpreter for a record: its version, and its other folders of modules.
    pub fn summary(&self) -> String {
        chain([&self.version], &self.others).join(" with ")
    }

    /// Returns what `path` belongs to. That is `None` for a file of the user's, even one that was
    /// put among the packages by hand.
    pub fn owner<'a>(&self, path: &'a Path) -> Option<Owner<'a>> {
        let Some(in_site) = self.sites.iter().find_map(|site| path.strip_prefix(site).ok()) else {
            let is_installed = self.installation.iter().any(|folder| path.starts_with(folder));
            return (is_installed || path.ends_with("pyvenv.cfg")).then_some(Owner::Interpreter);
        };
        match in_site.iter().next().and_then(OsStr::to_str) {
            None | Some("__pycache__") => Some(Owner::Interpreter),
            Some(top) if top.ends_with("-info") || top.ends_with(".pth") => {
                Some(Owner::Interpreter)
            }
            Some(top) => self.packages.contains_key(top).then_some(Owner::Package(top)),
        }
    }
}

/// Describes the `interpreter` that a shell in `working_dir` knows by this name. A process asks
/// each interpreter only once.
pub fn environment(interpreter: &str, working_dir: &WorkingDir) -> Result<Arc<Environment>> {
    static KNOWN: LazyLock<Memo<(String, PathBuf), Arc<Environment>>> =
        LazyLock::new(Memo::default);
    KNOWN.get((interpreter.to_owned(), working_dir.path().to_owned()), || {
        let program = match interpreter {
            INTERPRETER_OF_STAGES => crate::python::interpreter()?.to_string_lossy(),
            other => other.into(),
        };
        let words = [&program, "-c", DESCRIBE_SCRIPT].map(String::from);
        let output = program::command(&words, working_dir.path())?.output()?;
        ensure!(output.status.success(), "`{interpreter}` cannot list its packages");
        let mut environment: Environment = serde_json::from_slice(&output.stdout)?;
        // A program may reach these folders with or without links.
        let both_spellings = |folder: &PathBuf| {
            chain([working_dir.normalise(folder)], folder.canonicalize()).collect_vec()
        };
        environment.sites = environment.sites.iter().flat_map(both_spellings).collect();
        environment.installation =
            environment.installation.iter().flat_map(both_spellings).collect();
        // If the project lies within the installation, its files are still the user's.
        environment.installation.retain(|folder| !working_dir.path().starts_with(folder));
        for folder in &mut environment.others {
            *folder = working_dir.portable_name(&working_dir.normalise(folder.as_ref()));
        }
        Ok(environment.into())
    })
}

/// Whether `path` looks like part of an interpreter or of its packages: it has `lib*/python*` in
/// it.
pub fn looks_installed(path: &Path) -> bool {
    let is_library = |(lib, python): (&OsStr, &OsStr)| {
        lib.as_bytes().starts_with(b"lib") && python.as_bytes().starts_with(b"python")
    };
    path.iter().tuple_windows().any(is_library)
}

/// Whether `path` is bytecode that Python has cached, in `__pycache__` or below
/// `PYTHONPYCACHEPREFIX`.
pub fn is_cached_bytecode(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.iter().any(|part| part == "__pycache__")
        || (name.contains(".cpython-") && name.contains(".pyc"))
}

/// Whether `path` has the [`PACKAGE_SEARCH_MARK`].
pub fn is_search_for_packages(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(PACKAGE_SEARCH_MARK)
}

/// Whether `path` is the interpreter in which Python stages run.
pub fn is_interpreter_of_stages(path: &Path, working_dir: &WorkingDir) -> bool {
    crate::python::interpreter().is_ok_and(|found| working_dir.normalise(found) == path)
}

/// If `thread` is part of a Python interpreter, returns the name by which a shell in `working_dir`
/// would start that interpreter: a bare name if the `PATH` leads to it, and otherwise a path.
///
/// The executable's own path would not do. It is the same for all virtual environments, which are
/// told apart by the link through which they are started.
pub fn interpreter_of(thread: u32, working_dir: &WorkingDir) -> Option<String> {
    let process = PathBuf::from(format!("/proc/{thread}"));
    let executable = process.join("exe").read_link().ok()?;
    if !executable.file_name()?.as_bytes().starts_with(b"python") {
        return None;
    }
    // Search for the process's first argument as its parent did, with its `PATH` and its folder.
    let arguments = std::fs::read(process.join("cmdline")).ok()?;
    let variables = std::fs::read(process.join("environ")).ok()?;
    let stage_mark = format!("{}=1", crate::python::STAGE_MARK);
    let is_in_stage =
        variables.split(|&byte| byte == 0).any(|entry| entry == stage_mark.as_bytes());
    let called_as = OsStr::from_bytes(arguments.split(|&byte| byte == 0).next()?);
    let search_path =
        variables.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(b"PATH="));
    let folder = process.join("cwd").read_link().ok()?;
    let found = which::which_in(called_as, search_path.map(OsStr::from_bytes), folder);
    let path = working_dir.normalise(&found.unwrap_or(executable));
    if is_in_stage && is_interpreter_of_stages(&path, working_dir) {
        return Some(INTERPRETER_OF_STAGES.to_owned());
    }

    let name = path.file_name()?.to_str()?;
    let on_our_path = program::locate(name, working_dir.path());
    if on_our_path.is_ok_and(|other| working_dir.normalise(&other) == path) {
        return Some(name.to_owned());
    }
    Some(Path::new(".").join(working_dir.portable_name(&path)).to_str()?.to_owned())
}

/// Makes any Python that `command` starts run our `sitecustomize.py` first, through `PYTHONPATH`.
pub fn customise(command: &mut Command, store: &Store) -> Result<()> {
    static NAME: OnceLock<String> = OnceLock::new();
    let name = NAME.get_or_init(|| Digest::of(SITECUSTOMIZE.as_bytes()).short());
    let folder = store.home().join("python").join(name);
    let file = folder.join("sitecustomize.py");
    if !file.exists() {
        write_atomically(&file, SITECUSTOMIZE.as_bytes())?;
    }
    let users_path = std::env::var_os("PYTHONPATH").filter(|folders| !folders.is_empty());
    let folders = chain([folder], users_path.iter().flat_map(std::env::split_paths));
    // This fails if the cache's path has a colon. A new file beside a script then causes a needless
    // rerun, and nothing worse.
    command.envs(std::env::join_paths(folders).map(|folders| ("PYTHONPATH", folders)));
    Ok(())
}
