//! The output of a `report` node.

use std::path::Path;

use anyhow::Result;
use pipe_data::{from_versioned_json, to_versioned_json};
use pipe_engine::{Artifact, Job};
use serde::{Deserialize, Serialize};

use crate::chart::{Chart, pick_charts};
use crate::frontier::FrontierView;
use crate::node::{NodeResults, Origin, Sweeps};
use crate::seeds::group_over_seeds;
use crate::style::Style;
use crate::table::{
    Budget, ResultTable, budget_table, headline_table, points_table, settings_table, verdict_table,
};
use crate::trade_off::{TradeOff, trade_offs};

const FILE: &str = "report.json";

/// The copy of the user's font, which publishing needs.
const FONT_FILE: &str = "font";

/// The tables, charts and notes of one report, before publishing turns them into files.
#[derive(Serialize, Deserialize)]
pub struct ReportContents {
    /// The headline table comes first.
    pub tables: Vec<ResultTable>,
    pub charts: Vec<Chart>,
    /// The figures of searches, which are shown before the `charts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trade_offs: Vec<TradeOff>,
    pub notes: Vec<String>,
    /// Whether publishing should add a table of training times, which cannot be cached.
    pub training_times: bool,
    #[serde(default)]
    pub style: Style,
    /// The font file that the manifest names for the figures, if any.
    #[serde(skip)]
    pub font: Option<Vec<u8>>,
}

impl ReportContents {
    /// Returns what every report starts with: the headline table, and the tables and figures of
    /// each frontier. With no `budgets`, it chooses some.
    pub fn opening(nodes: &[NodeResults], budgets: &[Budget], style: &Style) -> Self {
        let has_pareto = nodes.iter().any(|node| matches!(node.origin, Origin::Pareto(_)));
        let groups = if has_pareto { group_over_seeds(nodes) } else { Vec::new() };
        let views = FrontierView::all(nodes, &groups);
        let verdict = match &views[..] {
            [view] => verdict_table(view, budgets, style),
            _ => None,
        };
        // Behind a verdict, the lists of all settings are an appendix.
        let is_appendix = verdict.is_some();
        let mut tables = Vec::from_iter(verdict);
        if views.is_empty() {
            tables.push(headline_table(nodes, style));
        } else if tables.is_empty() {
            tables.push(points_table(nodes, &views, style));
        } else {
            let (name, title) = ("points".to_owned(), "Every setting that was tested".to_owned());
            tables.push(ResultTable {
                name,
                title,
                is_appendix,
                ..points_table(nodes, &views, style)
            });
        }
        for view in &views {
            tables.push(ResultTable { is_appendix, ..settings_table(view, &style.names) });
            tables.push(budget_table(view, budgets, style));
        }
        Self {
            tables,
            charts: Vec::new(),
            trade_offs: views.iter().flat_map(|view| trade_offs(view, style)).collect(),
            notes: Vec::new(),
            training_times: false,
            style: style.clone(),
            font: None,
        }
    }

    /// Returns the standard charts that fit `nodes`. A search has its own figures instead.
    pub fn standard_charts(&self, nodes: &[NodeResults], sweeps: &Sweeps) -> Vec<Chart> {
        if self.trade_offs.is_empty() {
            pick_charts(nodes, sweeps, &self.style)
        } else {
            Vec::new()
        }
    }

    /// Returns what a `report` stage with no key but `results` would make. Publishing uses this
    /// where a run has no report, or its report did not run.
    pub fn with_defaults(nodes: &[NodeResults]) -> Self {
        let opening = Self::opening(nodes, &[], &Style::default());
        Self { charts: opening.standard_charts(nodes, &Sweeps::new()), ..opening }
    }

    /// Writes the contents as the job's output.
    pub fn write(&self, job: &Job) -> Result<()> {
        if let Some(font) = &self.font {
            fs_err::write(job.out().join(FONT_FILE), font)?;
        }
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(self)?)?)
    }
}

impl Artifact for ReportContents {
    const NAME: &str = "report";

    fn open(folder: &Path) -> Result<Self> {
        let contents = from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)?;
        let font_path = folder.join(FONT_FILE);
        let font = font_path.exists().then(|| fs_err::read(font_path)).transpose()?;
        Ok(Self { font, ..contents })
    }
}
