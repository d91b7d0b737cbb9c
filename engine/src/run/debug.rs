//! Computes one node in the foreground, for `pipe debug`. Nothing of it is cached, since someone at
//! a breakpoint can change any value.

use std::path::PathBuf;

use anyhow::Result;

use super::session::{Options, Session};
use crate::{Debugging, Event, NodeId, Plan, Store};

/// Computes the node `id`, and drops its output. `folder_of` gives the output of each of its
/// inputs, and `on_event` gets all that the stage reports.
pub fn debug(
    plan: &Plan,
    store: &Store,
    id: NodeId,
    folder_of: impl Fn(NodeId) -> PathBuf,
    debugging: &Debugging,
    on_event: &(dyn Fn(Event) + Sync),
) -> Result<()> {
    let session = Session::new(plan, store, Options { jobs: 1, read: &[] });
    let node = session.identify(id, |_| None)?;
    let work = session.work(&node, folder_of);
    work.try_out(store, &plan.registry, debugging, on_event)
}
