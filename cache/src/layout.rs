//! Where things are in a cache folder. `docs/reference/formats.md` describes the same
//! layout for users.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::Digest;

/// The version of the layout, and of the records in it.
pub const VERSION: u32 = 1;

/// The folders of a cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Bucket {
    /// The record of each key.
    Records,
    /// The outputs, each named by its digest.
    Blobs,
    /// Snapshots of users' files, which save hashing them again.
    Memos,
    /// The records of past runs, by experiment.
    Runs,
    /// One file for each running process, which lists the blobs that it relies on.
    Leases,
    /// Claims' lock files, outputs in progress and checkpoints.
    Work,
    /// What has been taken out of the cache and is being deleted.
    Trash,
    /// The files through which a run and its Slurm jobs communicate.
    Jobs,
    /// The last attempt at each key, if that attempt failed.
    Failures,
}

/// Hands out the paths within one cache.
#[derive(Debug)]
pub struct Layout {
    home: PathBuf,
}

impl Layout {
    /// The layout of the cache at `root`, which is the folder that the user names.
    pub fn new(root: &Path) -> Self {
        Self { home: root.join(format!("v{VERSION}")) }
    }

    /// The subfolder of the root that holds everything of this [`VERSION`].
    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn bucket(&self, bucket: Bucket) -> PathBuf {
        self.home.join(match bucket {
            Bucket::Records => "records",
            Bucket::Blobs => "blobs",
            Bucket::Memos => "memos",
            Bucket::Runs => "runs",
            Bucket::Leases => "leases",
            Bucket::Work => "work",
            Bucket::Trash => "trash",
            Bucket::Jobs => "jobs",
            Bucket::Failures => "failures",
        })
    }

    /// The path in `bucket` that is named after a digest.
    pub fn entry(&self, bucket: Bucket, name: Digest) -> PathBuf {
        self.bucket(bucket).join(name.0.to_hex().as_str())
    }

    pub fn record(&self, key: Digest) -> PathBuf {
        self.bucket(Bucket::Records).join(format!("{key}.json"))
    }

    pub fn failure(&self, key: Digest) -> PathBuf {
        self.entry(Bucket::Failures, key).with_extension("json")
    }

    /// The file whose lock is the claim on `key`.
    pub fn lock(&self, key: Digest) -> PathBuf {
        self.entry(Bucket::Work, key).with_extension("lock")
    }

    /// The file whose lock keeps leases from growing while `gc` chooses what to drop.
    pub fn gate(&self) -> PathBuf {
        self.home.join("gate")
    }
}

/// Fails if `version`, which was found at `path`, is a later format than this program reads.
pub fn refuse_newer(path: &Path, version: u32) -> Result<()> {
    ensure!(
        version <= VERSION,
        "{} has cache format {version}, and this pipe reads up to {VERSION}; use a newer pipe, or \
         another `--cache`",
        path.display()
    );
    Ok(())
}
