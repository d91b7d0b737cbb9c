//! `learn.svm`: the stage's parameters, its grid search and its findings.
//!
//! `multiclass` divides a problem into binary ones, `solve` picks a solver for each (`smo` or
//! `descent`), and `model` predicts with the fitted `set`. `docs/design/svm.md` gives the reasons.

mod binary;
mod descent;
mod kernel;
mod model;
mod multiclass;
mod optimality;
mod packed;
mod pairs;
mod set;
mod smo;
mod solve;
mod together;
mod variable;

use anyhow::{Context, Result};
use itertools::{Itertools, iproduct};
use linfa::dataset::Records;
use linfa::traits::Fit;
use pipe_data::{Random, Solution};
use pipe_engine::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::{Value, json};

use binary::{BinaryParams, ClassWeights, Loss};
use kernel::Kernel;
use model::{DecisionRule, SvmModel};
use multiclass::MulticlassParams;

use crate::calibration::CalibrationParams;
use crate::dataset::Dataset;
use crate::grid::{GridSearch, SearchResult};
use crate::learner::{FitContext, Learner, OverlappingProblems, Progress};
use crate::params::CommonParams;
use crate::scaling::Scale;
use crate::solver::{Solver, ensure_linfa_has_room};

/// A support vector machine, solving LIBSVM's problem to LIBSVM's stopping test. Given several
/// costs or gammas, it chooses among them by cross-validation on the training rows.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Svm {
    /// The kernel, which measures how alike two rows are.
    #[serde_inline_default(KernelName::Rbf)]
    kernel: KernelName,
    /// What a row costs that falls short of its margin.
    #[serde(default)]
    #[schemars(extend("x-added" = ["hinge"]))]
    loss: Loss,
    /// C, the cost of a row on the wrong side of its margin. Several values make a grid search.
    #[serde_inline_default(vec![1.0])]
    #[schemars(inner(range(min = 1e-9, max = 1e9)))]
    cost: Vec<f64>,
    /// The gamma of the `rbf` kernel. Several values make a grid search. The default is one over
    /// the number of columns.
    #[schemars(inner(range(min = 1e-12, max = 1e9)))]
    gamma: Option<Vec<f64>>,
    /// How the classes are divided among binary SVMs.
    #[serde_inline_default(Scheme::Ava)]
    multiclass: Scheme,
    /// For `ova`, how the binary SVMs choose a class. The default is `margin`, or `vote` with the
    /// preset `weka`.
    decision: Option<Decision>,
    /// How much the rows of each class weigh.
    #[serde_inline_default(ClassWeights::None)]
    class_weights: ClassWeights,
    /// The number of folds in a grid search. The search scores accuracy, or Multi-TPR where there
    /// are unmonitored pages.
    #[serde_inline_default(5)]
    #[schemars(range(min = 2, max = 100))]
    folds: usize,
    /// The solver stops once the optimality conditions are violated by less than this.
    #[serde_inline_default(1e-3)]
    #[schemars(range(min = 1e-6, max = 1))]
    tolerance: f64,
    /// How many of each user's heaviest words to list in the detail `words`. That needs a linear
    /// `ova` and features with `show_words`, and has each problem solved separately.
    #[serde(default)]
    heaviest_words: usize,
    /// Which solver fits each binary SVM.
    #[serde(default)]
    solver: Solver,
    #[serde(flatten)]
    calibration: CalibrationParams,
    #[serde(flatten)]
    random: Random,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum KernelName {
    /// The dot product x · y.
    Linear,
    /// The radial basis function exp(−gamma ‖x − y‖²).
    Rbf,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Scheme {
    /// One-vs-all: each class has a binary SVM against all the others.
    Ova,
    /// All-vs-all: each pair of classes has a binary SVM, and the most votes win.
    Ava,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Decision {
    /// The class whose SVM gives the greatest decision value wins.
    Margin,
    /// As in WEKA, the first class whose SVM gives a positive value wins, or else the very first.
    Vote,
    /// The first class whose SVM gives a positive value wins. If none does, the model abstains.
    Abstain,
}

impl Learner for Svm {
    const KIND: &str = "learn.svm";
    type Model = SvmModel;
    const DEFAULT_SCALE: Scale = Scale::Auto;

    fn weka_defaults() -> Value {
        json!({ "scale": "none" })
    }

    fn resolve_defaults(&mut self, common: &CommonParams) -> Result<(), Invalid> {
        let is_one_vs_all = self.multiclass == Scheme::Ova;
        Invalid::unless(
            self.heaviest_words == 0 || (self.kernel == KernelName::Linear && is_one_vs_all),
            "heaviest_words",
            "only a linear `ova` has weights for each user",
        )?;
        Invalid::unless(!self.cost.is_empty(), "cost", "`cost` needs a value")?;
        Invalid::unless(
            self.loss == Loss::Hinge || self.solver != Solver::Linfa,
            "solver",
            "linfa's solver needs `loss = \"hinge\"`",
        )?;
        Invalid::unless(
            self.class_weights != ClassWeights::Equal || self.solver != Solver::Linfa,
            "solver",
            "linfa's solver needs `class_weights` to be `none` or `balanced`",
        )?;
        if let Some(gammas) = &self.gamma {
            let is_usable = !gammas.is_empty() && self.kernel == KernelName::Rbf;
            Invalid::unless(is_usable, "gamma", "`gamma` needs a value, and `kernel = \"rbf\"`")?;
        }
        if is_one_vs_all {
            // The preset cannot set this, since it would then be refused with `ava`.
            let default = if common.is_weka() { Decision::Vote } else { Decision::Margin };
            self.decision.get_or_insert(default);
        } else {
            let message = "`decision` needs `multiclass = \"ova\"`";
            Invalid::unless(self.decision.is_none(), "decision", message)?;
        }
        // Calibrating costs one more fit, which is little beside those of a grid search.
        let is_searched = self.cost.len() * self.gamma.as_ref().map_or(1, Vec::len) > 1;
        self.calibration.resolve_defaults(common.validate || is_searched);
        Ok(())
    }

    fn fit(&self, data: &Dataset, context: &mut FitContext) -> Result<SvmModel> {
        if self.solver == Solver::Linfa {
            self.ensure_linfa_has_room(data)?;
        }
        let grid = self.grid(data.nfeatures());
        let fit_count = if grid.len() > 1 { grid.len() * self.folds + 1 } else { 1 };
        let total_progress = context.progress;
        let progress = &|fraction| total_progress(fraction / fit_count as f64);
        let rule = self.decision_rule(context.common);
        let candidates = grid.iter().map(|&binary| MulticlassParams::new(binary, rule, progress));
        let search = GridSearch {
            candidates: &candidates.collect_vec(),
            folds: self.folds,
            unscored_class: context.unmonitored_class,
            rng: context.rng(&self.random),
        };
        let SearchResult { mut model, best, scores } = search.fit(data)?;
        model.grid_position = best;

        let grid_rows = grid.iter().zip(scores).enumerate().map(|(position, (params, score))| {
            let is_chosen = position == best;
            vec![json!(params.cost), json!(params.kernel.gamma()), json!(score), json!(is_chosen)]
        });
        context.findings.add_rows("grid", &["cost", "gamma", "score", "chosen"], grid_rows);
        context.findings.metrics.push(model.set.unconverged_metric());
        if self.heaviest_words > 0 {
            self.report_heaviest_words(&model, context)?;
        }
        Ok(model)
    }

    fn calibrates(&self) -> bool {
        self.calibration.is_on()
    }

    fn refit(
        &self,
        first: &SvmModel,
        data: &Dataset,
        context: &mut FitContext,
    ) -> Result<SvmModel> {
        let binary = self.grid(data.nfeatures())[first.grid_position];
        let rule = self.decision_rule(context.common);
        Ok(MulticlassParams::new(binary, rule, context.progress).fit(data)?)
    }

    fn solve_together(
        &self,
        problems: &OverlappingProblems,
        progress: Progress,
    ) -> Option<Result<Vec<Solution>>> {
        let [binary] = self.grid(problems.data.nfeatures())[..] else { return None };
        // The shared rows have columns for words that one problem's own training rows lack. Only
        // the linear kernel ignores such columns.
        let can_share = binary.kernel == Kernel::Linear
            && self.solver == Solver::Default
            && self.heaviest_words == 0;
        let rule = self.decision_rule(problems.common);
        can_share.then(|| together::solve(binary, rule, problems, progress))
    }
}

impl Svm {
    fn decision_rule(&self, common: &CommonParams) -> DecisionRule {
        match self.decision {
            None if common.first_class_wins_ties() => DecisionRule::PairVotes,
            None => DecisionRule::PairVotesThenMargin,
            Some(Decision::Margin) => DecisionRule::GreatestMargin,
            Some(Decision::Vote) => DecisionRule::FirstPositive,
            Some(Decision::Abstain) => DecisionRule::FirstPositiveOrAbstain,
        }
    }

    /// Every setting to try for rows of this `width`: each cost with each gamma.
    fn grid(&self, width: usize) -> Vec<BinaryParams> {
        let gammas = self.gamma.clone().unwrap_or(vec![1.0 / width as f64]);
        let settings = iproduct!(&self.cost, gammas).map(|(&cost, gamma)| BinaryParams {
            kernel: match self.kernel {
                KernelName::Linear => Kernel::Linear,
                KernelName::Rbf => Kernel::Rbf { gamma },
            },
            loss: self.loss,
            cost,
            class_weights: self.class_weights,
            tolerance: self.tolerance,
            solver: self.solver,
        });
        settings.collect()
    }

    /// linfa holds the whole kernel matrix of a binary problem, and two copies of its rows.
    fn ensure_linfa_has_room(&self, data: &Dataset) -> Result<()> {
        let most_rows = match self.multiclass {
            Scheme::Ova => data.nsamples(),
            Scheme::Ava => data.targets.class_sizes().into_iter().k_largest(2).sum(),
        };
        let values = most_rows as f64 * (most_rows + 2 * data.nfeatures()) as f64;
        ensure_linfa_has_room(values, data.targets.class_count)
    }

    /// Lists the words with the greatest weights in each user's one-vs-all SVM.
    fn report_heaviest_words(&self, model: &SvmModel, context: &mut FitContext) -> Result<()> {
        for &(user, class) in &context.users {
            let weights = model.weights_of_class(class).into_iter().enumerate();
            let by_weight = weights.sorted_by(|(_, a), (_, b)| b.total_cmp(a));
            let mut rows = Vec::new();
            for (column, weight) in by_weight.take(self.heaviest_words) {
                let word = (context.column_name)(column)
                    .context("`heaviest_words` needs features with `show_words = true`")?;
                rows.push(vec![json!(user), json!(word), json!(weight)]);
            }
            context.findings.add_rows("words", &["user", "word", "weight"], rows);
        }
        Ok(())
    }
}
