//! `report.html`: the variables that its template needs.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use minijinja::{Environment, Value, context};
use pipe_engine::{Plan, RunRecord, Stage};
use serde::Serialize;

use super::exhibits::table_context;
use super::files::Files;
use super::graph::stage_graph_svg;
use super::remarks::Remark;
use super::results::NamedResults;
use crate::chart::Chart;
use crate::glossary;
use crate::measurement::{Measurement, Replicates};
use crate::stage::Report;
use crate::table::ResultTable;
use crate::trade_off::TradeOff;

/// The most nodes, and the most rows of a table, that the page lists. Other files have them all.
const MAX_ROWS: usize = 1000;

/// The most values that the page lists of a swept parameter.
const MAX_PARAMETER_VALUES: usize = 12;

/// All that the page shows.
pub struct Page<'a> {
    pub plan: &'a Plan,
    pub record: &'a RunRecord,
    pub results: &'a NamedResults<'a>,
    pub tables: &'a [ResultTable],
    pub charts: &'a [Chart],
    pub trade_offs: &'a [TradeOff],
    pub remarks: &'a [Remark],
    /// The run's other files, from which the page embeds the charts' SVG.
    pub files: &'a Files,
}

/// A parameter that some node of a stage does not leave at its default.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct ChangedParameter<'a> {
    stage: &'a str,
    kind: &'a str,
    name: &'a str,
    default: Option<String>,
}

impl Page<'_> {
    pub fn render(&self) -> Result<String> {
        let record = self.record;
        let data_sources = record.nodes.iter().filter(|node| node.inputs.is_empty());
        let variables = context! {
            title => record.title.as_ref().unwrap_or(&record.name),
            tables => self.tables.iter().map(|table| table_context(table, None)).collect_vec(),
            remarks => self.remarks,
            charts => self.figures(),
            command => record.command_line(),
            id => record.id,
            pipe => record.pipe,
            finished => record.finished,
            machine => record.machine,
            sources => data_sources.take(MAX_ROWS).collect_vec(),
            changed_parameters => self.changed_parameters(),
            definitions => self.definitions(),
            graph => stage_graph_svg(&record.nodes).map(Value::from_safe_string),
            nodes => &record.nodes[..record.nodes.len().min(MAX_ROWS)],
            node_count => record.nodes.len(),
            results => self.all_metrics(),
            max_rows => MAX_ROWS,
        };
        // The template's name ends in `.html`, which makes minijinja escape every variable.
        let template = include_str!("report.html");
        Ok(Environment::new().render_named_str("report.html", template, variables)?)
    }

    fn figures(&self) -> Vec<Value> {
        let figure = |name: &str, title: &str, notes: &[String], is_wide: bool| {
            let svg = String::from_utf8_lossy(&self.files[&format!("{name}.svg")]);
            // The plotting library has escaped the text within the SVG.
            let svg = Value::from_safe_string(svg.into_owned());
            context! { svg, name, title, notes, is_wide }
        };
        let mut figures = Vec::new();
        for TradeOff { name, title, notes, costs, .. } in self.trade_offs {
            figures.push(figure(name, title, notes, costs.len() > 1));
        }
        for Chart { name, title, notes, .. } in self.charts {
            figures.push(figure(name, title, notes, false));
        }
        figures
    }

    /// Lists each parameter that is not at its default, with the values that it has.
    fn changed_parameters(&self) -> Vec<(ChangedParameter<'_>, String)> {
        let mut values_by_parameter = IndexMap::<_, IndexSet<String>>::new();
        for id in self.plan.ids() {
            let node = &self.plan[id];
            let (stage, kind) = (node.stage(), node.kind().name);
            if kind == Report::KIND {
                continue;
            }
            for (name, value, default) in node.departures() {
                let default = default.map(ToString::to_string);
                let parameter = ChangedParameter { stage, kind, name, default };
                values_by_parameter.entry(parameter).or_default().insert(value.to_string());
            }
        }
        let listed = values_by_parameter.into_iter().map(|(parameter, values)| {
            (parameter, values.iter().take(MAX_PARAMETER_VALUES).join(", "))
        });
        listed.collect()
    }

    /// Returns each definition that the results need, with the headings of the metrics that it is
    /// for.
    fn definitions(&self) -> IndexMap<&str, Vec<&str>> {
        let metrics = self.results.nodes.iter().flat_map(|node| &node.metrics.metrics);
        let mut headings_by_definition = IndexMap::<&str, Vec<&str>>::new();
        for metric in metrics.unique_by(|metric| &metric.name) {
            if let Some(definition) = glossary::definition(&metric.name) {
                headings_by_definition.entry(definition).or_default().push(&metric.label);
            }
        }
        headings_by_definition
    }

    /// Lists every metric of every node, with its counts and its interval.
    fn all_metrics(&self) -> Vec<Value> {
        let mut nodes = Vec::new();
        for node in self.results.nodes.iter().take(MAX_ROWS) {
            let mut metrics = Vec::new();
            for metric in &node.metrics.metrics {
                // Without its node, the value shows its counts and not the number of its seeds.
                let measurement =
                    Measurement { node: None, ..Measurement::of_metric(metric, node) };
                let single = Replicates { measurements: vec![measurement] };
                let (cell, interval) = (single.cell_text(true), single.interval());
                metrics.push(context! { label => metric.label, cell, interval });
            }
            let stage = self.results.stage_of(node);
            nodes.push(context! { stage, axes => node.labels, metrics });
        }
        nodes
    }
}
