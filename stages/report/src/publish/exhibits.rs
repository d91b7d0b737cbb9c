//! Each table and figure in files of its own, ready for a manuscript.
//!
//! Labels and titles come from users' manifests and data, so each format escapes them.

use anyhow::Result;
use itertools::{Itertools, chain};
use minijinja::{Environment, Value, context};
use pipe_data::spreadsheet_text;
use rayon::prelude::*;

use super::files::Files;
use crate::chart::{Chart, draw_svg, svg_to_pdf};
use crate::table::ResultTable;
use crate::trade_off::{TradeOff, draw_trade_off};

/// In LaTeX, a table with more columns than this spans both columns of the page.
const MAX_NARROW_COLUMNS: usize = 4;

const MAX_SLUG_LENGTH: usize = 80;

/// Reduces `name` to lower-case words and hyphens, which are safe in a file's name on any system
/// and in LaTeX.
pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).join("-").chars().take(MAX_SLUG_LENGTH).collect()
}

/// Returns the variables that the HTML, Markdown and LaTeX templates need to show `table`.
pub fn table_context(table: &ResultTable, stamp: Option<&str>) -> Value {
    // Each upper heading spans some columns, of which `last` is the last, counting from 1.
    let mut groups = Vec::new();
    if table.columns.iter().any(|column| !column.group.is_empty()) {
        let mut last = table.axes.len();
        for columns in table.columns.chunk_by(|a, b| a.group == b.group) {
            last += columns.len();
            groups.push(context! { name => columns[0].group, span => columns.len(), last });
        }
    }
    let stamp = stamp.map(|stamp| format!("{stamp}."));
    context! {
        groups,
        footnotes => chain(stamp, table.footnotes()).collect_vec(),
        is_wide => table.axes.len() + table.columns.len() > MAX_NARROW_COLUMNS,
        ..Value::from_serialize(table)
    }
}

/// Returns `table` as CSV, Markdown and LaTeX files.
pub fn table_files(table: &ResultTable, stamp: Option<&str>, default_title: &str) -> Result<Files> {
    // CSV and Markdown have only one row of headings.
    let mut headings = table.axes.clone();
    for column in &table.columns {
        headings.push(format!("{} {}", column.group, column.label).trim().to_owned());
    }

    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(headings.iter().map(|heading| spreadsheet_text(heading)))?;
    for row in &table.rows {
        csv.write_record(chain(&row.labels, &row.cells).map(|text| spreadsheet_text(text)))?;
    }
    let mut files = Files::from([(format!("{}.csv", table.name), csv.into_inner()?)]);

    let mut environment = Environment::new();
    environment.add_filter("markdown", escape_markdown);
    environment.add_filter("latex", escape_latex);
    let title = if table.title.is_empty() { default_title } else { &table.title };
    let variables = context! { title, headings, ..table_context(table, stamp) };
    let templates = [("md", include_str!("table.md")), ("tex", include_str!("table.tex"))];
    for (extension, template) in templates {
        let text = environment.render_str(template, &variables)? + "\n";
        files.insert(format!("{}.{extension}", table.name), text.into());
    }
    Ok(files)
}

fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if r"\`*_[]<>|&~$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

/// Escapes text for LaTeX. The crates that do this leave `<`, `>` and `|`, which LaTeX's default
/// font shows as other characters.
fn escape_latex(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '#' | '$' | '%' | '&' | '_' | '{' | '}' => escaped.extend(['\\', c]),
            // At the start of a row, these would be read as options of the line break before it.
            '[' | ']' | '*' => escaped.extend(['{', c, '}']),
            '\\' => escaped += r"\textbackslash{}",
            '~' => escaped += r"\textasciitilde{}",
            '^' => escaped += r"\textasciicircum{}",
            '<' => escaped += r"\textless{}",
            '>' => escaped += r"\textgreater{}",
            '|' => escaped += r"\textbar{}",
            '±' => escaped += r"$\pm$",
            '†' => escaped += r"$^\dagger$",
            '‡' => escaped += r"$^\ddagger$",
            _ if c.is_control() => escaped.push(' '),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Returns each chart as a PDF file, an SVG file, and a CSV file of its points.
pub fn chart_files(charts: &[Chart], stamp: Option<&str>) -> Result<Files> {
    let files_of =
        |chart: &Chart| figure_files(&chart.name, draw_svg(chart, stamp)?, points_csv(chart)?);
    let files_by_chart: Vec<_> = charts.par_iter().map(files_of).collect::<Result<_>>()?;
    Ok(files_by_chart.into_iter().flatten().collect())
}

/// Returns each figure of a search as a PDF file, an SVG file, and a CSV file of its settings.
pub fn trade_off_files(figures: &[TradeOff], stamp: Option<&str>) -> Result<Files> {
    let mut files = Files::new();
    for figure in figures {
        files.extend(figure_files(
            &figure.name,
            draw_trade_off(figure, stamp)?,
            settings_csv(figure)?,
        )?);
    }
    Ok(files)
}

fn figure_files(name: &str, svg: String, csv: Vec<u8>) -> Result<[(String, Vec<u8>); 3]> {
    Ok([
        (format!("{name}.pdf"), svg_to_pdf(&svg)?),
        (format!("{name}.svg"), svg.into()),
        (format!("{name}.csv"), csv),
    ])
}

/// Lists each setting once for each panel.
fn settings_csv(figure: &TradeOff) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["panel", "series", "point", "attack", "on_line", "x", "y", "low", "high"])?;
    for (panel, cost) in figure.costs.iter().enumerate() {
        for curve in &figure.curves {
            for setting in &curve.settings {
                let names = [&cost.label, &curve.label, &setting.name, &setting.attack];
                let names = names.map(|name| spreadsheet_text(name));
                let (low, high) = setting.interval.map(|[low, high]| (low, high)).unzip();
                let (x, is_on_line) = (setting.costs[panel], setting.is_on_line[panel]);
                csv.serialize((names, is_on_line, x, setting.y, low, high))?;
            }
        }
    }
    Ok(csv.into_inner()?)
}

fn points_csv(chart: &Chart) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["series", "point", "x", "y", "low", "high"])?;
    for series in &chart.series {
        let series_label = spreadsheet_text(&series.label);
        for point in &series.points {
            let x = match chart.categories.get(point.x as usize) {
                Some(category) => spreadsheet_text(category),
                None => point.x.to_string(),
            };
            let (low, high) = point.interval.map(|[low, high]| (low, high)).unzip();
            csv.serialize((&series_label, spreadsheet_text(&point.label), x, point.y, low, high))?;
        }
    }
    Ok(csv.into_inner()?)
}
