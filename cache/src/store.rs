//! The cache folder. This module alone knows its layout.

use std::fs::{Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err::File;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{Digest, Snapshot};

/// The layout's version. Another version lives in another folder, and is left alone.
const LAYOUT: &str = "v1";

/// Below this, hashing again is cheaper than keeping a memo.
const MEMO_BYTES: u64 = 1 << 20;

/// A cache folder. Nothing is created in it until something is claimed.
#[derive(Debug)]
pub struct Store {
    root: PathBuf,
}

/// What a key stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record<T> {
    /// The name of the blob.
    pub output: Digest,
    /// Whatever else the caller keeps.
    #[serde(flatten)]
    pub details: T,
}

/// What the store holds under a key.
#[derive(Debug)]
pub enum Lookup<T> {
    /// A record whose blob is whole.
    Hit(Record<T>),
    /// No record, or no blob.
    Miss,
    /// A blob whose content no longer has its digest.
    Damaged,
}

impl Store {
    /// The cache at `root`.
    pub fn at(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).context("cannot find the cache folder")?;
        Ok(Self { root })
    }

    /// The folder that holds the output with this digest.
    pub fn blob(&self, output: Digest) -> PathBuf {
        self.entry("blobs", output)
    }

    /// Finds the record of `key`, and checks its blob.
    pub fn lookup<T: DeserializeOwned>(&self, key: Digest) -> Result<Lookup<T>> {
        let Some(record) = read_json::<Record<T>>(&self.record(key))? else {
            return Ok(Lookup::Miss);
        };
        Ok(if !self.blob(record.output).exists() {
            Lookup::Miss
        } else if self.is_whole(record.output)? {
            Lookup::Hit(record)
        } else {
            Lookup::Damaged
        })
    }

    /// Hashes a file or folder, with the help of what earlier runs noted about it.
    pub fn snapshot(&self, path: &Path) -> Result<Snapshot> {
        let name = Digest::of(std::path::absolute(path)?.as_os_str().as_encoded_bytes());
        let memo = self.entry("memos", name).with_extension("json");
        let earlier = read_json(&memo)?.unwrap_or_default();
        let snapshot = Snapshot::take(path, &earlier)?;
        if snapshot.bytes_read_since(&earlier) >= MEMO_BYTES {
            // A memo only saves time, so a cache that cannot be written to does without.
            write_atomically(&memo, &serde_json::to_vec(&snapshot)?).ok();
        }
        Ok(snapshot)
    }

    /// Takes the sole right to compute `key`. Calls `waiting` first if another holds it.
    pub fn claim(&self, key: Digest, waiting: impl FnOnce()) -> Result<Claim<'_>> {
        self.mark_as_cache()?;
        let out = self.entry("work", key);
        create_parent(&out)?;
        let (lock, path) = File::create(out.with_extension("lock"))?.into_parts();
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                waiting();
                lock.lock()
            }
            other => other.map_err(Into::into),
        }
        .with_context(|| format!("cannot lock {}", path.display()))?;
        // A killed run may have left half an output.
        if out.exists() {
            fs_err::remove_dir_all(&out)?;
        }
        fs_err::create_dir(&out)?;
        Ok(Claim { store: self, key, out, _lock: lock })
    }

    fn is_whole(&self, output: Digest) -> Result<bool> {
        Ok(self.snapshot(&self.blob(output))?.digest() == output)
    }

    /// Tells git and backup programs to pass the folder over.
    fn mark_as_cache(&self) -> Result<()> {
        let folder = self.root.join(LAYOUT);
        let tag = folder.join("CACHEDIR.TAG");
        if !tag.exists() {
            write_atomically(&folder.join(".gitignore"), b"*\n")?;
            write_atomically(&tag, b"Signature: 8a477f597d28d172789f06886806bc55\n")?;
        }
        Ok(())
    }

    fn record(&self, key: Digest) -> PathBuf {
        self.entry("records", key).with_extension("json")
    }

    fn entry(&self, bucket: &str, name: Digest) -> PathBuf {
        self.root.join(LAYOUT).join(bucket).join(name.to_string())
    }
}

/// The sole right to compute one key. Dropping it discards whatever was not published.
#[derive(Debug)]
pub struct Claim<'a> {
    store: &'a Store,
    key: Digest,
    out: PathBuf,
    /// Held only to keep others out. The kernel releases it however the process ends.
    _lock: std::fs::File,
}

impl Claim<'_> {
    /// The empty folder to write the output in.
    pub fn out(&self) -> &Path {
        &self.out
    }

    /// Turns the output into a blob, and then records it: a record never precedes its blob.
    pub fn publish<T: Serialize>(self, details: T) -> Result<Record<T>> {
        let snapshot = || Snapshot::take(&self.out, &Snapshot::default());
        let (sealed, snapshot) = rayon::join(|| seal(&self.out), snapshot);
        sealed?;
        let output = snapshot?.digest();
        let blob = self.store.blob(output);
        if blob.exists() && !self.store.is_whole(output)? {
            fs_err::remove_dir_all(&blob)?;
        }
        create_parent(&blob)?;
        match fs_err::rename(&self.out, &blob) {
            // Another key has the same output.
            Err(_) if blob.exists() => {}
            moved => moved?,
        }
        let record = Record { output, details };
        let json = serde_json::to_vec_pretty(&record)?;
        write_atomically(&self.store.record(self.key), &json)?;
        Ok(record)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // Gone already if it was published; otherwise the next claim tries again.
        std::fs::remove_dir_all(&self.out).ok();
    }
}

/// Replaces the file at `path`, so that a reader sees either the old content or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = create_parent(path)?;
    let write = || -> Result<()> {
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes every file below `folder` read-only and durable.
fn seal(folder: &Path) -> Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let file = File::open(entry.path())?;
            file.set_permissions(Permissions::from_mode(0o444))?;
            file.sync_all()?;
        }
    }
    Ok(())
}

fn create_parent(path: &Path) -> Result<&Path> {
    let folder = path.parent().context("a file needs a folder")?;
    fs_err::create_dir_all(folder)?;
    Ok(folder)
}

/// A file that a power cut left incomplete counts as absent: it can be computed again.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}
