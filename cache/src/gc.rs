//! Shrinks a cache by dropping blobs and unfinished work. It is safe beside a run.
//!
//! A *blob* is a stored output, and a *record* maps a key to one. A blob stays if the user has
//! *pinned* a run that had it, or a running process has *leased* it. Unfinished work stays while a
//! process has *claimed* its key. The *gate* is the lock that keeps leases from growing meanwhile.
//!
//! Records are never dropped, so a result stays a cache hit after the outputs that it was made from
//! are gone. See "Garbage collection" in `docs/design/leases.md`.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::files::{entries, if_present};
use crate::layout::Bucket;
use crate::lease::{Lease, LeasedBlobs};
use crate::upkeep::{StoredFolder, measure};
use crate::{Claim, Digest, Store, Tally};

/// How long the files of Slurm jobs and the logs of failed nodes are kept. No job waits and runs
/// for longer than this.
const LOG_LIFETIME: Duration = Duration::from_secs(90 * 86_400);

/// What the records of past runs say of the blobs.
#[derive(Debug, Default)]
pub struct BlobUses {
    /// When each blob was last part of a run.
    pub last: HashMap<Digest, SystemTime>,
    /// The blobs of pinned runs, which must stay.
    pub pinned: HashSet<Digest>,
}

/// The limits that `gc` brings a cache within.
#[derive(Debug)]
pub struct Limits {
    /// Whatever was last used before this time is dropped.
    pub since: Option<SystemTime>,
    /// The most bytes of blobs and unfinished work that may stay.
    pub bytes: Option<u64>,
}

impl Limits {
    /// Whether `folder` is to go, while the cache still holds `remaining_bytes`.
    fn exclude(&self, folder: &StoredFolder, remaining_bytes: u64) -> bool {
        let is_too_old = self.since.is_some_and(|since| folder.last_used < since);
        // A limit of zero also drops the outputs that are empty.
        let is_too_full = self.bytes.is_some_and(|limit| remaining_bytes > limit || limit == 0);
        is_too_old || is_too_full
    }
}

impl Store {
    /// Drops what is beyond the `limits`, the longest unused first, except what is pinned, leased
    /// or claimed. Returns `[dropped, kept]`. A `dry_run` only works those two out.
    pub fn gc(&self, limits: &Limits, uses: &BlobUses, dry_run: bool) -> Result<[Tally; 2]> {
        if !self.home().exists() {
            return Ok(Default::default());
        }
        let candidates = self.least_recently_used_first(uses)?;
        let mut kept = Tally::of(&candidates);
        let mut dropped = Tally::default();

        // From here until `leased` is dropped, runs wait at the gate.
        let leased = LeasedBlobs::lock_and_read(&self.layout, &self.mount, None)?;
        let trash = self.layout.bucket(Bucket::Trash);
        let mut to_delete = entries(&trash)?;
        // A disk without inodes has no room even for a folder, and needs `gc` most.
        let has_trash = fs_err::create_dir_all(&trash).is_ok();
        for folder in &candidates {
            let is_needed = leased.contains(folder.name) || uses.pinned.contains(&folder.name);
            if is_needed || !limits.exclude(folder, kept.bytes) {
                continue;
            }
            // The claim keeps any run from starting on this work while it is moved.
            let _claim = match folder.bucket {
                Bucket::Work => match self.claim_if_abandoned(folder) {
                    Some(claim) => Some(claim),
                    None => continue,
                },
                _ => None,
            };
            dropped.count += 1;
            dropped.bytes += folder.bytes;
            kept.count -= 1;
            kept.bytes -= folder.bytes;
            if dry_run {
                continue;
            }
            if has_trash {
                let in_trash = trash.join(format!("{}-{}", folder.name, std::process::id()));
                if if_present(fs_err::rename(&folder.path, &in_trash))?.is_some() {
                    to_delete.push(in_trash);
                }
            } else {
                remove(&folder.path)?;
            }
        }
        // Deleting takes long, and runs need not wait for it.
        drop(leased);

        to_delete.extend(self.expired_logs()?);
        if !dry_run {
            remove_all(&to_delete)?;
        }
        Ok([dropped, kept])
    }

    /// Drops a blob that this run no longer needs, unless another run has leased it.
    ///
    /// `confirm` is called while no lease can grow. The blob stays if it returns `None`, and
    /// otherwise what it returns, such as a lock, lives until the blob is gone.
    pub fn evict<G>(&self, output: Digest, confirm: impl FnOnce() -> Option<G>) -> Result<()> {
        let this_run = self.lease.as_ref().map(Lease::path);
        let leased = LeasedBlobs::lock_and_read(&self.layout, &self.mount, this_run.as_deref())?;
        if leased.contains(output) {
            return Ok(());
        }
        let Some(guard) = confirm() else { return Ok(()) };
        let doomed = self.move_to_trash(output)?;
        // Deleting takes long, and nobody need wait for it.
        drop((guard, leased));
        Ok(doomed.close()?)
    }

    /// Lists the blobs and work folders in the order in which to drop them. Of those that were last
    /// used together, the largest comes first.
    fn least_recently_used_first(&self, uses: &BlobUses) -> Result<Vec<StoredFolder>> {
        let mut folders = self.folders_in(Bucket::Blobs)?;
        folders.extend(self.folders_in(Bucket::Work)?);
        for folder in &mut folders {
            if let Some(&last_run) = uses.last.get(&folder.name) {
                folder.last_used = folder.last_used.max(last_run);
            }
        }
        folders.sort_by_key(|folder| (folder.last_used, Reverse(folder.bytes)));
        Ok(folders)
    }

    /// Claims the key of a work folder, unless some process may be working in that folder.
    fn claim_if_abandoned(&self, work: &StoredFolder) -> Option<Claim<'_>> {
        if self.mount.may_be_locked_elsewhere(work.last_used) {
            return None;
        }
        self.claim(work.name).ok()?
    }

    /// Lists the files of jobs and of failed attempts that are older than [`LOG_LIFETIME`].
    fn expired_logs(&self) -> Result<Vec<PathBuf>> {
        let mut files = entries(&self.jobs())?;
        files.extend(entries(&self.layout.bucket(Bucket::Failures))?);
        files.retain(|file| {
            measure(file).last_changed.elapsed().is_ok_and(|age| age > LOG_LIFETIME)
        });
        Ok(files)
    }
}

/// Tries to remove every one of `paths`, and then returns the first error, if any.
fn remove_all(paths: &[PathBuf]) -> Result<()> {
    let mut result = Ok(());
    for path in paths {
        let removed = remove(path);
        result = result.and(removed);
    }
    result
}

/// Removes a file or a whole folder, unless another process just has.
fn remove(path: &Path) -> Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    if_present(if is_folder { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) })?;
    Ok(())
}
