//! `report.html`.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use minijinja::{Environment, Value, context};
use pipe_engine::RunRecord;

use super::{Files, Publication, exhibits, graph};
use crate::figure::{Figure, Reading};
use crate::glossary;

/// How many nodes, and how many rows of a table, the page lists. The files have them all.
const MOST: usize = 1000;

pub fn render(publication: &Publication, record: &RunRecord, files: &Files) -> Result<String> {
    let Publication { plan, results, remarks, .. } = publication;
    let tables = publication.tables.iter().map(|table| exhibits::view(table, None)).collect_vec();
    let charts = publication.charts.iter().map(|chart| {
        // The plotting library has escaped its text.
        let svg = Value::from_safe_string(
            String::from_utf8_lossy(&files[&format!("{}.svg", chart.name)]).into_owned(),
        );
        context! { svg, name => chart.name, title => chart.title, notes => chart.notes }
    });
    let measured = results.measured.iter().take(MOST).map(|node| {
        let metrics = node.metrics.metrics.iter().map(|metric| {
            let figure = Figure(vec![Reading { node: None, ..Reading::of(metric, node) }]);
            context! { label => metric.label, cell => figure.cell(true), interval => figure.interval() }
        });
        context! { stage => results.stages[node.input], axes => node.labels, metrics => metrics.collect_vec() }
    });
    let metrics =
        results.measured.iter().flat_map(|node| &node.metrics.metrics).unique_by(|own| &own.name);
    let mut definitions = IndexMap::<_, Vec<_>>::new();
    for (text, metric) in metrics.filter_map(|own| Some((glossary::definition(&own.name)?, own))) {
        definitions.entry(text).or_default().push(&metric.label);
    }
    let mut departures = IndexMap::<_, IndexMap<_, _>>::new();
    for id in plan.ids().filter(|&id| plan[id].kind().name != crate::KIND) {
        for (name, value, default) in plan[id].departures() {
            let default = default.map(ToString::to_string);
            departures
                .entry((plan[id].stage(), plan[id].kind().name, name, default))
                .or_default()
                .insert(value.to_string(), ());
        }
    }
    let departures =
        departures.iter().map(|(key, values)| (key, values.keys().take(12).join(", ")));
    let sources = record.nodes.iter().filter(|node| node.inputs.is_empty()).take(MOST);
    let page = context! {
        title => record.title.as_ref().unwrap_or(&record.name),
        pipe => record.pipe, id => record.id, finished => record.finished, machine => record.machine,
        command => record.command_line(),
        nodes => &record.nodes[..record.nodes.len().min(MOST)], count => record.nodes.len(), most => MOST,
        graph => graph::svg(&record.nodes).map(Value::from_safe_string),
        sources => sources.collect_vec(), departures => departures.collect_vec(), definitions,
        tables, remarks, charts => charts.collect_vec(), results => measured.collect_vec(),
    };
    // Its name's ending has every value escaped.
    Ok(Environment::new().render_named_str("report.html", include_str!("report.html"), page)?)
}
