//! Solves one binary problem, with the solver that suits it.

use std::sync::OnceLock;

use linfa::traits::Fit;
use linfa::{DatasetBase, Error};
use ndarray::Array1;

use super::binary::{BinaryParams, BinarySvm, Sides};
use super::kernel::Kernel;
use super::packed::PackedRows;
use super::{descent, smo};
use crate::rows::Rows;
use crate::solver::Solver;

/// The training rows of one or more binary problems. All the problems of one-vs-all have the same
/// rows, and so share the work of packing them.
pub struct TrainingRows {
    rows: Rows,
    /// The rows in the form that coordinate descent needs, once it has asked for them.
    packed: OnceLock<PackedRows>,
}

impl TrainingRows {
    pub fn new(rows: Rows) -> Self {
        Self { rows, packed: OnceLock::new() }
    }
}

/// Fits an SVM that separates the two `sides`.
///
/// `warm_start` is the solution of a similar problem on the same matrix, which the solver may start
/// from.
pub fn solve(
    params: &BinaryParams,
    TrainingRows { rows, packed }: &TrainingRows,
    sides: &Sides,
    warm_start: Option<&BinarySvm>,
) -> Result<BinarySvm, Error> {
    if params.solver == Solver::Linfa {
        return solve_with_linfa(params, rows, sides);
    }
    // Coordinate descent is far quicker on words. Unlike SMO it is not sure to converge, so SMO
    // starts afresh if it does not.
    if params.kernel == Kernel::Linear && rows.matrix.is_sparse() {
        let packed = packed.get_or_init(|| PackedRows::new(rows));
        let svm = descent::solve(params, packed, sides, warm_start);
        if svm.converged {
            return Ok(svm);
        }
    }
    Ok(smo::solve(params, rows, sides))
}

