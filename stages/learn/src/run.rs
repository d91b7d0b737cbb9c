//! Runs a `learn.*` node: one model for each problem of its split.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use parking_lot::Mutex;
use pipe_data::UNCONVERGED;
use pipe_data::{Assignment, Features, Metrics, Origin, Problem, REAL, Shape, Solution};
use pipe_engine::{Job, machine};
use rayon::prelude::*;

use crate::arrays::{Arrays, Stored};
use crate::learner::{Learner, Lesson, Overlapping, Tick};
use crate::matrix::{Matrix, Row};
use crate::preparation::Preparation;
use crate::rows::{Classes, Labelled, Rows};

/// The steps of the progress bar.
const TICKS: usize = 100_000;

pub fn run<L: Learner>(learner: &L, job: &Job) -> Result<()> {
    let learning = learner.learning();
    let mut assignment = Assignment::new(&learning.fitting, job)?;
    let features = assignment.features("features", &learning.features)?;
    for Problem { train, validation, test } in &mut assignment.split.problems {
        if L::UNSUPERVISED {
            (*train, *validation) = (test.clone(), Vec::new());
        } else if !learning.validate && job.reused().is_none() {
            train.append(validation);
        }
    }
    let (matrix, ids) = read(&features, &assignment.split.used())?;
    let Features { shape, .. } = features;
    let (done, seconds) = (Mutex::new(0.0), Mutex::default());
    let tick = |share: f64| {
        let mut done = done.lock();
        *done += share * TICKS as f64;
        job.progress(*done as usize, TICKS);
    };
    let node = Node {
        learner,
        assignment: &assignment,
        shape,
        matrix: Arc::new(matrix),
        ids,
        tick: &tick,
        seconds,
    };

    let findings = if let Some(solutions) = node.solve_together() {
        assignment.answer(solutions?.into_iter().map(Ok))?
    } else {
        // Solvers for words mostly use one thread, and their models are small.
        let at_once = if node.matrix.is_sparse() { 2 * rayon::current_num_threads() } else { 1 };
        let positions = Vec::from_iter(0..assignment.split.problems.len());
        let wave = |wave: &[usize]| wave.par_iter().map(|&p| node.solve(p)).collect::<Vec<_>>();
        assignment.answer(positions.chunks(at_once).flat_map(wave))?
    };

    let [training, testing] = node.seconds.into_inner();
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

/// The rows that are in use, and each sample's id among them.
fn read(features: &Features, used: &[bool]) -> Result<(Matrix, Vec<u32>)> {
    let rows = Vec::from_iter(used.iter().positions(|&used| used));
    let row = |&row: &usize| Row { values: features.row(row), columns: features.columns(row) };
    let sparse = matches!(features.shape, Shape::Words { .. })
        || Matrix::is_better_sparse(features.shape.width(), rows.iter().map(row));
    // As read, and as prepared for a problem.
    let values = if sparse { 0 } else { 2 * rows.len() * features.shape.width() };
    let bytes = (values * size_of::<f32>()) as f64;
    machine().ensure_room(bytes, "give the split fewer rows, or the features fewer columns")?;
    let (mut matrix, mut ids) = (Matrix::new(features.shape.width(), sparse), vec![0; used.len()]);
    matrix.reserve(rows.len());
    for (id, (&sample, row)) in rows.iter().zip(rows.iter().map(row)).enumerate() {
        if !row.values.iter().fold(true, |all, value| all & value.is_finite()) {
            bail!("a feature of {} is not a number", features.samples[sample].id);
        }
        matrix.push_row(row);
        ids[sample] = id as u32;
    }
    Ok((matrix, ids))
}

struct Node<'a, L> {
    learner: &'a L,
    assignment: &'a Assignment<'a>,
    shape: Shape,
    matrix: Arc<Matrix>,
    ids: Vec<u32>,
    tick: Tick<'a>,
    /// Spent on training, and on testing.
    seconds: Mutex<[f64; 2]>,
}

