//! `features.cumul`.

use anyhow::Result;
use pipe_data::{Cell, Direction, Features, Shape, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

/// On cells the sizes repeat the counts. They stay, since they weigh in the kernel's distance.
const TOTALS: [&str; 4] = ["outgoing_size", "incoming_size", "outgoing", "incoming"];

/// CUMUL's features (Panchenko et al., 2016): four totals, and evenly spaced points on the running
/// count of incoming less outgoing cells.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cumul {
    /// The traces to describe.
    traces: Input<Traces>,
    /// How many points to take.
    #[serde_inline_default(100)]
    #[schemars(range(min = 1, max = 10_000))]
    points: usize,
}

impl Stage for Cumul {
    const KIND: &str = "features.cumul";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let points = (1..=self.points).map(|point| format!("point_{point}"));
        let columns = TOTALS.map(String::from).into_iter().chain(points).collect();
        super::extract(&self.traces, job, Shape::Columns { columns }, |c| cumul(c, self.points))
    }
}

/// The curve starts at the origin, so that a trace of few cells is sampled like any other.
fn cumul(cells: &[Cell], points: usize) -> Vec<f32> {
    let step = |cell: &Cell| -(cell.direction as i64);
    let outgoing = cells.iter().filter(|cell| cell.direction == Direction::Out).count();
    let mut values = [outgoing as f32, (cells.len() - outgoing) as f32].repeat(2);
    let (mut passed, mut height) = (0, 0);
    values.extend((1..=points).map(|point| {
        let (whole, part) = (point * cells.len() / points, point * cells.len() % points);
        height += cells[passed..whole].iter().map(step).sum::<i64>();
        passed = whole;
        let slope = cells.get(whole).map_or(0, step);
        (height as f64 + (slope * part as i64) as f64 / points as f64) as f32
    }));
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notation::{TRACE_A, read};

    /// Trace A's curve runs 0, -1, 0, 1, 0, 1, 2, 3, 2, 3, 4.
    #[test]
    fn points_lie_on_the_running_count() {
        let trace = read(TRACE_A);
        assert_eq!(cumul(&trace, 4), [3.0, 7.0, 3.0, 7.0, 0.5, 1.0, 2.5, 4.0]);
        assert_eq!(cumul(&trace, 100)[4..6], [-0.1, -0.2]);
    }
}
