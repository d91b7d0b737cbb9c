//! The blobs that running processes rely on.
//!
//! A run lists a blob before it looks at it, and `gc` reads the lists and drops blobs behind a
//! gate that keeps them from growing meanwhile.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Mutex;

use anyhow::Result;
use fs_err::File;
use tempfile::NamedTempFile;

use crate::files::{entries, if_present, try_lock};
use crate::store::Bucket;
use crate::{Digest, Store};

/// The gate, and a list that is locked for as long as its run lives.
#[derive(Debug)]
pub(crate) struct Lease(Mutex<(File, NamedTempFile)>);

impl Lease {
    pub fn take(store: &Store) -> Result<Self> {
        let (gate, folder) = (store.gate()?, store.bucket(Bucket::Leases));
        gate.file().lock_shared()?;
        fs_err::create_dir_all(&folder)?;
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let list = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        list.as_file().lock()?;
        gate.file().unlock()?;
        Ok(Self(Mutex::new((gate, list))))
    }
}

impl Store {
    pub(crate) fn hold(&self, output: Digest) -> Result<()> {
        let Some(Lease(lease)) = &self.lease else { return Ok(()) };
        let (gate, list) = &mut *lease.lock().expect("nothing panics under this lock");
        gate.file().lock_shared()?;
        // On a full disk a run may still have all that it needs, and one that loses a blob fails.
        list.write_all(output.0.as_bytes()).ok();
        Ok(gate.file().unlock()?)
    }

    /// What running processes hold. They take nothing more until the returned file is dropped.
    pub(crate) fn held(&self) -> Result<(HashSet<Digest>, File)> {
        let (mut held, gate) = (HashSet::new(), self.gate()?);
        gate.file().lock()?;
        for path in entries(&self.bucket(Bucket::Leases))? {
            let opened = fs_err::OpenOptions::new().read(true).write(true).open(&path);
            let Some(list) = if_present(opened)? else { continue };
            if try_lock(&list)? {
                if_present(fs_err::remove_file(path))?;
            } else if let Some(bytes) = if_present(fs_err::read(path))? {
                held.extend(bytes.as_chunks().0.iter().map(|&bytes| Digest(bytes.into())));
            }
        }
        Ok((held, gate))
    }

    fn gate(&self) -> Result<File> {
        let mut options = fs_err::OpenOptions::new();
        Ok(options.read(true).append(true).create(true).open(self.home().join("gate"))?)
    }
}
