//! Dual coordinate descent, for the linear kernel on sparse rows.
//!
//! As in LIBLINEAR, the solver keeps the weights w = Σ coefficient · x. A *step* sets one
//! coefficient to its best value and updates the weights, which reads only that row's few entries.
//! An *epoch* takes one step on each active row, in random order.
//!
//! - A row is usually a query, whose columns are words. Its *side* is its label, +1 or −1.
//! - A row's *coefficient* is its α times its side, and the *cost* C bounds its size.
//! - A coefficient's *violation* is how far it is from its optimality condition.
//! - A *dense* column is nonzero in nearly all rows, and a *private* one in only one.
//! - A *damped* column is scaled down, so that a step on one row disturbs the others less.
//!
//! Different users send the same queries, so equal rows are often on opposite sides, and at a high
//! cost their coefficients must grow large. Four things shorten the way, and `docs/design/svm.md`
//! says why:
//!
//! - Equal rows are one [`Variable`], even if they are on opposite sides.
//! - The bias and the dense columns are damped (see `packed.rs`), and catch up between epochs.
//! - Only an *active set* is worked on: the support vectors that are not settled at a bound, and
//!   the worst violators among the rest.
//! - Later epochs use momentum.
//!
//! None of this changes the problem. A solution counts as converged only if it passes LIBSVM's
//! stopping test on all rows, with exact weights.

use itertools::izip;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rustc_hash::FxHashMap;

use super::binary::{BinaryParams, BinarySvm, Loss, Sides};
use super::optimality::StoppingTest;
use super::packed::{
    BIAS_COLUMN, BIAS_DAMPING, DENSE_DAMPING, PackedEntry, PackedRows, add_scaled, dot,
};
use super::variable::{Costs, HingeVariable, Interval, SquaredHingeVariable, Variable};

/// How many rows with a zero coefficient may join an active set, or half as many as it has
/// support vectors if that is more.
const NEW_ROWS_PER_ACTIVE_SET: usize = 512;

/// After this many epochs a new active set is chosen, even if the old one has not met its goal.
const MAX_EPOCHS_PER_ACTIVE_SET: usize = 500;

/// The solver gives up after this many epochs in all.
const MAX_EPOCHS: usize = 50_000;

/// Easy problems end within this many epochs, and so never use momentum.
const EPOCHS_BEFORE_MOMENTUM: usize = 60;

/// The step size of [`Descent::catch_up`] under momentum, with which a full step diverges.
const CATCH_UP_UNDER_MOMENTUM: f64 = 0.2;

/// The first goal for an active set's violation, as a fraction of the tolerance. The rest is room
/// for what [`Descent::finish`] changes.
const GOAL_FRACTION: f64 = 0.8;

/// The least that the goal is lowered to, as a fraction of the tolerance.
const MIN_GOAL_FRACTION: f64 = 1.0 / 64.0;

/// An early active set is solved until its violation is this fraction of that over all rows.
const ROUGH_GOAL_FRACTION: f64 = 1.0 / 8.0;

/// The most violation that any active set is left with, unless the tolerance allows more.
const MAX_ROUGH_GOAL: f64 = 0.5;

/// A row leaves the epochs once it has this fraction of the last epoch's violation to spare.
const SHRINK_FRACTION: f64 = 1.0 / 4.0;

/// How often [`Descent::feasible_variables`] corrects each damped column.
const CORRECTION_ROUNDS: usize = 8;

/// Fits a linear SVM, starting from the solution `warm_start` of a similar problem if one is given.
pub fn solve(
    params: &BinaryParams,
    rows: &PackedRows,
    sides: &Sides,
    warm_start: Option<&BinarySvm>,
) -> BinarySvm {
    match params.loss {
        Loss::Hinge => solve_for::<HingeVariable>(params, rows, sides, warm_start),
        Loss::SquaredHinge => solve_for::<SquaredHingeVariable>(params, rows, sides, warm_start),
    }
}

