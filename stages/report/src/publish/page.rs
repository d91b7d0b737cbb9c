//! `report.html`: the variables that its template needs.
//!
//! The page opens with the headline table and a few main figures. All else is in sections below a
//! table of contents.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use minijinja::{Environment, Value, context};
use pipe_engine::{Plan, RunRecord, Stage};
use serde::Serialize;

use super::figure_files::{Drawing, Figure};
use super::files::Files;
use super::graph::stage_graph_svg;
use super::remarks::Remark;
use super::results::NamedResults;
use super::table_files::{EM_RULER, StyledTable, section_context};
use crate::chart::Section;
use crate::glossary;
use crate::measurement::Measurement;
use crate::stage::Report;
use crate::style::Style;
use crate::table::{ResultTable, single_value_text};

/// The most nodes, and the most rows of a table, that the page lists. Other files have them all.
const MAX_ROWS: usize = 1000;

/// The most values that the page lists of a swept parameter.
const MAX_PARAMETER_VALUES: usize = 12;

/// The most figures that the page opens with.
const MAX_MAIN_FIGURES: usize = 3;

/// The room for a table on a laptop and on a phone, as [`EM_RULER`] measures it. A screen's font is
/// wider than the ruler's.
const LAPTOP_EMS: f64 = 66.0;
const PHONE_EMS: f64 = 22.0;

/// All that the page shows.
pub struct Page<'a> {
    pub plan: &'a Plan,
    pub record: &'a RunRecord,
    pub results: &'a NamedResults<'a>,
    pub tables: &'a [StyledTable],
    pub figures: &'a [Figure],
    /// The warning that each figure of synthetic data has.
    pub stamp: Option<&'a str>,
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
        let (main_figures, figure_sections) = self.figures()?;
        let variables = context! {
            title => record.title.as_ref().unwrap_or(&record.name),
            tables => self.tables.iter().map(|styled| table_context(&styled.table)).collect_vec(),
            remarks => self.remarks,
            serif_font => self.serif_font(),
            main_figures,
            figure_sections,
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

    /// Returns the default font in Base64, if a figure uses it. Few readers have it installed, and
    /// a wider substitute would not fit the figures.
    fn serif_font(&self) -> Option<Value> {
        let font = self.figures.iter().find_map(|figure| figure.paper.built_in_serif())?;
        Some(Value::from_safe_string(BASE64_STANDARD.encode(font)))
    }

    /// Returns the figures that the page opens with, and the sections that hold the others.
    fn figures(&self) -> Result<(Vec<Value>, Vec<Value>)> {
        let mut main_figures = Vec::new();
        let mut sections = BTreeMap::<Section, Vec<Value>>::new();
        for (position, figure) in self.figures.iter().enumerate() {
            let is_main = match &figure.drawing {
                Drawing::Chart(chart) => chart.is_main,
                Drawing::TradeOff(_) => position == 0,
            };
            if is_main && main_figures.len() < MAX_MAIN_FIGURES {
                main_figures.push(self.figure_context(figure)?);
            } else {
                sections.entry(figure.section()).or_default().push(self.figure_context(figure)?);
            }
        }
        let sections = sections.into_iter().map(|(section, figures)| {
            context! { id => section, heading => section.heading(), figures }
        });
        Ok((main_figures, sections.collect()))
    }

    fn figure_context(&self, figure: &Figure) -> Result<Value> {
        let (name, (title, notes)) = (figure.name(), figure.title_and_notes());
        let svg = String::from_utf8_lossy(&self.files[&format!("{name}.svg")]);
        // The plotting library has escaped the text within each SVG.
        let svg = Value::from_safe_string(svg.into_owned());
        let panels = figure.separate_panels(self.stamp)?.into_iter().map(Value::from_safe_string);
        let (panels, is_wide) = (panels.collect_vec(), figure.is_wide());
        Ok(context! { svg, panels, name, title, notes, is_wide })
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
        let (style, mut nodes) = (Style::default(), Vec::new());
        for node in self.results.nodes.iter().take(MAX_ROWS) {
            let mut metrics = Vec::new();
            for metric in &node.metrics.metrics {
                // Without its node, the value has no mark for a solver that did not converge.
                let measurement =
                    Measurement { node: None, ..Measurement::of_metric(metric, node) };
                let cell = single_value_text(measurement, &style);
                let interval = measurement.uncertainty.and_then(|uncertainty| uncertainty.interval);
                metrics.push(context! { label => metric.label, cell, interval });
            }
            let stage = self.results.stage_of(node);
            nodes.push(context! { stage, axes => node.labels, metrics });
        }
        nodes
    }
}

/// Returns a table as it is arranged for a laptop, and for a phone if that differs.
fn table_context(table: &ResultTable) -> Value {
    let mut shown = table.clone();
    shown.rows.truncate(MAX_ROWS);
    let [wide, narrow] = [LAPTOP_EMS, PHONE_EMS]
        .map(|width| shown.arranged(&EM_RULER, width).iter().map(section_context).collect_vec());
    context! {
        name => table.name,
        title => table.title,
        row_count => table.rows.len(),
        notes => table.caption_notes(),
        narrow => (narrow != wide).then_some(narrow),
        wide,
    }
}
