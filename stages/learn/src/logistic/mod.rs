//! `learn.logistic`: the stage's parameters and its model.
//!
//! The default solver is in `loss`, which says what is minimised, and `bfgs`, which minimises it.

mod bfgs;
mod line_search;
mod loss;
mod with_linfa;

use anyhow::Result;
use itertools::izip;
use linfa::Error;
use linfa::dataset::Records;
use linfa::traits::Fit;
use pipe_data::Prediction;
use pipe_engine::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::{Value, json};

use loss::{Loss, Penalty, class_scores};

use crate::dataset::{Dataset, Targets};
use crate::learner::{FitContext, Learner, Progress};
use crate::params::CommonParams;
use crate::product;
use crate::rows::{RowPredictions, Rows, impl_predict_inplace};
use crate::scaling::Scale;
use crate::softmax::softmax;
use crate::solver::{Solver, ensure_linfa_has_room, unconverged_metric};
use crate::tensors::{Stored, Tensors};

/// Multinomial logistic regression, which minimises C times the rows' cross-entropy plus half the
/// squared weights, as scikit-learn's does. With the preset `weka`, the penalty is on the weights
/// of standardised columns and is very slight, and the last class has no weights.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Logistic {
    /// C, the inverse of the penalty's strength. The preset `weka` matches WEKA's ridge of 1e-8.
    #[serde_inline_default(1.0)]
    #[schemars(range(min = 1e-9, max = 1e12))]
    cost: f64,
    /// The most steps that the solver takes.
    #[serde_inline_default(2000)]
    #[schemars(range(min = 1))]
    max_iterations: u64,
    /// Which solver minimises the loss.
    #[serde(default)]
    solver: Solver,
}

impl Learner for Logistic {
    const KIND: &str = "learn.logistic";
    type Model = LogisticModel;
    const DEFAULT_SCALE: Scale = Scale::Auto;

    fn weka_defaults() -> Value {
        json!({ "scale": "none", "cost": 50_000_000 })
    }

    fn resolve_defaults(&mut self, common: &CommonParams) -> Result<(), Invalid> {
        let is_solvable = !common.is_weka() || self.solver == Solver::Default;
        Invalid::unless(is_solvable, "solver", "linfa cannot solve WEKA's problem")
    }

    fn fit(&self, data: &Dataset, context: &mut FitContext) -> Result<LogisticModel> {
        if self.solver == Solver::Linfa {
            // linfa holds the rows, a few copies of their scores, and past weights for L-BFGS.
            let rows = data.nsamples() as f64;
            let width = data.nfeatures() as f64;
            let classes = data.targets.class_count as f64;
            ensure_linfa_has_room(rows * width + (4.0 * rows + 30.0 * width) * classes, 1)?;
        }
        let params = LogisticParams {
            penalty: Penalty { strength: self.cost.recip(), is_weka: context.common.is_weka() },
            max_iterations: self.max_iterations,
            solver: self.solver,
            progress: context.progress,
        };
        let model = params.fit(data)?;
        context.findings.metrics.push(unconverged_metric(usize::from(!model.converged), 1));
        Ok(model)
    }
}

/// The settings for fitting a [`LogisticModel`].
struct LogisticParams<'a> {
    penalty: Penalty,
    max_iterations: u64,
    solver: Solver,
    progress: Progress<'a>,
}

impl Fit<Rows, Targets, Error> for LogisticParams<'_> {
    type Object = LogisticModel;

    fn fit(&self, data: &Dataset) -> Result<LogisticModel, Error> {
        // The solvers see only the classes that have rows, numbered from 0.
        let classes = data.targets.present_classes();
        let index_of = |label: &usize| classes.partition_point(|class| class < label);
        let targets =
            Targets::new(data.targets.labels.iter().map(index_of).collect(), classes.len());
        let renumbered = Dataset::new(data.records.clone(), targets);

        // Two classes need only one set of weights, and WEKA always leaves out the last class's.
        let omits_last_class = classes.len() == 2 || self.penalty.is_weka;
        let weighted_classes = classes.len() - usize::from(omits_last_class);
        let loss = Loss::new(&renumbered, weighted_classes, self.penalty);
        let (weights, converged) = match self.solver {
            Solver::Default => {
                let minimum = loss.minimise(self.max_iterations);
                (self.progress)(1.0);
                minimum
            }
            Solver::Linfa => {
                let strength = self.penalty.strength;
                with_linfa::minimise(
                    &renumbered,
                    &loss,
                    strength,
                    self.max_iterations,
                    self.progress,
                )
                .map_err(|error| Error::Parameters(error.to_string()))?
            }
        };
        Ok(LogisticModel {
            classes: classes.into_iter().map(|class| class as u32).collect(),
            class_count: data.targets.class_count,
            weights,
            converged,
        })
    }
}

