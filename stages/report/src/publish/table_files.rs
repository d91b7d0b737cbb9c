//! Each table in files of its own, ready for a manuscript.

use anyhow::Result;
use itertools::{Itertools, chain};
use minijinja::{Value, context};
use pipe_data::spreadsheet_text;

use super::files::Files;
use super::markup::{caption, render, slug};
use crate::style::Style;
use crate::table::{ResultRow, ResultTable, Ruler};

/// Measures a table in ems of Computer Modern, which is the widest font that papers use. The gap is
/// twice the `\tabcolsep` of the template.
pub const EM_RULER: Ruler = Ruler { line_width: width_in_ems, gap: 0.95, bold_factor: 1.13 };

/// The em of `\footnotesize`, as a share of the report's `font_size_pt`. The text is a point
/// smaller than that, and its letters are wider for their size.
const TABLE_EM_SHARE: f64 = 0.945;

/// The share of a column or page that a table is planned to fill. The rest allows for the error of
/// [`width_in_ems`], and for templates whose text is a little narrower than the report assumes.
const USABLE_SHARE: f64 = 0.92;

const POINTS_PER_INCH: f64 = 72.27;

/// The height of one float, in lines of the table. A longer table goes on in another float, since
/// a float cannot be broken.
const MAX_FLOAT_LINES: f64 = 52.0;

/// The lines that a section's headings and rules take.
const HEADING_LINES: f64 = 4.0;

/// The lines that the space above a block of rows takes.
const BLOCK_SPACE_LINES: f64 = 0.5;

/// How much wider and higher a caption's letters are than the table's, in a class that sets
/// captions as large as the text.
const CAPTION_SCALE: f64 = 1.27;

fn width_in_ems(line: &str) -> f64 {
    let width = |c: char| match c {
        '0'..='9' => 0.5,
        '.' | ',' | 'i' | 'l' | 'j' | 'f' | '\'' => 0.29,
        ' ' | '-' => 0.34,
        't' | 'r' | 's' | '(' | ')' | 'I' | '†' | '‡' => 0.4,
        'm' | 'w' | '%' | '±' | '=' => 0.82,
        'M' | 'W' => 1.0,
        _ if c.is_lowercase() => 0.52,
        _ => 0.74,
    };
    line.chars().map(width).sum()
}

/// A table of a run, with the style of the report that it is from.
pub struct StyledTable {
    pub table: ResultTable,
    pub style: Style,
}

/// Returns, for each row, how many of its first labels repeat those of the row above. A row's last
/// label never counts.
fn repeated_label_counts(section: &ResultTable) -> Vec<usize> {
    let outer_label_count = section.axes.len().saturating_sub(1);
    let repeats = |above: &ResultRow, row: &ResultRow| {
        let pairs = above.labels.iter().zip(&row.labels).take(outer_label_count);
        pairs.take_while(|(above, label)| above == label).count()
    };
    let counts = section.rows.iter().tuple_windows().map(|(above, row)| repeats(above, row));
    chain([0], counts).collect()
}

/// Says whether a block of rows with the same first labels starts with the row at `index`, or has
/// ended just above it.
fn starts_block(repeat_counts: &[usize], index: usize) -> bool {
    let is_repeating = |index: usize| repeat_counts.get(index).is_some_and(|&count| count > 0);
    index > 0 && !is_repeating(index) && (is_repeating(index - 1) || is_repeating(index + 1))
}

/// Returns the variables that the HTML and LaTeX templates need to show one section of a table.
/// Labels that repeat those above them are left out, and the start of each block is marked.
pub fn section_context(section: &ResultTable) -> Value {
    // Each upper heading spans some columns, of which `last` is the last, counting from 1.
    let mut groups = Vec::new();
    if section.columns.iter().any(|column| !column.group.is_empty()) {
        for columns in section.column_groups() {
            let (name, span) = (&section.columns[columns[0]].group, columns.len());
            groups.push(context! { name, span, last => section.axes.len() + columns[0] + span });
        }
    }
    let repeat_counts = repeated_label_counts(section);
    let mut rows = Vec::new();
    for (index, row) in section.rows.iter().enumerate() {
        let mut labels = row.labels.clone();
        labels[..repeat_counts[index]].fill(String::new());
        let starts_block = starts_block(&repeat_counts, index);
        rows.push(context! { labels, cells => row.cells, starts_block });
    }
    context! { axes => section.axes, columns => section.columns, groups, rows }
}