fn solve_for<V: Variable>(
    params: &BinaryParams,
    rows: &PackedRows,
    sides: &Sides,
    warm_start: Option<&BinarySvm>,
) -> BinarySvm {
    let Sides { is_positive, costs } = sides;
    // Equal rows were packed into one. Each adds its cost to its side of their variable.
    let mut total_costs = vec![Costs { positive: 0.0, negative: 0.0 }; rows.ids.len()];
    for (&position, &is_positive, cost) in izip!(&rows.packed_positions, is_positive, costs) {
        let total = &mut total_costs[position as usize];
        if is_positive {
            total.positive += cost;
        } else {
            total.negative += cost;
        }
    }
    let variables = total_costs.into_iter().map(V::new).collect();
    // A cold start takes the mean side as its bias. If one side has most of the rows, as in
    // one-vs-all, that alone puts those near their margin.
    let positives = is_positive.iter().filter(|&&is_positive| is_positive).count();
    let mean_side = 2.0 * positives as f64 / is_positive.len() as f64 - 1.0;
    let cold_start = BinarySvm { bias: mean_side, ..BinarySvm::default() };
    let mut descent = Descent::new(rows, variables, warm_start.unwrap_or(&cold_start));

    let mut final_goal = GOAL_FRACTION * params.tolerance;
    loop {
        let (mut active, violation) = descent.choose_active_set();
        let is_out_of_epochs = descent.epochs >= MAX_EPOCHS;
        // This is the tolerance itself, until the goal is lowered below.
        let violation_to_finish = final_goal / GOAL_FRACTION;
        if is_out_of_epochs || violation < violation_to_finish {
            let svm = descent.finish(params.tolerance);
            if svm.converged || is_out_of_epochs {
                return svm;
            }
            // The damped weights passed the test and the exact ones failed it, so aim lower.
            final_goal = (final_goal / 2.0).max(params.tolerance * MIN_GOAL_FRACTION);
        }
        // An early active set will still change much, and is not worth solving precisely.
        let goal = (violation * ROUGH_GOAL_FRACTION).min(MAX_ROUGH_GOAL).max(final_goal);
        descent.descend(&mut active, goal);
    }
}

/// A row of the active set, with all that a step needs in one place.
struct ActiveRow<'a, V> {
    /// The row's position among the packed rows.
    position: usize,
    /// A working copy of the row's variable.
    variable: V,
    entries: &'a [PackedEntry],
    /// The sum of the row's squared values in the columns that no other row has. Those have no
    /// entries, and add this times the variable's value to the decision value.
    private_squared_norm: f64,
    /// One over the row's squared norm, with the private columns included.
    inverse_squared_norm: f64,
    /// The variable's value at the end of the last epoch, before momentum moved it on.
    before_momentum: f64,
    /// The variable's value at the start of this epoch, once momentum had moved it.
    after_momentum: f64,
}

impl<'a, V: Variable> ActiveRow<'a, V> {
    fn new(rows: &'a PackedRows, position: usize, variable: V) -> Self {
        let entries = rows.row(position);
        let private_squared_norm = rows.private_squared_norms[position];
        let shared_squared_norm: f64 = entries.iter().map(|e| f64::from(e.value).powi(2)).sum();
        Self {
            position,
            variable,
            entries,
            private_squared_norm,
            inverse_squared_norm: (private_squared_norm + shared_squared_norm).recip(),
            before_momentum: variable.value(),
            after_momentum: variable.value(),
        }
    }

    /// Moves the variable on by `momentum` times its move over the epoch just ended, but only
    /// within its [free interval](Variable::free_interval). A variable at a bound stays there. So
    /// does one at the *kink*, where its equal rows of both sides all have coefficients at their
    /// bounds.
    fn apply_momentum(&mut self, momentum: f64, weights: &mut [f64]) {
        let value = self.variable.value();
        if momentum > 0.0
            && let Some(Interval { low, high }) = self.variable.free_interval()
        {
            let extrapolated = value + (value - self.before_momentum) * momentum;
            self.variable.set_value(extrapolated.max(low).min(high));
            add_scaled(weights, self.entries, self.variable.value() - value);
        }
        self.before_momentum = value;
        self.after_momentum = self.variable.value();
    }
}

