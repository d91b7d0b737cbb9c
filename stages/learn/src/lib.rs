//! Classical learners, as linfa's `Fit` and `PredictInplace` over dense or sparse rows.

mod arrays;
#[cfg(test)]
mod blobs;
mod grid;
mod learner;
mod logistic;
mod matrix;
mod rows;
mod scaling;
mod svm;
mod tree;

use pipe_engine::Kind;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<svm::Svm>(),
        Kind::of::<tree::DecisionTree>(),
        Kind::of::<tree::RandomForest>(),
        Kind::of::<logistic::Logistic>(),
    ]
}
