//! Obtains a plan's nodes: from the cache, or by computing them in parallel.
//!
//! `docs/design/scheduler.md` explains the design.

mod debug;
mod demand;
mod eviction;
mod external;
mod forecast;
mod history;
mod lookup;
mod observer;
mod pool;
mod preflight;
mod remedy;
mod schedule;
mod session;
mod state;
mod task;

pub use debug::debug;
pub use demand::certain_nodes;
pub use forecast::{Cause, Forecast, forecast};
pub use observer::Observer;
pub use preflight::{check_python, ensure_ready};
pub use session::Options;
use session::Session;

use crate::{Cluster, Outcomes, Plan, Store};

/// Estimates for each node, by its index, how many seconds it takes to compute, going by the
/// experiment's earlier runs.
pub fn earlier_seconds(plan: &Plan, store: &Store) -> Vec<Option<f64>> {
    let history = history::History::read(plan, store);
    plan.ids().map(|id| history.expected_seconds(plan, id)).collect()
}

/// Obtains every node that can be had. With a `cluster`, only small nodes are computed here.
///
/// A record is enough for a node whose output nobody reads. If a node that has to be computed finds
/// that an input's output is gone, the whole plan is passed over again, and that input is computed.
/// See "Passes" in `docs/design/scheduler.md`.
pub fn run(
    plan: &Plan,
    store: &Store,
    options: Options,
    cluster: Option<&Cluster>,
    observer: &dyn Observer,
) -> Outcomes {
    let session = Session::new(plan, store, options);
    let mut reported_statuses = vec![None; plan.ids().len()];
    loop {
        let mut outcomes = schedule::run_pass(&session, cluster, observer, &mut reported_statuses);
        session.account_for_evictions(&mut outcomes);
        if !session.take_request_for_another_pass() {
            return outcomes;
        }
    }
}