/// What one epoch found.
struct Epoch {
    /// The worst violation by a variable that wanted to rise, plus the worst by one that wanted to
    /// fall. Each was measured just before the variable's step.
    violation: f64,
    /// The dot product of the epoch's steps with its whole move, momentum included. If it is not
    /// positive, the momentum overshot.
    alignment: f64,
}

/// The weights that the coefficients imply, with no damping and no bias.
struct ExactWeights {
    /// The weight of each packed column. That of the bias column is 0.
    weights: Vec<f64>,
    /// How much lower every decision value is because the dense columns are centred.
    centring_offset: f64,
}

impl ExactWeights {
    fn of(rows: &PackedRows, variables: &[impl Variable]) -> Self {
        let mut weights = vec![0.0; rows.width];
        for (position, variable) in variables.iter().enumerate() {
            if variable.value() != 0.0 {
                add_scaled(&mut weights, rows.row(position), variable.value());
            }
        }
        weights[BIAS_COLUMN] = 0.0;
        for dense_weight in &mut weights[1..rows.damped_count()] {
            *dense_weight /= DENSE_DAMPING;
        }
        let scaled_offset: f64 =
            izip!(&weights, &rows.damped_means).map(|(w, mean)| w * mean).sum();
        Self { weights, centring_offset: scaled_offset * DENSE_DAMPING.sqrt() }
    }
}

/// The state of the solver.
struct Descent<'a, V> {
    rows: &'a PackedRows,
    /// One for each packed row.
    variables: Vec<V>,
    /// The weight of each packed column. Those of ordinary columns are exact, and those of damped
    /// columns lag behind the variables. The bias is among them, so decision values include it.
    weights: Vec<f64>,
    /// For each damped column, the slowly moving estimate of its weight that it is held close to.
    anchors: Vec<f64>,
    /// The number of epochs so far, over all active sets.
    epochs: usize,
    /// Shuffles the epochs. Its seed is fixed, since it affects only the path to the solution.
    rng: Xoshiro256PlusPlus,
}

impl<'a, V: Variable> Descent<'a, V> {
    /// Starts from the bias of `start` and from its coefficients, as far as the bounds allow.
    fn new(rows: &'a PackedRows, mut variables: Vec<V>, start: &BinarySvm) -> Self {
        let coefficients: FxHashMap<u32, f64> = start.support().collect();
        for (variable, id) in izip!(&mut variables, &rows.ids) {
            if let Some(coefficient) = coefficients.get(id) {
                let Interval { low, high } = variable.bounds();
                variable.set_value(coefficient.clamp(low, high));
            }
        }
        let ExactWeights { mut weights, centring_offset } = ExactWeights::of(rows, &variables);
        weights[BIAS_COLUMN] = (start.bias + centring_offset) / BIAS_DAMPING.sqrt();
        let anchors = weights[..rows.damped_count()].to_vec();
        let rng = Xoshiro256PlusPlus::seed_from_u64(0);
        Self { rows, variables, weights, anchors, epochs: 0, rng }
    }

    /// Checks every row. Returns those to work on next, and the violation over all rows.
    ///
    /// A row that meets its condition with room to spare is left out, which a free variable never
    /// does. Of the rest, all the support vectors are taken but only the worst of the others. Most
    /// rows that seem to matter at first turn out not to.
    fn choose_active_set(&self) -> (Vec<ActiveRow<'a, V>>, f64) {
        let mut test = StoppingTest::new();
        let mut chosen = Vec::new();
        let mut candidates = Vec::new();
        for (position, variable) in self.variables.iter().enumerate() {
            let decision = self.rows.decision_value(position, variable.value(), &self.weights);
            // The decision value includes the bias, so this is the range of *changes* to the bias
            // under which the variable is optimal. It is optimal now if a change of zero is inside.
            let range = variable.bias_range(decision);
            test.add(range);
            let violation = range.violation_at_zero();
            if violation < 0.0 {
                continue;
            }
            if variable.value() == 0.0 {
                candidates.push((violation, position));
            } else {
                chosen.push(position);
            }
        }
        let room = (chosen.len() / 2).max(NEW_ROWS_PER_ACTIVE_SET);
        if candidates.len() > room {
            candidates.select_nth_unstable_by(room, |(a, _), (b, _)| b.total_cmp(a));
        }
        chosen.extend(candidates.iter().take(room).map(|&(_, position)| position));
        let activate = |position| ActiveRow::new(self.rows, position, self.variables[position]);
        (chosen.into_iter().map(activate).collect(), test.violation())
    }

