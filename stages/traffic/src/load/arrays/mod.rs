//! Sets that hold their traces as the rows of arrays: DF's pickles, and three kinds of `.npz`.

mod array;
mod dtype;
mod pickle;
mod rows;

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use pipe_data::Part;
use pipe_files::{Member, Window};
use zip::ZipArchive;

pub use dtype::Dtype;

use super::Format;
use super::names::{Row, Word, is_unmonitored};
use super::spool::Spool;
use array::Array;
use rows::Items;

/// For a file that has to be held whole.
pub const MAX_MIB: u64 = 16 << 10;

pub const MAX_ROWS: u64 = 50_000_000;

/// How many rows decide what the numbers mean.
const SAMPLED: usize = 256;

/// The arrays of each kind of `.npz`: values, labels, times and totals.
const KEYS: [(Format, [&str; 4]); 3] = [
    (Format::VarCnn, ["dir_seq", "labels", "time_seq", "metadata"]),
    (Format::Wflib, ["X", "y", "", ""]),
    (Format::Awf, ["data", "labels", "", ""]),
];

type Npz = ZipArchive<BufReader<Window>>;

/// The arrays of one file, or of a pair.
struct Set<'a> {
    values: Array<'a>,
    labels: Option<Array<'a>>,
    times: Option<Array<'a>>,
    totals: Option<Array<'a>>,
    /// What `pipe export` adds.
    paths: Option<Array<'a>>,
}

fn open(bytes: Window) -> Result<Npz> {
    ZipArchive::new(BufReader::with_capacity(1 << 18, bytes))
        .context("it is cut short, or not an `.npz`")
}

pub fn recognise(file: &Member, scratch: &Path) -> Result<Format> {
    let npz = open(file.seekable(scratch)?).with_context(|| file.to_string())?;
    let found =
        KEYS.iter().find(|(_, keys)| npz.index_for_name(&format!("{}.npy", keys[0])).is_some());
    let keys = || npz.file_names().flatten().map(|name| name.replace(".npy", "")).join(", ");
    Ok(found
        .with_context(|| format!("{file}: expected `X`, `data` or `dir_seq`, found {}", keys()))?
        .0)
}

/// What a file's name says: its part, whether it is all unmonitored, and the set that it belongs to.
fn describe(file: &Member) -> (Option<Part>, bool, String) {
    let words = file.name.split(['/', '_', '-', '.']);
    let is_telling = |word: &str| {
        let own = ["x", "y", "mon", "monitored", "closed", "open"].contains(&&*word.to_lowercase());
        own || Part::named(word).is_some() || is_unmonitored(word)
    };
    let set = words.clone().filter(|word| !is_telling(word)).join(" ");
    (words.clone().filter_map(Part::named).next_back(), words.clone().any(is_unmonitored), set)
}

pub fn read(
    files: &[Member],
    format: Format,
    unlabelled: bool,
    spool: &mut Spool,
    scratch: &Path,
) -> Result<Vec<Row>> {
    if let Some(other) = files.iter().find(|file| describe(file).2 != describe(&files[0]).2) {
        bail!(
            "{} and {other} are not parts of one data set; give the file, or a folder of its own",
            files[0]
        );
    }
    let (mut rows, mut background) = (Vec::new(), Vec::new());
    for file in files.iter().sorted_by_key(|file| describe(file).0) {
        let (part, is_background, _) = describe(file);
        let mut own = match format {
            Format::Df => read_pickles(file, files, unlabelled || is_background, spool),
            _ => read_npz(file, format, unlabelled || is_background, spool, scratch),
        }?;
        for row in &mut own {
            row.part = part;
            if format == Format::VarCnn {
                row.site = row.site.take().and_then(|site| match site {
                    Word::Number(label) => label.checked_sub(1).map(Word::Number),
                    name => Some(name),
                });
            }
        }
        if is_background {
            background.extend(rows.len()..rows.len() + own.len());
        }
        rows.extend(own);
    }
    // DF keeps only its unmonitored test pages apart. Those for training have the same label.
    let label =
        background.iter().map(|&row| rows[row].site.clone()).all_equal_value().ok().flatten();
    let is_highest = rows.iter().all(|row| row.site <= label);
    background.extend(rows.iter().positions(|row| is_highest && row.site == label));
    background.into_iter().for_each(|row| rows[row].site = None);
    Ok(rows)
}