/// A fitted logistic regression.
pub struct LogisticModel {
    /// The classes that had training rows, in rising order. All others have probability 0.
    classes: Vec<u32>,
    /// The number of classes in the split.
    class_count: usize,
    /// A matrix with a row for each column of the features and then one for the intercepts. It has
    /// a column for each of `classes`, except that the last class may have none, and then scores 0.
    weights: Vec<f64>,
    converged: bool,
}

impl LogisticModel {
    fn predict(&self, rows: &Rows) -> RowPredictions {
        let weighted_classes = self.weights.len() / (rows.nfeatures() + 1);
        let predict_row = |scores: &mut [f64]| {
            softmax(scores);
            let mut probabilities = vec![0.0; self.class_count];
            for (&class, probability) in izip!(&self.classes, scores) {
                probabilities[class as usize] = *probability as f32;
            }
            Prediction::by_probabilities(probabilities)
        };
        product::map_blocks(rows, |block| {
            let mut scores =
                class_scores(&block, &self.weights, weighted_classes, self.classes.len());
            scores.chunks_mut(self.classes.len()).map(predict_row).collect()
        })
    }
}

impl_predict_inplace!(LogisticModel);

impl Stored for LogisticModel {
    fn store(&self, tensors: &mut Tensors) {
        tensors.put("classes", &self.classes);
        tensors.put_index("count", self.class_count);
        tensors.put("weights", &self.weights);
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        Ok(Self {
            classes: tensors.get("classes"),
            class_count: tensors.index("count")?,
            weights: tensors.get("weights"),
            converged: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};

    use super::*;
    use crate::test_data::{clouds, fixed_cases, words};

    fn fit(data: &Dataset, strength: f64, max_iterations: u64, solver: Solver) -> LogisticModel {
        let penalty = Penalty { strength, is_weka: false };
        LogisticParams { penalty, max_iterations, solver, progress: &|_| {} }.fit(data).unwrap()
    }

    #[test]
    fn either_solver_says_when_it_stopped_early() {
        for solver in [Solver::Default, Solver::Linfa] {
            assert!(!fit(&clouds(1, 100, 3, false), 1.0, 2, solver).converged);
        }
    }

    #[test]
    fn linfa_reports_its_progress_on_the_way() {
        let shares = std::sync::Mutex::new(Vec::new());
        let progress = |share| shares.lock().unwrap().push(share);
        let penalty = Penalty { strength: 1e-6, is_weka: false };
        let params = LogisticParams {
            penalty,
            max_iterations: 120,
            solver: Solver::Linfa,
            progress: &progress,
        };
        params.fit(&words(1, 200, 4, true)).unwrap();
        let shares = shares.into_inner().unwrap();
        assert!(shares.len() > 1, "{shares:?}");
        assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9, "{shares:?}");
    }

    proptest! {
        #![proptest_config(fixed_cases())]

        #[test]
        fn probabilities_agree_with_linfas(
            seed: u64,
            is_sparse: bool,
            use_words: bool,
            class_count in 2..5usize,
            strength in 0.05..5.0,
        ) {
            let generate = if use_words { words } else { clouds };
            let data = generate(seed, 100, class_count, is_sparse);
            let ours = fit(&data, strength, 1000, Solver::Default);
            let linfas = fit(&data, strength, 1000, Solver::Linfa);
            prop_assert!(ours.converged && linfas.converged);
            for (a, b) in izip!(ours.predict(&data.records), linfas.predict(&data.records)) {
                for class in 0..class_count {
                    prop_assert!((a.probability(class) - b.probability(class)).abs() < 2e-3);
                }
            }
        }
    }
}
