//! Attacks that tell real queries from decoys by a fixed rule.
//!
//! The learners cannot learn these rules. Their real training queries were sent before the
//! obfuscator started, and their decoys come from a separate run. So no training row shows how the
//! two mix in time, or that a real query can be one that nobody has sent before.

pub mod guess;
pub mod new_text;
pub mod silence;

use anyhow::{Result, ensure};
use itertools::chain;
use pipe_data::{
    DECOY, Metrics, Part, Prediction, PredictionInfo, PredictionRow, Predictions, Queries, REAL,
    Role, Split,
};
use pipe_engine::Job;

/// Writes the predictions of a rule, which says whether it takes a row of `queries` for real.
///
/// Where the sender is hidden, the classes are the users. A rule names no user, and so finds
/// nothing there.
fn write_predictions(
    job: &Job,
    queries: &Queries,
    split: &Split,
    is_picked: impl Fn(usize) -> bool,
) -> Result<()> {
    ensure!(queries.log.obfuscated_from.is_some(), "`queries` has no decoys");
    queries.samples.ensure_same(&split.samples, ["queries", "split"])?;

    let classes = split.classes();
    let hides_sender = queries.log.joined.is_some_and(|joined| joined.hides_sender);
    let [real, decoy] = [REAL, DECOY].map(|class| classes.get_index_of(&Some(class.into())));
    let predict = |row: u32| {
        let class = if is_picked(row as usize) { real } else { decoy };
        class.filter(|_| !hides_sender).map(Prediction::only).unwrap_or_default()
    };

    let rows = split.problems.iter().zip(0..).flat_map(|(problem, position)| {
        let validation = problem.validation.iter().map(|&row| (row, Role::Validation));
        let test = problem.test.iter().map(|&row| (row, Role::Test));
        chain(validation, test).map(move |(row, role)| (position, row, role))
    });
    let rows = rows.map(|(problem, row, role)| {
        let sample = &split.samples[row as usize];
        Ok(PredictionRow { sample, row, problem, role, prediction: predict(row) })
    });
    // The rates are then over the same users as those of the learners.
    let trained = split.classes_in(&[Part::Train], &classes);
    let info = PredictionInfo::new(split, classes, &trained);
    Predictions::write(job, &split.samples, info, rows)?;
    Metrics::new(split.samples.synthetic).write(job)
}
