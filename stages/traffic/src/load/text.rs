//! The formats with one cell on each line: Wang's, Maybenot's and Tor's padding events.

use anyhow::{Context, Result, anyhow};
use pipe_data::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND};
use pipe_files::Member;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Format;
use super::decimal::{plain_nanoseconds, scaled};
use super::fields::{Columns, fields, is_words};
use super::raw::{Oddity, Raw};

const MAX_MIB: u64 = 512;

/// No page load is this long, so the times of such a trace are not in seconds.
const MAX_SECONDS: i64 = 3600;

/// The sizes that Gong's simulators give their dummies.
const MARKS: [u32; 2] = [888, 999];

const CELL_EVENT: &str = "circpad_cell_event_";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TimeUnit {
    /// Seconds.
    S,
    /// Milliseconds.
    Ms,
    /// Microseconds.
    Us,
    /// Nanoseconds.
    Ns,
}

/// What a line holds.
enum Line {
    Cell(Cell),
    OtherEvent,
    /// Tik-Tok's direction of 0.
    End,
}

/// By the first line that could be a cell.
pub fn recognise(head: &[u8]) -> Option<Format> {
    encoding_rs::UTF_8.decode(head).0.split(['\n', '\r']).find_map(|line| match fields(line)[..] {
        [time, ..] if scaled(time, 0).is_none() => None,
        [_, event, ..] if event.starts_with("circpad_") => Some(Format::Circpad),
        [_, word, ..] if maybenot_cell(word.as_bytes()).is_some() => Some(Format::Maybenot),
        [_, direction] => scaled(direction, 0).map(|_| Format::Wang),
        _ => None,
    })
}

pub fn read(file: &Member, format: Format, unit: TimeUnit) -> Result<Raw> {
    let bytes = file.read(MAX_MIB)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let raw = parse(&text, format, unit)
        .map_err(|(line, message)| anyhow!("{file}:{line}: {message}"))?;
    raw.finish().with_context(|| file.to_string())
}

/// Fails with the number of a line and what is wrong there.
fn parse(text: &str, format: Format, unit: TimeUnit) -> Result<Raw, (usize, String)> {
    let mut raw = Raw::default();
    raw.cells.reserve((text.len() / 12).min(MAX_CELLS));
    let (mut first, mut last, mut end) = (i64::MAX, i64::MIN, None);
    let (mut rest, mut number, mut columns) = (text, 0, None::<Columns>);
    while !rest.is_empty() {
        number += 1;
        let plain = match format {
            Format::Wang => {
                plain_wang(rest.as_bytes()).filter(|_| unit == TimeUnit::S && columns.is_none())
            }
            _ => plain_event(rest.as_bytes()),
        };
        let cell = if let Some((cell, length)) = plain {
            rest = &rest[length..];
            cell
        } else {
            let line = pipe_files::take_line(&mut rest);
            let fields = fields(line);
            if fields.is_empty() || line.starts_with('#') && is_words(&fields) {
                continue;
            }
            if raw.cells.is_empty() && columns.is_none() && is_words(&fields) {
                raw.note(Oddity::Heading);
                columns = Columns::of(line).filter(|_| format == Format::Wang);
                continue;
            }
            let read = match &columns {
                Some(columns) => columns.pick(line).and_then(|own| read_columns(&own, unit)),
                None => read_line(&fields, format, unit),
            };
            match read.map_err(|message| (number, message))? {
                Line::Cell(cell) => cell,
                Line::OtherEvent => continue,
                Line::End => {
                    end.get_or_insert(number);
                    continue;
                }
            }
        };
        if let Some(end) = end {
            // Without a -1 before it, 0 may well be the other direction.
            if raw.cells.iter().all(|cell| cell.direction == Direction::Out) {
                return Err((end, expected("a direction such as 1 or -1", "0")));
            }
            raw.note(Oddity::EndedByZero);
            break;
        }
        (first, last) = (first.min(cell.time_ns), last.max(cell.time_ns));
        if last.saturating_sub(first) > MAX_SECONDS * NANOS_PER_SECOND && format == Format::Wang {
            let message =
                "expected a trace of at most an hour; `time_unit` says what its times are in";
            return Err((number, message.to_owned()));
        }
        if raw.cells.len() == MAX_CELLS {
            return Err((number, format!("expected at most {MAX_CELLS} cells")));
        }
        raw.cells.push(cell);
    }
    if format == Format::Wang && raw.cells.iter().all(|c| c.size == 1 || MARKS.contains(&c.size)) {
        raw.cells.iter_mut().for_each(|cell| (cell.dummy, cell.size) = (cell.size != 1, 1));
    }
    Ok(raw)
}