    /// Runs epochs on the `active` rows until one finds their violation below `goal`.
    fn descend(&mut self, active: &mut [ActiveRow<V>], goal: f64) {
        let mut order = Vec::from_iter(0..active.len() as u32);
        let mut last_violation = f64::INFINITY;
        let mut epochs_since_restart = 0.0;
        for _ in 0..MAX_EPOCHS_PER_ACTIVE_SET {
            self.epochs += 1;
            // In a fixed order, convergence can take a hundred times as long.
            order.shuffle(&mut self.rng);
            let epoch = self.run_epoch(active, &mut order, last_violation * SHRINK_FRACTION);
            last_violation = epoch.violation;
            let has_momentum = self.epochs > EPOCHS_BEFORE_MOMENTUM;
            self.catch_up(if has_momentum { CATCH_UP_UNDER_MOMENTUM } else { 1.0 });
            if epoch.violation < goal {
                break;
            }

            // This is Nesterov's momentum, which restarts from zero whenever it has overshot.
            if has_momentum && epoch.alignment > 0.0 {
                epochs_since_restart += 1.0;
            } else {
                epochs_since_restart = 0.0;
            }
            // This starts one epoch before `has_momentum`, with a momentum of zero, to record the
            // values that the first real momentum is measured from.
            if self.epochs >= EPOCHS_BEFORE_MOMENTUM {
                let momentum = epochs_since_restart / (epochs_since_restart + 3.0);
                for &index in &order {
                    active[index as usize].apply_momentum(momentum, &mut self.weights);
                }
            }
        }
        for row in active {
            self.variables[row.position] = row.variable;
        }
    }

    /// Takes a step on each of the `active` rows whose index is in `order`.
    ///
    /// A row that meets its conditions with more than `shrink_margin` to spare is dropped from
    /// `order` instead. This is LIBSVM's *shrinking*. The next active set can bring it back.
    fn run_epoch(
        &mut self,
        active: &mut [ActiveRow<V>],
        order: &mut Vec<u32>,
        shrink_margin: f64,
    ) -> Epoch {
        let weights = &mut self.weights[..];
        let mut worst_rise = 0f64;
        let mut worst_fall = 0f64;
        let mut alignment = 0.0;
        order.retain(|&index| {
            let row = &mut active[index as usize];
            let old = row.variable.value();
            let decision = dot(weights, row.entries) + row.private_squared_norm * old;
            let range = row.variable.bias_range(decision);
            if range.violation_at_zero() < -shrink_margin {
                return false;
            }
            // A variable wants to rise if its range is above zero, and to fall if it is below.
            worst_rise = worst_rise.max(range.min);
            worst_fall = worst_fall.min(range.max);
            let new = row.variable.optimum(decision, row.inverse_squared_norm);
            add_scaled(weights, row.entries, new - old);
            row.variable.set_value(new);
            alignment += (new - row.after_momentum) * (new - row.before_momentum);
            true
        });
        Epoch { violation: worst_rise - worst_fall, alignment }
    }