fn solve_with_linfa(params: &BinaryParams, rows: &Rows, sides: &Sides) -> Result<BinarySvm, Error> {
    // linfa has one cost for each side.
    let cost_of = |side: bool| {
        let first = sides.is_positive.iter().position(|&is_positive| is_positive == side);
        first.map_or(params.cost, |first| sides.costs[first])
    };
    let linfa_params = linfa_svm::Svm::<f64, bool>::params()
        .eps(params.tolerance)
        .pos_neg_weights(cost_of(true), cost_of(false))
        // With shrinking, linfa can end at a wrong solution.
        .shrinking(false);
    let linfa_params = match params.kernel {
        Kernel::Linear => linfa_params.linear_kernel(),
        // linfa divides the squared distance by its parameter.
        Kernel::Rbf { gamma } => linfa_params.gaussian_kernel(gamma.recip()),
    };
    let data = DatasetBase::new(rows.to_array(), Array1::from(sides.is_positive.clone()));
    let svm = linfa_params.fit(&data).map_err(|error| Error::Parameters(error.to_string()))?;
    // linfa gives its reason for stopping only in the model's description.
    let converged = svm.to_string().starts_with("Exited");
    Ok(BinarySvm::new(rows.ids.iter().copied().zip(svm.alpha), -svm.rho, converged))
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, izip};
    use proptest::{prop_assert, proptest};

    use super::super::binary::{ClassWeights, Loss};
    use super::*;
    use crate::dataset::Dataset;
    use crate::test_data::{clouds, fixed_cases, words};

    /// What a solution comes to, by the definitions.
    struct Outcome {
        primal_objective: f64,
        /// One for each training row.
        decision_values: Vec<f64>,
    }

    /// Fits class 0 against the others.
    fn fit(params: BinaryParams, data: &Dataset) -> Outcome {
        let Rows { matrix, ids } = &data.records;
        let sides = params.sides(&data.targets.labels, 0);
        let rows = TrainingRows::new(data.records.clone());
        let svm = solve(&params, &rows, &sides, None).unwrap();
        assert!(svm.converged);
        assert!(svm.coefficients.iter().sum::<f64>().abs() < 1e-6);

        let w_dot_row = |id: u32| {
            let kernels = params.kernel.column(matrix.row(id), matrix, &svm.support_ids);
            izip!(kernels, &svm.coefficients).map(|(k, c)| f64::from(k) * c).sum::<f64>()
        };
        let squared_norm: f64 = svm.support().map(|(id, c)| c * w_dot_row(id)).sum();
        let decision_values = ids.iter().map(|&id| w_dot_row(id) + svm.bias).collect_vec();
        let mut primal_objective = squared_norm / 2.0;
        for (&value, is_positive, cost) in izip!(&decision_values, sides.is_positive, sides.costs) {
            let margin = if is_positive { value } else { -value };
            primal_objective += cost * (1.0 - margin).max(0.0);
        }
        Outcome { primal_objective, decision_values }
    }

    fn agrees_with_linfa(kernel: Kernel, cost: f64, is_balanced: bool, data: &Dataset) -> bool {
        let (loss, tolerance) = (Loss::Hinge, 1e-5);
        let class_weights = if is_balanced { ClassWeights::Balanced } else { ClassWeights::None };
        let params = |solver| BinaryParams { kernel, loss, cost, class_weights, tolerance, solver };
        let ours = fit(params(Solver::Default), data);
        let linfas = fit(params(Solver::Linfa), data);
        // The weights are unique but the bias need not be, so all values may differ by one offset.
        let offsets = izip!(ours.decision_values, linfas.decision_values).map(|(a, b)| a - b);
        let offsets = offsets.collect_vec();
        (ours.primal_objective / linfas.primal_objective - 1.0).abs() < 1e-3
            && offsets.iter().all(|offset| (offset - offsets[0]).abs() < 0.02)
    }

    /// The squared hinge is smooth, so its solution is where the primal's gradient is zero: each row
    /// has the coefficient 2C y max(0, 1 − y f), and those sum to zero. This returns by how much a
    /// decision value f would have to change for that to hold.
    fn squared_hinge_error(
        kernel: Kernel,
        cost: f64,
        class_weights: ClassWeights,
        data: &Dataset,
    ) -> f64 {
        let (loss, solver) = (Loss::SquaredHinge, Solver::Default);
        let params = BinaryParams { kernel, loss, cost, class_weights, tolerance: 1e-5, solver };
        let Rows { matrix, ids } = &data.records;
        let sides = params.sides(&data.targets.labels, 0);
        let svm = match kernel == Kernel::Linear && matrix.is_sparse() {
            true => descent::solve(&params, &PackedRows::new(&data.records), &sides, None),
            false => smo::solve(&params, &data.records, &sides),
        };
        assert!(svm.converged && svm.coefficients.iter().sum::<f64>().abs() < 1e-6);

        // Equal rows share their coefficients, so they are summed under the first one's id.
        let first_equal = |id: u32| matrix.first_equal_rows()[id as usize] as usize;
        let (mut excess, mut total_cost) = (vec![0.0; matrix.len()], vec![0.0; matrix.len()]);
        svm.support().for_each(|(id, coefficient)| excess[first_equal(id)] += coefficient);
        for (&id, is_positive, cost) in izip!(ids, sides.is_positive, sides.costs) {
            let kernels = kernel.column(matrix.row(id), matrix, &svm.support_ids);
            let terms = izip!(kernels, &svm.coefficients).map(|(k, c)| f64::from(k) * c);
            let decision = terms.sum::<f64>() + svm.bias;
            let side = if is_positive { 1.0 } else { -1.0 };
            excess[first_equal(id)] -= 2.0 * cost * side * (1.0 - side * decision).max(0.0);
            total_cost[first_equal(id)] += cost;
        }
        let distinct = izip!(excess, total_cost).filter(|&(_, cost)| cost > 0.0);
        distinct.map(|(excess, cost)| excess.abs() / (2.0 * cost)).fold(0.0, f64::max)
    }

    #[test]
    fn class_weights_even_out_the_sides_or_the_classes() {
        let costs = |class_weights| {
            let (kernel, loss, solver) = (Kernel::Linear, Loss::Hinge, Solver::Default);
            let params =
                BinaryParams { kernel, loss, cost: 1.0, class_weights, tolerance: 1.0, solver };
            params.sides(&[5, 5, 0, 2, 2, 2], 5).costs
        };
        assert_eq!(costs(ClassWeights::Balanced), [1.5, 1.5, 0.75, 0.75, 0.75, 0.75]);
        assert_eq!(costs(ClassWeights::Equal), [1.0, 1.0, 2.0, 2.0 / 3.0, 2.0 / 3.0, 2.0 / 3.0]);
    }

    #[test]
    fn the_squared_hinge_is_solved_across_working_sets() {
        let data = clouds(1, 1500, 3, false);
        assert!(
            squared_hinge_error(Kernel::Rbf { gamma: 0.1 }, 4.0, ClassWeights::None, &data) < 1e-3
        );
    }

    #[test]
    fn a_problem_larger_than_the_working_set_agrees_with_linfa() {
        let data = clouds(1, 1500, 3, false);
        assert!(agrees_with_linfa(Kernel::Rbf { gamma: 0.1 }, 4.0, false, &data));
    }

    proptest! {
        #![proptest_config(fixed_cases())]

        #[test]
        fn clouds_agree_with_linfa(
            seed: u64,
            is_sparse: bool,
            use_rbf: bool,
            is_balanced: bool,
            cost in 0.01..20.0,
        ) {
            let kernel = if use_rbf { Kernel::Rbf { gamma: 0.1 } } else { Kernel::Linear };
            let data = clouds(seed, 90, 3, is_sparse);
            prop_assert!(agrees_with_linfa(kernel, cost, is_balanced, &data));
        }

        #[test]
        fn the_squared_hinge_ends_where_its_gradient_is_zero(
            seed: u64,
            is_sparse: bool,
            is_balanced: bool,
            cost in 0.01..20.0,
        ) {
            let class_weights = if is_balanced { ClassWeights::Balanced } else { ClassWeights::Equal };
            for data in [words(seed, 122, 3, is_sparse), clouds(seed, 62, 3, is_sparse)] {
                let error = squared_hinge_error(Kernel::Linear, cost, class_weights, &data);
                prop_assert!(error < 1e-3, "{error}");
            }
        }

        #[test]
        fn repeated_words_agree_with_linfa(
            seed: u64,
            is_sparse: bool,
            is_balanced: bool,
            cost in 0.1..400.0,
        ) {
            let data = words(seed, 120, 3, is_sparse);
            prop_assert!(agrees_with_linfa(Kernel::Linear, cost, is_balanced, &data));
        }
    }
}
