//! The layouts that are JSON. A parser's own message would quote the text.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::Name;
use pipe_files::{Member, plain_name};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::columns::{Columns, Places};
use super::dates::{by_format, iso};
use super::{Reader, owner};

/// Decades of one person's searches are some hundred MiB.
const MAX_MIB: u64 = 2 << 10;

fn parse<T: DeserializeOwned>(file: &Member, expected: &str) -> Result<T> {
    let bytes = file.read(MAX_MIB)?;
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| {
        let fault = if error.is_eof() { "it is cut short" } else { expected };
        anyhow!("{file}:{}: {fault}", error.line())
    })
}

pub fn lines(file: &Member, reader: &mut Reader) -> Result<()> {
    let (mut keys, mut places): (Vec<Name>, Option<Places>) = (Vec::new(), None);
    file.each_line(reader.encoding, |line| {
        let row: IndexMap<Name, Value, rustc_hash::FxBuildHasher> =
            serde_json::from_str(line).ok().context("expected one JSON object")?;
        if !row.keys().eq(&keys) {
            keys = row.keys().cloned().collect();
            places =
                reader.load.columns.find(&keys.iter().map(|key| plain_name(key)).collect_vec());
        }
        let places = places.ok_or_else(Columns::missing)?;
        let field = |place: usize| match &row[place] {
            Value::String(text) => Ok(Cow::from(text.trim())),
            Value::Number(number) => Ok(number.to_string().into()),
            Value::Null => Ok("".into()),
            _ => Err(anyhow!("expected text or a number in `{}`", keys[place])),
        };
        let (user, date) = (field(places.user)?, places.date.map(field).transpose()?);
        ensure!(!user.is_empty(), "expected a user in `{}`", keys[places.user]);
        let time = reader.time(date.as_deref(), &field(places.time)?)?;
        reader.rows.add(&user, time, &field(places.query)?);
        Ok(())
    })
}

/// Nothing else of an entry is kept, such as where the person was.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Activity {
    header: Name,
    title: String,
    title_url: Option<String>,
    time: Name,
}

impl Activity {
    /// Titles are translated, and addresses are not.
    fn query(&self) -> Option<Cow<'_, str>> {
        let Some(address) = &self.title_url else {
            return self
                .title
                .strip_prefix("Searched for ")
                .filter(|_| self.header == "Search")
                .map(Cow::from);
        };
        let (site, options) = address.split('#').next()?.split_once("/search?")?;
        let host = site.split_once("://")?.1;
        let is_google = !host.contains('/') && host.split('.').any(|part| part == "google");
        let mut options = form_urlencoded::parse(options.as_bytes());
        options.find(|(key, _)| is_google && key == "q").map(|(_, text)| text)
    }
}

pub fn takeout(file: &Member, reader: &mut Reader) -> Result<()> {
    let all: Vec<Activity> =
        parse(file, "expected an array of entries with `header`, `title` and `time`")?;
    for (number, entry) in (1..).zip(all) {
        let time = iso(&entry.time)
            .with_context(|| format!("{file}, entry {number}: expected a `time`"))?;
        match entry.query() {
            Some(text) => reader.rows.add(owner(file), time, &text),
            None => reader.rows.others += 1,
        }
    }
    Ok(())
}

pub fn trackmenot(file: &Member, reader: &mut Reader) -> Result<()> {
    const EXPECTED: &str = "expected the array `logs_tmn`";
    let mut log: Value = parse(file, EXPECTED)?;
    if let Some(inner) = log.get_mut("logs_tmn") {
        log = inner.take();
    }
    if let Some(encoded) = log.as_str() {
        log = serde_json::from_str(encoded).unwrap_or_default();
    }
    for (number, entry) in (1..).zip(log.as_array().with_context(|| format!("{file}: {EXPECTED}"))?)
    {
        let field = |key: &str| {
            entry[key].as_str().with_context(|| format!("{file}, entry {number}: expected `{key}`"))
        };
        // Clicks have a `query` too.
        if field("type")? != "query" {
            reader.rows.others += 1;
            continue;
        }
        let time = by_format("%H:%M:%S %m/%d/%Y", field("date")?.trim());
        let time = time.with_context(|| {
            format!("{file}, entry {number}: expected a date such as 14:02:11 5/3/2010")
        })?;
        reader.rows.add(owner(file), time, field("query")?);
    }
    Ok(())
}
