//! Which samples a model learns from, and which it is tested on.

use std::path::Path;

use anyhow::Result;
use arrow_array::types::UInt32Type;
use indexmap::IndexSet;
use pipe_engine::Artifact;
use serde::{Deserialize, Serialize};

use crate::samples::PlainHeader;
use crate::source_index::SourceIndex;
use crate::table_reader::TableReader;
use crate::table_writer::{Column, LONG_ROWS, SHORT_ROWS, TableWriter};
use crate::{Class, Cohort, Name, Part, Problem, Sample, Samples};

const SAMPLES_FILE: &str = "samples.arrow";
const PROBLEMS_FILE: &str = "problems.arrow";

/// A user whose exposure one problem measures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// The problem's position in its split.
    pub problem: u32,
    /// The user's pseudonym.
    pub user: Name,
    /// The class of the user's own queries.
    pub class: Class,
    /// Why the user is studied.
    pub cohort: Cohort,
}

#[derive(Serialize, Deserialize)]
struct ProblemsHeader {
    subjects: Vec<Subject>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parts: Option<usize>,
}

/// One or more independent problems over the same samples.
#[derive(Debug)]
pub struct Split {
    /// All the samples that were split, whether or not a problem uses them.
    pub samples: Samples,
    /// The problems, whose rows are positions in `samples`. A learner fits one model for each.
    pub problems: Vec<Problem>,
    /// The users whose exposure is measured. Empty unless the samples are queries.
    pub subjects: Vec<Subject>,
    /// Set if an obfuscator joined each query with its decoys by OR. The validation and test
    /// rows then come in runs of this many, which were sent as one query and of which exactly one
    /// is real.
    pub parts: Option<usize>,
}

impl Artifact for Split {
    const NAME: &str = "split";
    const HOLDS_OUT: bool = true;

    fn open(folder: &Path) -> Result<Self> {
        let (samples, PlainHeader { synthetic }) = TableReader::open(&folder.join(SAMPLES_FILE))?;
        let (table, ProblemsHeader { subjects, parts }) =
            TableReader::open(&folder.join(PROBLEMS_FILE))?;
        let mut problems = Vec::with_capacity(table.len());
        for position in 0..table.len() {
            let mut problem = Problem::default();
            for part in Part::ALL {
                *problem.rows_mut(part) = table.slice::<UInt32Type>(part.name(), position).to_vec();
            }
            problems.push(problem);
        }
        Ok(Self { samples: Samples::of(&samples, synthetic), problems, subjects, parts })
    }
}

impl Split {
    /// A split with no subjects.
    pub fn new(samples: Samples, problems: Vec<Problem>) -> Self {
        Self { samples, problems, subjects: Vec::new(), parts: None }
    }

    /// Writes the split into `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let samples: &[Sample] = &self.samples;
        let layout = self.samples.layout();
        let sample_columns = |rows: &[usize]| {
            let mut columns = Sample::columns(rows.iter().map(|&row| &samples[row]));
            let lineages = rows.iter().map(|&row| (&samples[row], self.samples.lineage(row)));
            columns.extend(layout.lineage_columns(lineages));
            columns
        };
        let header = PlainHeader { synthetic: layout.synthetic };
        TableWriter::create(&folder.join(SAMPLES_FILE), &header, SHORT_ROWS, &sample_columns)?
            .write_in_order((0..samples.len()).map(Ok))?;

        let header = ProblemsHeader { subjects: self.subjects.clone(), parts: self.parts };
        TableWriter::create(&folder.join(PROBLEMS_FILE), &header, LONG_ROWS, &problem_columns)?
            .write_in_order(self.problems.iter().map(Ok))
    }

    /// Turns this into a split of `rows`, which must have been made from the same loaded samples.
    /// `input_name` is the parameter that they came from, for messages.
    ///
    /// Each row goes to the side that its sources are on. Training gets all copies, and validation
    /// and test only copy 0. It is an error if a merged row has sources on two sides.
    pub fn apply_to(&mut self, rows: &Samples, input_name: &str) -> Result<()> {
        if rows.is_derived() || self.samples.is_derived() {
            let index = SourceIndex::new(&self.samples, rows, input_name)?;
            for problem in &mut self.problems {
                *problem = index.translate(problem)?;
            }
        } else {
            rows.ensure_same(&self.samples, [input_name, "split"])?;
            // The split's samples may already be in memory, and lack nothing but the subpages.
            if !rows.has_pages() {
                return Ok(());
            }
        }
        let synthetic = self.samples.synthetic;
        self.samples = rows.clone();
        self.samples.synthetic |= synthetic;
        Ok(())
    }

    /// For each row, whether any problem has it.
    pub fn used(&self) -> Vec<bool> {
        let mut is_used = vec![false; self.samples.len()];
        for Problem { train, validation, test } in &self.problems {
            for &row in train.iter().chain(validation).chain(test) {
                is_used[row as usize] = true;
            }
        }
        is_used
    }

    /// The classes of the rows that any problem has.
    pub fn classes(&self) -> IndexSet<Class> {
        let is_used = self.used();
        self.samples.classes(|row| is_used[row])
    }

    /// For each problem and each of `classes`, whether the class has a row in one of these `parts`.
    pub fn classes_in(&self, parts: &[Part], classes: &IndexSet<Class>) -> Vec<Vec<bool>> {
        let mut class_of_row = Vec::with_capacity(self.samples.len());
        for (class, rows) in self.samples.class_runs() {
            class_of_row.resize(rows.end, classes.get_index_of(class));
        }
        let mut by_problem = Vec::with_capacity(self.problems.len());
        for problem in &self.problems {
            let mut is_present = vec![false; classes.len()];
            for &row in parts.iter().flat_map(|&part| problem.rows(part)) {
                if self.samples.has_label_sets() {
                    let labels = self.samples.label_set(row as usize);
                    for class in labels.iter().filter_map(|label| classes.get_index_of(label)) {
                        is_present[class] = true;
                    }
                } else if let Some(class) = class_of_row[row as usize] {
                    is_present[class] = true;
                }
            }
            by_problem.push(is_present);
        }
        by_problem
    }
}

fn problem_columns(problems: &[&Problem]) -> Vec<Column> {
    let column = |part: Part| {
        Column::slices::<UInt32Type>(part.name(), problems.iter().map(|problem| problem.rows(part)))
    };
    Part::ALL.map(column).into()
}
