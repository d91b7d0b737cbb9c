//! Which file or row is which trace.

use std::collections::{HashMap, HashSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use pipe_data::{Class, Part};
use pipe_files::Member;
use regex::Regex;

use super::spool::Slot;
use super::{Format, Load};

mod convention;
mod table;

pub use convention::is_unmonitored;

/// A site, a page or a subpage. Words sort as a person would sort them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Word {
    Number(u64),
    Text(pipe_data::Name),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// A site, perhaps its subpage, and the visit.
    Visit(Word, Option<Word>, u64),
    Unmonitored(Word),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub name: Name,
    pub part: Option<Part>,
    pub page: Option<pipe_data::Name>,
}

/// One trace of a file that holds many.
pub struct Row {
    /// Nothing for an unmonitored page.
    pub site: Option<Word>,
    pub part: Option<Part>,
    /// The file that it would be in a folder, where it came from `pipe export`.
    pub path: Option<String>,
    pub slot: Slot,
}

/// What a pattern, a table or an array says of a trace, which may leave its number open.
#[derive(Default)]
struct Claim {
    site: Option<Word>,
    page: Option<Word>,
    visit: Option<u64>,
    part: Option<Part>,
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        let number = text.parse().ok().filter(|_| !text.starts_with('+'));
        number.map_or_else(|| Self::Text(text.into()), Self::Number)
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Name {
    pub fn class(&self) -> Class {
        match self {
            Self::Visit(site, ..) => Some(site.to_string().into()),
            Self::Unmonitored(_) => None,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Visit(site, None, visit) => write!(f, "{site}-{visit}"),
            Self::Visit(site, Some(page), visit) => write!(f, "{site}-{page}-{visit}"),
            Self::Unmonitored(page) => page.fmt(f),
        }
    }
}

pub fn compile(pattern: &str) -> Result<Regex> {
    let regex = Regex::new(pattern)?;
    let groups = regex.capture_names().flatten().collect_vec();
    let are_known = groups.iter().all(|group| ["site", "visit", "page", "part"].contains(group));
    ensure!(
        are_known && groups.contains(&"site"),
        "`pattern` needs the group `(?<site>…)`, and may have `visit`, `page` and `part`"
    );
    Ok(regex)
}

/// How the traces below one path are named.
pub struct Naming<'a> {
    pattern: Option<Regex>,
    table: Option<table::Table>,
    unmonitored_class: Option<&'a str>,
    all_unmonitored: bool,
}

impl<'a> Naming<'a> {
    pub fn new(load: &'a Load, all_unmonitored: bool) -> Result<Self> {
        let pattern = load.pattern.as_deref().filter(|_| !all_unmonitored).map(compile);
        let table =
            load.labels.as_ref().filter(|_| !all_unmonitored).map(|own| table::Table::read(&own.0));
        let (pattern, table) = (pattern.transpose()?, table.transpose()?);
        Ok(Self {
            pattern,
            table,
            unmonitored_class: load.unmonitored_class.as_deref(),
            all_unmonitored,
        })
    }

    pub fn is_custom(&self) -> bool {
        self.pattern.is_some() || self.table.is_some()
    }

    /// Takes the label table out, if it lies among the traces.
    pub fn extract_table(&self, files: &mut Vec<Member>) -> Option<String> {
        let table = self.table.as_ref()?;
        let position = files.iter().position(|file| table.is(file))?;
        Some(files.remove(position).name)
    }

    pub fn files(&self, files: &[Member], format: Format) -> Result<Vec<Label>> {
        let claims = match (&self.pattern, &self.table) {
            (Some(pattern), _) => files.iter().map(|file| claim(pattern, file)).try_collect()?,
            (_, Some(table)) => table.claims(files)?,
            _ => {
                let names = files.iter().map(|file| file.name.as_str()).collect_vec();
                let labels = convention::labels(&names, format, self.all_unmonitored);
                let named = labels.into_iter().zip(files).map(|(label, file)| {
                    label.with_context(|| {
                        format!(
                            "{file}: expected a name like `3-17` (site 3, visit 17) or `42` (an unmonitored \
                             page); `pattern` or `labels` can name other files"
                        )
                    })
                });
                return self.demote(named.try_collect()?);
            }
        };
        self.demote(number(claims, 0))
    }