impl StyledTable {
    /// Returns the table as CSV, Markdown and LaTeX files.
    pub fn files(
        &self,
        stamp: Option<&str>,
        default_title: &str,
        experiment: &str,
    ) -> Result<Files> {
        let table = &self.table;
        // CSV and Markdown have only one row of headings.
        let mut headings = table.axes.clone();
        for column in &table.columns {
            headings.push(format!("{} {}", column.group, column.label).trim().to_owned());
        }
        let title = if table.title.is_empty() { default_title } else { &table.title };
        let notes = chain(stamp.map(|stamp| format!("{stamp}.")), table.caption_notes());
        let (sections, is_wide) = self.latex_sections();
        let caption = caption(title, &notes.collect_vec());
        let width = if is_wide { self.style.page_width_in } else { self.style.column_width_in };
        let caption_lines = (CAPTION_SCALE * width_in_ems(&caption) / self.ems(width)).ceil();
        let variables = context! {
            headings,
            is_wide,
            caption,
            experiment => slug(experiment),
            floats => floats(&sections, CAPTION_SCALE * caption_lines),
            ..Value::from_serialize(table)
        };
        Ok(Files::from([
            (format!("{}.csv", table.name), table_csv(table, &headings)?),
            (format!("{}.md", table.name), render(include_str!("table.md"), &variables)?),
            (format!("{}.tex", table.name), render(include_str!("table.tex"), &variables)?),
        ]))
    }

    /// Returns how many of the table's ems may be put into a width of `inches`.
    fn ems(&self, inches: f64) -> f64 {
        USABLE_SHARE * inches * POINTS_PER_INCH / (TABLE_EM_SHARE * self.style.font_size_pt)
    }

    /// Arranges the table for the paper, and says whether it spans all of the page's columns.
    fn latex_sections(&self) -> (Vec<ResultTable>, bool) {
        let Self { table, style } = self;
        let (column, page) = (self.ems(style.column_width_in), self.ems(style.page_width_in));
        let mut sections = table.arranged(&EM_RULER, page);
        // A table that is in one piece on the page, as it is or transposed, may fit a column too.
        if let [whole] = &mut sections[..]
            && let Some(narrow) = whole.fitted_upright(&EM_RULER, column)
        {
            *whole = narrow;
        }
        let is_wide = sections.iter().any(|section| EM_RULER.table_width(section) > column);
        (sections, is_wide)
    }
}

/// Shares the rows of `sections` among as many floats as they need. Each float is a list of pieces
/// of sections, which have their headings again. The first float's caption takes `caption_lines`.
fn floats(sections: &[ResultTable], caption_lines: f64) -> Vec<Vec<Value>> {
    let mut floats = vec![Vec::new()];
    let mut lines_used = caption_lines;
    for section in sections {
        let empty = ResultTable { rows: Vec::new(), ..section.clone() };
        let mut piece = empty.clone();
        lines_used += HEADING_LINES;
        let repeat_counts = repeated_label_counts(section);
        for (index, row) in section.rows.iter().enumerate() {
            let texts = chain(&row.labels, row.cells.iter().map(|cell| &cell.text));
            let mut lines = texts.map(|text| text.lines().count()).max().unwrap_or(1) as f64;
            if starts_block(&repeat_counts, index) {
                lines += BLOCK_SPACE_LINES;
            }
            if lines_used + lines > MAX_FLOAT_LINES {
                let full = std::mem::replace(&mut piece, empty.clone());
                if !full.rows.is_empty() {
                    floats.last_mut().expect("there is a float").push(section_context(&full));
                }
                floats.push(Vec::new());
                lines_used = HEADING_LINES;
            }
            piece.rows.push(row.clone());
            lines_used += lines;
        }
        floats.last_mut().expect("there is a float").push(section_context(&piece));
    }
    floats.retain(|float| !float.is_empty());
    floats
}

/// Writes the table's text. Each column of means over seeds adds two at the right, with the ends of
/// the 95% interval as plain numbers.
fn table_csv(table: &ResultTable, headings: &[String]) -> Result<Vec<u8>> {
    let has_intervals =
        |&column: &usize| table.rows.iter().any(|row| row.cells[column].interval.is_some());
    let interval_columns = (0..table.columns.len()).filter(has_intervals).collect_vec();
    let interval_headings = interval_columns.iter().flat_map(|column| {
        ["low", "high"].map(|end| format!("{} {end}", headings[table.axes.len() + column]))
    });

    let mut csv = csv::Writer::from_writer(Vec::new());
    let all_headings = chain(headings.to_vec(), interval_headings);
    csv.write_record(all_headings.map(|heading| spreadsheet_text(&heading)))?;
    for row in &table.rows {
        let texts = chain(&row.labels, row.cells.iter().map(|cell| &cell.text));
        let ends = interval_columns.iter().flat_map(|&column| {
            let interval = row.cells[column].interval;
            interval.map(|ends| ends.map(|end| end.to_string())).unwrap_or_default()
        });
        csv.write_record(chain(texts.map(|text| spreadsheet_text(text)), ends))?;
    }
    Ok(csv.into_inner()?)
}
