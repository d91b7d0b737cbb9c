//! Keeps a program's checkpoints only while all that it had read is unchanged.
//!
//! Checkpoints belong to a key, and a key says nothing of what the program reads. Suppose that a
//! training is killed, its script is edited, and it is run again. Resuming would then give a model
//! that neither version of the script makes. A killed run writes no record, so each access is also
//! appended to a *journal* beside the checkpoints, as it happens. The next attempt checks that
//! journal before its program starts.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::observe::{existence_value, names_in};
use crate::Digest;

/// The journal's name. The dot keeps it from counting as a checkpoint.
const FILE: &str = ".reads";

/// One line of a journal.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    /// An attempt started while the paths that the manifest names had these digests.
    Started(Vec<Digest>),
    /// The program used a path, and found this there.
    Used {
        path: PathBuf,
        /// Whether the program opened the path, and did not only look for it.
        is_read: bool,
        found: Stamp,
    },
    /// The program wrote to this path, which is therefore none of its inputs.
    Wrote(PathBuf),
    /// The program may have used paths that are not in the journal.
    Incomplete,
}

/// Enough about a path to tell that it has changed, without hashing it.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    existence: Value,
    /// When a file was last written.
    modified: Option<SystemTime>,
    /// The names in a folder that was listed.
    listing: Option<Vec<String>>,
}

impl Stamp {
    pub fn new(metadata: Option<&Metadata>, listing: Option<Vec<String>>) -> Self {
        let file = metadata.filter(|metadata| metadata.is_file());
        let modified = file.and_then(|metadata| metadata.modified().ok());
        Self { existence: existence_value(metadata), modified, listing }
    }

    fn still_holds(&self, path: &Path) -> bool {
        let listing = self.listing.as_ref().and_then(|_| names_in(path));
        *self == Self::new(path.metadata().ok().as_ref(), listing)
    }
}

/// A path that an earlier attempt used as an input.
pub struct EarlierUse {
    pub path: PathBuf,
    pub is_read: bool,
}

/// The open journal of the running attempt.
pub struct Journal {
    file: fs_err::File,
}

impl Journal {
    /// Opens the journal in the `folder` of a node's checkpoints. That folder is emptied first,
    /// unless its journal shows that nothing has changed since the earlier attempts. Returns the
    /// paths that those used, on which a result that is resumed from them depends too.
    ///
    /// `declared` has the digests of the paths that the manifest names. If it `is_exhaustive`, they
    /// are enough where the program could not be watched.
    pub fn open(
        folder: &Path,
        declared: Vec<Digest>,
        is_exhaustive: bool,
    ) -> Result<(Self, Vec<EarlierUse>)> {
        let earlier = unchanged_uses(&folder.join(FILE), &declared, is_exhaustive);
        if earlier.is_none() && folder.exists() {
            fs_err::remove_dir_all(folder)?;
        }
        fs_err::create_dir_all(folder)?;
        let file = fs_err::OpenOptions::new().create(true).append(true).open(folder.join(FILE))?;
        let journal = Self { file };
        journal.append(&Entry::Started(declared));
        Ok((journal, earlier.unwrap_or_default()))
    }

    /// Appends an entry. If that fails, the journal is removed, so that no attempt trusts it.
    pub fn append(&self, entry: &Entry) {
        let line = serde_json::to_string(entry).map(|json| json + "\n");
        if !line.is_ok_and(|line| (&self.file).write_all(line.as_bytes()).is_ok()) {
            std::fs::remove_file(self.file.path()).ok();
        }
    }
}

/// Reads a journal, and returns its inputs if it is whole and none of them has changed.
fn unchanged_uses(
    file: &Path,
    declared: &[Digest],
    is_exhaustive: bool,
) -> Option<Vec<EarlierUse>> {
    let text = std::fs::read_to_string(file).ok()?;
    let entries: Vec<Entry> =
        text.lines().map(serde_json::from_str).collect::<Result<_, _>>().ok()?;
    entries.first()?;
    let mut written = HashSet::new();
    for entry in &entries {
        if let Entry::Wrote(path) = entry {
            written.insert(path.clone());
        }
    }
    let mut uses = Vec::new();
    for entry in entries {
        match entry {
            Entry::Started(digests) if digests != declared => return None,
            Entry::Incomplete if !is_exhaustive => return None,
            Entry::Used { path, is_read, found } if !written.contains(&path) => {
                if !found.still_holds(&path) {
                    return None;
                }
                uses.push(EarlierUse { path, is_read });
            }
            _ => {}
        }
    }
    Some(uses)
}
