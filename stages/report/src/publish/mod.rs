//! The files of a run. They hold what must never be cached, such as stages' names and timings, and
//! they are made after a failure too.

mod destination;
mod page;
mod sheets;
mod times;

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::Metrics;
use pipe_engine::{Artifact, Digest, NodeId, Outcomes, Plan, RunRecord, Store};

pub use destination::Destination;

use crate::Table;
use crate::stage::{Labels, Measured, Summary};

const SYNTHETIC: &str =
    "The data is synthetic: these figures say nothing of real traffic or queries.";
const INCOMPLETE: &str = "Some nodes failed, so these results are incomplete.";

const OLD_CODE: &str =
    "made by other code than this program's, and accepted with --accept-old-code";

/// The types of output that publishing reads.
pub const READ: &[&str] = &[Metrics::NAME, Summary::NAME];

/// All that a run has to show.
pub struct Publication<'a> {
    plan: &'a Plan,
    outcomes: &'a Outcomes,
    id: String,
    /// The nodes that measure something, stage by stage.
    by_stage: Vec<Vec<NodeId>>,
    results: Results<'a>,
    tables: Vec<Table>,
    remarks: Vec<String>,
    training_times: bool,
    /// By name, with the run's record last. A run that changes nothing never makes them.
    files: OnceCell<Files>,
}

type Files = IndexMap<String, Vec<u8>>;

/// The results of some nodes, with their stages' names by position.
struct Results<'a> {
    stages: Vec<&'a str>,
    measured: Vec<Measured>,
}

impl<'a> Results<'a> {
    /// Those of each stage's nodes that have any.
    fn read(stages: &[Vec<NodeId>], plan: &'a Plan, outcomes: &Outcomes) -> Result<Self> {
        let mut measured = Vec::new();
        for (input, nodes) in stages.iter().enumerate() {
            for &id in nodes {
                let Some(metrics) = open(outcomes, id)? else { continue };
                measured.push(Measured { input, labels: labels(plan, id), metrics });
            }
        }
        Ok(Self { stages: names(stages, plan), measured })
    }
}

fn open<T: Artifact>(outcomes: &Outcomes, id: NodeId) -> Result<Option<T>> {
    outcomes[id].finished().and_then(|finished| finished.path.as_deref()).map(T::open).transpose()
}

fn names<'a>(stages: &[Vec<NodeId>], plan: &'a Plan) -> Vec<&'a str> {
    stages.iter().map(|nodes| nodes.first().map_or("", |&id| plan[id].stage())).collect()
}

fn labels(plan: &Plan, id: NodeId) -> Labels {
    plan.labels(id).into_iter().map(|(axis, label)| (axis.into(), label.into())).collect()
}

impl<'a> Publication<'a> {
    /// Gathers the results of a run.
    pub fn new(plan: &'a Plan, outcomes: &'a Outcomes) -> Result<Self> {
        let making = |artifact| plan.ids().filter(move |&id| plan[id].output() == artifact);
        let by_stage = making(Metrics::NAME).chunk_by(|&id| plan[id].stage());
        let by_stage = by_stage.into_iter().map(|(_, nodes)| nodes.collect()).collect_vec();
        let results = Results::read(&by_stage, plan, outcomes)?;

        let mut summaries = Vec::new();
        for id in making(Summary::NAME) {
            let summary = match open(outcomes, id)? {
                Some(summary) => summary,
                None => Summary::of(&Results::read(plan[id].inputs(), plan, outcomes)?.measured),
            };
            summaries.push((summary, plan[id].inputs()));
        }
        if summaries.is_empty() {
            summaries.push((Summary::of(&results.measured), &by_stage));
        }
        let training_times = summaries.iter().any(|(summary, _)| summary.training_times);

        let synthetic = results.measured.iter().any(|node| node.metrics.synthetic);
        let mut remarks = IndexSet::new();
        remarks.extend((!outcomes.succeeded()).then(|| INCOMPLETE.to_owned()));
        remarks.extend(synthetic.then(|| SYNTHETIC.to_owned()));
        let mut tables = Vec::new();
        for (Summary { headline, details, notes, training_times }, stages) in summaries {
            let times =
                training_times.then(|| Table::headline(&times::training(stages, plan, outcomes)));
            for mut table in [headline].into_iter().chain(times).filter(|t| !t.rows.is_empty()) {
                table.name_stages(&names(stages, plan));
                tables.push(table);
            }
            tables.extend(details);
            remarks.extend(notes);
        }
        remarks.extend(said(plan, outcomes));
        let remarks = Vec::from_iter(remarks);

        let (id, files) = (RunRecord::id_of(plan, outcomes), OnceCell::new());
        Ok(Self { plan, outcomes, id, by_stage, results, tables, remarks, training_times, files })
    }

    fn files(&self) -> Result<&Files> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        let Self { plan, outcomes, results, .. } = self;
        let mut files = sheets::all(plan, results)?;
        if self.training_times {
            let measured = times::training(&self.by_stage, plan, outcomes);
            let times = Results { stages: results.stages.clone(), measured };
            files.insert("times.csv".to_owned(), sheets::figures(plan, &times)?);
        }
        let mut record = RunRecord::new(plan, outcomes);
        let ids = self.by_stage.iter().flatten().filter(|&&id| outcomes[id].finished().is_some());
        for (id, node) in ids.zip(&results.measured) {
            record.nodes[id.index()].results = node.metrics.by_name();
        }
        let page = page::render(&record, &self.tables, &self.remarks, results)?;
        files.insert("report.html".to_owned(), page.into());
        record.files = digests(&files);
        files.insert(RunRecord::FILE.to_owned(), serde_json::to_vec_pretty(&record)?);
        Ok(self.files.get_or_init(|| files))
    }

    /// The first table of each report.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// What a reader of those tables must know.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// The run's record.
    pub fn run_json(&self) -> Result<&[u8]> {
        Ok(&self.files()?[RunRecord::FILE])
    }

    /// Writes the files, and returns their folder. The cache keeps a copy of the record.
    pub fn publish(&self, destination: Destination, store: &Store) -> Result<PathBuf> {
        let folder = destination.receive(self)?;
        store.keep_run(self.plan.experiment(), &self.id, || self.run_json())?;
        Ok(folder)
    }
}

fn digests(files: &Files) -> IndexMap<String, Digest> {
    files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect()
}

/// Each stage's notes and then its warnings, once however many of its nodes gave them.
fn said(plan: &Plan, outcomes: &Outcomes) -> Vec<String> {
    let mut nodes = IndexMap::<_, Vec<_>>::new();
    for (id, finished) in plan.ids().filter_map(|id| Some((id, outcomes[id].finished()?))) {
        let notes = finished.said.notes.iter().map(|text| ("Note", text.as_str()));
        let warnings = finished.said.warnings.iter().map(String::as_str);
        let warnings = warnings.chain(finished.old_code.then_some(OLD_CODE));
        for (lead, text) in notes.chain(warnings.map(|text| ("Warning", text))) {
            nodes.entry((lead, plan[id].stage(), text)).or_default().push(id);
        }
    }
    let sentences =
        nodes.sorted_by(|a, _, b, _| a.0.cmp(b.0)).map(
            |((lead, stage, text), ids)| match ids[..] {
                [id] => format!("{lead} from {}: {text}.", plan.name(id)),
                _ => format!("{lead} from {} nodes of {stage}: {text}.", ids.len()),
            },
        );
    sentences.collect()
}