    /// Moves each damped column's anchor towards its weight by the fraction `step`, and takes the
    /// weight along.
    ///
    /// The bias weight is its anchor plus a multiple of the coefficients' sum. So the anchor is the
    /// multiplier of an augmented Lagrangian, and comes to rest only when that sum is zero.
    ///
    /// A dense column's weight is a mix of its anchor and its exact weight, of which the exact
    /// weight makes up [`DENSE_DAMPING`]. So this is a proximal step, and the anchor comes to rest
    /// only at the exact weight.
    ///
    /// Either way, weight = `anchors_share` · anchor + a term that depends only on the variables.
    /// So a change to the anchor changes the weight by that share of it.
    fn catch_up(&mut self, step: f64) {
        for (column, (weight, anchor)) in izip!(&mut self.weights, &mut self.anchors).enumerate() {
            let change = step * (*weight - *anchor);
            let anchors_share = if column == BIAS_COLUMN { 1.0 } else { 1.0 - DENSE_DAMPING };
            *anchor += change;
            *weight += change * anchors_share;
        }
    }

    /// Makes an SVM of the current state, and puts it to the stopping test with exact weights.
    fn finish(&self, tolerance: f64) -> BinarySvm {
        let (variables, sums_to_zero) = self.feasible_variables();
        let exact = ExactWeights::of(self.rows, &variables);
        let mut test = StoppingTest::new();
        for (position, variable) in variables.iter().enumerate() {
            let decision = self.rows.decision_value(position, variable.value(), &exact.weights);
            test.add(variable.bias_range(decision));
        }
        let coefficients = variables.iter().map(|variable| variable.value());
        BinarySvm::new(
            self.rows.ids.iter().copied().zip(coefficients),
            test.bias() - exact.centring_offset,
            sums_to_zero && test.violation() < tolerance,
        )
    }

    /// Nudges the free variables so that they sum to zero with the others, and imply the weights
    /// that the dense columns have now. Also returns whether the sum did reach zero.
    ///
    /// Damping leaves both conditions slightly unmet. Without this correction, the exact weights
    /// would magnify that error and shift every decision value.
    fn feasible_variables(&self) -> (Vec<V>, bool) {
        let damped_count = self.rows.damped_count();
        // Every row starts with an entry for each damped column, in order, so it can be indexed.
        let entry =
            |position: usize, column: usize| f64::from(self.rows.row(position)[column].value);
        let mut variables = self.variables.clone();

        // A damped column's excess is Σ value · entry over all rows, less what that sum should be.
        // For the bias it should be 0. For a dense column it should be the weight times the
        // damping, since `ExactWeights::of` divides the sum by the damping.
        let mut excess =
            Vec::from_iter(self.weights[..damped_count].iter().map(|w| -w * DENSE_DAMPING));
        excess[BIAS_COLUMN] = 0.0;
        let add_to_excess = |excess: &mut [f64], position: usize, amount: f64| {
            for (column, excess) in excess.iter_mut().enumerate() {
                *excess += amount * entry(position, column);
            }
        };
        let mut free = Vec::new();
        for (position, variable) in variables.iter().enumerate() {
            if variable.value() != 0.0 {
                add_to_excess(&mut excess, position, variable.value());
                free.extend(variable.free_interval().map(|interval| (position, interval)));
            }
        }

        // Each free variable takes its least-squares share of the excess that is left, so later
        // ones make up for any that hits a bound. Correcting one column disturbs the others, hence
        // the rounds. The bias comes last in each, because its condition is the one that must hold.
        for _ in 0..CORRECTION_ROUNDS {
            for column in (0..damped_count).rev() {
                let mut squares_left: f64 =
                    free.iter().map(|&(position, _)| entry(position, column).powi(2)).sum();
                for &(position, Interval { low, high }) in &free {
                    let x = entry(position, column);
                    let value = variables[position].value();
                    let wanted = value - excess[column] * x / squares_left.max(1e-12);
                    let change = wanted.clamp(low, high) - value;
                    variables[position].set_value(value + change);
                    squares_left -= x * x;
                    add_to_excess(&mut excess, position, change);
                }
            }
        }
        (variables, excess[BIAS_COLUMN].abs() < 1e-9)
    }
}
