//! The training plan, which is the third of the three parts that the training loop is given.

use std::f64::consts::PI;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use pipe_neural::{Augmentation, PlateauParams, Schedule, TrainingParams};

use crate::optimizer::{OptimizerKind, StepSettings};

/// The decay of the optimiser's first moment, on every schedule but one-cycle.
const BETA1: f64 = 0.9;

/// On a plateau, the rate falls unless the score has risen by more than this.
const PLATEAU_MARGIN: f64 = 1e-4;

/// The rate below which a plateau never lowers it.
const LOWEST_PLATEAU_RATE: f64 = 1e-5;

/// How the learning rate changes during training.
#[derive(Clone, Copy)]
pub enum LrSchedule {
    Constant,
    Exponential {
        factor_per_epoch: f64,
    },
    /// PyTorch's `StepLR`.
    Steps {
        factor: f64,
        epochs_per_step: usize,
    },
    /// The rate rises linearly from 0 over a fifth of the steps, and falls to 0 along half a
    /// cosine.
    WarmUpAndCosine,
    /// Keras's `ReduceLROnPlateau` and `EarlyStopping`. The rate is divided by √10 when the
    /// validation score has stopped rising, and training ends when that goes on twice as long.
    OnPlateau(PlateauParams),
    /// PyTorch's `OneCycleLR`.
    OneCycle,
}

/// Which epoch's weights become the model. Among epochs that tie, it is the first.
#[derive(Clone, Copy, PartialEq)]
pub enum KeptEpoch {
    Last,
    /// The one with the best validation score.
    BestScore,
    /// The one with the lowest validation loss.
    LowestLoss,
}

/// The choices of a network's paper that the parameters of every network do not cover.
#[derive(Clone, Copy)]
pub struct PaperPlan {
    pub optimizer: OptimizerKind,
    pub schedule: LrSchedule,
    /// The multiple of each parameter that is added to its gradient. AdamW has a decay of its own.
    pub weight_decay: f64,
    pub label_smoothing: f64,
    pub kept_epoch: KeptEpoch,
    pub augmentation: Option<Augmentation>,
}

impl PaperPlan {
    /// A plan without weight decay, label smoothing or augmentation. It keeps the last epoch, or on
    /// a schedule that follows the validation score the best.
    pub fn new(optimizer: OptimizerKind, schedule: LrSchedule) -> Self {
        let is_on_plateau = matches!(schedule, LrSchedule::OnPlateau(_));
        let kept_epoch = if is_on_plateau { KeptEpoch::BestScore } else { KeptEpoch::Last };
        Self {
            optimizer,
            schedule,
            weight_decay: 0.0,
            label_smoothing: 0.0,
            kept_epoch,
            augmentation: None,
        }
    }
}

/// Everything about how one model is trained, apart from its network and its objective.
pub struct TrainingPlan {
    pub optimizer: OptimizerKind,
    schedule: LrSchedule,
    /// The initial learning rate, or the peak of one-cycle.
    learning_rate: f64,
    /// The largest number of epochs.
    pub epochs: usize,
    /// Each batch, as a range of positions in an epoch's list of rows.
    pub batches: Vec<Range<usize>>,
    pub reshuffle: bool,
    /// The L2 penalty on the kernels.
    pub l2: f64,
    /// The weight decay of all parameters.
    pub weight_decay: f64,
    pub label_smoothing: f64,
    /// The largest norm of a step's gradient, before weight decay.
    pub clip_norm: Option<f64>,
    /// How sequences are augmented, if they are.
    pub augmentation: Option<Augmentation>,
    pub kept_epoch: KeptEpoch,
}

