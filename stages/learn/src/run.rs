//! Runs a `learn.*` node: reads its features, fits or restores one model for each problem of its
//! split, and writes their predictions.
//!
//! A *node* is a stage with its parameters set. A *problem* is the training, validation and test
//! rows of one model, such as a fold. A model's *findings* are what it reports about itself.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use parking_lot::Mutex;
use pipe_data::{
    Features, Metrics, ModelOrigin, Problem, REAL, Shape, Solution, TrainingTask, UNCONVERGED,
};
use pipe_engine::Job;
use rayon::prelude::*;

use crate::calibration::{self, Calibration};
use crate::dataset::{Dataset, Targets};
use crate::learner::{
    FitContext, Learner, MakeRng, Model, OverlappingProblems, Progress, Subproblem,
};
use crate::matrix::Matrix;
use crate::params::{CommonParams, Repeats};
use crate::preparation::Preparation;
use crate::provenance::Provenance;
use crate::rows::{RowPredictions, Rows};
use crate::tensors::{Stored, Tensors};

/// The number of steps in the progress bar.
const PROGRESS_STEPS: usize = 100_000;

/// Does the `job` of a learner's stage, which is either to train models or to apply stored ones.
pub fn run<L: Learner>(
    learner: &L,
    common: &CommonParams,
    make_rng: MakeRng,
    job: &Job,
) -> Result<()> {
    let is_training = job.reused().is_none();
    let mut task = TrainingTask::new(&common.fitting, job)?;
    if common.first_class_wins_ties() {
        task.tie_breaker = None;
    }
    // Rows change parts before the features are opened, so that training gets their copies.
    for Problem { train, validation, test } in &mut task.split.problems {
        if L::UNSUPERVISED {
            train.clone_from(test);
            validation.clear();
        } else if is_training && !common.validate {
            train.append(validation);
        }
    }
    let features = task.features(&[("features", &common.features)])?.remove(0);
    let (matrix, matrix_ids) = read_used_rows(&features, &task.split.used())?;
    let first_of_day = first_rows_of_day(&features, common.repeats, is_training)?;
    let Features { shape, .. } = features;

    let steps_done = Mutex::new(0.0);
    let progress = |fraction: f64| {
        let mut steps_done = steps_done.lock();
        let whole_steps_before = *steps_done as usize;
        *steps_done += fraction * PROGRESS_STEPS as f64;
        // All-vs-all can finish millions of SVMs, which is far more than there are steps.
        if *steps_done as usize > whole_steps_before || whole_steps_before == 0 {
            job.progress(*steps_done as usize, PROGRESS_STEPS);
        }
    };
    let runner = Runner {
        learner,
        common,
        make_rng,
        task: &task,
        shape,
        matrix: Arc::new(matrix),
        matrix_ids,
        first_of_day,
        provenance: Provenance::of_each(&task.split.samples),
        progress: &progress,
        training_time: Stopwatch::default(),
        testing_time: Stopwatch::default(),
    };
    let findings = runner.solve_all()?;

    if is_training {
        job.stat("training_seconds", runner.training_time.seconds());
    }
    job.stat("testing_seconds", runner.testing_time.seconds());
    let unconverged = findings.metrics.iter().find(|metric| metric.name == UNCONVERGED);
    if let Some((stopped @ 1.., runs)) = unconverged.and_then(|metric| metric.counts) {
        job.warn(format!("{stopped} of the solver's {runs} runs stopped before they converged"));
    }
    Ok(())
}

/// Reads the features of the samples that are used into a matrix. Also returns each sample's row id
/// in that matrix, which means nothing for an unused sample.
fn read_used_rows(features: &Features, is_used: &[bool]) -> Result<(Matrix, Vec<u32>)> {
    let samples = is_used.iter().positions(|&is_used| is_used).collect_vec();
    let mut matrix_ids = vec![0; is_used.len()];
    for (id, &sample) in samples.iter().enumerate() {
        matrix_ids[sample] = id as u32;
    }
    Ok((Matrix::read(features, &samples)?, matrix_ids))
}

/// Each sample's [`Features::first_of_day`], if a model is to train on one repeat a day.
fn first_rows_of_day(
    features: &Features,
    repeats: Repeats,
    is_training: bool,
) -> Result<Option<Vec<u32>>> {
    if repeats == Repeats::All || !is_training || !matches!(features.shape, Shape::Words { .. }) {
        return Ok(None);
    }
    let rows = (0..features.samples.len()).map(|sample| features.first_of_day(sample));
    let first_rows = rows.collect::<Option<_>>().context(
        "an earlier release made `features`, and marked no repeats; `--force` that stage, or set \
         `repeats = \"all\"`",
    )?;
    Ok(Some(first_rows))
}

/// Adds up the time that some work takes, over all the threads that do it.
#[derive(Default)]
struct Stopwatch(Mutex<f64>);

impl Stopwatch {
    fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        *self.0.lock() += started.elapsed().as_secs_f64();
        result
    }

    fn seconds(&self) -> f64 {
        *self.0.lock()
    }
}