/// The length of what `rest` ends a line of `bytes` after, if it does.
fn line_end(bytes: &[u8], rest: &[u8]) -> Option<usize> {
    let ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = rest else { return None };
    Some(bytes.len() - rest.len())
}

/// The number that `bytes` start with, and what follows.
fn whole(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let digits =
        bytes.iter().take(20).position(|byte| !byte.is_ascii_digit()).filter(|&count| count > 0)?;
    let number = bytes[..digits].iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    Some((number.try_into().ok()?, &bytes[digits..]))
}

/// The cell and the length of a line as nearly every one is: `0.25`, a tab or space, `1` or `-1`.
#[inline(always)]
fn plain_wang(bytes: &[u8]) -> Option<(Cell, usize)> {
    let (time_ns, rest) = plain_nanoseconds(bytes)?;
    let (direction, rest) = match rest {
        [b'\t' | b' ', b'-', rest @ ..] => (Direction::In, rest),
        [b'\t' | b' ', rest @ ..] => (Direction::Out, rest),
        _ => return None,
    };
    let (size, rest) = match rest {
        [b'1', b'\n', ..] => (1, &rest[1..]),
        _ => whole(rest)
            .and_then(|(size, rest)| Some((size.try_into().ok().filter(|&own| own > 0)?, rest)))?,
    };
    Some((Cell { size, ..Cell::real(time_ns, direction) }, line_end(bytes, rest)?))
}

/// The same for `3999,s,514`, and for `3999 circpad_cell_event_padding_sent`.
fn plain_event(bytes: &[u8]) -> Option<(Cell, usize)> {
    let (time_ns, rest) = whole(bytes)?;
    let word =
        rest.iter().skip(1).take(48).position(|byte| matches!(byte, b',' | b'\r' | b'\n'))?;
    let (cell, rest) = match (rest[0], rest[1..].split_at(word)) {
        (b',', (word, [b',', rest @ ..])) => {
            let (size, rest) = whole(rest)?;
            (Cell { size: size.max(1).try_into().ok()?, ..maybenot_cell(word)? }, rest)
        }
        (b',', (word, rest)) => (maybenot_cell(word)?, rest),
        (b' ', (word, rest)) => (circpad_cell(word)?, rest),
        _ => return None,
    };
    Some((Cell { time_ns, ..cell }, line_end(bytes, rest)?))
}

fn maybenot_cell(word: &[u8]) -> Option<Cell> {
    let direction = match word.first()? {
        b's' | b'S' => Direction::Out,
        b'r' | b'R' => Direction::In,
        _ => return None,
    };
    match word[1..] {
        [] | [b'n' | b'N'] => Some(Cell::real(0, direction)),
        [b'p' | b'P'] => Some(Cell::dummy(0, direction)),
        _ => None,
    }
}

fn circpad_cell(word: &[u8]) -> Option<Cell> {
    match word.strip_prefix(CELL_EVENT.as_bytes())? {
        b"nonpadding_sent" => Some(Cell::real(0, Direction::Out)),
        b"nonpadding_received" => Some(Cell::real(0, Direction::In)),
        b"padding_sent" => Some(Cell::dummy(0, Direction::Out)),
        b"padding_received" => Some(Cell::dummy(0, Direction::In)),
        _ => None,
    }
}

fn expected(what: &str, found: &str) -> String {
    format!("expected {what}, found {:?}", String::from_iter(found.chars().take(40)))
}

/// A time, a direction and perhaps a size.
fn read_columns(fields: &[&str], unit: TimeUnit) -> Result<Line, String> {
    match (read_line(&fields[..2], Format::Wang, unit)?, fields.get(2)) {
        (Line::Cell(cell), Some(text)) => {
            let size = size(text).ok_or_else(|| expected("a size", text))?;
            Ok(Line::Cell(Cell { size: size.unsigned_abs().max(1), ..cell }))
        }
        (line, _) => Ok(line),
    }
}

fn size(text: &str) -> Option<i32> {
    let size = scaled(text, 9).filter(|size| size % NANOS_PER_SECOND == 0);
    size.and_then(|size| i32::try_from(size / NANOS_PER_SECOND).ok())
}

