//! The settings of a soft-margin SVM for two sides, and its solution in dual form.
//!
//! Every solver minimises ½‖w‖² + C Σ max(0, 1 − y (w·x + b)), where a row's side y is +1 or −1 and
//! the bias b is not penalised. Each does so through the dual problem, whose variables are one
//! *coefficient* for each row. A coefficient here is the textbook's α times y. So it lies in [0, C]
//! for a positive row and in [−C, 0] for a negative one, w = Σ coefficient · x, and the
//! coefficients sum to zero.
//!
//! With the *squared hinge*, each row's term of the sum is squared. A coefficient then has no bound
//! but zero, and the dual objective instead loses coefficient² / 4C for each row.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use crate::solver::Solver;

/// What a row costs that falls short of its margin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    /// The row costs C times its shortfall, as in LIBSVM.
    #[default]
    Hinge,
    /// The row costs C times the square of its shortfall, as in scikit-learn's `LinearSVC`. Unlike
    /// there, the bias is not penalised.
    SquaredHinge,
}

/// How much the rows of each class weigh.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClassWeights {
    /// Every row weighs the same.
    None,
    /// The two sides of each binary SVM weigh the same in total.
    Balanced,
    /// All classes weigh the same in total, as all users do in `mean_tpr`. For `ava` this is the
    /// same as `balanced`.
    Equal,
}

/// The settings for fitting one binary SVM.
#[derive(Clone, Copy)]
pub struct BinaryParams {
    pub kernel: Kernel,
    pub loss: Loss,
    /// C, before any balancing.
    pub cost: f64,
    pub class_weights: ClassWeights,
    /// The violation of the optimality conditions below which the solver stops.
    pub tolerance: f64,
    pub solver: Solver,
}

/// The rows of one binary problem, by position.
pub struct Sides {
    pub is_positive: Vec<bool>,
    /// Each row's C.
    pub costs: Vec<f64>,
}

impl BinaryParams {
    /// The problem of telling the `positive` class from all others, for rows of these `classes`.
    pub fn sides(&self, classes: &[usize], positive: usize) -> Sides {
        let is_positive = classes.iter().map(|&class| class == positive).collect_vec();
        let costs = match self.class_weights {
            ClassWeights::None => vec![self.cost; classes.len()],
            ClassWeights::Balanced => self.even_costs(is_positive.iter().map(|&is| is.into())),
            ClassWeights::Equal => self.even_costs(classes.iter().copied()),
        };
        Sides { is_positive, costs }
    }

    /// The costs with which every group weighs the same in total, given each row's group. Their
    /// mean is C.
    fn even_costs(&self, groups: impl Iterator<Item = usize> + Clone) -> Vec<f64> {
        let mut sizes = vec![0; groups.clone().max().map_or(0, |last| last + 1)];
        groups.clone().for_each(|group| sizes[group] += 1);
        let rows: usize = sizes.iter().sum();
        let group_count = sizes.iter().filter(|&&size| size > 0).count();
        groups.map(|group| self.cost * rows as f64 / (group_count * sizes[group]) as f64).collect()
    }
}

/// A fitted binary SVM. Its *decision value* for a row x is `bias` plus the sum, over its support
/// vectors, of the coefficient times the kernel of x and the support vector.
#[derive(Debug, Default)]
pub struct BinarySvm {
    /// The ids of the support vectors, in a matrix that the owner of this SVM keeps.
    pub support_ids: Vec<u32>,
    /// The coefficient of each support vector.
    pub coefficients: Vec<f64>,
    pub bias: f64,
    /// Whether the solver met its tolerance.
    pub converged: bool,
}

impl BinarySvm {
    /// Takes the id and coefficient of every row, and keeps the rows whose coefficient is not zero.
    pub fn new(rows: impl Iterator<Item = (u32, f64)>, bias: f64, converged: bool) -> Self {
        let support = rows.filter(|&(_, coefficient)| coefficient != 0.0);
        let (mut support_ids, mut coefficients): (Vec<_>, Vec<_>) = support.unzip();
        // All-vs-all can have half a million SVMs, whose spare capacity would add up.
        support_ids.shrink_to_fit();
        coefficients.shrink_to_fit();
        Self { support_ids, coefficients, bias, converged }
    }

    /// The id and coefficient of each support vector.
    pub fn support(&self) -> impl Iterator<Item = (u32, f64)> {
        self.support_ids.iter().copied().zip(self.coefficients.iter().copied())
    }
}