    /// So many `unmonitored` pages have their numbers already.
    pub fn rows(&self, rows: &[Row], format: Format, unmonitored: usize) -> Result<Vec<Label>> {
        if let Some(paths) = rows.iter().map(|row| row.path.as_deref()).collect::<Option<Vec<_>>>()
        {
            let labels = convention::labels(&paths, Format::Wang, self.all_unmonitored).into_iter();
            return self.demote(
                labels.collect::<Option<_>>().context("its `names` are not those of traces")?,
            );
        }
        let chosen = self.unmonitored_class.filter(|_| !self.all_unmonitored).map(Word::from);
        let counts = rows.iter().filter_map(|row| row.site.as_ref()).counts();
        if matches!(format, Format::Wflib | Format::Df) && chosen.is_none() && !self.all_unmonitored
        {
            let usual =
                counts.values().sorted().nth(counts.len().saturating_sub(1) / 2).unwrap_or(&0);
            if let Some((site, count)) =
                counts.iter().max().filter(|(_, count)| **count >= 3 * usual)
            {
                bail!(
                    "the highest label has {count} traces and most have about {usual}; say whether it is \
                     the unmonitored pages, with `unmonitored_class = {site}` or \"none\""
                );
            }
        }
        let is_none = self.unmonitored_class == Some("none");
        let is_found = chosen.as_ref().is_none_or(|chosen| is_none || counts.contains_key(chosen));
        ensure!(is_found, "no trace has the label that `unmonitored_class` names");
        let claims = rows.iter().map(|row| {
            let site = row
                .site
                .clone()
                .filter(|site| !self.all_unmonitored && Some(site) != chosen.as_ref());
            Claim { site, part: row.part, ..Claim::default() }
        });
        Ok(number(claims.collect(), unmonitored as u64))
    }

    /// Makes each visit to `unmonitored_class` an unmonitored page.
    fn demote(&self, mut labels: Vec<Label>) -> Result<Vec<Label>> {
        let Some(class) =
            self.unmonitored_class.filter(|&own| own != "none" && !self.all_unmonitored)
        else {
            return Ok(labels);
        };
        let is_it = |label: &&mut Label| matches!(&label.name, Name::Visit(site, ..) if *site == class.into());
        let mut visits = labels.iter_mut().filter(is_it).peekable();
        ensure!(visits.peek().is_some(), "no trace has the site that `unmonitored_class` names");
        visits.for_each(|label| {
            label.name = Name::Unmonitored(Word::Text(label.name.to_string().into()))
        });
        Ok(labels)
    }
}

fn claim(pattern: &Regex, file: &Member) -> Result<Claim> {
    let groups = pattern
        .captures(&file.name)
        .with_context(|| format!("{file}: `pattern` does not match {:?}", file.name))?;
    let group =
        |name| groups.name(name).map(|found| found.as_str()).filter(|text| !text.is_empty());
    let visit = group("visit").map(str::parse).transpose();
    let part = group("part")
        .map(|word| Part::named(word).context("expected train, valid or test"))
        .transpose();
    Ok(Claim {
        site: group("site").filter(|site| !is_unmonitored(site)).map(Word::from),
        page: group("page").map(Word::from),
        visit: visit.with_context(|| format!("{file}: `visit` is not a number"))?,
        part: part.with_context(|| format!("{file}: `part`"))?,
    })
}

/// Numbers in order the traces that have no number. Unmonitored pages start at `first`.
fn number(claims: Vec<Claim>, first: u64) -> Vec<Label> {
    let mut next = HashMap::from([(None, first)]);
    // Several unmonitored pages may well each have a visit 0.
    let mut visits = claims.iter().filter(|claim| claim.site.is_none()).map(|claim| claim.visit);
    let mut seen = HashSet::new();
    let pages_have_numbers = visits.all(|visit| visit.is_some() && seen.insert(visit));
    let labels = claims.into_iter().map(|Claim { site, page, visit, part }| {
        let visit = visit.filter(|_| site.is_some() || pages_have_numbers).unwrap_or_else(|| {
            let next = next.entry(site.clone()).or_default();
            std::mem::replace(next, *next + 1)
        });
        let name = site.map_or(Name::Unmonitored(Word::Number(visit)), |site| {
            Name::Visit(site, page.clone(), visit)
        });
        Label { name, part, page: page.map(|page| page.to_string().into()) }
    });
    labels.collect()
}
