//! `report.html`.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};

use super::Results;
use super::record::Record;
use crate::Table;
use crate::statistics::wilson;

pub fn render(
    record: &Record,
    tables: &[Table],
    remarks: &[String],
    results: &Results,
) -> Result<String> {
    let nodes = results.measured.iter().map(|node| {
        let stage = results.stages[node.input];
        let metrics = node.metrics.metrics.iter().map(|metric| {
            let interval = metric.counts.and_then(|(hits, total)| wilson(hits, total));
            context! { interval, ..minijinja::Value::from_serialize(metric) }
        });
        context! { stage, axes => node.labels, metrics => metrics.collect_vec() }
    });
    let mut environment = Environment::new();
    // Its name's ending has every value escaped.
    environment.add_template("report.html", include_str!("report.html"))?;
    let page = context! { record, tables, remarks, results => nodes.collect_vec() };
    Ok(environment.get_template("report.html")?.render(page)?)
}
