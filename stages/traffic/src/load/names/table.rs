//! A lab's own table of which file is which site.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pipe_data::Part;
use pipe_files::Member;

use super::{Claim, Word, is_unmonitored};

const COLUMNS: [&[&str]; 4] = [
    &["file", "filename", "path", "trace", "name"],
    &["site", "label", "class", "website"],
    &["page", "subpage"],
    &["part", "split"],
];

pub struct Table {
    path: PathBuf,
    /// By file: its line, and its other fields.
    rows: HashMap<String, (u64, [String; 3])>,
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, mut text) = (Member::at(path), String::new());
        file.lines(encoding_rs::UTF_8)?
            .read_to_string(&mut text)
            .with_context(|| file.to_string())?;
        let found = pipe_files::find_header(&text, |names| {
            let places =
                COLUMNS.map(|own| own.iter().find_map(|name| names.iter().position(|n| n == name)));
            (places[0].is_some() && places[1].is_some()).then_some(places)
        });
        let (header, places) =
            found.with_context(|| format!("{file}: expected the columns `file` and `site`"))?;
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(header.delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = HashMap::new();
        for record in reader.from_reader(&text.as_bytes()[header.end..]).records() {
            let record = record?;
            let line = header.line as u64 + record.position().map_or(0, csv::Position::line);
            if record.iter().all(str::is_empty) {
                continue;
            }
            ensure!(
                places[1] < Some(record.len()),
                "{file}:{line}: expected a `file` and a `site`"
            );
            let [name, rest @ ..] = places
                .map(|place| place.and_then(|p| record.get(p)).unwrap_or_default().to_owned());
            let name =
                name.replace('\\', "/").trim_start_matches("./").trim_end_matches(".gz").to_owned();
            ensure!(
                rows.insert(name, (line, rest)).is_none(),
                "{file}:{line}: this file is there twice"
            );
        }
        Ok(Self { path: path.to_owned(), rows })
    }

    pub fn is(&self, file: &Member) -> bool {
        let is_same = |own: &Path| own.canonicalize().ok() == self.path.canonicalize().ok();
        file.path().is_some_and(|own| own.file_name() == self.path.file_name() && is_same(own))
    }

    /// A row may name a file by the end of its path.
    pub fn claims(&self, files: &[Member]) -> Result<Vec<Claim>> {
        let (shown, mut rows) = (self.path.display(), self.rows.clone());
        let claims = files.iter().map(|file| {
            let ends = file.name.match_indices('/').map(|(slash, _)| &file.name[slash + 1..]);
            let row =
                [file.name.as_str()].into_iter().chain(ends).find_map(|name| rows.remove(name));
            let (line, [site, page, part]) =
                row.with_context(|| format!("{file}: {shown} has no row for it"))?;
            let named = Part::named(&part);
            ensure!(
                named.is_some() || part.is_empty(),
                "{shown}:{line}: expected train, valid or test"
            );
            let is_site = !site.is_empty() && site != "-1" && !is_unmonitored(&site);
            let page = (!page.is_empty()).then(|| Word::from(&*page));
            Ok(Claim { site: is_site.then(|| Word::from(&*site)), page, visit: None, part: named })
        });
        let claims = claims.collect::<Result<_>>()?;
        let lost = rows.values().map(|(line, _)| line).min();
        lost.map_or(Ok(claims), |line| anyhow::bail!("{shown}:{line}: there is no such file"))
    }
}
