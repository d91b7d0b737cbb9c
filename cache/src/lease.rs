//! Keeps `gc` from deleting the blobs that running processes rely on.
//!
//! A *blob* is a stored output, named by its digest. `gc` is the command that deletes old blobs,
//! and a *run* is one process that computes or reads them.
//!
//! Each run has a *lease*: a file that lists the digests of its blobs. The run keeps that file
//! locked, so a lease that can be locked by another process belongs to a run that has died. On a
//! mount whose locks stay on one machine that proves nothing, and a lease counts as dead only once
//! it has also gone unwritten for longer than any run takes.
//!
//! A list alone would leave a race: `gc` reads it, the run adds a blob and finds it present, and
//! `gc` deletes that blob. The *gate*, one lock file for the whole cache, closes the race. A run
//! holds the gate shared while it adds to its lease. `gc` holds it exclusively from before it reads
//! the leases until it has moved the unwanted blobs to the trash. So a blob that a run finds
//! present is either on the list that `gc` reads, or was spared by a `gc` that is done choosing.
//!
//! See "Leases" and "The gate" in `docs/design/leases.md`.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::{File, OpenOptions};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::files::{FILE_MODE, entries, if_present, try_lock};
use crate::layout::{Bucket, Layout};
use crate::{Digest, Mount};

/// The length of one digest in a lease's file.
const DIGEST_BYTES: usize = 32;

/// The lease of this process. Dropping it removes its file, and so releases all its blobs.
#[derive(Debug)]
pub struct Lease {
    state: Mutex<LeaseState>,
    /// Whether `gc` may run on another machine, which sees only what has reached the file server.
    must_sync: bool,
}

#[derive(Debug)]
struct LeaseState {
    gate: File,
    /// The digests of the leased blobs, as raw bytes. It is locked for as long as the run lives.
    file: NamedTempFile,
    /// How many calls of [`Lease::with_gate`] are in progress. They share one lock on the gate,
    /// which the first takes and the last releases.
    gate_users: usize,
    /// The digests, one after another, that are appended to `file` before the gate is released.
    unwritten_bytes: Vec<u8>,
}

impl Lease {
    /// Creates an empty lease.
    pub fn take(layout: &Layout, mount: &Mount) -> Result<Self> {
        // Without the gate, `gc` could find the new file not yet locked, and remove it as dead.
        let gate = open_gate(layout)?;
        gate.file().lock_shared()?;
        let folder = layout.bucket(Bucket::Leases);
        fs_err::create_dir_all(&folder)?;
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(FILE_MODE))
            .tempfile_in(folder)?;
        file.as_file().lock()?;
        gate.file().unlock()?;
        let state = LeaseState { gate, file, gate_users: 0, unwritten_bytes: Vec::new() };
        Ok(Self { state: Mutex::new(state), must_sync: mount.is_shared })
    }

    /// The file that holds the lease.
    pub fn path(&self) -> PathBuf {
        self.state.lock().file.path().to_owned()
    }

    /// Adds a blob to the lease. Call this before looking whether the blob exists.
    pub fn add(&self, output: Digest) {
        self.with_gate(|| self.state.lock().unwritten_bytes.extend(output.0.as_bytes()));
    }

    /// Runs `work` with the gate held shared, so that `gc` removes nothing meanwhile. The mutex on
    /// `state` is free during `work`, which may therefore call [`Self::add`].
    ///
    /// Calls may nest, and may overlap between threads. The blobs that are added meanwhile are
    /// written together when the last call returns, which saves a write and a sync for each.
    ///
    /// Errors in locking and writing, as on a full disk, are ignored. The run may still find all
    /// that it needs, and if it does lose a blob, the computation that reads it fails.
    pub fn with_gate<T>(&self, work: impl FnOnce() -> T) -> T {
        self.enter_gate();
        let result = work();
        self.leave_gate();
        result
    }

    fn enter_gate(&self) {
        let mut state = self.state.lock();
        if state.gate_users == 0 {
            state.gate.file().lock_shared().ok();
        }
        state.gate_users += 1;
    }

    fn leave_gate(&self) {
        let mut state = self.state.lock();
        state.gate_users -= 1;
        if state.gate_users > 0 {
            return;
        }
        let bytes = std::mem::take(&mut state.unwritten_bytes);
        if !bytes.is_empty() && state.file.write_all(&bytes).is_ok() && self.must_sync {
            state.file.as_file().sync_data().ok();
        }
        state.gate.file().unlock().ok();
    }
}

/// The blobs on the leases of all running processes. No lease can grow while this value lives.
pub struct LeasedBlobs {
    digests: HashSet<Digest>,
    /// Only keeps the gate locked exclusively.
    _gate: File,
}

impl LeasedBlobs {
    /// Waits for the gate, reads every lease but the one at `except`, and removes those of runs
    /// that have died.
    pub fn lock_and_read(layout: &Layout, mount: &Mount, except: Option<&Path>) -> Result<Self> {
        let gate = open_gate(layout)?;
        gate.file().lock()?;
        let mut digests = HashSet::new();
        for path in entries(&layout.bucket(Bucket::Leases))? {
            if except.is_some_and(|except| except.file_name() == path.file_name()) {
                continue;
            }
            // NFS gives an exclusive lock only on a file that is open for writing.
            let opened = OpenOptions::new().read(true).write(true).open(&path);
            let Some(lease) = if_present(opened)? else { continue };
            let is_dead =
                try_lock(&lease)? && !mount.may_be_locked_elsewhere(lease.metadata()?.modified()?);
            if is_dead {
                if_present(fs_err::remove_file(path))?;
            } else if let Some(bytes) = if_present(fs_err::read(path))? {
                // A write that failed halfway leaves part of a digest at the end.
                let (hashes, _partial_digest) = bytes.as_chunks::<DIGEST_BYTES>();
                digests.extend(hashes.iter().map(|&hash| Digest(hash.into())));
            }
        }
        Ok(Self { digests, _gate: gate })
    }

    pub fn contains(&self, output: Digest) -> bool {
        self.digests.contains(&output)
    }
}

fn open_gate(layout: &Layout) -> Result<File> {
    Ok(OpenOptions::new().read(true).append(true).create(true).open(layout.gate())?)
}