/// Everything that is fitted for one problem, in the order in which it is applied to a row.
struct Fitted<L: Learner> {
    preparation: Preparation,
    model: L::Model,
    /// Turns the model's scores into probabilities, if it was calibrated.
    calibration: Option<Calibration>,
}

impl<L: Learner> Fitted<L> {
    fn write(&self, file: &Path, shape: &Shape) -> Result<()> {
        let mut tensors = Tensors::default();
        self.preparation.store(&mut tensors, shape);
        self.model.save(&mut tensors)?;
        self.calibration.store(&mut tensors);
        tensors.write(file)
    }

    fn read(learner: &L, file: &Path, shape: &Shape) -> Result<Self> {
        let tensors = Tensors::read(file)?;
        Ok(Self {
            preparation: Preparation::restore(&tensors, shape)?,
            model: L::Model::load(learner, &tensors)?,
            calibration: Stored::restore(&tensors)?,
        })
    }
}

/// What all the problems of one node share. A "sample" here is a row number of the split.
struct Runner<'a, L> {
    learner: &'a L,
    common: &'a CommonParams,
    make_rng: MakeRng,
    task: &'a TrainingTask<'a>,
    shape: Shape,
    /// The features of the samples that any problem uses, before they are prepared.
    matrix: Arc<Matrix>,
    /// Each sample's row id in `matrix`.
    matrix_ids: Vec<u32>,
    /// See [`first_rows_of_day`].
    first_of_day: Option<Vec<u32>>,
    /// Each sample's provenance, if samples can be related.
    provenance: Option<Vec<Provenance>>,
    progress: Progress<'a>,
    training_time: Stopwatch,
    testing_time: Stopwatch,
}

