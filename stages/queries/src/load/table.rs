//! CSV and TSV, of which AOL's layout is one.

use std::borrow::Cow;

use anyhow::{Context, Error, Result, bail, ensure};
use csv_core::ReadRecordResult;
use itertools::Itertools;
use pipe_files::{Header, Member, find_header};
use smallvec::SmallVec;

use super::columns::{Columns, Places};
use super::{Format, Reader, dates};

const UNCLOSED: &str = "a quote is never closed";

/// That of a row of AOL's that has no header above it.
pub fn aol_delimiter(line: &str) -> Option<u8> {
    b"\t,;|".iter().copied().find(|&delimiter| {
        let time = line.split(char::from(delimiter)).nth(2).map(|own| own.trim_matches([' ', '"']));
        time.is_some_and(|time| time.contains('-') && dates::iso(time).is_some())
    })
}

type Fields<'a> = SmallVec<[&'a str; 8]>;

struct Table {
    places: Places,
    delimiter: u8,
    width: usize,
    /// Tabs have no quoting: AOL's and Excite's users typed quotes that they never closed.
    quoting: Option<Quoting>,
}

/// A record that may go on in the next line.
struct Quoting {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    filled: [usize; 2],
    is_open: bool,
}

impl Quoting {
    /// The fields, once they are complete.
    fn feed(&mut self, line: &str) -> Result<Option<Fields<'_>>> {
        let [bytes, ends] = &mut self.filled;
        ensure!(*bytes < 16 << 20, UNCLOSED);
        self.bytes.resize(self.bytes.len().max(*bytes + line.len() + 2), 0);
        self.ends.resize(self.ends.len().max(*ends + line.len() + 2), 0);
        for part in [line, "\n"] {
            let room = (&mut self.bytes[*bytes..], &mut self.ends[*ends..]);
            let (state, _, written, ended) =
                self.reader.read_record(part.as_bytes(), room.0, room.1);
            (*bytes, *ends) = (*bytes + written, *ends + ended);
            self.is_open = state != ReadRecordResult::Record;
        }
        if self.is_open {
            return Ok(None);
        }
        let [bytes, ends] = std::mem::take(&mut self.filled);
        let text = str::from_utf8(&self.bytes[..bytes])?;
        let bounds = [&0].into_iter().chain(&self.ends[..ends]).tuple_windows();
        Ok(Some(bounds.map(|(&start, &end)| text[start..end].trim()).collect()))
    }
}

impl Table {
    fn new(places: Places, width: usize, delimiter: u8, is_quoted: bool) -> Self {
        let quoting = (is_quoted || delimiter != b'\t').then(|| Quoting {
            reader: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: Vec::new(),
            ends: Vec::new(),
            filled: [0; 2],
            is_open: false,
        });
        Self { places, delimiter, width, quoting }
    }

    fn row(&mut self, line: &str, reader: &mut Reader) -> Result<()> {
        let Self { places, delimiter, width, .. } = *self;
        let is_quoted = self.quoting.is_some();
        let quoting = self.quoting.as_mut().filter(|own| own.is_open || line.contains('"'));
        let is_fed = quoting.is_some();
        let fields = match quoting {
            Some(quoting) => quoting.feed(line)?.unwrap_or_default(),
            None => {
                let (mut fields, mut start) = (Fields::new(), 0);
                for end in memchr::memchr_iter(delimiter, line.as_bytes()).chain([line.len()]) {
                    fields.push(line[std::mem::replace(&mut start, end + 1)..end].trim());
                }
                fields
            }
        };
        let Some(last) = fields.iter().rposition(|field| !field.is_empty()) else { return Ok(()) };
        let (least, found) = (places.user.max(places.query).max(places.time) + 1, fields.len());
        ensure!(
            found >= least && last < width,
            "expected {least} to {width} fields, found {found}"
        );
        let [user, text, time] =
            [places.user, places.query, places.time].map(|place| fields[place]);
        ensure!(!is_fed || ![user, text].iter().any(|field| field.contains('\n')), UNCLOSED);
        ensure!(!user.is_empty(), "expected a user in field {}", places.user + 1);
        let time = reader.time(places.date.and_then(|date| fields.get(date).copied()), time);
        let time = time.with_context(|| format!("field {}", places.time + 1))?;
        reader.rows.add(user, time, &if is_quoted { text.into() } else { unescape(text) });
        Ok(())
    }
}

/// Between tabs too, a spreadsheet doubles the quotes of a text and puts it in two more.
fn unescape(text: &str) -> Cow<'_, str> {
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let inner = inner.filter(|own| own.contains('"') && !own.replace("\"\"", "").contains('"'));
    inner.map_or(text.into(), |inner| inner.replace("\"\"", "\"").into())
}

pub fn read(file: &Member, format: Format, reader: &mut Reader) -> Result<()> {
    let columns = &reader.load.columns;
    let headed = |line: &str| {
        let (Header { delimiter, is_quoted, width, .. }, places) =
            find_header(line, |own| columns.find(own))?;
        Some(Table::new(
            places,
            if format == Format::Aol { width.max(5) } else { width },
            delimiter,
            is_quoted,
        ))
    };
    let (mut table, mut title, mut start): (Option<Table>, _, _) = (None, None, 0);
    let is_open =
        |table: &Option<Table>| table.iter().flat_map(|own| &own.quoting).any(|own| own.is_open);
    file.each_numbered_line(reader.encoding, |number, line| {
        start = if is_open(&table) { start } else { number };
        let failure: Error = match &mut table {
            Some(table) => match table.row(line, reader) {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
            None => Columns::missing(),
        };
        // Files that were joined have headers in the middle.
        if let Some(next) = headed(line) {
            table = Some(next);
        } else if table.is_some() {
            return Err(failure);
        } else if let Some(delimiter) = aol_delimiter(line).filter(|_| format == Format::Aol) {
            if let Some(title) = title {
                bail!(
                    "line {title} is no row like this one, and as a header {}",
                    Columns::missing()
                );
            }
            table.insert(Table::new(Places::AOL, 5, delimiter, false)).row(line, reader)?;
        } else {
            title = Some(number);
        }
        Ok(())
    })?;
    ensure!(table.is_some() || title.is_none(), "{file}: {}", Columns::missing());
    ensure!(!is_open(&table), "{file}:{start}: {UNCLOSED}");
    Ok(())
}
