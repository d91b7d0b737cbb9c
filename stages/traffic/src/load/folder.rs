//! Which file of a folder is which trace.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use pipe_data::Class;

const EXTENSIONS: [&str; 4] = ["cell", "csv", "tsv", "txt"];

/// What else comes with a data set, by how its name starts in lower case.
const COMPANIONS: [&str; 6] = [".", "readme", "license", "licence", "thumbs.db", "desktop.ini"];

/// What a file's name says. Names sort as a person would sort them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Visit(Site, u64),
    Unmonitored(u64),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Numbered(u64),
    Named(String),
}

impl Name {
    fn parse(file: &str) -> Option<Self> {
        let stem = match file.rsplit_once('.') {
            Some((stem, extension)) if EXTENSIONS.contains(&&*extension.to_lowercase()) => stem,
            _ => file,
        };
        let Some((site, visit)) = stem.rsplit_once(['-', '_']) else {
            return stem.parse().ok().map(Self::Unmonitored);
        };
        // `3-1-7` has a subpage or is a second copy. As site `3-1` it would be a class of its own.
        let named = site.contains(char::is_alphabetic) && !site.starts_with('.');
        let site = match site.parse() {
            Ok(number) => Site::Numbered(number),
            Err(_) => named.then(|| Site::Named(site.to_owned()))?,
        };
        Some(Self::Visit(site, visit.parse().ok()?))
    }

    pub fn class(&self) -> Class {
        match self {
            Self::Visit(site, _) => Some(site.to_string().into()),
            Self::Unmonitored(_) => None,
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbered(number) => number.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Visit(site, visit) => write!(f, "{site}-{visit}"),
            Self::Unmonitored(page) => page.fmt(f),
        }
    }
}

type TraceFile = (Name, PathBuf);

/// The folder's traces in order, and the names of the files that are known not to be traces.
pub fn list(folder: &Path) -> Result<(Vec<TraceFile>, Vec<String>)> {
    let shown = folder.display();
    ensure!(folder.is_dir(), "{shown}: expected a folder with a file for each trace");
    let names = fs_err::read_dir(folder)?.map_ok(|entry| entry.file_name());
    let (mut traces, mut others) = (Vec::new(), Vec::new());
    for file in names.collect::<Result<Vec<_>, _>>()?.into_iter().sorted() {
        let (path, file) = (folder.join(&file), file.to_string_lossy());
        match Name::parse(&file) {
            Some(name) => traces.push((name, path)),
            None if COMPANIONS.iter().any(|c| file.to_lowercase().starts_with(c)) => {
                others.push(file.into_owned());
            }
            None if path.is_dir() => bail!("{}: expected a trace, found a folder", path.display()),
            None => bail!(
                "{}: expected a name like `3-17` (site 3, visit 17) or `42` (an unmonitored page)",
                path.display()
            ),
        }
    }
    ensure!(!traces.is_empty(), "{shown} holds no traces");
    traces.sort();
    if let Some((a, b)) = traces.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
        bail!("{} and {} are both trace {}", a.1.display(), b.1.display(), a.0);
    }
    // By its name `unmonitored-7` is a visit to one site, which would ruin every rate.
    let is_background = |site: &str| site.to_lowercase().starts_with("unmon");
    let background = |(name, _): &&TraceFile| name.class().is_some_and(|s| is_background(&s));
    if let Some((_, path)) = traces.iter().find(background) {
        bail!("{}: name an unmonitored page by its number alone", path.display());
    }
    Ok((traces, others))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_name_are_one_trace() {
        for file in ["3-17", "3_17", "003-017", "3-17.cell", "3-17.TXT"] {
            assert_eq!(Name::parse(file).unwrap().to_string(), "3-17", "{file}");
        }
        let named = Name::parse("my-bank.example-2.csv").unwrap();
        assert_eq!(named.class().unwrap(), "my-bank.example");
        assert_eq!(Name::parse("42.cell"), Some(Name::Unmonitored(42)));
    }

    #[test]
    fn doubtful_names_are_not_guessed() {
        for file in ["3-1-7", "3-17 copy", "3-17.bak", "._3-17", "-17", "labels.csv"] {
            assert_eq!(Name::parse(file), None, "{file}");
        }
    }
}
