//! `[search.NAME]`: a sweep whose values are drawn from ranges.
//!
//! A search becomes an ordinary labelled sweep, whose labels are 1 to `points` and whose values are
//! tables of its *fields*. The draws are a scrambled Sobol sequence, which covers the ranges more
//! evenly than independent draws do. Each point depends only on its number, the search's own seed
//! and the ranges, so more points keep the earlier ones.

use indexmap::IndexMap;
use itertools::Itertools;

use super::value::{TableEntry, TomlData, TomlTable, TomlValue};
use super::variables::Levels;
use crate::{Diagnostic, suggest};

/// The keys of a search that are not fields.
pub(super) const OPTIONS: [&str; 3] = ["points", "seed", "also"];

/// The key by which an entry of `also` names itself.
const LABEL: &str = "label";

const RANGE_KEYS: [&str; 3] = ["min", "max", "log"];

/// The length of the Sobol sequence.
const MAX_POINTS: u32 = 1 << 16;

/// A drawn fraction is rounded so that it can be quoted, but no further than to this share of its
/// range.
const RESOLUTION: f64 = 0.01;

/// What one field is drawn from.
enum Domain<'a> {
    Range(Range),
    Choices(&'a [TomlValue]),
}

/// The numbers from `min` to `max`, both included.
#[derive(Clone, Copy)]
struct Range {
    min: f64,
    max: f64,
    is_log: bool,
    is_whole: bool,
}

/// Draws the points of the search `name`, and adds those in its `also`. The variables in `search`
/// must have been substituted.
pub(super) fn draw_points(name: &str, search: &TomlValue) -> Result<Levels, Diagnostic> {
    let path = format!("search.{name}");
    let table = search.table(&path)?;
    let Some(points) = table.get("points") else {
        return Err(search.at.diagnostic(format!("`{path}` needs `points`: how many to draw")));
    };
    let points = whole_number(&format!("{path}.points"), &points.value, 1, MAX_POINTS)?;
    let seed = match table.get("seed") {
        Some(seed) => whole_number(&format!("{path}.seed"), &seed.value, 0, u32::MAX)?,
        None => 1,
    };

    let mut fields = table.clone();
    fields.retain(|key, _| !OPTIONS.contains(&key.as_str()));
    if !(1..=sobol_burley::NUM_DIMENSIONS as usize).contains(&fields.len()) {
        let message = format!("`{path}` needs 1 to {} fields", sobol_burley::NUM_DIMENSIONS);
        let hint = "a field is a range, as in `rate = { min = 1, max = 9 }`, or a list of choices";
        return Err(search.at.diagnostic(message).hint(hint.to_owned()));
    }
    // The fields take the sequence's dimensions by name, so that their order changes no point.
    let mut domains = IndexMap::new();
    for (field, entry) in fields.iter().sorted_by_key(|(field, _)| *field) {
        domains.insert(field, Domain::parse(&format!("{path}.{field}"), &entry.value)?);
    }

    let mut levels = Levels::new();
    for index in 0..points {
        let mut point = fields.clone();
        for (dimension, (field, domain)) in (0..).zip(&domains) {
            let position = sobol_burley::sample(index, dimension, seed);
            point[*field].value = domain.value_at(position.into(), &fields[*field].value);
        }
        let point = TomlValue { data: TomlData::Table(point), at: search.at.clone() };
        levels.insert((index + 1).to_string(), point);
    }
    if let Some(also) = table.get("also") {
        add_fixed_points(&format!("{path}.also"), &also.value, &fields, &mut levels)?;
    }
    Ok(levels)
}

/// Adds each entry of `also` to `levels`. An entry must have all the search's `fields`.
fn add_fixed_points(
    path: &str,
    also: &TomlValue,
    fields: &TomlTable,
    levels: &mut Levels,
) -> Result<(), Diagnostic> {
    for (number, entry) in (1..).zip(also.list(path)?) {
        let mut point = entry.table(path)?.clone();
        let label = match point.shift_remove(LABEL) {
            Some(TableEntry { value, .. }) => fixed_label(path, &value)?,
            None => format!("also-{number}"),
        };
        if let Some((key, unknown)) = point.iter().find(|(key, _)| !fields.contains_key(*key)) {
            let diagnostic = unknown.key.diagnostic(format!("unknown field `{key}` in `{path}`"));
            return Err(diagnostic.hint(suggest(key, fields.keys())));
        }
        if let Some(missing) = fields.keys().find(|field| !point.contains_key(*field)) {
            return Err(entry.at.diagnostic(format!("this point of `{path}` needs `{missing}`")));
        }
        if levels.contains_key(&label) {
            return Err(entry.at.diagnostic(format!("`{path}` has the label `{label}` twice")));
        }
        levels.insert(label, TomlValue { data: TomlData::Table(point), at: entry.at.clone() });
    }
    Ok(())
}

/// Reads the label of a fixed point. Numbers are left to the drawn points.
fn fixed_label(path: &str, value: &TomlValue) -> Result<String, Diagnostic> {
    match &value.data {
        TomlData::Text(text) if !text.is_empty() && text.parse::<f64>().is_err() => {
            Ok(text.clone())
        }
        _ => Err(value.mismatch(&format!("{path}.{LABEL}"), "a name that is not a number")),
    }
}

