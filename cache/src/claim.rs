//! The sole right to compute one key, and how the output becomes a blob.
//!
//! - A *key* is the digest of all that a computation depends on.
//! - A *blob* is a read-only folder that holds an output, and is named by the output's digest.
//! - A *record* maps a key to its blob.
//! - A [`Snapshot`] lists a folder's files with their digests and times. A later check reads only
//!   the files whose times or sizes have changed.
//! - A *checkpoint* is a file from which a later attempt can resume the computation.
//!
//! See "Claims" and "Publishing" in `docs/design/leases.md`.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use fs_err::File;
use serde::Serialize;
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::files::{
    FOLDER_MODE, create_parent, entries, if_present, is_transient, try_lock, write_atomically,
};
use crate::layout::{Bucket, VERSION};
use crate::{Digest, Record, Snapshot, Store};

/// The subfolder of a key's work folder that outlives a failed attempt. It holds the checkpoints.
/// Its name on disk is part of the cache's format.
const CHECKPOINTS: &str = "kept";

/// How far [`seal`] sets a file's modification time back. Any time beyond the coarsest tick of a
/// file system's clock would do.
const BACKDATING: Duration = Duration::from_secs(60);

/// The sole right to compute one key, among all threads and processes that use the cache.
///
/// A claim is an exclusive lock on a file, so the kernel releases it however its process ends.
#[derive(Debug)]
pub struct Claim<'a> {
    store: &'a Store,
    key: Digest,
    /// Holds the output in progress and the checkpoints.
    work_folder: PathBuf,
    /// The locked file, which stays open for as long as the claim lasts.
    lock: File,
}

impl Store {
    /// Takes the right to compute `key`. Returns `None` if another claim on it exists.
    pub fn claim(&self, key: Digest) -> Result<Option<Claim<'_>>> {
        let path = self.layout.lock(key);
        create_parent(&path)?;
        loop {
            let lock = File::create(&path)?;
            if !try_lock(&lock)? {
                return Ok(None);
            }
            // The previous holder may have removed the file between our opening and locking it.
            // A lock on a removed file excludes nobody, so in that case we start again.
            let inode_at_path = if_present(fs_err::metadata(&path))?.map(|file| file.ino());
            if inode_at_path == Some(lock.metadata()?.ino()) {
                let work_folder = self.layout.entry(Bucket::Work, key);
                return Ok(Some(Claim { store: self, key, work_folder, lock }));
            }
        }
    }

    /// Blocks until the present claim on `key`, if any, is released. Its holder may have failed.
    pub fn wait_for(&self, key: Digest) -> Result<()> {
        if let Some(lock) = if_present(File::open(self.layout.lock(key)))? {
            lock.file().lock_shared()?;
        }
        Ok(())
    }

    /// Returns when a checkpoint of `key` was last saved, by the clock of whoever saved it.
    ///
    /// That may be another machine's clock, so the time is good only for comparing with an earlier
    /// answer, to see whether a job has made progress.
    pub fn last_checkpoint(&self, key: Digest) -> Option<SystemTime> {
        let folder = self.layout.entry(Bucket::Work, key).join(CHECKPOINTS);
        let mut latest = None;
        // A name with a dot is that of a scratch folder, or of a file that is not yet complete.
        let is_checkpoint =
            |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in WalkDir::new(folder).into_iter().filter_entry(is_checkpoint).flatten() {
            if entry.file_type().is_file() {
                latest = latest.max(entry.metadata().ok().and_then(|file| file.modified().ok()));
            }
        }
        latest
    }
}

