//! Estimating the time that a whole run has left.
//!
//! A node is expected to take as long as the nodes of its stage and kind have taken in this run, or
//! else as long as it took in an earlier run. A running node that reports its progress speaks for
//! itself, and for its stage until one of those nodes has finished. The work that is left is
//! divided by the number of nodes that have been running at once, on average.

use std::collections::HashMap;
use std::fmt;

use crate::terminal;

/// What is known of one node's time.
#[derive(Clone, Copy)]
pub enum NodeTime {
    /// The node has not started. It took `earlier` seconds in an earlier run, if it was in one.
    Pending { earlier: Option<f64> },
    /// A search has yet to say whether the node is needed.
    Undecided,
    /// The node has run for `elapsed` seconds. It has `left`, if its progress shows that.
    Running { elapsed: f64, left: Option<f64>, earlier: Option<f64> },
    /// The node was computed in this many seconds.
    Ran(f64),
    /// The node ended without being computed, or failed.
    Ended,
}

/// An estimate of the time that a run has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeLeft {
    pub seconds: f64,
    /// Whether some nodes are left out, because they may not be needed or no node like them has
    /// ever run.
    pub is_lower_bound: bool,
}

impl TimeLeft {
    /// Estimates the time left of a run that has taken `elapsed` seconds so far. Each of its
    /// `nodes` comes with a group, whose members are expected to take equally long.
    pub fn estimate<Group: Eq + std::hash::Hash>(
        nodes: &[(Group, NodeTime)],
        elapsed: f64,
    ) -> Self {
        let mut totals = HashMap::<&Group, (f64, f64)>::new();
        let mut work_done = 0.0;
        for (group, time) in nodes {
            let (spent, total) = match *time {
                NodeTime::Ran(seconds) => (seconds, Some(seconds)),
                NodeTime::Running { elapsed, left, .. } => {
                    (elapsed, left.map(|left| elapsed + left))
                }
                NodeTime::Pending { .. } | NodeTime::Undecided | NodeTime::Ended => continue,
            };
            work_done += spent;
            if let Some(total) = total {
                let (sum, count) = totals.entry(group).or_default();
                *sum += total;
                *count += 1.0;
            }
        }

        let (mut work_left, mut longest_running, mut is_lower_bound) = (0.0, 0.0, false);
        for (group, time) in nodes {
            let typical = totals.get(group).map(|(sum, count)| sum / count);
            let left = match *time {
                NodeTime::Pending { earlier } => typical.or(earlier),
                NodeTime::Undecided => None,
                NodeTime::Running { elapsed, left, earlier } => {
                    let left = left.or(typical.or(earlier).map(|total| (total - elapsed).max(0.0)));
                    longest_running = f64::max(longest_running, left.unwrap_or(0.0));
                    left
                }
                NodeTime::Ran(_) | NodeTime::Ended => continue,
            };
            work_left += left.unwrap_or(0.0);
            is_lower_bound |= left.is_none();
        }
        let nodes_at_once = (work_done / elapsed).max(1.0);
        Self { seconds: f64::max(work_left / nodes_at_once, longest_running), is_lower_bound }
    }
}

/// Writes the estimate as `about 3 min left` or `at least 40 s left`.
impl fmt::Display for TimeLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_lower_bound && self.seconds < 1.0 {
            return write!(f, "time left not known yet");
        }
        let qualifier = if self.is_lower_bound { "at least" } else { "about" };
        match self.seconds {
            ..90.0 => write!(f, "{qualifier} {:.0} s left", self.seconds.max(1.0)),
            seconds => write!(f, "{qualifier} {} left", terminal::duration(seconds)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::NodeTime::{Ended, Pending, Ran, Running};
    use super::*;

    #[test]
    fn pending_nodes_take_as_long_as_their_like_and_share_the_cores() {
        let pending = ("train", Pending { earlier: Some(900.0) });
        let nodes = [("train", Ran(60.0)), ("train", Ran(60.0)), pending, pending, ("load", Ended)];
        assert_eq!(TimeLeft::estimate(&nodes, 120.0).to_string(), "about 2 min left");
        assert_eq!(TimeLeft::estimate(&nodes, 60.0).to_string(), "about 60 s left");
    }

    #[test]
    fn a_running_node_speaks_for_its_stage_and_earlier_runs_for_the_others() {
        let running = ("train", Running { elapsed: 10.0, left: Some(30.0), earlier: None });
        let mut nodes = vec![running, ("train", Pending { earlier: None })];
        nodes.push(("score", Pending { earlier: Some(5.0) }));
        assert_eq!(TimeLeft::estimate(&nodes, 10.0).to_string(), "about 75 s left");
        nodes.push(("report", Pending { earlier: None }));
        assert_eq!(TimeLeft::estimate(&nodes, 10.0).to_string(), "at least 75 s left");
    }
}
