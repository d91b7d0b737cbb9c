//! The `report` stage.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::Metrics;
use pipe_engine::{Gathered, Invalid, Job, Stage, UserPath};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::chart::{Chart, Paper, Plot, Section, build_charts};
use crate::contents::ReportContents;
use crate::gather::read_gathered;
use crate::node::{Origin, Sweeps};
use crate::style::Style;
use crate::table::{Budget, CustomTable, detail_table};

/// Sets the results of all its inputs' nodes side by side. A run computes the reports, and what
/// they need, unless the command line names other stages.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The stages whose metrics the report shows.
    results: Vec<Gathered<Metrics>>,
    /// Tables of your own, which are shown below the headline table.
    #[serde(default)]
    tables: Vec<CustomTable>,
    /// Figures of your own, which are shown before those that the report picks.
    #[serde(default)]
    plots: Vec<Plot>,
    /// Whether the report adds the standard figures that fit the results.
    #[serde_inline_default(true)]
    pick_figures: bool,
    /// The detail tables to show in the report too, by the names of their CSV files, such as
    /// `bands`.
    #[serde(default)]
    details: Vec<String>,
    /// The budgets for a frontier's table of best settings, each with the highest value allowed of
    /// some costs, such as `{ data_overhead = 0.5 }`. By default a few round ones bound all its
    /// costs alike.
    #[serde(default)]
    #[schemars(extend("x-added" = [[]]))]
    budgets: Vec<Budget>,
    /// Paragraphs of text to show below the headline table.
    #[serde(default)]
    notes: Vec<String>,
    /// Whether to add a table of how long the models took to train, and the file `times.csv`.
    #[serde(default)]
    training_times: bool,
    #[serde(flatten)]
    style: Style,
    /// A TrueType or OpenType file to use for the figures in the place of `font`, such as the
    /// paper's own.
    #[schemars(extend("x-added" = [null]))]
    font_file: Option<UserPath>,
    /// The value of each swept field, such as `scale.per_site`, at each label of its axis. By
    /// default these come from the manifest's `[sweep]`.
    #[serde(default)]
    #[schemars(extend("x-sweeps" = true))]
    sweeps: Sweeps,
}

impl Stage for Report {
    const KIND: &str = "report";
    type Output = ReportContents;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        for plot in &self.plots {
            plot.check_ranges()?;
        }
        Invalid::unless(!self.results.is_empty(), "results", "`results` needs at least one edge")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let nodes = read_gathered(&self.results)?;
        for cost in self.budgets.iter().flat_map(Budget::keys) {
            let mut kept = nodes.iter().filter(|node| matches!(node.origin, Origin::KeptPoint));
            let is_measured = kept.any(|point| point.metric(cost).is_some());
            ensure!(is_measured, "`budgets` names `{cost}`, which no `pareto` in `results` has");
        }
        let mut contents = ReportContents::opening(&nodes, &self.budgets, &self.style);
        if let Some(UserPath(path)) = &self.font_file {
            let font = fs_err::read(path)?;
            Paper::new(&self.style, Some(font.clone())).context("`font_file`")?;
            contents.font = Some(font);
        }
        if let Some(axis) = &self.style.best_of
            && !nodes.iter().any(|node| node.labels.contains_key(axis))
        {
            job.warn(format!("`best_of` names `{axis}`, which is no axis of the results"));
        }
        contents.training_times = self.training_times;

        // A table or plot that does not fit the results is only a warning: `--set` may have fixed
        // one of its axes, and the rest of the report still holds.
        for (number, spec) in (1..).zip(&self.tables) {
            match spec.build(&nodes, &self.sweeps, &self.style) {
                Ok(table) => contents.tables.push(table),
                Err(error) => job.warn(format!("table {number} is left out: {error}")),
            }
        }
        for name in &self.details {
            contents.tables.push(detail_table(name, &nodes, &self.style.names)?);
        }
        for (number, plot) in (1..).zip(&self.plots) {
            let frame = plot.frame(&nodes.iter().collect_vec(), &self.sweeps);
            match frame.and_then(|frame| build_charts(plot, frame, &self.style)) {
                Ok(charts) => {
                    let is_main = charts.len() == 1;
                    let custom = |chart| Chart { section: Section::Custom, is_main, ..chart };
                    contents.charts.extend(charts.into_iter().map(custom));
                }
                Err(error) => job.warn(format!("plot {number} is left out: {error}")),
            }
        }
        if self.pick_figures {
            let mut picked = contents.standard_charts(&nodes, &self.sweeps);
            picked.retain(|chart| !contents.charts.iter().any(|custom| custom.covers(chart)));
            contents.charts.extend(picked);
        } else {
            contents.trade_offs.clear();
        }
        contents.notes.extend(self.notes.clone());
        contents.write(job)
    }
}