fn read_line(fields: &[&str], format: Format, unit: TimeUnit) -> Result<Line, String> {
    let cell = match (format, fields) {
        (Format::Wang, &[_, direction]) => match size(direction) {
            Some(0) => return Ok(Line::End),
            Some(own) => {
                Cell { size: own.unsigned_abs(), ..Cell::real(0, Direction::of_sign(own > 0)) }
            }
            None => return Err(expected("a direction such as 1 or -1", direction)),
        },
        (Format::Maybenot, &[_, word, ref rest @ ..]) if rest.len() < 2 => {
            let cell = maybenot_cell(word.as_bytes())
                .ok_or_else(|| expected("s, r, sn, rn, sp or rp", word))?;
            let own = rest
                .first()
                .map_or(Ok(1), |text| size(text).ok_or_else(|| expected("a size", text)))?;
            Cell { size: own.unsigned_abs().max(1), ..cell }
        }
        (Format::Circpad, &[_, event, ..]) => match circpad_cell(event.as_bytes()) {
            Some(cell) => cell,
            None if CELL_EVENT.starts_with(event) || event.starts_with(CELL_EVENT) => {
                return Err(expected("a whole event", event));
            }
            None => return Ok(Line::OtherEvent),
        },
        _ => return Err(format!("expected a time and a direction, found {} fields", fields.len())),
    };
    let time_ns = match format {
        Format::Wang => {
            scaled(fields[0], 9 - 3 * unit as i64).ok_or_else(|| expected("a time", fields[0]))
        }
        _ => (scaled(fields[0], 0)
            .filter(|_| scaled(fields[0], 3).is_none_or(|own| own % 1000 == 0)))
        .ok_or_else(|| expected("whole nanoseconds", fields[0])),
    };
    Ok(Line::Cell(Cell { time_ns: time_ns?, ..cell }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::notation::{seeded, write};

    fn wang(text: &str) -> Result<Raw, (usize, String)> {
        parse(text, Format::Wang, TimeUnit::S)
    }

    #[test]
    fn dummies_are_marked_in_each_format() {
        for text in [
            "0.0\t1\n0.25\t-888\n1.5\t-1\n2.0\t0\n3.0\t1\n",
            "0,sn,514\n250000000,rp,514\n1500000000,r\n",
            "time;direction\n0;S\n2.5e8;RP;514\n1500000000.0;r",
            "0 circpad_cell_event_nonpadding_sent\n5 circpad_machine_event_circ_built\n\
             250000000 circpad_cell_event_padding_received\n1500000000 circpad_cell_event_nonpadding_received",
        ] {
            let raw = parse(text, recognise(text.as_bytes()).unwrap(), TimeUnit::S).unwrap();
            assert_eq!(write(&raw.cells), "0+ (250-) 1500-", "{text:?}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in [
            "0.0\t1\n0.25\t-1\n1.5\t-1\n",
            "0.0\t1\r\n0.25\t-1\r\n1.5\t-1",
            "0.0\t1\r0.25\t-1\r1.5\t-1\r",
            "0,1\n0.25,-1\n1.5,-1\n,\n",
            "0, +1\n\n0.25, -1.0\n1.5, -1\n",
            "0,0;1;\n0,25;-1;\n1,5;-1;\n",
            "\"0\",\"1\"\n\"0.25\",\"-1\"\n\"1.5\",\"-1\"\n",
            "Visit 3 to site 7\ntime direction\n  0 888\n2.5e-1 -1443\n15E-1 -999\n",
            "1400000000.1\t1\n1400000000.35\t-1\n1400000001.6\t-1\n",
            "0.25\t-1\n0.0\t1\n1.5\t-1\n",
        ] {
            assert_eq!(
                write(&wang(text).unwrap().finish().unwrap().cells),
                "0+ 250- 1500-",
                "{text:?}"
            );
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, line, message) in [
            ("0\t1\r\n0.5", 2, "expected a time and a direction, found 1 fields"),
            ("0\t1\t512", 1, "expected a time and a direction, found 3 fields"),
            ("nan\t1\n1\t1", 1, "expected a time, found \"nan\""),
            ("x.0\t1\n1\t1", 1, "expected a time, found \"x.0\""),
            ("0\t1\n\n1\t0\n2\t1", 3, "expected a direction such as 1 or -1, found \"0\""),
            ("1\t0.25", 1, "expected a direction such as 1 or -1, found \"0.25\""),
            ("0\t1\nend\tend", 2, "expected a direction such as 1 or -1, found \"end\""),
        ] {
            assert_eq!(wang(text).unwrap_err(), (line, message.to_owned()));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_is_a_trace_or_an_error(
            text in "([0-9]{1,20}[.,e-]{0,2}[0-9é]{0,18}[\t ;,]\
                     (-?[01]|s|rp,[0-9]{0,11}|circpad_[a-z_]{0,9})[\r\n]){0,6}",
            format in prop::sample::select(&[Format::Wang, Format::Maybenot, Format::Circpad][..]),
        ) {
            match parse(&text, format, TimeUnit::S).map(Raw::finish) {
                Ok(Ok(Raw { cells, .. })) => {
                    prop_assert_eq!(cells[0].time_ns, 0);
                    prop_assert!(cells.is_sorted_by_key(|cell| cell.time_ns));
                }
                Ok(Err(error)) => prop_assert!(error.to_string().contains("trace")),
                Err((line, _)) => prop_assert!((1..=6).contains(&line)),
            }
        }
    }
}
