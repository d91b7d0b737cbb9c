//! `report.html`.

use anyhow::Result;
use itertools::Itertools;
use minijinja::{Environment, context};
use pipe_engine::RunRecord;

use super::Results;
use crate::Table;
use crate::statistics::wilson;

pub fn render(
    record: &RunRecord,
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
    let about = context! { title => record.title, name => record.name, pipe => record.pipe, finished => record.finished, command => record.command, nodes => &record.nodes[..record.nodes.len().min(2000)] };
    let page = context! { record => about, tables, remarks, results => nodes.collect_vec() };
    Ok(environment.get_template("report.html")?.render(page)?)
}
