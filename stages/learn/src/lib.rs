//! Classical learners, as linfa's `Fit` and `PredictInplace` over dense or sparse rows, and the
//! Bayes bound, which is estimated with them.
//!
//! Each learner is a struct of parameters that implements [`learner::Learner`]; `zero_r.rs` is the
//! shortest. `run.rs` does everything around a fit, for all of them.

mod adtree;
mod bayes;
mod bayes_bound;
mod calibration;
mod cluster;
mod dataset;
mod grid;
mod knn;
mod leakage;
mod learner;
mod logistic;
mod matrix;
mod nearest;
mod params;
mod preparation;
mod product;
mod provenance;
mod python;
mod ridge;
mod rows;
mod run;
mod scaling;
mod simattack;
mod softmax;
mod solver;
mod stage;
mod svm;
mod tensors;
#[cfg(test)]
mod test_data;
mod tree;
mod vocabulary;
mod zero_r;

use pipe_engine::Kind;

use stage::LearnerStage;

/// The stages of this crate.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::of::<LearnerStage<svm::Svm>>(),
        Kind::of::<LearnerStage<tree::DecisionTree>>(),
        Kind::of::<LearnerStage<tree::RandomForest>>(),
        Kind::of::<LearnerStage<logistic::Logistic>>(),
        Kind::of::<ridge::Ridge>(),
        Kind::of::<LearnerStage<adtree::AdTree>>(),
        Kind::of::<LearnerStage<bayes::NaiveBayes>>(),
        Kind::of::<LearnerStage<knn::Knn>>(),
        Kind::of::<LearnerStage<zero_r::ZeroR>>(),
        Kind::of::<LearnerStage<cluster::Cluster>>(),
        Kind::of::<LearnerStage<simattack::SimAttack>>(),
        Kind::of::<python::PythonLearner>(),
        Kind::of::<bayes_bound::BayesBound>(),
        Kind::of::<leakage::wefde::Wefde>(),
        Kind::of::<leakage::deep_se::DeepSe>(),
        Kind::of::<leakage::bits_bound::BitsBound>(),
    ]
}
