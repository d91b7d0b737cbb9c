//! What every `learn.*` stage does around its model.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use linfa::traits::PredictInplace;
use pipe_data::{Assignment, Features, Fitting, Metric, Metrics, Origin, Problem, Shape};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::arrays::{Arrays, Stored};
use crate::matrix::{Matrix, Row};
use crate::rows::{Answers, Classes, Labelled, Rows};
use crate::scaling::{Scale, Scaling};

/// The steps of the progress bar for each problem.
const TICKS: usize = 1000;

/// The parameters that all learners have.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Learning {
    /// What it sees of each sample.
    features: Input<Features>,
    #[serde(flatten)]
    fitting: Fitting,
    /// Whether to answer the validation rows, for `target_fpr` or `fit_weights`. Otherwise it trains
    /// on them too.
    #[serde(default)]
    validate: bool,
    /// How the columns are scaled, by the training rows.
    #[serde_inline_default(Scale::None)]
    scale: Scale,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Solver {
    /// Parallel, and sparse where the rows are.
    #[default]
    Default,
    /// linfa's own, which is dense. It refuses what would not fit in memory.
    Linfa,
}

pub trait Learner: Stage + Sync {
    type Model: PredictInplace<Rows, Answers> + Stored;

    fn learning(&self) -> &Learning;

    fn fit(&self, data: &Labelled, lesson: &mut Lesson) -> Result<Self::Model>;
}

/// What surrounds the fitting of one model.
pub struct Lesson<'a> {
    /// The problem's position in its split, which seeds its draws.
    pub problem: usize,
    pub shape: &'a Shape,
    /// The class of unmonitored pages, if there is one.
    pub unmonitored: Option<usize>,
    pub findings: &'a mut Metrics,
    /// Is told the fraction of the work that is done.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

impl Lesson<'_> {
    /// Notes how many of a solver's runs stopped at their limit.
    pub fn unconverged(&mut self, stopped: usize, runs: usize) {
        let rate = Metric::rate(UNCONVERGED, "Not converged", stopped as u64, runs as u64);
        self.findings.metrics.push(Metric { headline: stopped > 0, ..rate });
    }
}

const UNCONVERGED: &str = "unconverged";

pub fn run<L: Learner>(learner: &L, job: &Job) -> Result<()> {
    let learning = learner.learning();
    let mut assignment = Assignment::new(&learning.fitting, job)?;
    let features = assignment.features("features", &learning.features)?;
    if !learning.validate {
        for Problem { train, validation, .. } in &mut assignment.split.problems {
            train.append(validation);
        }
    }
    // Rows that no problem uses are left out, so a row's id counts those in use.
    let used = assignment.split.used();
    let ids =
        used.iter().scan(0, |next, &used| Some(std::mem::replace(next, *next + u32::from(used))));
    let ids = Vec::from_iter(ids);
    let matrix = Arc::new(read(&features, &used)?);
    let rows = |matrix: &Arc<Matrix>, rows: &[u32]| Rows {
        matrix: matrix.clone(),
        ids: rows.iter().map(|&row| ids[row as usize]).collect(),
    };
    let scaled = |scaling: &Option<Scaling>| {
        scaling.as_ref().map_or(matrix.clone(), |scaling| Arc::new(scaling.apply(&matrix)))
    };

    let (mut training, mut testing) = (0.0, 0.0);
    let findings = assignment.answer(|position, problem, origin, findings| {
        let started = Instant::now();
        let (matrix, model) = match origin {
            Origin::Stored(file) => {
                let arrays = Arrays::read(&file)?;
                (scaled(&Stored::restore(&arrays)?), L::Model::restore(&arrays)?)
            }
            Origin::Fitted(file) => {
                let scaling = Scaling::fit(learning.scale, &rows(&matrix, &problem.train));
                let matrix = scaled(&scaling);
                let labels = problem.train.iter().map(|&row| assignment.labels[row as usize]);
                let classes = Classes { labels: labels.collect(), count: assignment.classes.len() };
                ensure!(classes.present().len() > 1, "the training rows are all of one class");
                let total = assignment.split.problems.len() * TICKS;
                let mut lesson = Lesson {
                    problem: position,
                    shape: &features.shape,
                    unmonitored: assignment.classes.get_index_of(&None),
                    findings,
                    progress: &|done| {
                        job.progress(((position as f64 + done) * TICKS as f64) as usize, total)
                    },
                };
                let model = learner
                    .fit(&Labelled::new(rows(&matrix, &problem.train), classes), &mut lesson)?;
                training += started.elapsed().as_secs_f64();
                if let Some(file) = file {
                    let mut arrays = Arrays::default();
                    scaling.store(&mut arrays);
                    model.store(&mut arrays);
                    arrays.write(&file)?;
                }
                (matrix, model)
            }
        };
        let started = Instant::now();
        let answers = rows(&matrix, &problem.asked()).answered_by(&model);
        testing += started.elapsed().as_secs_f64();
        Ok(answers)
    })?;

    if job.reused().is_none() {
        job.stat("training_seconds", training);
    }
    job.stat("testing_seconds", testing);
    let unconverged = findings.metrics.iter().find(|metric| metric.name == UNCONVERGED);
    if let Some((stopped @ 1.., runs)) = unconverged.and_then(|metric| metric.counts) {
        job.warn(format!("{stopped} of the solver's {runs} runs stopped before they converged"));
    }
    Ok(())
}

fn read(features: &Features, used: &[bool]) -> Result<Matrix> {
    let rows = Vec::from_iter((0..used.len()).filter(|&row| used[row]));
    if let Some(&row) = rows.iter().find(|&&row| !features.row(row).iter().all(|v| v.is_finite())) {
        bail!("a feature of {} is not a number", features.samples[row].id);
    }
    let rows = rows.iter().map(|&row| Row { values: features.row(row), columns: None });
    Ok(Matrix::of(features.shape.width(), rows))
}

/// Fails unless each thread of linfa's solver can have this many 64-bit numbers.
pub fn ensure_linfa_fits(numbers_each: f64, threads: usize) -> Result<()> {
    let needed = 8.0 * numbers_each * threads.min(rayon::current_num_threads()) as f64 / 1e9;
    let had = pipe_engine::memory() as f64 / 1e9;
    ensure!(
        needed <= had,
        "`solver = \"linfa\"` needs {needed:.0} GB here, more than this machine has; the default \
         solver does not"
    );
    Ok(())
}
