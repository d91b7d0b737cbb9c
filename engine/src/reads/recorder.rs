//! Starts a program under watch, and turns the paths that it used into its [`Reads`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_cache::Snapshot;
use pipe_watch::{Use, Watcher};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::access_log::{AccessLog, AccessLogger, PathUsage};
use super::journal::Journal;
use super::observe::{existence_value, is_forbidden, program_value};
use super::python::{self, Environment, Owner};
use super::recorded::{Aspect, PACKAGE_SEPARATOR, Reads};
use super::working_dir::WorkingDir;
use crate::Store;

/// What the manifest says that a program reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeclaredReads {
    /// The portable names of the files and folders that the stage's parameters name.
    pub paths: Vec<String>,
    /// Whether the manifest lists `files`. The user then vouches that the program reads no others,
    /// so its result can be cached even where it cannot be watched.
    #[serde(rename = "is_vouched")]
    pub is_exhaustive: bool,
    /// Whether the program may be watched.
    pub is_watched: bool,
}

/// Records what the program of one node reads.
pub struct Recorder<'a> {
    store: &'a Store,
    declared: &'a DeclaredReads,
    /// A snapshot of each declared path, from before the program started.
    before: Vec<Snapshot>,
    logger: Arc<AccessLogger>,
}

impl<'a> Recorder<'a> {
    /// Prepares to record a program that runs in `folder`, and hashes its declared paths. The
    /// `checkpoints` of earlier attempts are removed if anything that those read has changed.
    pub fn new(
        declared: &'a DeclaredReads,
        folder: &Path,
        store: &'a Store,
        checkpoints: &Path,
    ) -> Result<Self> {
        let working_dir = WorkingDir::new(folder)?;
        let before = declared.paths.iter().map(|name| store.snapshot(&working_dir.resolve(name)));
        let before: Vec<Snapshot> = before.try_collect()?;
        let digests = before.iter().map(Snapshot::digest).collect();
        let (journal, earlier_uses) = Journal::open(checkpoints, digests, declared.is_exhaustive)?;
        let logger = Arc::new(AccessLogger::new(working_dir, store, journal, earlier_uses));
        Ok(Self { store, declared, before, logger })
    }

