//! Wang's text format: one cell a line, as a time in seconds and a signed direction or size.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use pipe_data::{Cell, Direction, MAX_CELLS, NANOS_PER_SECOND};

use super::decimal::{nanoseconds, plain_nanoseconds};

const MAX_BYTES: u64 = 512 << 20;

/// No page load is this long, so the times of such a trace are not in seconds.
const MAX_SECONDS: i64 = 3600;

#[derive(Debug, Default)]
pub struct Trace {
    pub cells: Vec<Cell>,
    /// Whether lines of text stood above the first cell.
    pub had_heading: bool,
    pub was_unsorted: bool,
}

pub fn read(path: &Path) -> Result<Trace> {
    let shown = path.display();
    let size = fs_err::metadata(path)?.len();
    ensure!(size <= MAX_BYTES, "{shown}: expected a trace of at most 512 MiB");
    let bytes = fs_err::read(path)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    parse(&text).map_err(|(line, message)| anyhow!("{shown}:{line}: {message}"))
}

/// Fails with the number of a line and what is wrong there.
fn parse(text: &str) -> Result<Trace, (usize, String)> {
    let mut trace = Trace::default();
    trace.cells.reserve(text.len() / 12);
    let (mut first, mut last) = (i64::MAX, i64::MIN);
    let (mut rest, mut number) = (text, 0);
    while !rest.is_empty() {
        number += 1;
        let cell = if let Some((cell, length)) = plain_line(rest.as_bytes()) {
            rest = &rest[length..];
            cell
        } else {
            let (line, next) = rest.split_once(['\n', '\r']).unwrap_or((rest, ""));
            rest = rest[line.len()..].strip_prefix("\r\n").unwrap_or(next);
            let fields = fields(line);
            if fields.is_empty() || line.starts_with('#') {
                continue;
            }
            if trace.cells.is_empty() && is_heading(&fields) {
                trace.had_heading = true;
                continue;
            }
            cell(&fields, line).map_err(|message| (number, message))?
        };
        trace.was_unsorted |= cell.time_ns < last;
        (first, last) = (first.min(cell.time_ns), last.max(cell.time_ns));
        if last.saturating_sub(first) > MAX_SECONDS * NANOS_PER_SECOND {
            let message = "expected a trace of at most an hour; are its times in seconds?";
            return Err((number, message.to_owned()));
        }
        if trace.cells.len() == MAX_CELLS {
            return Err((number, format!("expected at most {MAX_CELLS} cells")));
        }
        trace.cells.push(cell);
    }
    if trace.cells.is_empty() {
        return Err((1, "expected a time and a direction on each line, found no cells".to_owned()));
    }
    if trace.was_unsorted {
        trace.cells.sort_by_key(|cell| cell.time_ns);
    }
    trace.cells.iter_mut().for_each(|cell| cell.time_ns -= first);
    Ok(trace)
}

/// The cell and the length of a line as nearly every one is: `0.25`, a tab or space, `1` or `-1`.
fn plain_line(bytes: &[u8]) -> Option<(Cell, usize)> {
    let (time_ns, rest) = plain_nanoseconds(bytes)?;
    let (direction, rest) = match rest {
        [b'\t' | b' ', b'1', rest @ ..] => (Direction::Out, rest),
        [b'\t' | b' ', b'-', b'1', rest @ ..] => (Direction::In, rest),
        _ => return None,
    };
    let ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = rest else {
        return None;
    };
    Some((Cell::real(time_ns, direction), bytes.len() - rest.len()))
}

/// A comma separates fields only where nothing else does; otherwise it is a decimal point.
fn fields(line: &str) -> Vec<&str> {
    let split = |separates: fn(char) -> bool| {
        let fields = line.split(separates).map(|field| field.trim_matches(['"', ',']));
        fields.filter(|field| !field.is_empty()).collect_vec()
    };
    match split(|c| c.is_whitespace() || ";|".contains(c)) {
        fields if fields.len() == 1 => split(|c| c.is_whitespace() || ";|,".contains(c)),
        fields => fields,
    }
}

/// Words, and not a damaged cell such as `nan 1` or `0.2x 1`.
fn is_heading(fields: &[&str]) -> bool {
    let is_number = |field: &str| field.parse::<f64>().is_ok();
    let starts_as_number = fields[0].starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let ends_as_cell = matches!(fields, [_, "1" | "+1" | "-1"]);
    !starts_as_number && !is_number(fields[0]) && !ends_as_cell
}

fn cell(fields: &[&str], line: &str) -> Result<Cell, String> {
    let expected = |what: &str, found: &str| {
        let found: String = found.trim().chars().take(40).collect();
        format!("expected {what}, found {found:?}")
    };
    let &[time, direction] = fields else {
        return Err(expected("a time and a direction", line));
    };
    let time_ns = nanoseconds(time).ok_or_else(|| expected("a time in seconds", time))?;
    // Only the sign is kept: a size, or a defense's mark on its dummies, would tell an attack more.
    match nanoseconds(direction).filter(|size| size % NANOS_PER_SECOND == 0) {
        Some(1..) => Ok(Cell::real(time_ns, Direction::Out)),
        Some(..=-1) => Ok(Cell::real(time_ns, Direction::In)),
        _ => Err(expected("a direction such as 1 or -1", direction)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::notation::{seeded, write};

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
            assert_eq!(write(&parse(text).unwrap().cells), "0+ 250- 1500-", "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, line, message) in [
            ("0\t1\r\n0.5", 2, "expected a time and a direction, found \"0.5\""),
            ("0\t1\t512", 1, "expected a time and a direction, found \"0\\t1\\t512\""),
            ("nan\t1\n1\t1", 1, "expected a time in seconds, found \"nan\""),
            ("x.0\t1\n1\t1", 1, "expected a time in seconds, found \"x.0\""),
            ("0\t1\n\n1\t0", 3, "expected a direction such as 1 or -1, found \"0\""),
            ("1\t0.25", 1, "expected a direction such as 1 or -1, found \"0.25\""),
            ("0\t1\nend\tend", 2, "expected a time in seconds, found \"end\""),
        ] {
            assert_eq!(parse(text).unwrap_err(), (line, message.to_owned()));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_is_a_trace_or_an_error(text in "([0-9]{1,10}[.,e-]{0,2}[0-9é]{0,18}[\t ;]-?1[\r\n]){0,6}") {
            match parse(&text) {
                Ok(Trace { cells, .. }) => {
                    prop_assert_eq!(cells[0].time_ns, 0);
                    prop_assert!(cells.is_sorted_by_key(|cell| cell.time_ns));
                }
                Err((line, _)) => prop_assert!((1..=6).contains(&line)),
            }
        }
    }
}
