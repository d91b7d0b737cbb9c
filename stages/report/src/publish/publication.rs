//! Gathering what a run has to show, and making its files.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use pipe_data::Metrics;
use pipe_engine::{Artifact, NodeId, Outcomes, Plan, RunRecord, Store, outside_the_cache};
use rayon::prelude::*;

use super::csv_files;
use super::destination::{Destination, HistoryLink, replace_files};
use super::figure_files::{Drawing, Figure};
use super::files::{Files, digests};
use super::markup::slug;
use super::page::Page;
use super::remarks::{Remark, all_remarks};
use super::results::{NamedResults, gathered_nodes, open_output, read_metrics, stage_names};
use super::table_files::StyledTable;
use super::times::training_times;
use crate::chart::Paper;
use crate::contents::ReportContents;
use crate::node::Origin;
use crate::table::{ResultTable, headline_table};

/// The warning that goes into each table and figure of simulated data, since any of them may be
/// pasted somewhere without the rest of the report.
const SYNTHETIC_STAMP: &str = "Synthetic data";

/// The types of output that publishing reads, and that a run must therefore have in the cache.
pub const READ: &[&str] = &[Metrics::NAME, ReportContents::NAME];

/// All that a run has to show.
pub struct Publication<'a> {
    plan: &'a Plan,
    outcomes: &'a Outcomes,
    run_id: String,
    /// The nodes that make metrics, stage by stage.
    metrics_stages: Vec<Vec<NodeId>>,
    /// The results of those of them that finished.
    results: NamedResults<'a>,
    tables: Vec<StyledTable>,
    figures: Vec<Figure>,
    remarks: Vec<Remark>,
    has_training_times: bool,
    /// The files are made on first use, because a run that changes nothing does not need them.
    files: OnceCell<Files>,
}

/// The contents of one report, and what is needed to put names on them.
struct GatheredReport<'a> {
    /// The name of the report's node.
    name: String,
    /// The nodes that the report shows, stage by stage.
    inputs: &'a [Vec<NodeId>],
    contents: ReportContents,
}

impl<'a> Publication<'a> {
    /// Gathers the results of a run, and the tables and charts of all its reports.
    pub fn new(plan: &'a Plan, outcomes: &'a Outcomes) -> Result<Self> {
        let metrics_nodes = plan.ids().filter(|&id| plan[id].output() == Metrics::NAME);
        let metrics_stages = (metrics_nodes.collect_vec())
            .chunk_by(|&a, &b| plan[a].stage() == plan[b].stage())
            .map(<[NodeId]>::to_vec)
            .collect_vec();
        let results = NamedResults::read(&metrics_stages, plan, outcomes)?;
        let reports = gather_reports(&metrics_stages, plan, outcomes)?;
        let has_training_times = reports.iter().any(|report| report.contents.training_times);

        let (mut tables, mut figures, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        let mut file_stems = FileStems::default();
        let has_several_reports = reports.len() > 1;
        for GatheredReport { name, inputs, mut contents } in reports {
            let report_name = if has_several_reports { name.as_str() } else { "" };
            let stage_names = stage_names(inputs, plan);
            let style = &contents.style;
            let paper = Arc::new(Paper::new(style, contents.font)?);
            if contents.training_times {
                let mut times = headline_table(&training_times(inputs, plan, outcomes), style);
                times.name = "times".to_owned();
                times.title = "Training times".to_owned();
                // It follows the headline table.
                contents.tables.insert(1, times);
            }
            for mut table in contents.tables {
                if !table.rows.is_empty() && !table.columns.is_empty() {
                    table.add_stage_names(&stage_names, &style.names);
                    table.name = file_stems.reserve(&format!("table {report_name} {}", table.name));
                    tables.push(StyledTable { table, style: style.clone() });
                }
            }
            for mut figure in contents.trade_offs {
                figure.name = file_stems.reserve(&format!("figure {report_name} {}", figure.name));
                figures.push(Figure { drawing: Drawing::TradeOff(figure), paper: paper.clone() });
            }
            for mut chart in contents.charts {
                chart.add_stage_names(&stage_names, &style.names);
                chart.name = file_stems.reserve(&format!("figure {report_name} {}", chart.name));
                figures.push(Figure { drawing: Drawing::Chart(chart), paper: paper.clone() });
            }
            notes.extend(contents.notes);
        }

        Ok(Self {
            plan,
            outcomes,
            run_id: RunRecord::id_of(plan, outcomes),
            remarks: all_remarks(plan, outcomes, results.are_synthetic(), notes),
            metrics_stages,
            results,
            tables,
            figures,
            has_training_times,
            files: OnceCell::new(),
        })
    }

    /// Returns the tables of all the run's reports.
    pub fn tables(&self) -> impl Iterator<Item = &ResultTable> {
        self.tables.iter().map(|styled| &styled.table)
    }

    /// Returns the warnings and notes that a reader of the tables must see.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// Returns the contents of `run.json`, the run's record.
    pub fn run_json(&self) -> Result<&[u8]> {
        Ok(&self.files()?[RunRecord::FILE])
    }

    /// Writes the files, and returns their folder. The cache keeps a copy of the run's record.
    pub fn publish(&self, destination: Destination, store: &Store) -> Result<PathBuf> {
        let folder = outside_the_cache(|| self.write_files(destination, store))?;
        let record = || RunRecord::with_secret_keys(self.run_json()?, self.plan, self.outcomes);
        store.store_run(self.plan.experiment(), &self.run_id, record)?;
        Ok(folder)
    }

    fn write_files(&self, destination: Destination, store: &Store) -> Result<PathBuf> {
        match destination {
            Destination::Folder(folder) => {
                replace_files(folder, self.files()?)?;
                Ok(folder.to_owned())
            }
            Destination::History(root) => {
                let history = root.join(self.plan.experiment());
                let is_complete = self.plan.is_whole() && self.outcomes.succeeded();
                let link = HistoryLink::new(history, is_complete, &self.run_id, store);
                if !link.is_up_to_date() {
                    link.point_at_new_folder(self.files()?)?;
                }
                Ok(link.path())
            }
        }
    }

    fn files(&self) -> Result<&Files> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        let files = self.make_files()?;
        Ok(self.files.get_or_init(|| files))
    }

