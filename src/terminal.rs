//! Writing to the terminal. Results go to stdout and all else to stderr, and nothing uses colour.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, presets};
use itertools::{Itertools, chain};
use pipe_engine::{Diagnostics, Plan};
use pipe_report::{ResultTable, Ruler};
use serde_json::Value;
use textwrap::core::display_width;

/// The width at which prose is wrapped when there is no terminal.
const DEFAULT_WIDTH: usize = 80;

/// The room for a table when there is no terminal, as in a log, where long lines do little harm.
const DEFAULT_TABLE_WIDTH: usize = 200;

/// Prose is wrapped at this width even on a wider terminal.
const MAX_PROSE_WIDTH: usize = 100;

/// The spaces between two columns.
const GAP: usize = 2;

/// Measures a table as [`columns`] lays it out.
const RULER: Ruler =
    Ruler { line_width: |line| display_width(line) as f64, gap: GAP as f64, bold_factor: 1.0 };

/// Returns the width that the variable `COLUMNS` asks for, or else that of the terminal. Output
/// that goes through a pipe, such as to `tee`, is mostly seen on the terminal that stderr is.
fn width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let size = || console::Term::stdout().size_checked().or(console::Term::stderr().size_checked());
    asked.or_else(|| size().map(|(_rows, columns)| columns.into()))
}

/// Replaces control characters other than newlines and tabs. Names come from users' files, and must
/// not reach the terminal as escape sequences.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Writes [`plain`] text and a newline to stdout.
pub fn print(text: &str) -> Result<()> {
    print_bytes(plain(text).as_bytes())
}

/// Writes indented JSON to stdout.
pub fn print_json(value: &Value) -> Result<()> {
    print(&format!("{value:#}"))
}

/// Writes `bytes` and a newline to stdout, with no escaping.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.write_all(b"\n")) {
        // A reader that stops early, as `head` does, is not an error.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot print"),
    }
}

/// Writes [`plain`] text and a newline to stderr.
pub fn log(text: &str) {
    // If this fails, there is nowhere left to report it.
    writeln!(std::io::stderr(), "{}", plain(text)).ok();
}

/// Writes to stderr what a valid manifest does that its author may not expect.
pub fn log_notes(plan: &Plan) {
    for note in plan.notes() {
        log(&wrap_after("note: ", note));
    }
}

/// Writes each mistake in a manifest or command line to stderr, with an excerpt of its source.
pub fn log_diagnostics(diagnostics: &Diagnostics) {
    let theme = miette::GraphicalTheme::unicode_nocolor();
    let handler = miette::GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
    for diagnostic in diagnostics.iter() {
        let mut text = String::new();
        match handler.render_report(&mut text, diagnostic) {
            Ok(()) => log(&text.replace('\r', "")),
            Err(_) => log(&format!("error: {diagnostic}")),
        }
    }
}

/// Formats a duration in seconds, minutes or hours.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{seconds:.1} s"),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Formats a size in powers of 1,000, as in `1.5 MB`.
pub fn byte_size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Wraps `text` to the terminal's width.
pub fn wrap(text: &str) -> String {
    wrap_after("", text)
}

/// Wraps `text` with `prefix` before its first line, and the other lines indented to match.
pub fn wrap_after(prefix: &str, text: &str) -> String {
    let indent = " ".repeat(prefix.len());
    let options = textwrap::Options::new(width().unwrap_or(DEFAULT_WIDTH).min(MAX_PROSE_WIDTH))
        .break_words(false);
    textwrap::fill(text, options.initial_indent(prefix).subsequent_indent(&indent))
}

/// Lays out a table without borders. Its first `text_columns` are aligned left, and the others,
/// which hold numbers, are aligned right.
pub fn columns(
    header: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
    text_columns: usize,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        let left_padding = if index == 0 { 0 } else { GAP as u16 };
        column.set_padding((left_padding, 0));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Lays out one of a report's tables, with its title and footnotes. A table that is too wide is
/// transposed or, if that does not make it fit, cut into sections.
pub fn result_table(table: &ResultTable) -> String {
    let sections = table.arranged(&RULER, width().unwrap_or(DEFAULT_TABLE_WIDTH) as f64);
    let body = sections.iter().map(table_section).join("\n\n");
    let parts = [table.title.clone(), body, wrap(&table.footnotes().join(" "))];
    parts.iter().filter(|part| !part.is_empty()).join("\n")
}

/// Lays out one section of a table. An upper heading stands once, over all of its columns.
fn table_section(section: &ResultTable) -> String {
    let headings = chain(&section.axes, section.columns.iter().map(|column| &column.label));
    // Headings of several lines are aligned at their last.
    let breaks_in = |heading: &String| heading.matches('\n').count();
    let most_breaks = headings.clone().map(breaks_in).max().unwrap_or(0);
    let mut headings =
        headings.map(|text| "\n".repeat(most_breaks - breaks_in(text)) + text).collect_vec();
    let rows = section.rows.iter().map(|row| {
        chain(&row.labels, row.cells.iter().map(|cell| &cell.text)).cloned().collect_vec()
    });
    let rows = rows.collect_vec();
    let width_of = |index: usize, headings: &[String]| {
        let texts = chain([&headings[index]], rows.iter().map(|row| &row[index]));
        texts.flat_map(|text| text.lines()).map(display_width).max().unwrap_or(0).max(1)
    };

    let label_count = section.axes.len();
    let labels_width: usize = (0..label_count).map(|index| width_of(index, &headings) + GAP).sum();
    let mut upper_line = " ".repeat(labels_width);
    let mut first = label_count;
    for group in section.columns.chunk_by(|a, b| a.group == b.group) {
        let name = group[0].group.replace('\n', " ");
        let widths = (first..first + group.len()).map(|index| width_of(index, &headings) + GAP);
        let span = widths.sum::<usize>() - GAP;
        // A long name widens the first of its columns.
        let excess = display_width(&name).saturating_sub(span);
        if excess > 0 {
            let width = width_of(first, &headings) + excess;
            let lines = headings[first].split('\n').map(|line| format!("{line:>width$}"));
            headings[first] = lines.collect_vec().join("\n");
        }
        let room = span + excess - display_width(&name);
        upper_line += &if name.is_empty() || group.len() == 1 || room < 2 {
            " ".repeat(room) + &name
        } else {
            // Dashes show how far the heading reaches.
            format!("{} {name} {}", "-".repeat(room / 2 - 1), "-".repeat(room.div_ceil(2) - 1))
        };
        upper_line += &" ".repeat(GAP);
        first += group.len();
    }
    let body = columns(headings, rows.iter().cloned(), label_count);
    [upper_line.trim_end(), &body].into_iter().filter(|part| !part.is_empty()).join("\n")
}