impl TrainingPlan {
    /// The plan for a problem with `rows` training rows in an epoch.
    pub fn new(
        params: &TrainingParams,
        paper: PaperPlan,
        rows: usize,
        has_validation: bool,
    ) -> Result<Self> {
        let (Some(epochs), Some(batch_size), Some(learning_rate), Some(reshuffle)) =
            (params.epochs, params.batch_size, params.learning_rate, params.reshuffle)
        else {
            bail!("the defaults of the parameters were not filled in");
        };
        ensure!(rows > 1, "batch norm needs at least 2 training rows");
        let is_one_cycle = params.schedule == Schedule::OneCycle;
        let schedule = if is_one_cycle { LrSchedule::OneCycle } else { paper.schedule };
        let kept_epoch = if is_one_cycle { KeptEpoch::Last } else { paper.kept_epoch };
        ensure!(
            has_validation || kept_epoch == KeptEpoch::Last,
            "the paper's schedule needs validation rows, and the split has none"
        );
        ensure!(
            has_validation || !params.keep_best,
            "`keep_best` needs validation rows, and the split has none"
        );
        let remainder = if is_one_cycle { Remainder::Dropped } else { Remainder::Used };
        Ok(Self {
            optimizer: paper.optimizer,
            schedule,
            learning_rate,
            epochs,
            batches: batches(rows, batch_size, remainder),
            reshuffle,
            l2: params.l2,
            weight_decay: paper.weight_decay,
            label_smoothing: if is_one_cycle { 0.1 } else { paper.label_smoothing },
            augmentation: paper.augmentation.filter(|augmentation| augmentation.jumps > 0.0),
            clip_norm: params.clip_norm,
            kept_epoch: if params.keep_best { KeptEpoch::BestScore } else { kept_epoch },
        })
    }

    /// The number of steps if training does not stop early.
    pub fn steps(&self) -> usize {
        self.epochs * self.batches.len()
    }

    /// The number of rows that an epoch's batches hold.
    pub fn rows_per_epoch(&self) -> usize {
        self.batches[self.batches.len() - 1].end
    }
}

/// What becomes of the rows that are left over after the last full batch of an epoch.
#[derive(Clone, Copy, PartialEq)]
enum Remainder {
    Used,
    Dropped,
}

/// Cuts an epoch of `rows` rows into batches of `size`. There is always at least one.
fn batches(rows: usize, size: usize, remainder: Remainder) -> Vec<Range<usize>> {
    let mut batches: Vec<_> = (0..rows / size).map(|n| n * size..(n + 1) * size).collect();
    let left_over = rows % size;
    match batches.last_mut() {
        Some(_) if remainder == Remainder::Dropped => {}
        // A step on a few rows would jolt the weights just before they are tested, so those rows
        // join the batch before them.
        Some(last) if left_over <= (size / 4).max(1) => last.end = rows,
        _ => batches.push(rows - left_over..rows),
    }
    batches
}

/// What to do after an epoch.
#[derive(Debug, PartialEq)]
pub struct EpochVerdict {
    /// Whether this epoch's weights become the model, until a later epoch's do.
    pub keep_weights: bool,
    pub stop: bool,
}

/// Follows a plan through one training. Its state depends only on the validation scores so far, so
/// a training that resumes rebuilds it from those.
pub struct Scheduler<'a> {
    plan: &'a TrainingPlan,
    /// The plan's learning rate, after any reductions on plateaus.
    learning_rate: f64,
    /// Decides when the rate falls.
    for_rate: BestScore,
    /// Decides which weights are kept, and when training stops.
    for_weights: BestScore,
}

impl<'a> Scheduler<'a> {
    pub fn new(plan: &'a TrainingPlan) -> Self {
        Self {
            plan,
            learning_rate: plan.learning_rate,
            for_rate: BestScore::new(PLATEAU_MARGIN),
            for_weights: BestScore::new(0.0),
        }
    }

    /// The optimiser's settings for a step of the present epoch. Steps count from 0 over the whole
    /// training.
    pub fn settings(&self, step: usize) -> StepSettings {
        let learning_rate = match self.plan.schedule {
            LrSchedule::Constant | LrSchedule::OnPlateau(_) => self.learning_rate,
            LrSchedule::Exponential { factor_per_epoch } => {
                let epoch = step / self.plan.batches.len();
                self.learning_rate * factor_per_epoch.powi(epoch as i32)
            }
            LrSchedule::Steps { factor, epochs_per_step } => {
                let epoch = step / self.plan.batches.len();
                self.learning_rate * factor.powi((epoch / epochs_per_step) as i32)
            }
            LrSchedule::WarmUpAndCosine => {
                self.learning_rate * warm_up_and_cosine(step as f64 / self.plan.steps() as f64)
            }
            LrSchedule::OneCycle => return one_cycle(self.learning_rate, step, self.plan.steps()),
        };
        StepSettings { learning_rate, beta1: BETA1 }
    }