impl<L: Learner> Node<'_, L> {
    fn rows(&self, samples: &[u32]) -> Rows {
        let ids = samples.iter().map(|&sample| self.ids[sample as usize]).collect();
        Rows { matrix: self.matrix.clone(), ids }
    }

    fn labelled(&self, samples: &[u32]) -> Labelled {
        let Assignment { labels, classes, .. } = self.assignment;
        let labels = samples.iter().map(|&sample| labels[sample as usize]).collect();
        Labelled::new(self.rows(samples), Classes { labels, count: classes.len() })
    }

    fn timed<T>(&self, phase: usize, work: impl FnOnce() -> T) -> T {
        let (started, result) = (Instant::now(), work());
        self.seconds.lock()[phase] += started.elapsed().as_secs_f64();
        result
    }

    fn solve(&self, position: usize) -> Result<Solution> {
        let (problem, mut findings) =
            (&self.assignment.split.problems[position], Metrics::new(false));
        let (preparation, model) = match self.assignment.origin(position) {
            Origin::Stored(file) => {
                let arrays = Arrays::read(&file)?;
                (Preparation::restore(&arrays, &self.shape)?, L::Model::restore(&arrays)?)
            }
            Origin::Fitted(file) => {
                let (preparation, model) = self.timed(0, || self.fit(position, &mut findings))?;
                if let Some(file) = file {
                    let mut arrays = Arrays::default();
                    preparation.store(&mut arrays, &self.shape);
                    model.store(&mut arrays);
                    arrays.write(&file)?;
                }
                (preparation, model)
            }
        };
        let answers =
            self.timed(1, || preparation.apply(&self.rows(&problem.asked())).answered_by(&model));
        Ok((answers, findings))
    }

    fn fit(&self, position: usize, findings: &mut Metrics) -> Result<(Preparation, L::Model)> {
        let problems = &self.assignment.split.problems;
        let data = self.labelled(&problems[position].train);
        ensure!(
            L::UNSUPERVISED || data.targets.present().len() > 1,
            "the training rows are all of one class"
        );
        let preparation = Preparation::fit(self.learner, &self.shape, &data)?;
        let Assignment { split, classes, .. } = self.assignment;
        let subjects = split.subjects.iter().filter(|own| own.problem as usize == position);
        let users =
            subjects.filter_map(|own| Some((&*own.user, classes.get_index_of(&own.class)?)));
        let mut lesson = Lesson {
            users: users.collect(),
            problem: position,
            name: &|column| self.shape.name(preparation.source(column)),
            real: self.assignment.class(REAL),
            unmonitored: classes.get_index_of(&None),
            findings,
            tick: &|share| (self.tick)(share / problems.len() as f64),
        };
        let data = Labelled::new(preparation.apply(&data.records), data.targets);
        let model = self.learner.fit(&data, &mut lesson)?;
        Ok((preparation, model))
    }

    /// Where each class has the same training rows in every problem that has it, as in `split.mix`.
    fn solve_together(&self) -> Option<Result<Vec<Solution>>> {
        let (Assignment { split, labels, classes, .. }, learning) =
            (self.assignment, self.learner.learning());
        let unkept = matches!(self.assignment.origin(0), Origin::Fitted(None));
        if !unkept || !Preparation::is_same_for_all(learning) {
            return None;
        }
        let (mut members, mut present) = (vec![Vec::new(); classes.len()], Vec::new());
        for problem in &split.problems {
            let own =
                problem.train.iter().copied().into_group_map_by(|&sample| labels[sample as usize]);
            present.push(own.keys().copied().sorted().collect_vec());
            for (class, rows) in own {
                if !members[class].is_empty() && members[class] != rows {
                    return None;
                }
                members[class] = rows;
            }
        }
        let data = self.labelled(&members.concat());
        let preparation = Preparation::fit(self.learner, &self.shape, &data).ok()?;
        let all = preparation.apply(&Rows {
            matrix: self.matrix.clone(),
            ids: (0..self.matrix.len() as u32).collect(),
        });
        let prepared = |rows: &Rows| all.subset(rows.ids.iter().map(|&id| id as usize));
        let asked = split.problems.iter().map(|problem| prepared(&self.rows(&problem.asked())));
        let data = Labelled::new(prepared(&data.records), data.targets);
        let overlapping = Overlapping { data, problems: present.into_iter().zip(asked).collect() };
        self.timed(0, || self.learner.solve_together(&overlapping, self.tick))
    }
}
