//! `report.html`.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};

use super::Results;
use super::record::Record;
use crate::Table;

pub fn render(
    record: &Record,
    tables: &[Table],
    remarks: &[String],
    results: &Results,
) -> Result<String> {
    let nodes = results.measured.iter().map(|node| {
        context! { stage => results.stages[node.input], axes => node.labels, metrics => node.metrics.metrics }
    });
    let mut environment = Environment::new();
    // Its name's ending has every value escaped.
    environment.add_template("report.html", include_str!("report.html"))?;
    let page = context! { record, tables, remarks, results => nodes.collect_vec() };
    Ok(environment.get_template("report.html")?.render(page)?)
}