    /// Takes note of an epoch's validation score, if there are validation rows. For a plan that
    /// keeps the lowest loss, the score is the negative of that loss.
    pub fn end_epoch(&mut self, score: Option<f64>) -> EpochVerdict {
        let Some(score) = score else { return EpochVerdict { keep_weights: true, stop: false } };
        self.for_rate.update(score);
        self.for_weights.update(score);
        let keep_weights =
            self.plan.kept_epoch == KeptEpoch::Last || self.for_weights.epochs_since == 0;
        let LrSchedule::OnPlateau(PlateauParams { patience, extra_epoch }) = self.plan.schedule
        else {
            return EpochVerdict { keep_weights, stop: false };
        };
        // The callbacks of Keras 2.0.8, which Var-CNN used, test their counters before they raise
        // them. That makes the first wait one epoch longer than the patience.
        let extra = usize::from(extra_epoch);
        if self.for_rate.epochs_since == patience + extra {
            let reduced = (self.learning_rate * 0.1f64.sqrt()).max(LOWEST_PLATEAU_RATE);
            self.learning_rate = self.learning_rate.min(reduced);
            self.for_rate.epochs_since = extra;
        }
        EpochVerdict { keep_weights, stop: self.for_weights.epochs_since == 2 * patience + extra }
    }
}

/// The best validation score so far, and the number of epochs since.
struct BestScore {
    best: f64,
    epochs_since: usize,
    /// By how much a score must exceed the best one to count as better.
    margin: f64,
}

impl BestScore {
    fn new(margin: f64) -> Self {
        Self { best: f64::NEG_INFINITY, epochs_since: 0, margin }
    }

    fn update(&mut self, score: f64) {
        if score > self.best + self.margin {
            self.best = score;
            self.epochs_since = 0;
        } else {
            self.epochs_since += 1;
        }
    }
}

/// The share of the peak rate once the share `progress` of all steps has been taken.
fn warm_up_and_cosine(progress: f64) -> f64 {
    const WARM_UP: f64 = 0.2;
    if progress < WARM_UP {
        return progress / WARM_UP;
    }
    (1.0 + (PI * (progress - WARM_UP) / (1.0 - WARM_UP)).cos()) / 2.0
}