    /// Starts `command`, under watch if the manifest allows that.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        if !self.declared.is_watched {
            self.logger.mark_incomplete("it has `record_reads = false`".into());
            return Ok(command.spawn()?);
        }
        python::customise(command, self.store)?;
        Ok(pipe_watch::spawn(command, self.logger.clone())?)
    }

    /// Finds a setuid program that was started. Under watch it does not get its owner's rights,
    /// which may be why the node failed.
    pub fn privileged_program(&self) -> Option<PathBuf> {
        const SET_USER_ID: u32 = 0o4000;
        let log = self.logger.log.lock();
        let is_privileged = |usage: &PathUsage| {
            let has_bit = |metadata: &Metadata| metadata.mode() & SET_USER_ID != 0;
            usage.has_any(&[Use::Execute]) && usage.before.as_ref().is_some_and(has_bit)
        };
        log.paths.iter().find(|(_, usage)| is_privileged(usage)).map(|(path, _)| path.clone())
    }

    /// Returns what the program read, once it has ended. Fails if another process has changed any
    /// of that meanwhile.
    pub fn finish(&self) -> Result<Reads> {
        let AccessLog { mut paths, interpreters, mut incomplete, .. } =
            std::mem::take(&mut *self.logger.log.lock());
        let working_dir = &self.logger.working_dir;
        let mut reads = Reads { written: self.take_written(&mut paths), ..Reads::default() };

        // Interpreters come first, since their folders tell which paths belong to packages.
        let is_python_stage = interpreters.contains(python::INTERPRETER_OF_STAGES);
        let mut environments = Vec::new();
        for interpreter in interpreters {
            match python::environment(&interpreter, working_dir) {
                Ok(environment) => {
                    reads.insert(Aspect::Python, interpreter.clone(), environment.summary().into());
                    environments.push((interpreter, environment));
                }
                Err(error) => incomplete = Some(format!("{error:#}")),
            }
        }
        let program_folders = folders_on_path(working_dir);
        for (path, usage) in &paths {
            if path.to_str().is_none() {
                incomplete = Some(format!("{path:?} is not named in UTF-8"));
            } else if is_python_stage && python::is_interpreter_of_stages(path, working_dir) {
                // Its place differs from one machine to the next, and its version is recorded.
            } else if path.parent().is_some_and(|folder| program_folders.contains(folder))
                && usage.is_sought_as_program()
            {
                self.add_program(path, usage, &mut reads)?;
            } else if !add_if_installed(path, usage, &environments, &mut reads) {
                self.add_path(path, usage, &mut reads)?;
            }
        }
        self.add_declared(incomplete.is_none(), &mut reads)?;
        // A log with gaps is good enough where the manifest lists all that the program reads.
        reads.incomplete = incomplete.filter(|_| !self.declared.is_exhaustive);
        Ok(reads)
    }

    /// Removes what the program wrote from `paths`, with all that lies in folders that it made.
    ///
    /// Returns those of them that a later lookup will come across and must pass over: the ones in a
    /// folder that the program listed, and those at or below a path that the manifest names.
    fn take_written(&self, paths: &mut HashMap<PathBuf, PathUsage>) -> BTreeSet<String> {
        let working_dir = &self.logger.working_dir;
        let written = paths.extract_if(|path, usage| usage.is_written(path));
        let written: HashSet<_> = written.map(|(path, _)| path).collect();
        paths.retain(|path, _| !path.ancestors().any(|folder| written.contains(folder)));

        let normal_path = |name: &String| working_dir.normalise(&working_dir.resolve(name));
        let declared = self.declared.paths.iter().map(normal_path).collect_vec();
        let was_listed =
            |folder: &Path| paths.get(folder).is_some_and(|usage| usage.listing.is_some());
        let is_met_again = |path: &&PathBuf| {
            path.parent().is_some_and(was_listed)
                || declared.iter().any(|root| path.starts_with(root))
        };
        written.iter().filter(is_met_again).map(|path| working_dir.portable_name(path)).collect()
    }

    /// Adds a program that was sought on the `PATH`. It is recorded by its name, since the folders
    /// on the `PATH` differ from one shell and machine to the next.
    fn add_program(&self, path: &Path, usage: &PathUsage, reads: &mut Reads) -> Result<()> {
        let working_dir = &self.logger.working_dir;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !reads.contains(Aspect::Program, &name) {
            reads.insert(
                Aspect::Program,
                name.clone(),
                program_value(&name, working_dir, self.store)?,
            );
        }
        // A program that was started by its whole path may not be the one that the name leads to.
        let is_shadowed =
            || !crate::program::locate(&name, working_dir.path()).is_ok_and(|found| found == path);
        if usage.before.is_some() && !working_dir.is_system(path) && is_shadowed() {
            self.add_path(path, usage, reads)?;
        }
        Ok(())
    }

    /// Adds an ordinary path: a folder's listing, a file's content, or else whether it exists.
    fn add_path(&self, path: &Path, usage: &PathUsage, reads: &mut Reads) -> Result<()> {
        let working_dir = &self.logger.working_dir;
        if working_dir.is_system(path) {
            return Ok(());
        }
        let name = working_dir.portable_name(path);
        if let Some(listing) = &usage.listing {
            let value = reads.listing_value(&name, listing);
            reads.insert(Aspect::Listing, name, value);
            return Ok(());
        }
        // Where Python takes a module's bytecode, it only probes the source. That counts as read.
        let is_module = path.extension() == Some("py".as_ref());
        let is_read = is_module || usage.has_any(&[Use::Read, Use::Update, Use::Execute]);
        match &usage.before {
            Some(before) if before.is_file() && is_read && !is_forbidden(path) => {
                // The file is hashed first, so that the check also covers the time of hashing.
                let snapshot = self.store.snapshot(path);
                ensure!(!usage.has_changed(path), "{name} changed during the run");
                reads.insert(Aspect::Content, name, json!(snapshot?.digest()));
            }
            // Devices, and folders elsewhere such as one for temporary files, are the machine's.
            Some(before) if !before.is_file() && !path.starts_with(working_dir.path()) => {}
            None if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {}
            before => reads.insert(Aspect::Existence, name, existence_value(before.as_ref())),
        }
        Ok(())
    }

    /// Adds the paths that the manifest names. They count even if the program did not open them,
    /// since a daemon may have read them on its behalf.
    fn add_declared(&self, log_is_complete: bool, reads: &mut Reads) -> Result<()> {
        for (name, before) in self.declared.paths.iter().zip(&self.before) {
            if reads.has_written(name.as_ref()) {
                continue;
            }
            let path = self.logger.working_dir.resolve(name);
            let is_unchanged = || Snapshot::take(&path, before).is_ok_and(|now| now == *before);
            if log_is_complete {
                // Other nodes may write into a folder. Each file read there is checked by itself.
                ensure!(path.is_dir() || is_unchanged(), "{name} changed during the run");
            } else if self.declared.is_exhaustive {
                // Without a log, the program's own writes cannot be told from anyone else's.
                ensure!(
                    is_unchanged(),
                    "{name} changed during the run; if the program writes it, name it in `params` \
                     and not in `run` or `files`"
                );
            }
            if !reads.contains(Aspect::Content, name) {
                reads.insert(Aspect::Content, name.clone(), reads.content_value(name, before));
            }
        }
        Ok(())
    }
}

/// Returns the folders in which a shell looks for programs. The program's own folder is left out,
/// since the files there count by their paths.
fn folders_on_path(working_dir: &WorkingDir) -> HashSet<PathBuf> {
    let variable = std::env::var_os("PATH").unwrap_or_default();
    let absolute = std::env::split_paths(&variable).filter(|folder| folder.is_absolute());
    let folders = absolute.map(|folder| working_dir.normalise(&folder));
    folders.filter(|folder| folder != working_dir.path()).collect()
}

/// Returns whether `path` belongs to one of the interpreters or to its packages. If it was read
/// from a package, that package's version is added to `reads`.
fn add_if_installed(
    path: &Path,
    usage: &PathUsage,
    environments: &[(String, Arc<Environment>)],
    reads: &mut Reads,
) -> bool {
    let mut is_installed = false;
    for (interpreter, environment) in environments {
        let owner = environment.owner(path);
        if let Some(Owner::Package(package)) = owner.filter(|_| usage.has_any(&[Use::Read])) {
            let version = json!(environment.packages[package]);
            reads.insert(
                Aspect::Package,
                format!("{package}{PACKAGE_SEPARATOR}{interpreter}"),
                version,
            );
        }
        is_installed |= owner.is_some();
    }
    is_installed
}
