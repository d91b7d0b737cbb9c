//! Where a run's files go.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use pipe_engine::{Digest, RunRecord, write_atomically};

use super::{Files, Publication, digests};

const LATEST: &str = "latest";

/// Holds a run's id and the digests of its files, so that an edit to any of them shows.
const RECEIPT: &str = ".published";

type Receipt = (String, IndexMap<String, Digest>);

/// A place for results.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// This very folder. Files that no run wrote are left alone.
    Folder(&'a Path),
    /// A new folder below this one and the manifest's name, unless the latest says the same.
    History(&'a Path),
}

impl Destination<'_> {
    pub(super) fn receive(self, publication: &Publication) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                let (files, path) = (publication.files()?, folder.join(RunRecord::FILE));
                // An earlier run's curve would pass for this run's.
                for (name, digest) in RunRecord::files_beside(&path)? {
                    if !files.contains_key(&name) && is_as_published(folder, &name, digest) {
                        fs_err::remove_file(folder.join(name))?;
                    }
                }
                write(files, folder)?;
                Ok(folder.to_owned())
            }
            Self::History(root) => {
                let history = root.join(publication.plan.experiment());
                let latest = history.join(LATEST);
                let receipt = std::fs::read(latest.join(RECEIPT)).unwrap_or_default();
                let stands = serde_json::from_slice(&receipt).is_ok_and(|(id, files): Receipt| {
                    id == publication.id
                        && files
                            .iter()
                            .all(|(name, &digest)| is_as_published(&latest, name, digest))
                });
                if !stands {
                    add(publication, &history)
                        .with_context(|| format!("cannot write in {}", history.display()))?;
                }
                Ok(latest)
            }
        }
    }
}

fn is_as_published(folder: &Path, name: &str, digest: Digest) -> bool {
    // A record may have come from anywhere, and must name nothing outside its folder.
    !name.contains('/')
        && std::fs::read(folder.join(name)).is_ok_and(|bytes| Digest::of(&bytes) == digest)
}

fn write(files: &Files, folder: &Path) -> Result<()> {
    files.iter().try_for_each(|(name, bytes)| write_atomically(&folder.join(name), bytes))
}

/// The folder appears whole or not at all, and so does the link to it.
fn add(publication: &Publication, history: &Path) -> Result<()> {
    fs_err::create_dir_all(history)?;
    let mut builder = tempfile::Builder::new();
    let aside = builder.permissions(Permissions::from_mode(0o777)).tempdir_in(history)?;
    let files = publication.files()?;
    write(files, aside.path())?;
    let receipt: Receipt = (publication.id.clone(), digests(files));
    fs_err::write(aside.path().join(RECEIPT), serde_json::to_vec(&receipt)?)?;
    let time = format!("{:.0}", jiff::Timestamp::now()).replace(':', "");
    let (mut name, mut runs) = (time.clone(), 1);
    while let Err(error) = std::fs::rename(aside.path(), history.join(&name)) {
        ensure!(history.join(&name).exists(), error);
        runs += 1;
        name = format!("{time}-{runs}");
    }
    let link = tempfile::Builder::new().make_in(history, |link| symlink(&name, link))?;
    link.persist(history.join(LATEST))?;
    Ok(())
}