    /// Makes every file. The run's record comes last, since it lists the digests of the others.
    fn make_files(&self) -> Result<Files> {
        let Self { plan, outcomes, results, tables, figures, remarks, .. } = self;
        let stamp = results.are_synthetic().then_some(SYNTHETIC_STAMP);
        let experiment = plan.experiment();
        let (csv_files, figure_files) = rayon::join(
            || csv_files::all(plan, results),
            || figures.par_iter().map(|figure| figure.files(stamp, experiment)).collect::<Vec<_>>(),
        );
        let mut files = csv_files?;
        for of_figure in figure_files {
            files.extend(of_figure?);
        }
        let default_title = plan.title().unwrap_or(experiment);
        for table in tables {
            files.extend(table.files(stamp, default_title, experiment)?);
        }
        if self.has_training_times {
            let nodes = training_times(&self.metrics_stages, plan, outcomes);
            let times = NamedResults { stage_names: results.stage_names.clone(), nodes };
            files.insert("times.csv".to_owned(), csv_files::metric_values(plan, &times)?);
        }

        let mut record = RunRecord::new(plan, outcomes);
        let metrics_nodes = self.metrics_stages.iter().flatten();
        let finished = metrics_nodes.filter(|&&id| outcomes[id].finished().is_some());
        let of_nodes =
            results.nodes.iter().filter(|node| !matches!(node.origin, Origin::KeptPoint));
        for (id, node) in finished.zip(of_nodes) {
            record.nodes[id.index()].results = match &node.origin {
                Origin::Pareto(frontier) => {
                    Metrics { metrics: frontier.flat_metrics(), ..Metrics::new(false) }.by_name()
                }
                _ => node.metrics.by_name(),
            };
        }
        let page =
            Page { plan, record: &record, results, tables, figures, stamp, remarks, files: &files };
        files.insert("report.html".to_owned(), page.render()?.into());
        record.files = digests(&files);
        files.insert(RunRecord::FILE.to_owned(), serde_json::to_vec_pretty(&record)?);
        Ok(files)
    }
}

/// Returns the contents of each `report` node. A report that did not run, because one of its inputs
/// failed, gets default contents from the inputs that finished. A plan with no report gets one of
/// all its metrics.
fn gather_reports<'a>(
    metrics_stages: &'a [Vec<NodeId>],
    plan: &'a Plan,
    outcomes: &Outcomes,
) -> Result<Vec<GatheredReport<'a>>> {
    let default_contents = |stages: &[Vec<NodeId>]| {
        let nodes = read_metrics(gathered_nodes(stages, plan), outcomes)?;
        anyhow::Ok(ReportContents::with_defaults(&nodes))
    };
    let mut reports = Vec::new();
    for id in plan.ids().filter(|&id| plan[id].output() == ReportContents::NAME) {
        let inputs = plan[id].inputs();
        let contents = match open_output(outcomes, id)? {
            Some(contents) => contents,
            None => default_contents(inputs)?,
        };
        reports.push(GatheredReport { name: plan.name(id), inputs, contents });
    }
    if reports.is_empty() {
        let contents = default_contents(metrics_stages)?;
        reports.push(GatheredReport { name: String::new(), inputs: metrics_stages, contents });
    }
    Ok(reports)
}

/// The file names, without their endings, that tables and figures have been given.
#[derive(Default)]
struct FileStems(HashSet<String>);

impl FileStems {
    /// Returns an unused stem made from `words`, with a number at its end if it needs one.
    fn reserve(&mut self, words: &str) -> String {
        let base = slug(words);
        let (mut stem, mut number) = (base.clone(), 1);
        while !self.0.insert(stem.clone()) {
            number += 1;
            stem = format!("{base}-{number}");
        }
        stem
    }
}
