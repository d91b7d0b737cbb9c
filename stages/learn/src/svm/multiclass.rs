//! Fits a model of many classes as binary SVMs, one-vs-all or all-vs-all.

use itertools::Itertools;
use linfa::Error;
use linfa::traits::Fit;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::binary::{BinaryParams, BinarySvm};
use super::model::{DecisionRule, SvmModel};
use super::set::SvmSet;
use super::solve::{TrainingRows, solve};
use crate::dataset::{Dataset, Targets};
use crate::learner::Progress;
use crate::rows::Rows;

/// The settings for fitting an [`SvmModel`].
pub struct MulticlassParams<'a> {
    binary: BinaryParams,
    /// Decides between one-vs-all and all-vs-all too.
    rule: DecisionRule,
    progress: Progress<'a>,
    /// For one-vs-all, the solutions of a similar problem to start from, by their positive class.
    warm_starts: Option<&'a FxHashMap<usize, BinarySvm>>,
}

impl<'a> MulticlassParams<'a> {
    pub fn new(binary: BinaryParams, rule: DecisionRule, progress: Progress<'a>) -> Self {
        Self { binary, rule, progress, warm_starts: None }
    }

    /// Starts each class's one-vs-all SVM from the one of that class in `svms`, if there is one.
    /// Those must have been fitted on rows of the same matrix.
    pub fn starting_from(self, svms: &'a FxHashMap<usize, BinarySvm>) -> Self {
        Self { warm_starts: Some(svms), ..self }
    }

    /// Fits an SVM for each class that has rows, against all other rows. The SVMs' support ids
    /// refer to the matrix of `data`.
    pub fn fit_one_vs_all(&self, data: &Dataset) -> Result<Vec<BinarySvm>, Error> {
        let classes = data.targets.present_classes();
        if classes.len() < 2 {
            // A fold of a grid search can be left with one class, which then gets every row.
            return Ok(vec![BinarySvm { bias: 1.0, converged: true, ..BinarySvm::default() }]);
        }
        let rows = TrainingRows::new(data.records.clone());
        let fit_class = |&class: &usize| {
            let sides = self.binary.sides(&data.targets.labels, class);
            let warm_start = self.warm_starts.and_then(|svms| svms.get(&class));
            let svm = solve(&self.binary, &rows, &sides, warm_start)?;
            (self.progress)(1.0 / classes.len() as f64);
            Ok(svm)
        };
        classes.par_iter().with_max_len(1).map(fit_class).collect()
    }

    /// Fits an SVM for each pair of classes that have rows, in the order that `pairs.rs` describes.
    fn fit_all_vs_all(&self, data: &Dataset) -> Result<Vec<BinarySvm>, Error> {
        let rows_by_class = data.targets.rows_by_class();
        let pairs = data.targets.present_classes().into_iter().tuple_combinations().collect_vec();
        let fit_pair = |&(first, second): &(usize, usize)| {
            let positions = rows_by_class[first].iter().chain(&rows_by_class[second]).copied();
            let classes = positions.clone().map(|row| data.targets.labels[row]).collect_vec();
            let rows = TrainingRows::new(data.records.subset(positions));
            let svm = solve(&self.binary, &rows, &self.binary.sides(&classes, first), None)?;
            (self.progress)(1.0 / pairs.len() as f64);
            Ok(svm)
        };
        // The pairs differ much in size, so a thread takes only a few at a time.
        pairs.par_iter().with_max_len(4).map(fit_pair).collect()
    }
}

impl Fit<Rows, Targets, Error> for MulticlassParams<'_> {
    type Object = SvmModel;

    fn fit(&self, data: &Dataset) -> Result<SvmModel, Error> {
        let svms = match self.rule.is_all_vs_all() {
            true => self.fit_all_vs_all(data)?,
            false => self.fit_one_vs_all(data)?,
        };
        let classes = data.targets.present_classes();
        Ok(SvmModel {
            rule: self.rule,
            has_every_class: classes.len() == data.targets.class_count,
            classes: classes.into_iter().map(|class| class as u32).collect(),
            set: SvmSet::new(self.binary.kernel, &data.records.matrix, svms),
            grid_position: 0,
        })
    }
}
