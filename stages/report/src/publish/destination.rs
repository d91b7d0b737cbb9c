//! Where a run's files go.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pipe_engine::{Digest, write_atomically};

use super::record::Record;
use super::{Publication, RECORD};

const LATEST: &str = "latest";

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
                // An earlier run's curve would pass for this run's.
                if let Ok(earlier) = Record::read(folder) {
                    let stale = earlier
                        .files
                        .iter()
                        .filter(|(name, _)| !publication.files.contains_key(*name));
                    for (name, _) in
                        stale.filter(|(name, digest)| is_as_published(folder, name, **digest))
                    {
                        fs_err::remove_file(folder.join(name))?;
                    }
                }
                write(publication, folder)?;
                Ok(folder.to_owned())
            }
            Self::History(root) => {
                let history = root.join(&publication.record.name);
                let latest = history.join(LATEST);
                let stands = Record::read(&latest).is_ok_and(|earlier| {
                    let mut files = earlier.files.iter();
                    earlier.repeats(&publication.record)
                        && files.all(|(name, digest)| is_as_published(&latest, name, *digest))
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

fn write(publication: &Publication, folder: &Path) -> Result<()> {
    for (name, bytes) in &publication.files {
        write_atomically(&folder.join(name), bytes)?;
    }
    write_atomically(&folder.join(RECORD), publication.run_json.as_bytes())
}

/// The folder appears whole or not at all, and so does the link to it.
fn add(publication: &Publication, history: &Path) -> Result<()> {
    fs_err::create_dir_all(history)?;
    let mut builder = tempfile::Builder::new();
    let aside = builder.permissions(Permissions::from_mode(0o777)).tempdir_in(history)?;
    write(publication, aside.path())?;
    let time = publication.record.finished.replace(':', "");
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
