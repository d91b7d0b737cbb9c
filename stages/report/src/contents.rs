//! The output of a `report` node.

use std::path::Path;

use anyhow::Result;
use pipe_data::{from_versioned_json, to_versioned_json};
use pipe_engine::{Artifact, Job, SEED};
use serde::{Deserialize, Serialize};

use crate::chart::{Chart, pick_charts};
use crate::frontier::FrontierView;
use crate::node::{NodeResults, Origin, Sweeps};
use crate::seeds::group_over_seeds;
use crate::table::{
    Budget, ResultTable, budget_table, headline_table, search_headline, settings_table,
};
use crate::trade_off::{TradeOff, trade_offs};

const FILE: &str = "report.json";

const SEEDS_NOTE: &str =
    "Values are the mean over seeds ± half its 95% interval (number of seeds).";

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
}

impl ReportContents {
    /// Returns what every report starts with: the headline table, a note on seeds if it needs one,
    /// and the tables and figures of each frontier. With no `budgets`, it chooses some.
    pub fn opening(nodes: &[NodeResults], budgets: &[Budget]) -> Self {
        let mut notes = Vec::new();
        if nodes.iter().any(|node| node.labels.contains_key(SEED)) {
            notes.push(SEEDS_NOTE.to_owned());
        }
        let has_pareto = nodes.iter().any(|node| matches!(node.origin, Origin::Pareto(_)));
        let groups = if has_pareto { group_over_seeds(nodes) } else { Vec::new() };
        let views = FrontierView::all(nodes, &groups);
        let mut tables = vec![if views.is_empty() {
            headline_table(nodes)
        } else {
            search_headline(nodes, &views)
        }];
        for view in &views {
            tables.extend([settings_table(view), budget_table(view, budgets)]);
        }
        let trade_offs = views.iter().flat_map(trade_offs).collect();
        Self { tables, charts: Vec::new(), trade_offs, notes, training_times: false }
    }

    /// Returns the standard charts that fit `nodes`. A search has its own figures instead.
    pub fn standard_charts(&self, nodes: &[NodeResults], sweeps: &Sweeps) -> Vec<Chart> {
        if self.trade_offs.is_empty() { pick_charts(nodes, sweeps) } else { Vec::new() }
    }

    /// Returns what a `report` stage with no key but `results` would make. Publishing uses this
    /// where a run has no report, or its report did not run.
    pub fn with_defaults(nodes: &[NodeResults]) -> Self {
        let opening = Self::opening(nodes, &[]);
        Self { charts: opening.standard_charts(nodes, &Sweeps::new()), ..opening }
    }

    /// Writes the contents as the job's output.
    pub fn write(&self, job: &Job) -> Result<()> {
        Ok(fs_err::write(job.out().join(FILE), to_versioned_json(self)?)?)
    }
}

impl Artifact for ReportContents {
    const NAME: &str = "report";

    fn open(folder: &Path) -> Result<Self> {
        from_versioned_json(&fs_err::read_to_string(folder.join(FILE))?)
    }
}
