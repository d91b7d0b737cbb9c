//! The files of a run. They hold what must never be cached, such as stages' names and timings, and
//! they are made after a failure too.

mod destination;
mod page;
mod record;
mod sheets;
mod times;

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::Metrics;
use pipe_engine::{Artifact, Digest, NodeId, Outcomes, Plan};

pub use destination::Destination;
use record::Record;

use crate::Table;
use crate::stage::{Labels, Measured, Summary};

const RECORD: &str = "run.json";

const SYNTHETIC: &str =
    "The data is synthetic: these figures say nothing of real traffic or queries.";
const INCOMPLETE: &str = "Some nodes failed, so these results are incomplete.";

/// All that a run has to show.
pub struct Publication {
    tables: Vec<Table>,
    remarks: Vec<String>,
    record: Record,
    run_json: String,
    /// The others, by name.
    files: IndexMap<String, Vec<u8>>,
}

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
                let Some(finished) = outcomes[id].finished() else { continue };
                let metrics = Metrics::open(&finished.path)?;
                measured.push(Measured { input, labels: labels(plan, id), metrics });
            }
        }
        Ok(Self { stages: names(stages, plan), measured })
    }
}

fn names<'a>(stages: &[Vec<NodeId>], plan: &'a Plan) -> Vec<&'a str> {
    stages.iter().map(|nodes| nodes.first().map_or("", |&id| plan[id].stage())).collect()
}

fn labels(plan: &Plan, id: NodeId) -> Labels {
    plan.labels(id).into_iter().map(|(axis, label)| (axis.into(), label.into())).collect()
}

impl Publication {
    /// Gathers the results of a run of the file `manifest`.
    pub fn new(manifest: &Path, plan: &Plan, outcomes: &Outcomes) -> Result<Self> {
        let making = |artifact| plan.ids().filter(move |&id| plan[id].kind().output == artifact);
        let by_stage = making(Metrics::NAME).chunk_by(|&id| plan[id].stage());
        let by_stage = by_stage.into_iter().map(|(_, nodes)| nodes.collect()).collect_vec();
        let results = Results::read(&by_stage, plan, outcomes)?;
        let mut files = sheets::all(plan, &results)?;

        let mut summaries = Vec::new();
        for id in making(Summary::NAME) {
            let summary = match outcomes[id].finished() {
                Some(finished) => Summary::open(&finished.path)?,
                None => Summary::of(&Results::read(plan[id].inputs(), plan, outcomes)?.measured),
            };
            summaries.push((summary, plan[id].inputs()));
        }
        if summaries.is_empty() {
            summaries.push((Summary::of(&results.measured), &by_stage));
        }
        if summaries.iter().any(|(summary, _)| summary.training_times) {
            let measured = times::training(&by_stage, plan, outcomes);
            let times = Results { stages: results.stages.clone(), measured };
            files.insert("times.csv".to_owned(), sheets::figures(plan, &times)?);
        }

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

        let mut record = Record::new(manifest, plan, outcomes);
        let page = page::render(&record, &tables, &remarks, &results)?;
        files.insert("report.html".to_owned(), page.into());
        record.files =
            files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect();
        let run_json = serde_json::to_string_pretty(&record)?;
        Ok(Self { tables, remarks, record, run_json, files })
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
    pub fn run_json(&self) -> &str {
        &self.run_json
    }

    /// Writes the files, and returns their folder.
    pub fn publish(&self, destination: Destination) -> Result<PathBuf> {
        destination.receive(self)
    }
}

/// Each stage's notes and then its warnings, once however many of its nodes gave them.
fn said(plan: &Plan, outcomes: &Outcomes) -> Vec<String> {
    let mut nodes = IndexMap::<_, Vec<_>>::new();
    for (id, finished) in plan.ids().filter_map(|id| Some((id, outcomes[id].finished()?))) {
        for (lead, texts) in [("Note", &finished.said.notes), ("Warning", &finished.said.warnings)]
        {
            texts
                .iter()
                .for_each(|text| nodes.entry((lead, plan[id].stage(), text)).or_default().push(id));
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
