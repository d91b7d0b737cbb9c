//! One variable of coordinate descent: the total coefficient of a set of equal rows.
//!
//! A row's *coefficient* is its α times its *side*, which is its label, +1 or −1. Its *cost* is the
//! C that bounds its α.

use super::optimality::BiasRange;

/// A closed interval of coefficients.
#[derive(Clone, Copy)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// The total cost of some equal rows on each side.
#[derive(Clone, Copy)]
pub struct Costs {
    pub positive: f64,
    pub negative: f64,
}

/// The sum of the coefficients of some equal rows, which may be on either side. Only this sum
/// affects the weights. Each loss has its own type of variable.
pub trait Variable: Copy {
    /// A variable of value zero, for rows whose costs on each side add up to `costs`.
    fn new(costs: Costs) -> Self;

    fn value(&self) -> f64;

    fn set_value(&mut self, value: f64);

    /// The values that the variable may take.
    fn bounds(&self) -> Interval;

    /// The amounts that could be added to the rows' `decision` value and leave this variable
    /// optimal. If the decision value has no bias in it, those are the biases that it allows.
    fn bias_range(&self, decision: f64) -> BiasRange;

    /// The best value while all other variables stay fixed. Raising the variable by 1 raises its
    /// rows' `decision` value by their squared norm.
    fn optimum(&self, decision: f64, inverse_squared_norm: f64) -> f64;

    /// If the variable is *free*, so that it allows only one bias, the interval in which it stays
    /// free.
    fn free_interval(&self) -> Option<Interval>;
}

/// A [`Variable`] under the hinge loss.
///
/// For a given sum of the coefficients, the dual objective is best if the positive and the negative
/// rows cancel each other as much as their bounds allow. So as the sum rises from
/// `lower_bound`, first the positive rows' coefficients rise from zero to their bounds, and then
/// the negative rows' coefficients rise from their bounds to zero. The variable acts as a positive
/// row on the first part of that way and as a negative row on the second, with a *kink* between.
#[derive(Clone, Copy)]
pub struct HingeVariable {
    value: f64,
    /// Minus the total cost of the negative rows.
    lower_bound: f64,
    /// The total cost of the positive rows.
    upper_bound: f64,
}

impl HingeVariable {
    /// The value at which the coefficients of all the rows are at their bounds. If the rows are all
    /// on one side, it is one of the variable's own bounds.
    #[inline]
    fn kink(&self) -> f64 {
        self.lower_bound + self.upper_bound
    }
}

impl Variable for HingeVariable {
    fn new(costs: Costs) -> Self {
        Self { value: 0.0, lower_bound: 0.0 - costs.negative, upper_bound: costs.positive }
    }

    fn value(&self) -> f64 {
        self.value
    }

    fn set_value(&mut self, value: f64) {
        self.value = value;
    }

    fn bounds(&self) -> Interval {
        Interval { low: self.lower_bound, high: self.upper_bound }
    }

    #[inline]
    fn bias_range(&self, decision: f64) -> BiasRange {
        let side_if_rising = if self.value < self.kink() { 1.0 } else { -1.0 };
        let side_if_falling = if self.value > self.kink() { -1.0 } else { 1.0 };
        let can_rise = self.value < self.upper_bound;
        let can_fall = self.value > self.lower_bound;
        BiasRange {
            min: if can_rise { side_if_rising - decision } else { f64::NEG_INFINITY },
            max: if can_fall { side_if_falling - decision } else { f64::INFINITY },
        }
    }

    #[inline]
    fn optimum(&self, decision: f64, inverse_squared_norm: f64) -> f64 {
        // These bring the decision value to +1 and to −1. Each holds only on its side of the kink.
        let as_positive = self.value + (1.0 - decision) * inverse_squared_norm;
        let as_negative = self.value + (-1.0 - decision) * inverse_squared_norm;
        let unbounded = self.kink().min(as_positive).max(as_negative);
        unbounded.min(self.upper_bound).max(self.lower_bound)
    }

    /// A free variable is neither at a bound nor at the kink.
    fn free_interval(&self) -> Option<Interval> {
        let interval = match self.value < self.kink() {
            true => Interval { low: self.lower_bound, high: self.kink() },
            false => Interval { low: self.kink(), high: self.upper_bound },
        };
        (interval.low < self.value && self.value < interval.high).then_some(interval)
    }
}

/// A [`Variable`] under the squared hinge loss.
///
/// If the rows' costs add up to P on the positive side and to N on the negative one, a decision
/// value f is optimal for the value 2P max(0, 1 − f) − 2N max(0, 1 + f). That falls in three
/// straight pieces, which meet where f is −1 and +1, at the values 4P and −4N.
#[derive(Clone, Copy)]
pub struct SquaredHingeVariable {
    value: f64,
    costs: Costs,
}

impl Variable for SquaredHingeVariable {
    fn new(costs: Costs) -> Self {
        Self { value: 0.0, costs }
    }

    fn value(&self) -> f64 {
        self.value
    }

    fn set_value(&mut self, value: f64) {
        self.value = value;
    }

    fn bounds(&self) -> Interval {
        Interval {
            low: if self.costs.negative > 0.0 { f64::NEG_INFINITY } else { 0.0 },
            high: if self.costs.positive > 0.0 { f64::INFINITY } else { 0.0 },
        }
    }

    #[inline]
    fn bias_range(&self, decision: f64) -> BiasRange {
        let Costs { mut positive, mut negative } = self.costs;
        // On an outer piece, the rows of one side are past their margin and cost nothing.
        if positive > 0.0 && self.value > 4.0 * positive {
            negative = 0.0;
        } else if negative > 0.0 && self.value < -4.0 * negative {
            positive = 0.0;
        }
        let bias = (positive - negative - self.value / 2.0) / (positive + negative) - decision;
        let Interval { low, high } = self.bounds();
        BiasRange {
            min: if self.value < high { bias } else { f64::NEG_INFINITY },
            max: if self.value > low { bias } else { f64::INFINITY },
        }
    }

    #[inline]
    fn optimum(&self, decision: f64, inverse_squared_norm: f64) -> f64 {
        // These values bring the decision value to +1 and to −1. They tell which piece is met.
        let at_plus_one = self.value + (1.0 - decision) * inverse_squared_norm;
        let at_minus_one = self.value + (-1.0 - decision) * inverse_squared_norm;
        let Costs { positive, negative } = self.costs;
        let positive_pull = if at_plus_one > -4.0 * negative { 2.0 * positive } else { 0.0 };
        let negative_pull = if at_minus_one < 4.0 * positive { 2.0 * negative } else { 0.0 };
        (positive_pull * at_plus_one + negative_pull * at_minus_one)
            / (inverse_squared_norm + positive_pull + negative_pull)
    }

    fn free_interval(&self) -> Option<Interval> {
        Some(self.bounds()).filter(|bounds| bounds.low < self.value && self.value < bounds.high)
    }
}
