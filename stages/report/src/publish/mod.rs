//! The files of a run. They hold what must never be cached, such as stages' names and timings, and
//! they are made after a failure too.

mod destination;
mod page;
mod record;
mod sheets;

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use pipe_data::Metrics;
use pipe_engine::{Artifact, Digest, NodeId, Outcomes, Plan};

pub use destination::Destination;
use record::Record;

use crate::Table;
use crate::stage::{Measured, Summary};

const RECORD: &str = "run.json";

const SYNTHETIC: &str = "The data is synthetic: these figures say nothing of real traffic.";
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
            for (&id, finished) in
                nodes.iter().filter_map(|id| Some((id, outcomes[*id].finished()?)))
            {
                let labels = plan.labels(id).into_iter().map(|(a, l)| (a.to_owned(), l.to_owned()));
                measured.push(Measured {
                    input,
                    labels: labels.collect(),
                    metrics: Metrics::open(&finished.path)?,
                });
            }
        }
        let stages = stages.iter().map(|nodes| nodes.first().map_or("", |&id| plan[id].stage()));
        Ok(Self { stages: stages.collect(), measured })
    }
}

impl Publication {
    /// Gathers the results of a run of the file `manifest`.
    pub fn new(manifest: &Path, plan: &Plan, outcomes: &Outcomes) -> Result<Self> {
        let making = |artifact| plan.ids().filter(move |&id| plan[id].kind().output == artifact);
        let by_stage = making(Metrics::NAME).chunk_by(|&id| plan[id].stage());
        let by_stage = by_stage.into_iter().map(|(_, nodes)| nodes.collect()).collect_vec();
        let results = Results::read(&by_stage, plan, outcomes)?;

        let mut summaries = Vec::new();
        for id in making(Summary::NAME) {
            let stages = plan[id]
                .inputs()
                .iter()
                .map(|nodes| nodes.first().map_or("", |&id| plan[id].stage()));
            let summary = match outcomes[id].finished() {
                Some(finished) => Summary::open(&finished.path)?,
                None => Summary::of(&Results::read(plan[id].inputs(), plan, outcomes)?.measured),
            };
            summaries.push((summary, stages.collect()));
        }
        if summaries.is_empty() {
            summaries.push((Summary::of(&results.measured), results.stages.clone()));
        }

        let mut remarks = IndexSet::new();
        remarks.extend((!outcomes.succeeded()).then(|| INCOMPLETE.to_owned()));
        remarks.extend(
            results
                .measured
                .iter()
                .any(|node| node.metrics.synthetic)
                .then(|| SYNTHETIC.to_owned()),
        );
        let mut tables = Vec::new();
        for (Summary { mut headline, notes }, stages) in summaries {
            headline.name_stages(&stages);
            tables.extend((!headline.rows.is_empty()).then_some(headline));
            remarks.extend(notes);
        }
        remarks.extend(warnings(plan, outcomes));
        let remarks = Vec::from_iter(remarks);

        let mut record = Record::new(manifest, plan, outcomes);
        let mut files = sheets::all(plan, &results)?;
        files.insert(
            "report.html".to_owned(),
            page::render(&record, &tables, &remarks, &results)?.into(),
        );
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

/// Each stage's warnings, once however many of its nodes gave them.
fn warnings(plan: &Plan, outcomes: &Outcomes) -> Vec<String> {
    let mut nodes = IndexMap::<_, Vec<_>>::new();
    for id in plan.ids() {
        for warning in outcomes[id].finished().iter().flat_map(|finished| &finished.warnings) {
            nodes.entry((plan[id].stage(), warning)).or_default().push(id);
        }
    }
    let sentence = |((stage, warning), ids): ((&str, &String), Vec<NodeId>)| match ids[..] {
        [id] => format!("Warning from {}: {warning}.", plan.name(id)),
        _ => format!("Warning from {} nodes of {stage}: {warning}.", ids.len()),
    };
    nodes.into_iter().map(sentence).collect()
}
