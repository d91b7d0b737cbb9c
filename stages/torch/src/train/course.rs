//! The course of a training: its batches, its learning rate, and when it ends.

use std::f64::consts::PI;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use pipe_data::Problem;
use pipe_neural::{Augmentation, Schedule, Training};

use super::Rule;

/// How a paper trains its network.
#[derive(Clone, Copy)]
pub struct Recipe {
    pub rule: Rule,
    pub pace: Pace,
    /// Of all parameters, and not only of the kernels.
    pub weight_decay: f64,
    pub augmentation: Option<Augmentation>,
}

impl Recipe {
    pub fn of(rule: Rule, pace: Pace) -> Self {
        Self { rule, pace, weight_decay: 0.0, augmentation: None }
    }
}

pub struct Course {
    pub recipe: Recipe,
    pub epochs: usize,
    /// The positions in an epoch's order that make each batch.
    pub batches: Vec<Range<usize>>,
    pub reshuffle: bool,
    pub l2: f64,
    pub label_smoothing: f64,
    rate: f64,
}

/// How the rate moves. Only a plateau tests other weights than the last.
#[derive(Clone, Copy)]
pub enum Pace {
    /// By this factor after each epoch.
    Falling(f64),
    Plateau(Plateau),
    OneCycle,
}

impl Pace {
    pub fn plateau(patience: pipe_neural::Plateau) -> Self {
        Self::Plateau(Plateau::new(patience))
    }
}

/// What an epoch's validation accuracy means for the training.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// Whether these are now the weights to test.
    pub keep: bool,
    pub stop: bool,
}

impl Course {
    pub fn new(training: &Training, recipe: Recipe, problem: &Problem) -> Result<Self> {
        let settled = training.epochs.zip(training.batch_size).zip(training.learning_rate);
        let ((epochs, batch_size), rate) = settled.context("the parameters are not settled")?;
        let rows = problem.train.len();
        ensure!(rows > 1, "batch norm needs at least 2 training rows");
        let one_cycle = training.schedule == Schedule::OneCycle;
        let pace = if one_cycle { Pace::OneCycle } else { recipe.pace };
        ensure!(
            !matches!(pace, Pace::Plateau(_)) || !problem.validation.is_empty(),
            "the paper's schedule needs validation rows, and the split has none"
        );
        Ok(Self {
            epochs,
            batches: batches(rows, batch_size, !one_cycle),
            reshuffle: training.reshuffle == Some(true),
            l2: training.l2,
            label_smoothing: if one_cycle { 0.1 } else { 0.0 },
            rate,
            recipe: Recipe { pace, ..recipe },
        })
    }

    /// The learning rate and the first moment's decay at a step, from 0.
    pub fn at(&self, step: usize) -> (f64, f64) {
        match self.recipe.pace {
            Pace::OneCycle => one_cycle(self.rate, step, self.epochs * self.batches.len()),
            Pace::Falling(by) => (self.rate * by.powi((step / self.batches.len()) as i32), 0.9),
            Pace::Plateau(_) => (self.rate, 0.9),
        }
    }

    pub fn judge(&mut self, accuracy: Option<f64>) -> Verdict {
        match (&mut self.recipe.pace, accuracy) {
            (Pace::Plateau(plateau), Some(accuracy)) => plateau.judge(accuracy, &mut self.rate),
            _ => Verdict { keep: true, stop: false },
        }
    }
}

