//! Each table and figure in files of its own, ready for a manuscript.

use anyhow::Result;
use itertools::{Itertools, chain};
use minijinja::{Environment, Value, context};
use pipe_data::spreadsheet_text;
use rayon::prelude::*;

use super::Files;
use crate::Table;
use crate::chart::{self, Chart};

/// A table with more columns spans both of a page's.
const NARROW: usize = 4;

/// The part of a file's name that is the same on any system and in LaTeX.
pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).join("-").chars().take(80).collect()
}

/// A table with what its templates need.
pub fn view(table: &Table, stamp: Option<&str>) -> Value {
    let runs = table.columns.chunk_by(|a, b| a.group == b.group);
    let groups = runs.scan(table.axes.len(), |end, run| {
        *end += run.len();
        Some(context! { name => run[0].group, span => run.len(), last => *end })
    });
    let is_grouped = table.columns.iter().any(|column| !column.group.is_empty());
    context! {
        groups => groups.filter(|_| is_grouped).collect_vec(),
        footnotes => chain(stamp.map(|own| format!("{own}.")), table.footnotes()).collect_vec(),
        is_wide => table.axes.len() + table.columns.len() > NARROW,
        ..Value::from_serialize(table)
    }
}

pub fn table(table: &Table, stamp: Option<&str>, title: &str) -> Result<Files> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let headings =
        table.columns.iter().map(|own| format!("{} {}", own.group, own.label).trim().to_owned());
    let headings = chain(table.axes.clone(), headings).collect_vec();
    csv.write_record(headings.iter().map(|own| spreadsheet_text(own)))?;
    for row in &table.rows {
        csv.write_record(chain(&row.labels, &row.cells).map(|own| spreadsheet_text(own)))?;
    }
    let mut files = Files::from([(format!("{}.csv", table.name), csv.into_inner()?)]);
    let mut environment = Environment::new();
    environment.add_filter("markdown", markdown);
    environment.add_filter("latex", latex);
    let title = if table.title.is_empty() { title } else { &table.title };
    for (ending, template) in [("md", include_str!("table.md")), ("tex", include_str!("table.tex"))]
    {
        let text =
            environment.render_str(template, context! { title, headings, ..view(table, stamp) })?;
        files.insert(format!("{}.{ending}", table.name), (text + "\n").into());
    }
    Ok(files)
}

fn escape(text: &str, spell: impl Fn(char) -> Option<String>) -> String {
    text.chars()
        .map(|c| if c.is_control() { " ".to_owned() } else { spell(c).unwrap_or(c.into()) })
        .collect()
}

fn markdown(text: &str) -> String {
    escape(text, |c| r"\`*_[]<>|&~$".contains(c).then(|| format!("\\{c}")))
}

/// The crates for this leave `<`, `>` and `|`, which LaTeX's default font shows as other letters.
fn latex(text: &str) -> String {
    escape(text, |c| {
        Some(match c {
            '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{c}"),
            // They would be taken for options of the line break before them.
            '[' | ']' | '*' => format!("{{{c}}}"),
            '\\' => r"\textbackslash{}".into(),
            '~' => r"\textasciitilde{}".into(),
            '^' => r"\textasciicircum{}".into(),
            '<' => r"\textless{}".into(),
            '>' => r"\textgreater{}".into(),
            '|' => r"\textbar{}".into(),
            '±' => r"$\pm$".into(),
            '†' => r"$^\dagger$".into(),
            '‡' => r"$^\ddagger$".into(),
            _ => return None,
        })
    })
}

/// Each one's SVG, PDF and data.
pub fn charts(charts: &[Chart], stamp: Option<&str>) -> Result<Files> {
    let all = charts.par_iter().map(|chart| {
        let svg = chart.svg(stamp)?;
        let files = [("pdf", chart::pdf(&svg)?), ("svg", svg.into()), ("csv", data(chart)?)];
        Ok(files.map(|(ending, bytes)| (format!("{}.{ending}", chart.name), bytes)))
    });
    Ok(all.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn data(chart: &Chart) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["series", "point", "x", "y", "low", "high"])?;
    for series in &chart.series {
        for point in &series.points {
            let x = chart
                .categories
                .get(point.x as usize)
                .map_or(point.x.to_string(), |own| spreadsheet_text(own));
            let [low, high] = [0, 1].map(|end| point.interval.map(|ends| ends[end]));
            csv.serialize((
                spreadsheet_text(&series.label),
                spreadsheet_text(&point.label),
                x,
                point.y,
                low,
                high,
            ))?;
        }
    }
    Ok(csv.into_inner()?)
}