impl<L: Learner> Runner<'_, L> {
    /// Writes the predictions for every problem, and returns the findings about all the models.
    fn solve_all(&self) -> Result<Metrics> {
        if let Some(solutions) = self.solve_together() {
            return self.task.write_predictions(solutions?.into_iter().map(Ok));
        }
        // Solvers for sparse rows mostly use one thread and make small models, so several problems
        // are solved at a time. A dense solver fills all the threads by itself.
        let at_once = if self.matrix.is_sparse() { 2 * rayon::current_num_threads() } else { 1 };
        let problems = (0..self.task.split.problems.len()).collect_vec();
        let solutions = problems.chunks(at_once).flat_map(|batch| {
            batch.par_iter().map(|&problem| self.solve(problem)).collect::<Vec<_>>()
        });
        self.task.write_predictions(solutions)
    }

    /// Fits or restores the model of the problem at this position in the split, and applies it.
    fn solve(&self, problem: usize) -> Result<Solution> {
        let mut findings = Metrics::new(false);
        let fitted = match self.task.origin(problem) {
            ModelOrigin::Stored(file) => Fitted::read(self.learner, &file, &self.shape)?,
            ModelOrigin::Fitted(file) => {
                let fitted = self.training_time.time(|| self.fit(problem, &mut findings))?;
                if let Some(file) = file {
                    fitted.write(&file, &self.shape)?;
                }
                fitted
            }
        };
        let samples = self.task.split.problems[problem].rows_to_predict();
        Ok((self.testing_time.time(|| self.predict(&fitted, &samples))?, findings))
    }

    fn rows(&self, samples: &[u32]) -> Rows {
        let ids = samples.iter().map(|&sample| self.matrix_ids[sample as usize]).collect();
        Rows { matrix: self.matrix.clone(), ids }
    }

    fn targets(&self, samples: &[u32]) -> Targets {
        let samples = samples.iter().map(|&sample| sample as usize);
        Targets {
            labels: samples.clone().map(|sample| self.task.labels[sample]).collect(),
            class_count: self.task.classes.len(),
            provenance: self.provenance.as_ref().map(|all| samples.map(|at| all[at]).collect()),
        }
    }

    /// What a model trains on of these `samples`. Repeats are dropped only here, and stay among the
    /// split's training rows, so that `predict` never takes them for unseen.
    fn dataset(&self, samples: &[u32]) -> Dataset {
        let mut samples = samples.to_vec();
        if let Some(first_of_day) = &self.first_of_day {
            // A real query and a decoy with its text are both kept, if the learner may know that.
            let class_of = |sample: usize| (!L::UNSUPERVISED).then(|| self.task.labels[sample]);
            let key = |&sample: &u32| (first_of_day[sample as usize], class_of(sample as usize));
            samples = samples.into_iter().unique_by(key).collect();
        }
        Dataset::new(self.rows(&samples), self.targets(&samples))
    }

    fn predict(&self, fitted: &Fitted<L>, samples: &[u32]) -> Result<RowPredictions> {
        let rows = fitted.preparation.apply(&self.rows(samples));
        let mut predictions = fitted.model.predict_rows(&rows)?;
        if let Some(calibration) = &fitted.calibration {
            predictions.par_iter_mut().for_each(|prediction| calibration.apply(prediction));
        }
        Ok(predictions)
    }

    /// Fits a problem's model, and calibrates it if the learner asks for that.
    fn fit(&self, problem: usize, findings: &mut Metrics) -> Result<Fitted<L>> {
        let problems = &self.task.split.problems;
        let Problem { train, validation, .. } = &problems[problem];
        let progress = |fraction| (self.progress)(fraction / problems.len() as f64);
        let mut fitted = self.fit_on(train, problem, findings, &progress, None)?;
        if !self.learner.calibrates() {
            return Ok(fitted);
        }
        fitted.calibration = Some(if validation.is_empty() {
            // The model has seen every training row, so a second model stands in for it.
            let parts = calibration::hold_out(&self.targets(train))?;
            let samples_at =
                |positions: &[usize]| positions.iter().map(|&p| train[p]).collect_vec();
            let unreported = &mut Metrics::new(false);
            let first = Some(&fitted.model);
            let second =
                self.fit_on(&samples_at(&parts.train), problem, unreported, &drop, first)?;
            self.calibrate(&second, &samples_at(&parts.held_out))?
        } else {
            self.calibrate(&fitted, validation)?
        });
        Ok(fitted)
    }

    /// Fits a calibration to a model's scores for samples that it did not train on.
    fn calibrate(&self, fitted: &Fitted<L>, unseen: &[u32]) -> Result<Calibration> {
        Ok(Calibration::fit(&self.predict(fitted, unseen)?, &self.targets(unseen).labels))
    }

    /// Fits a preparation and then a model to these `samples` of a problem. Given the problem's
    /// `first_model`, the new model takes that one's settings.
    fn fit_on(
        &self,
        samples: &[u32],
        problem: usize,
        findings: &mut Metrics,
        progress: Progress,
        first_model: Option<&L::Model>,
    ) -> Result<Fitted<L>> {
        let data = self.dataset(samples);
        ensure!(
            L::UNSUPERVISED || data.targets.present_classes().len() > 1,
            "the training rows are all of one class"
        );
        let preparation = Preparation::fit::<L>(self.common, &self.shape, &data)?;
        let data = Dataset::new(preparation.apply(&data.records), data.targets);

        let TrainingTask { split, classes, .. } = self.task;
        let subjects = split.subjects.iter().filter(|subject| subject.problem as usize == problem);
        let users = subjects
            .filter_map(|subject| Some((&*subject.user, classes.get_index_of(&subject.class)?)));
        let mut context = FitContext {
            common: self.common,
            problem,
            column_name: &|column| self.shape.name(preparation.feature_column(column)),
            users: users.collect(),
            unmonitored_class: classes.get_index_of(&None),
            real_class: self.task.class(REAL),
            findings,
            progress,
            make_rng: self.make_rng,
        };
        let model = match first_model {
            Some(first) => self.learner.refit(first, &data, &mut context)?,
            None => self.learner.fit(&data, &mut context)?,
        };
        Ok(Fitted { preparation, model, calibration: None })
    }

    /// Offers the learner all the problems at once, if they are [`OverlappingProblems`] and none
    /// needs a model, a calibration or a preparation to itself.
    fn solve_together(&self) -> Option<Result<Vec<Solution>>> {
        let discards_models = matches!(self.task.origin(0), ModelOrigin::Fitted(None));
        if !discards_models || self.learner.calibrates() || !Preparation::is_shareable(self.common)
        {
            return None;
        }
        let TrainingTask { split, labels, classes, is_compact, .. } = self.task;
        let mut samples_of_class = vec![Vec::new(); classes.len()];
        let mut classes_of_problem = Vec::new();
        for problem in &split.problems {
            let train = problem.train.iter().copied();
            let by_class = train.into_group_map_by(|&sample| labels[sample as usize]);
            classes_of_problem.push(by_class.keys().copied().sorted().collect_vec());
            for (class, samples) in by_class {
                if !samples_of_class[class].is_empty() && samples_of_class[class] != samples {
                    return None;
                }
                samples_of_class[class] = samples;
            }
        }

        // The whole matrix is prepared once, and every problem's rows are taken from the result.
        let data = self.dataset(&samples_of_class.concat());
        let preparation = Preparation::fit::<L>(self.common, &self.shape, &data).ok()?;
        let all_prepared = preparation.apply(&Rows::all(self.matrix.clone()));
        let prepared = |rows: &Rows| all_prepared.subset(rows.ids.iter().map(|&id| id as usize));
        let mut problems = Vec::new();
        for (problem, classes) in split.problems.iter().zip(classes_of_problem) {
            let rows_to_predict = prepared(&self.rows(&problem.rows_to_predict()));
            problems.push(Subproblem { classes, rows_to_predict });
        }
        let overlapping = OverlappingProblems {
            common: self.common,
            data: Dataset::new(prepared(&data.records), data.targets),
            problems,
            is_compact: *is_compact,
        };
        self.training_time.time(|| self.learner.solve_together(&overlapping, self.progress))
    }
}