fn batches(rows: usize, size: usize, use_remainder: bool) -> Vec<Range<usize>> {
    let mut ends: Vec<_> = (1..=rows / size).map(|batch| batch * size).collect();
    if use_remainder || ends.is_empty() {
        // A step on a few rows would jolt the weights just before they are tested, so those join
        // the batch before them.
        ends.retain(|&end| end + (size / 4).max(1) < rows);
        ends.push(rows);
    }
    let starts = [0].into_iter().chain(ends.clone());
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

/// PyTorch's `OneCycleLR` with `pct_start = 0.2`: cosines from a 25th of the peak up, and down to
/// a 250,000th, while the decay moves the other way.
fn one_cycle(peak: f64, step: usize, steps: usize) -> (f64, f64) {
    let (step, turn, last) = (step as f64, 0.2 * steps as f64 - 1.0, steps as f64 - 1.0);
    let (distance, low) = match step < turn {
        true => (1.0 - step / turn, peak / 25.0),
        false => ((step - turn) / (last - turn), peak / 25e4),
    };
    let height = (1.0 + (PI * distance).cos()) / 2.0;
    (low + (peak - low) * height, 0.95 - 0.1 * height)
}

/// Keras's two callbacks. Those of version 2.0.8 test their counters before raising them, which is
/// the extra epoch.
#[derive(Clone, Copy)]
pub struct Plateau {
    patience: usize,
    extra: usize,
    /// The best accuracy and the epochs since, for the learning rate and for stopping.
    rate: (f64, usize),
    stop: (f64, usize),
}

impl Plateau {
    fn new(pipe_neural::Plateau { patience, extra_epoch }: pipe_neural::Plateau) -> Self {
        let start = (f64::NEG_INFINITY, 0);
        Self { patience, extra: extra_epoch.into(), rate: start, stop: start }
    }

    fn judge(&mut self, accuracy: f64, rate: &mut f64) -> Verdict {
        let follow = |(best, since): (f64, usize), margin: f64| match accuracy > best + margin {
            true => (accuracy, 0),
            false => (best, since + 1),
        };
        (self.rate, self.stop) = (follow(self.rate, 1e-4), follow(self.stop, 0.0));
        if self.rate.1 == self.patience + self.extra {
            *rate = rate.min((*rate * 0.1f64.sqrt()).max(1e-5));
            self.rate.1 = self.extra;
        }
        Verdict { keep: self.stop.1 == 0, stop: self.stop.1 == 2 * self.patience + self.extra }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_falls_twice_on_a_plateau_and_training_then_stops() {
        for (extra_epoch, falls) in [(true, [6, 11]), (false, [5, 10])] {
            let mut plateau = Plateau::new(pipe_neural::Plateau { patience: 5, extra_epoch });
            let mut rate = 1e-3;
            assert_eq!(plateau.judge(0.5, &mut rate), Verdict { keep: true, stop: false });
            for epoch in 1..=falls[1] {
                let (before, stop) = (rate, epoch == falls[1]);
                assert_eq!(plateau.judge(0.5, &mut rate), Verdict { keep: false, stop });
                assert_eq!(rate < before, falls.contains(&epoch), "epoch {epoch}");
            }
            assert!((rate - 1e-4).abs() < 1e-12);
        }
    }

    #[test]
    fn no_batch_has_only_a_few_rows() {
        assert_eq!(batches(271, 128, true), [0..128, 128..271]);
        assert_eq!(batches(12, 5, true), [0..5, 5..10, 10..12]);
        assert_eq!(batches(11, 5, true), [0..5, 5..11]);
        assert_eq!(batches(10, 5, true), [0..5, 5..10]);
        assert_eq!(batches(12, 5, false), [0..5, 5..10]);
        assert_eq!(batches(3, 5, false), vec![0..3; 1]);
    }

    /// From `OneCycleLR(optimiser, 3e-3, 50, pct_start=0.2)` in PyTorch 2.11.
    #[test]
    fn one_cycle_is_pytorchs() {
        for (step, rate, decay) in [
            (0, 0.00012, 0.95),
            (4, 0.001309947, 0.9086824),
            (9, 0.003, 0.85),
            (25, 0.00196353, 0.8845492),
            (49, 1.2e-08, 0.95),
        ] {
            let (our_rate, our_decay) = one_cycle(3e-3, step, 50);
            assert!((our_rate / rate - 1.0).abs() < 1e-6 && (our_decay - decay).abs() < 1e-6);
        }
    }
}
