//! Logs each path that a running program uses, and what was at that path before.
//!
//! The program is stopped while an access is logged, so what is found there is what it will see.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use pipe_watch::{Access, Use, Watcher};

use super::journal::{EarlierUse, Entry, Journal, Stamp};
use super::observe::names_in;
use super::python;
use super::working_dir::WorkingDir;
use crate::Store;

/// The watcher of one program and its children.
pub struct AccessLogger {
    pub working_dir: WorkingDir,
    /// The cache's folder, both as it was given and without links. Accesses there are not logged,
    /// since the node's inputs are in its key already.
    cache_paths: Vec<PathBuf>,
    pub log: Mutex<AccessLog>,
    /// A copy of the log that outlasts a kill.
    journal: Journal,
}

/// All that a program has done so far.
#[derive(Default)]
pub struct AccessLog {
    /// How each path was used, by its normalised spelling.
    pub paths: HashMap<PathBuf, PathUsage>,
    /// The Python interpreters that ran, as a shell would name them.
    pub interpreters: BTreeSet<String>,
    /// The threads that have been examined for being part of a Python interpreter, since they last
    /// started a program.
    examined_threads: HashSet<u32>,
    /// Why the log may lack some accesses.
    pub incomplete: Option<String>,
}

/// How a program used one path.
pub struct PathUsage {
    /// What was at the path before its first use, or `None` if nothing was.
    pub before: Option<Metadata>,
    /// Each distinct use.
    uses: Vec<Use>,
    /// For a folder that was listed, its names at the first listing.
    pub listing: Option<Vec<String>>,
}

impl AccessLogger {
    /// Starts a log that has the `earlier_uses` of the attempts whose checkpoints were kept.
    pub fn new(
        working_dir: WorkingDir,
        store: &Store,
        journal: Journal,
        earlier_uses: Vec<EarlierUse>,
    ) -> Self {
        let mut cache_paths = vec![working_dir.normalise(store.home())];
        cache_paths.extend(store.home().canonicalize());
        let mut log = AccessLog::default();
        for EarlierUse { path, is_read } in earlier_uses {
            // Packages count through their interpreter, which the program will start again.
            if !python::looks_installed(&path) {
                log.add(&path, if is_read { Use::Read } else { Use::Probe });
            }
        }
        Self { working_dir, cache_paths, log: Mutex::new(log), journal }
    }

    /// Whether this is an access to the cache, or a look at a folder on the way to it.
    fn is_cache_access(&self, path: &Path, usage: Use) -> bool {
        self.cache_paths.iter().any(|cache| {
            path.starts_with(cache) || (usage == Use::Probe && cache.starts_with(path))
        })
    }
}

impl Watcher for AccessLogger {
    fn allows(&self, Access { thread, path, usage }: Access) -> bool {
        if python::is_search_for_packages(&path) {
            return true;
        }
        let path = self.working_dir.normalise(&path);
        let mut log = self.log.lock();
        // An interpreter shows itself by reading its standard library.
        let is_python_library = python::looks_installed(&path);
        if usage == Use::Execute {
            log.examined_threads.remove(&thread);
        } else if is_python_library && usage == Use::Read && log.examined_threads.insert(thread) {
            log.interpreters.extend(python::interpreter_of(thread, &self.working_dir));
        }

        // Of the system's files, only Python's packages and the programs that are started count.
        let is_ignored_system_file =
            self.working_dir.is_system(&path) && !is_python_library && usage != Use::Execute;
        if is_ignored_system_file || self.is_cache_access(&path, usage) {
            return true;
        }
        // Python takes its cached bytecode, without opening the source, if the source has the same
        // size and second of modification. That would hide an edit, so the bytecode is withheld.
        if python::is_cached_bytecode(&path) && !is_python_library {
            return usage != Use::Read;
        }
        if let Some(known) = log.add(&path, usage) {
            self.journal.append(&known.journal_entry(path, usage));
        }
        true
    }

    fn mark_incomplete(&self, reason: String) {
        self.journal.append(&Entry::Incomplete);
        self.log.lock().incomplete.get_or_insert(reason);
    }
}

impl AccessLog {
    /// Adds an access. Returns all that is known of the path, if this use of it is the first.
    fn add(&mut self, path: &Path, usage: Use) -> Option<&PathUsage> {
        let known = self.paths.entry(path.to_owned()).or_insert_with(|| PathUsage {
            before: path.metadata().ok(),
            uses: Vec::new(),
            listing: None,
        });
        if known.uses.contains(&usage) {
            return None;
        }
        known.uses.push(usage);
        if usage == Use::Read && known.was_folder() {
            known.listing = names_in(path);
        }
        Some(known)
    }
}

impl PathUsage {
    fn journal_entry(&self, path: PathBuf, usage: Use) -> Entry {
        if matches!(usage, Use::Write | Use::Alter) {
            return Entry::Wrote(path);
        }
        let found = Stamp::new(self.before.as_ref(), self.listing.clone());
        Entry::Used { path, is_read: usage != Use::Probe, found }
    }

    /// Whether the program made any of these `uses` of the path.
    pub fn has_any(&self, uses: &[Use]) -> bool {
        uses.iter().any(|usage| self.uses.contains(usage))
    }

    fn was_folder(&self) -> bool {
        self.before.as_ref().is_some_and(Metadata::is_dir)
    }

    /// Whether `path` has been created, removed, replaced or written since its first use.
    pub fn has_changed(&self, path: &Path) -> bool {
        match (&self.before, path.metadata().ok()) {
            (None, None) => false,
            (Some(before), Some(now)) => {
                let is_replaced = before.ino() != now.ino() || before.is_file() != now.is_file();
                // The ctime is not compared, since a new link to the file changes that too.
                let is_edited =
                    before.len() != now.len() || before.modified().ok() != now.modified().ok();
                is_replaced || (now.is_file() && is_edited)
            }
            _ => true,
        }
    }

    /// Whether the path was used as in a search of the `PATH`: it was started as a program, or it
    /// was only looked for and not found.
    pub fn is_sought_as_program(&self) -> bool {
        self.has_any(&[Use::Execute]) || (self.before.is_none() && self.uses == [Use::Probe])
    }

    /// Whether `path` is one of the program's outputs, and so none of its inputs.
    ///
    /// A file that is opened for reading and writing, as a database is, counts as an input if it is
    /// left as it was.
    pub fn is_written(&self, path: &Path) -> bool {
        let is_overwritten = self.has_any(&[Use::Write]) && !self.was_folder();
        // This includes a temporary path that is gone again.
        let is_created = self.has_any(&[Use::Alter]) && self.before.is_none();
        let may_be_modified = self.has_any(&[Use::Update, Use::Alter]);
        is_overwritten || is_created || (may_be_modified && self.has_changed(path))
    }
}