impl<'a> Claim<'a> {
    /// The cache in which the key is claimed.
    pub fn store(&self) -> &'a Store {
        self.store
    }

    /// The claimed key.
    pub fn key(&self) -> Digest {
        self.key
    }

    /// Stores a description of a failed attempt. It is kept until the key is published.
    pub fn note_failure(&self, attempt: &impl Serialize) -> Result<()> {
        write_atomically(&self.store.layout.failure(self.key), &serde_json::to_vec(attempt)?)
    }

    /// Removes the partial outputs of earlier attempts, and returns an empty folder for this one's.
    ///
    /// A child process of a killed run may still be writing to that run's folder. This one has a
    /// new random name, so such writes never reach it.
    pub fn begin(&self) -> Result<TempDir> {
        for path in entries(&self.work_folder)? {
            if !path.ends_with(CHECKPOINTS) {
                std::fs::remove_dir_all(path).ok();
            }
        }
        fs_err::create_dir_all(&self.work_folder)?;
        Ok(tempfile::Builder::new()
            .prefix("out")
            .permissions(Permissions::from_mode(FOLDER_MODE))
            .tempdir_in(&self.work_folder)?)
    }

    /// The folder whose files last, across attempts, until the key is published. It may not exist.
    pub fn checkpoint_folder(&self) -> PathBuf {
        self.work_folder.join(CHECKPOINTS)
    }

    /// Turns the folder `out` into a blob, and then writes the key's record with these `details`,
    /// which are whatever the caller wants to store about the computation.
    ///
    /// The record comes last, so that a kill at any moment leaves no record of a partial output.
    pub fn publish<T: Serialize>(self, out: TempDir, details: T) -> Result<Record<T>> {
        let sealed_files = seal(out.path())?;
        let snapshot = sync_and_hash(out.path(), &sealed_files)?;
        let digest = snapshot.digest();
        let files = self.move_into_blob(out.path(), digest, snapshot)?;
        let record = Record { version: VERSION, output: digest, files, details };
        self.store.write_record(self.key, &record)?;
        std::fs::remove_dir_all(self.checkpoint_folder()).ok();
        std::fs::remove_file(self.store.layout.failure(self.key)).ok();
        Ok(record)
    }

    /// Renames `folder`, which has this `digest` and `snapshot`, to its blob. Returns the snapshot
    /// of the files that are then in the blob.
    ///
    /// The blob exists already if another key had the same output. An undamaged one is kept, since
    /// it may be in use, and its files have other inodes and times than those in `snapshot`. A
    /// damaged one is replaced.
    fn move_into_blob(
        &self,
        folder: &Path,
        digest: Digest,
        snapshot: Snapshot,
    ) -> Result<Snapshot> {
        let blob = self.store.blob(digest);
        self.store.add_to_lease(digest);
        create_parent(&blob)?;
        while let Err(error) = fs_err::rename(folder, &blob) {
            ensure!(blob.exists(), error);
            match Snapshot::of_sealed(&blob) {
                Ok(existing) if existing.digest() == digest => return Ok(existing),
                // A transient failure to read the blob does not show that it is damaged.
                Err(error) if is_transient(&error) => return Err(error),
                _ => self.store.discard(digest)?,
            }
        }
        Ok(snapshot)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // `remove_dir` fails on a folder that is not empty, so checkpoints stay for the next
        // attempt, or for `gc`.
        std::fs::remove_dir(self.checkpoint_folder()).ok();
        std::fs::remove_dir(&self.work_folder).ok();
        std::fs::remove_file(self.lock.path()).ok();
    }
}

/// Flushes `files` to the disk and hashes their `folder`. The two run side by side, since one waits
/// for the disk and the other for the CPU.
fn sync_and_hash(folder: &Path, files: &[PathBuf]) -> Result<Snapshot> {
    std::thread::scope(|scope| {
        let syncing =
            scope.spawn(|| files.iter().try_for_each(|file| File::open(file)?.sync_all()));
        let snapshot = Snapshot::of_sealed(folder);
        syncing.join().expect("syncing does not panic")?;
        snapshot
    })
}

/// Makes every file below `folder` read-only, replaces links by copies, and returns the files.
fn seal(folder: &Path) -> Result<Vec<PathBuf>> {
    // Checks notice a later write by its new modification time. If a file kept the present time, a
    // write within the same tick of the clock would go unnoticed.
    let backdated = SystemTime::now() - BACKDATING;
    // The walk ends before any copy is made, so that it does not meet the temporary files.
    let walked: Vec<_> = WalkDir::new(folder).into_iter().collect::<Result<_, _>>()?;
    let mut files = Vec::new();
    for entry in walked {
        let path = entry.path();
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            // A program may have made a subfolder read-only, or private to its user. `gc`, which
            // any user of a shared cache may run, could not remove that. So it gets the top's mode.
            if entry.depth() > 0 {
                fs_err::set_permissions(path, fs_err::metadata(folder)?.permissions())?;
            }
            continue;
        }
        // Unlike `metadata`, this follows links. It refuses a broken link and one to a folder.
        ensure!(
            path.is_file(),
            "the output's {:?} is neither a file nor a folder",
            entry.file_name()
        );
        // A link would change with its target, and sealing it would make that target read-only,
        // which may be a file of the user's outside the cache.
        if metadata.is_symlink() || metadata.nlink() > 1 {
            let copy = tempfile::NamedTempFile::new_in(folder)?;
            fs_err::copy(path, copy.path())?;
            copy.persist(path)?;
        }
        let file = File::open(path)?;
        file.file().set_modified(backdated)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        files.push(entry.into_path());
    }
    Ok(files)
}