fn whole_number(path: &str, value: &TomlValue, min: u32, max: u32) -> Result<u32, Diagnostic> {
    match value.data {
        TomlData::Integer(number) if (min.into()..=max.into()).contains(&number) => {
            Ok(number as u32)
        }
        _ => Err(value.mismatch(path, format_args!("a whole number from {min} to {max}"))),
    }
}

impl<'a> Domain<'a> {
    fn parse(path: &str, value: &'a TomlValue) -> Result<Self, Diagnostic> {
        match &value.data {
            TomlData::List(choices) if !choices.is_empty() => Ok(Self::Choices(choices)),
            TomlData::Table(table) => Range::parse(path, table, value).map(Self::Range),
            _ => Err(value.mismatch(path, "a range `{ min = …, max = … }`, or a list of choices")),
        }
    }

    /// The value at a `position` from 0 up to 1. A number points at the range that is `written` in
    /// the manifest, so that a mistake in it is shown there.
    fn value_at(&self, position: f64, written: &TomlValue) -> TomlValue {
        match self {
            Self::Choices(choices) => choices[(position * choices.len() as f64) as usize].clone(),
            Self::Range(range) => {
                let number = range.number_at(position);
                let (data, spelling) = if range.is_whole {
                    (TomlData::Integer(number as i64), number.to_string())
                } else {
                    (TomlData::Float(number), format!("{number:?}"))
                };
                TomlValue { data, at: written.at.standing_for(&spelling) }
            }
        }
    }
}

impl Range {
    fn parse(path: &str, table: &TomlTable, written: &TomlValue) -> Result<Self, Diagnostic> {
        if let Some((key, entry)) = table.iter().find(|(key, _)| !RANGE_KEYS.contains(&&key[..])) {
            let diagnostic = entry.key.diagnostic(format!("unknown key `{key}` in `{path}`"));
            return Err(diagnostic.hint(suggest(key, RANGE_KEYS)));
        }
        let mut is_whole = true;
        let mut end = |key: &str| {
            let missing = || written.at.diagnostic(format!("`{path}` needs `{key}`: a number"));
            let value = &table.get(key).ok_or_else(missing)?.value;
            match value.data {
                TomlData::Integer(number) => Ok(number as f64),
                TomlData::Float(number) if number.is_finite() => {
                    is_whole = false;
                    Ok(number)
                }
                _ => Err(value.mismatch(&format!("{path}.{key}"), "a finite number")),
            }
        };
        let (min, max) = (end("min")?, end("max")?);
        let is_log = match table.get("log").map(|entry| &entry.value) {
            None => false,
            Some(TomlValue { data: TomlData::Bool(is_log), .. }) => *is_log,
            Some(other) => return Err(other.mismatch(&format!("{path}.log"), "true or false")),
        };
        if min >= max {
            return Err(written.at.diagnostic(format!("`{path}` needs a `min` below its `max`")));
        }
        if !(max - min).is_finite() {
            return Err(written.at.diagnostic(format!("`{path}` is too wide")));
        }
        if is_log && min <= 0.0 {
            let message = format!("`{path}` is logarithmic, and so needs a `min` above 0");
            return Err(written.at.diagnostic(message));
        }
        Ok(Self { min, max, is_log, is_whole })
    }

    /// The number at a `position` from 0 up to 1. It is the same on every CPU.
    fn number_at(self, position: f64) -> f64 {
        let Self { min, max, is_log, is_whole } = self;
        // A whole number stands for all that lies between it and the next.
        let end = if is_whole { max + 1.0 } else { max };
        let exact = if is_log {
            libm::exp(libm::log(min) + position * (libm::log(end) - libm::log(min)))
        } else {
            min + position * (end - min)
        };
        let rounded = if is_whole {
            exact.floor()
        } else {
            let scale = if is_log { exact.min(max - min) } else { max - min };
            let places = (-libm::log10(RESOLUTION * scale)).ceil().clamp(0.0, 400.0) as usize;
            format!("{exact:.places$}").parse().expect("a number that was just written")
        };
        rounded.clamp(min, max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_of_a_whole_range_get_their_share() {
        let range = Range { min: 1.0, max: 4.0, is_log: false, is_whole: true };
        let numbers = [0.0, 0.24, 0.25, 0.74, 0.75, 0.999].map(|at| range.number_at(at));
        assert_eq!(numbers, [1.0, 1.0, 2.0, 3.0, 4.0, 4.0]);
    }

    #[test]
    fn fractions_are_short_and_yet_resolve_their_range() {
        let number_at = |min, max, is_log, position| {
            Range { min, max, is_log, is_whole: false }.number_at(position)
        };
        assert_eq!(number_at(2.0, 30.0, false, 0.123), 5.4);
        assert_eq!(number_at(0.99, 0.999, false, 0.123), 0.99111);
        assert_eq!(number_at(1e-5, 1e3, true, 0.1), 6.31e-5);
        assert_eq!(number_at(1e-5, 1e3, true, 0.9), 158.0);
        assert_eq!(number_at(0.004, 90.0, false, 0.0), 0.004);
    }
}
