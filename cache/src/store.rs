//! Opening a cache, and reading and writing its records.
//!
//! A *record* maps a *key*, the digest of all that a computation depends on, to a *blob*: the
//! read-only folder that holds the output. A *lease* lists the blobs that `gc` must leave to a run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{make_private, share_with_group};
use crate::files::{entries, if_present};
use crate::layout::{Bucket, Layout, refuse_newer};
use crate::lease::Lease;
use crate::{Digest, Mount, Snapshot, write_atomically};

/// Hashing fewer bytes than this again is cheaper than storing their stamps.
pub(crate) const MIN_MEMO_BYTES: u64 = 1 << 20;

/// The file that tells backup programs, and `pipe` itself, that a folder is a cache.
const CACHE_TAG: &str = "CACHEDIR.TAG";

/// An open cache folder.
#[derive(Debug)]
pub struct Store {
    pub(crate) layout: Layout,
    pub(crate) mount: Mount,
    /// The lease that [`Self::for_a_run`] took, unless the cache cannot be written to.
    pub(crate) lease: Option<Lease>,
}

/// The stored result of one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record<T> {
    pub(crate) version: u32,
    /// The digest of the output, which is also the name of its blob.
    pub output: Digest,
    /// The blob as it was last seen whole. While the stamps match, checking it reads no file.
    pub files: Snapshot,
    /// Whatever else the caller stores with the result.
    pub details: T,
}

impl Store {
    /// Opens the cache at `root`, and creates nothing. Fails if a newer `pipe` has used that cache.
    pub fn at(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).context("cannot find the cache folder")?;
        for home in entries(&root)? {
            if home.join(CACHE_TAG).exists() {
                refuse_newer(&root, version_in_name(&home).unwrap_or(0))?;
            }
        }
        share_with_group(&root);
        let layout = Layout::new(&root);
        Ok(Self { mount: Mount::holding(layout.home()), layout, lease: None })
    }

    /// Creates the cache folder and takes a lease. For as long as the returned store lives, `gc`
    /// spares every blob that it checks or publishes.
    pub fn for_a_run(self) -> Self {
        // A cache that cannot be written to may still have all that the run needs.
        let lease = self.create_home().and_then(|()| Lease::take(&self.layout, &self.mount)).ok();
        Self { lease, ..self }
    }

    /// Keeps `gc` waiting while `work` runs. The blobs that `work` checks are added to the lease
    /// with one write, which on a network file system is much faster than one write for each.
    pub fn without_gc<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.lease {
            Some(lease) => lease.with_gate(work),
            None => work(),
        }
    }

    /// Adds a blob to this store's lease, if it has one.
    pub(crate) fn add_to_lease(&self, output: Digest) {
        if let Some(lease) = &self.lease {
            lease.add(output);
        }
    }

    /// The folder that holds everything in the present format, such as `.pipe/v1`.
    pub fn home(&self) -> &Path {
        self.layout.home()
    }

    /// Fails if two machines could each believe that they alone hold a lock in this cache.
    pub fn ensure_shared_locks(&self) -> Result<()> {
        let Some(option) = self.mount.local_locks else { return Ok(()) };
        bail!(
            "{} is mounted with `{option}`, so no other machine sees its locks; Lustre needs \
             `flock` and NFS `lock`, or `--cache` names another folder",
            self.home().display()
        )
    }

    /// The folder through which a run and its jobs on other machines communicate.
    pub fn jobs(&self) -> PathBuf {
        self.layout.bucket(Bucket::Jobs)
    }

    /// The folder that holds the output with this digest.
    pub fn blob(&self, output: Digest) -> PathBuf {
        self.layout.entry(Bucket::Blobs, output)
    }

    /// Reads the record of `key`. One that cannot be parsed, as after a power cut, counts as
    /// absent. One in a newer format is an error, so that nothing overwrites it.
    pub fn record<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<Record<T>>> {
        #[derive(Deserialize)]
        struct VersionOnly {
            version: u32,
        }
        let path = self.layout.record(key);
        let Some(json) = if_present(fs_err::read(&path))? else { return Ok(None) };
        if let Ok(record) = serde_json::from_slice::<Record<T>>(&json) {
            refuse_newer(&path, record.version)?;
            return Ok(Some(record));
        }
        if let Ok(VersionOnly { version }) = serde_json::from_slice(&json) {
            refuse_newer(&path, version)?;
        }
        Ok(None)
    }

    /// Writes or replaces the record of `key`. Its blob must have been published.
    pub fn write_record<T: Serialize>(&self, key: Digest, record: &Record<T>) -> Result<()> {
        write_atomically(&self.layout.record(key), &serde_json::to_vec(record)?)
    }

    /// Reads what [`Claim::note_failure`](crate::Claim::note_failure) has stored for `key`.
    pub fn failure<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<T>> {
        let json = if_present(fs_err::read(self.layout.failure(key)))?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// Lists every key that has a record.
    pub fn keys(&self) -> Result<Vec<Digest>> {
        let records = entries(&self.layout.bucket(Bucket::Records))?;
        Ok(records.iter().filter_map(|path| Digest::from_file_name(path)).collect())
    }

    /// Hashes a file or folder of the user's. A memo of its last snapshot saves reading the files
    /// that are unchanged.
    pub fn snapshot(&self, path: &Path) -> Result<Snapshot> {
        let memo_name = Digest::of(std::path::absolute(path)?.as_os_str().as_encoded_bytes());
        let memo = self.layout.entry(Bucket::Memos, memo_name).with_extension("json");
        let json = std::fs::read(&memo).unwrap_or_default();
        let earlier: Snapshot = serde_json::from_slice(&json).unwrap_or_default();
        let snapshot = Snapshot::take(path, &earlier)?;
        if snapshot.bytes_hashed_since(&earlier) >= MIN_MEMO_BYTES && self.home().exists() {
            // A memo only saves time, so a cache that cannot be written to does without.
            write_atomically(&memo, &serde_json::to_vec(&snapshot)?).ok();
        }
        Ok(snapshot)
    }

    /// Removes a blob. It is renamed first, so that no other process sees it half deleted.
    pub fn discard(&self, output: Digest) -> Result<()> {
        self.move_to_trash(output).map(drop)
    }

    /// Moves a blob into a folder that is deleted when it is dropped, or by `gc` if the process is
    /// killed first.
    pub(crate) fn move_to_trash(&self, output: Digest) -> Result<tempfile::TempDir> {
        let trash = self.layout.bucket(Bucket::Trash);
        fs_err::create_dir_all(&trash)?;
        let doomed = tempfile::tempdir_in(trash)?;
        if_present(fs_err::rename(self.blob(output), doomed.path().join("blob")))?;
        Ok(doomed)
    }

    /// Creates the cache's folder, and tells git and backup programs to pass it over.
    fn create_home(&self) -> Result<()> {
        let home = self.home();
        let root = home.parent().context("the cache has no folder")?;
        let is_new = !root.exists();
        make_private(home)?;
        if is_new {
            // Another user's git cannot look inside the private folder, and would say so.
            write_atomically(&root.join(".gitignore"), b"*\n")?;
        }
        let tag = home.join(CACHE_TAG);
        if !tag.exists() {
            write_atomically(&home.join(".gitignore"), b"*\n")?;
            write_atomically(&tag, b"Signature: 8a477f597d28d172789f06886806bc55\n")?;
        }
        Ok(())
    }
}

/// Parses the format's version from a folder's name, such as `v1`.
fn version_in_name(home: &Path) -> Option<u32> {
    home.file_name()?.to_str()?.strip_prefix('v')?.parse().ok()
}
