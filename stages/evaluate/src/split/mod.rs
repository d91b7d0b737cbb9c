//! Which samples train, validate and test. Splits read only ids and classes, so one serves every
//! defense and attack.

pub mod holdout;

use anyhow::{Result, ensure};
use pipe_data::{Problem, Random, Samples};
use pipe_engine::Stage;

/// `fraction` of `count`, rounded down. As floats, 0.29 of 100 falls just short of 29.
fn share(count: usize, fraction: f64) -> usize {
    (count as f64 * fraction + 1e-6) as usize
}

/// Shuffles the `pool` of all classes, and sets its end aside for validation, as Var-CNN does.
fn problem<S: Stage>(
    samples: &Samples,
    mut pool: Vec<usize>,
    mut test: Vec<usize>,
    validation: f64,
    random: &Random,
) -> Result<Problem> {
    random.shuffle::<S, _>(&mut pool, |&row| format!("pool {}", samples[row].id));
    test.sort_unstable();
    let (train, validation) = pool.split_at(share(pool.len(), 1.0 - validation));
    ensure!(!train.is_empty(), "no trace is left for training");
    let rows = |rows: &[usize]| rows.iter().map(|&row| row as u32).collect();
    Ok(Problem { train: rows(train), validation: rows(validation), test: rows(&test) })
}