fn read_pickles(
    file: &Member,
    files: &[Member],
    unlabelled: bool,
    spool: &mut Spool,
) -> Result<Vec<Row>> {
    let start = file.name.rfind('/').map_or(0, |slash| slash + 1);
    let partner = |letter: &str| {
        let name = format!("{}{letter}{}", &file.name[..start], &file.name[start + 1..]);
        files.iter().find(|own| own.name.eq_ignore_ascii_case(&name))
    };
    let read = |own: &Member| Array::pickled(own.read(MAX_MIB)?).with_context(|| own.to_string());
    match file.name[start..].chars().next() {
        Some('y' | 'Y') => {
            partner("X").map(|_| Vec::new()).with_context(|| format!("{file} has no `X` beside it"))
        }
        Some('x' | 'X') => {
            ensure!(unlabelled || partner("y").is_some(), "{file} has no `y` beside it");
            let (values, labels) = (read(file)?, partner("y").map(read).transpose()?);
            Set { values, labels, times: None, totals: None, paths: None }
                .read(file, unlabelled, spool)
        }
        _ => bail!(
            "{file}: expected a folder of pickles such as X_train_NoDef.pkl and y_train_NoDef.pkl"
        ),
    }
}

fn read_npz(
    file: &Member,
    format: Format,
    unlabelled: bool,
    spool: &mut Spool,
    scratch: &Path,
) -> Result<Vec<Row>> {
    let (_, [a, b, c, d]) = KEYS.into_iter().find(|own| own.0 == format).expect("a kind of `.npz`");
    let (keys, bytes) = ([a, b, c, d, "pipe_names"], file.seekable(scratch)?);
    let mut copies: Vec<_> =
        keys.iter().map(|_| open(bytes.clone())).try_collect().with_context(|| file.to_string())?;
    let arrays = copies.iter_mut().zip(keys).map(|(npz, key)| {
        let index = npz.index_for_name(&format!("{key}.npy"));
        index
            .map(|index| Array::npy(npz.by_index(index)?))
            .transpose()
            .with_context(|| format!("{file}, `{key}`"))
    });
    let [values, labels, times, totals, paths] =
        arrays.collect::<Result<Vec<_>>>()?.try_into().ok().expect("five keys");
    let values = values.with_context(|| format!("{file}: expected the array `{a}`"))?;
    ensure!(labels.is_some() || unlabelled, "{file}: expected the array `{b}`");
    Set { values, labels, times, totals, paths }.read(file, unlabelled, spool)
}

impl Set<'_> {
    fn read(self, file: &Member, unlabelled: bool, spool: &mut Spool) -> Result<Vec<Row>> {
        let Self {
            values: Array { count, width, items: mut values },
            mut labels,
            mut times,
            mut totals,
            mut paths,
        } = self;
        for other in [&labels, &times, &totals, &paths].into_iter().flatten() {
            ensure!(
                other.count == count,
                "{file}: one array has {count} rows and another {}",
                other.count
            );
        }
        let sampled = SAMPLED.min((16 << 20) / width.unwrap_or(1).max(1));
        let first: Vec<_> =
            values.by_ref().take(sampled).try_collect().with_context(|| file.to_string())?;
        // DF's own files have no times, but Tik-Tok's are made like them.
        let are_times = times.is_none() && rows::are_times(&first);
        let mut named = Vec::new();
        let items = first.into_iter().map(Ok).chain(values).enumerate().map(|(row, values)| {
            let next = |array: &mut Option<Array>| {
                array.as_mut().and_then(|own| own.items.next()).transpose()
            };
            let mut take = || {
                anyhow::Ok([
                    next(&mut labels)?,
                    next(&mut times)?,
                    next(&mut totals)?,
                    next(&mut paths)?,
                ])
            };
            let (values, [label, times, totals, path]) = values
                .and_then(|own| Ok((own, take()?)))
                .with_context(|| format!("{file}, row {row}"))?;
            let (site, fault) = match label.map(|own| own.label()).transpose() {
                Ok(site) => (site.flatten(), None),
                Err(fault) => (None, Some(fault).filter(|_| !unlabelled)),
            };
            named.push((site, path.and_then(|own| own.label().ok()?).map(|own| own.to_string())));
            let size = values.size();
            Ok(((row, fault, Items { values, times, totals }), size))
        });
        let slots = spool.extend(items, |(row, fault, items)| {
            let raw = fault.map_or_else(|| rows::parse(&items, are_times, width), Err);
            raw.with_context(|| format!("{file}, row {row}"))
        })?;
        Ok(named
            .into_iter()
            .zip(slots)
            .map(|((site, path), slot)| Row { site, part: None, path, slot })
            .collect())
    }
}
