//! BFGS with Dennis and Schnabel's line search, at WEKA's constants.
//!
//! With hardly any penalty the weights depend on the way there, so another optimiser would give other
//! answers than WEKA's.

use std::collections::VecDeque;

use ndarray::Array1;

type Vector = Array1<f64>;

/// The root of the machine's epsilon.
const ZERO: f64 = 1.490_116_119_384_765_6e-8;

/// The numbers to keep of past steps. Below this the method is exact, and above it forgets the oldest.
const MEMORY: usize = 1 << 24;

/// A point on the line that is being searched.
#[derive(Clone)]
struct Trial {
    step: f64,
    loss: f64,
    gradient: Vector,
}

/// The point where it stopped, and whether that is a minimum.
pub fn minimise(
    evaluate: impl Fn(&Vector) -> (f64, Vector),
    mut point: Vector,
    max_iterations: u64,
) -> (Vector, bool) {
    let (mut loss, mut gradient) = evaluate(&point);
    let longest = 100.0 * gradient.dot(&gradient).sqrt().max(point.len() as f64);
    let mut past = VecDeque::new();
    for _ in 0..max_iterations {
        let mut direction = direction(&gradient, &past);
        let room = longest / direction.dot(&direction).sqrt();
        direction *= room.min(1.0);
        let slope = gradient.dot(&direction);
        let reach = direction.iter().zip(&point).map(|(d, x)| d.abs() / x.abs().max(1.0));
        let steps = [1e-6 / reach.fold(0.0, f64::max), room.max(1.0)];
        let at = |step: f64| {
            let (loss, gradient) = evaluate(&(&point + step * &direction));
            Trial { step, loss, gradient }
        };
        let line = Line { at: &at, direction: &direction, loss, slope, steps };
        let Some(found) = (slope < -ZERO).then(|| line.search()).flatten() else {
            return (point, slope >= -ZERO || gradient.iter().all(|slope| slope.abs() < 1e-3));
        };
        let (moved, bent) = (found.step * direction, &found.gradient - &gradient);
        (point, loss, gradient) = (point + &moved, found.loss, found.gradient);
        let curvature = moved.dot(&bent);
        if loss.is_infinite() || curvature.abs() < ZERO {
            return (point, loss.is_finite());
        }
        if curvature > ZERO * (moved.dot(&moved) * bent.dot(&bent)).sqrt().max(1.0) {
            past.push_back((moved, bent, curvature));
            past.drain(..past.len().saturating_sub((MEMORY / point.len()).max(7)));
        }
    }
    (point, false)
}

/// Against the gradient, through the inverse Hessian that the steps imply, starting from the identity.
fn direction(gradient: &Vector, past: &VecDeque<(Vector, Vector, f64)>) -> Vector {
    let (mut direction, mut shares) = (-gradient, Vec::new());
    for (moved, bent, curvature) in past.iter().rev() {
        shares.push(moved.dot(&direction) / curvature);
        direction.scaled_add(-shares[shares.len() - 1], bent);
    }
    for ((moved, bent, curvature), share) in past.iter().zip(shares.iter().rev()) {
        direction.scaled_add(share - bent.dot(&direction) / curvature, moved);
    }
    direction
}

struct Line<'a> {
    at: &'a dyn Fn(f64) -> Trial,
    direction: &'a Vector,
    /// At its start.
    loss: f64,
    slope: f64,
    /// The least step worth taking, and the greatest allowed.
    steps: [f64; 2],
}

impl Line<'_> {
    fn falls(&self, trial: &Trial) -> bool {
        trial.loss <= self.loss + 1e-4 * trial.step * self.slope
    }

    fn flattens(&self, trial: &Trial) -> bool {
        trial.gradient.dot(self.direction) >= 0.9 * self.slope
    }

    fn finite(&self, step: f64) -> Option<Trial> {
        let halves = std::iter::successors(Some(step), |step| Some(step / 2.0));
        halves.take_while(|&step| step > f64::EPSILON).map(self.at).find(|t| t.loss.is_finite())
    }

    fn search(&self) -> Option<Trial> {
        let (mut trial, mut longer) = (self.finite(1.0)?, None);
        while !self.falls(&trial) {
            if trial.step < self.steps[0] {
                return None;
            }
            let step = self.interpolate(&trial, longer.as_ref()).max(0.1 * trial.step);
            longer = Some(std::mem::replace(&mut trial, self.finite(step)?));
        }
        while !self.flattens(&trial) {
            if let Some(longer) = longer {
                return Some(self.narrow(trial, longer));
            }
            if trial.step >= self.steps[1] {
                break;
            }
            let doubled = (self.at)((2.0 * trial.step).min(self.steps[1]));
            match self.flattens(&doubled) || self.falls(&doubled) {
                true => trial = doubled,
                false => longer = Some(doubled),
            }
        }
        Some(trial)
    }

    /// The minimum of the parabola through one trial, or of the cubic through two.
    fn interpolate(&self, trial: &Trial, longer: Option<&Trial>) -> f64 {
        let bend = |t: &Trial| (t.loss - self.loss - t.step * self.slope) / t.step.powi(2);
        let Some(longer) = longer else { return -self.slope / (2.0 * bend(trial)) };
        let cube = (bend(trial) - bend(longer)) / (trial.step - longer.step);
        let square = bend(trial) - cube * trial.step;
        let root = (square * square - 3.0 * cube * self.slope).max(0.0).sqrt();
        ((root - square) / (3.0 * cube)).min(trial.step / 2.0)
    }

    /// Between a step that is too short and one that is too long.
    fn narrow(&self, mut short: Trial, mut long: Trial) -> Trial {
        while !self.flattens(&short) && long.step - short.step >= self.steps[0] {
            let (gap, slope) = (long.step - short.step, short.gradient.dot(self.direction));
            let rise = -0.5 * slope * gap * gap / (long.loss - short.loss - slope * gap);
            let trial = (self.at)(short.step + rise.max(0.2 * gap).min(0.999 * gap));
            if self.falls(&trial) { short = trial } else { long = trial }
        }
        short
    }
}