/// PyTorch's `OneCycleLR` with `pct_start = 0.2`. The rate follows half a cosine from a 25th of the
/// peak up to it, and another down to a 250,000th. β₁ moves the other way, between 0.95 and 0.85.
fn one_cycle(peak: f64, step: usize, steps: usize) -> StepSettings {
    let (step, peak_step, last_step) = (step as f64, 0.2 * steps as f64 - 1.0, steps as f64 - 1.0);
    let (distance_from_peak, lowest) = match step < peak_step {
        true => (1.0 - step / peak_step, peak / 25.0),
        false => ((step - peak_step) / (last_step - peak_step), peak / 25e4),
    };
    let height = (1.0 + (PI * distance_from_peak).cos()) / 2.0;
    StepSettings { learning_rate: lowest + (peak - lowest) * height, beta1: 0.95 - 0.1 * height }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A plan on the paper's `schedule`, at a rate of 0.001 and with these further parameters.
    fn plan(schedule: LrSchedule, mut params: Value) -> TrainingPlan {
        let required = json!({
            "split": "", "epochs": 99, "batch_size": 2, "learning_rate": 1e-3, "reshuffle": true,
        });
        params.as_object_mut().unwrap().extend(required.as_object().unwrap().clone());
        let paper = PaperPlan::new(OptimizerKind::Adam, schedule);
        TrainingPlan::new(&serde_json::from_value(params).unwrap(), paper, 10, true).unwrap()
    }

    #[test]
    fn the_rate_falls_twice_on_a_plateau_and_training_then_stops() {
        for (extra_epoch, first_fall, last_epoch) in [(true, 6, 11), (false, 5, 10)] {
            let schedule = LrSchedule::OnPlateau(PlateauParams { patience: 5, extra_epoch });
            let plan = plan(schedule, json!({}));
            let mut scheduler = Scheduler::new(&plan);
            let first = scheduler.end_epoch(Some(0.5));
            assert_eq!(first, EpochVerdict { keep_weights: true, stop: false });
            for epoch in 1..=last_epoch {
                let (rate_before, stop) =
                    (scheduler.settings(0).learning_rate, epoch == last_epoch);
                let verdict = scheduler.end_epoch(Some(0.5));
                assert_eq!(verdict, EpochVerdict { keep_weights: false, stop });
                let has_fallen = scheduler.settings(0).learning_rate < rate_before;
                assert_eq!(has_fallen, epoch == first_fall || stop, "epoch {epoch}");
            }
            assert!((scheduler.settings(0).learning_rate - 1e-4).abs() < 1e-12);
        }
    }

    #[test]
    fn the_last_epoch_is_kept_unless_the_best_is_asked_for() {
        for (keep_best, expected) in [(false, [true; 4]), (true, [true, true, false, false])] {
            let plan = plan(LrSchedule::Constant, json!({ "keep_best": keep_best }));
            let mut scheduler = Scheduler::new(&plan);
            let verdicts = [0.5, 0.7, 0.6, 0.7].map(|score| scheduler.end_epoch(Some(score)));
            assert!(verdicts.iter().all(|verdict| !verdict.stop));
            assert_eq!(verdicts.map(|verdict| verdict.keep_weights), expected);
        }
    }

    /// The plan has 99 epochs of 5 steps.
    #[test]
    fn the_rate_falls_in_steps_or_warms_up_and_follows_a_cosine() {
        let in_steps = LrSchedule::Steps { factor: 0.5, epochs_per_step: 30 };
        for (schedule, shares) in [
            (in_steps, [(0, 1.0), (149, 1.0), (150, 0.5), (300, 0.25), (494, 0.125)]),
            (
                LrSchedule::WarmUpAndCosine,
                [(0, 0.0), (33, 1.0 / 3.0), (99, 1.0), (231, 0.75), (297, 0.5)],
            ),
        ] {
            let plan = plan(schedule, json!({}));
            for (step, share) in shares {
                let rate = Scheduler::new(&plan).settings(step).learning_rate;
                assert!((rate - 1e-3 * share).abs() < 1e-12, "step {step}");
            }
        }
    }

    #[test]
    fn no_batch_has_only_a_few_rows() {
        assert_eq!(batches(271, 128, Remainder::Used), [0..128, 128..271]);
        assert_eq!(batches(12, 5, Remainder::Used), [0..5, 5..10, 10..12]);
        assert_eq!(batches(11, 5, Remainder::Used), [0..5, 5..11]);
        assert_eq!(batches(10, 5, Remainder::Used), [0..5, 5..10]);
        assert_eq!(batches(12, 5, Remainder::Dropped), [0..5, 5..10]);
        assert_eq!(batches(3, 5, Remainder::Dropped), vec![0..3; 1]);
    }

    /// The values are from `OneCycleLR(optimiser, 3e-3, 50, pct_start=0.2)` in PyTorch 2.11.
    #[test]
    fn one_cycle_is_pytorchs() {
        for (step, learning_rate, beta1) in [
            (0, 0.00012, 0.95),
            (4, 0.001309947, 0.9086824),
            (9, 0.003, 0.85),
            (25, 0.00196353, 0.8845492),
            (49, 1.2e-08, 0.95),
        ] {
            let ours = one_cycle(3e-3, step, 50);
            assert!((ours.learning_rate / learning_rate - 1.0).abs() < 1e-6);
            assert!((ours.beta1 - beta1).abs() < 1e-6);
        }
    }
}
