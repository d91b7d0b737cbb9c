//! Which nodes a run needs, given the choices that have been made so far.
//!
//! A *chooser* is a node that keeps some points, and a node with `at` runs only if its chooser has
//! kept its point. Two rules spread that through the plan:
//!
//! 1. Forwards: a node is *admitted* if its point is kept and all its inputs are admitted. An edge
//!    that gathers does not count, since its reader does without the nodes that are not chosen.
//! 2. Backwards: an admitted node is needed if it is a target or a chooser, or has a needed reader.
//!
//! Whether a node is admitted depends only on the choosers before it. A chooser is needed as soon
//! as it is admitted, and so are the admitted nodes that it reads. The nodes that are not
//! admitted end without waiting for anything. So no chooser waits for itself.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::{Choice, Finished, NodeId, Plan};

/// Whether a node is needed. Of two conditions that must both hold the lower counts, and of two
/// reasons for a node the higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    NotChosen,
    /// A chooser has ended without a result, so it will never be known.
    Unknowable,
    /// A chooser has not ended yet.
    Undecided,
    Needed,
}

/// Says for each node, by its index, whether a run will come to it whatever its choosers have yet
/// to choose. `has_ended` includes the nodes that earlier choices have left out.
pub fn certain_nodes(plan: &Plan, has_ended: impl Fn(NodeId) -> bool) -> Vec<bool> {
    let mut are_admitted: Vec<bool> = Vec::with_capacity(plan.ids().len());
    for id in plan.ids() {
        let has_sources = plan[id].single_sources().all(|source| are_admitted[source.index()]);
        are_admitted.push(has_sources && plan[id].chooser().is_none_or(&has_ended));
    }
    let mut are_certain = vec![false; are_admitted.len()];
    for id in plan.graph.node_indices().rev() {
        let is_wanted = plan.is_target(id)
            || plan[id].chooses()
            || plan.readers(id).any(|reader| are_certain[reader.index()]);
        are_certain[id.index()] = is_wanted && are_admitted[id.index()] && !has_ended(id);
    }
    are_certain
}

/// The choices of the choosers that have ended.
pub(super) struct Choices<'a> {
    plan: &'a Plan,
    /// A chooser that has ended without a result has `None`.
    made: HashMap<NodeId, Option<Choice>>,
}

impl<'a> Choices<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, made: HashMap::new() }
    }

    /// Notes that a `chooser` has ended with this `result`. If its choice cannot be read, it counts
    /// as having none.
    pub fn add(&mut self, chooser: NodeId, result: Option<&Finished>) -> Result<()> {
        self.made.insert(chooser, None);
        if let Some(folder) = result.and_then(|result| result.path.as_deref()) {
            let choice = Choice::open(folder).context("cannot read which points were kept")?;
            self.made.insert(chooser, Some(choice));
        }
        Ok(())
    }

    /// Whether the node `id` is admitted, given whether each of the `earlier` nodes is.
    pub fn admission(&self, id: NodeId, earlier: &[Demand]) -> Demand {
        let of_point = match self.plan[id].chooser().map(|chooser| self.made.get(&chooser)) {
            None => Demand::Needed,
            Some(None) => Demand::Undecided,
            Some(Some(None)) => Demand::Unknowable,
            Some(Some(Some(choice))) if choice.keeps(&self.plan.labels(id)) => Demand::Needed,
            Some(Some(Some(_))) => Demand::NotChosen,
        };
        let of_sources = self.plan[id].single_sources().map(|source| earlier[source.index()]);
        of_sources.fold(of_point, Demand::min)
    }

    /// Whether each node is needed, by its index.
    pub fn demands(&self) -> Vec<Demand> {
        let plan = self.plan;
        let mut demands = Vec::with_capacity(plan.ids().len());
        for id in plan.ids() {
            demands.push(self.admission(id, &demands));
        }
        // Readers come after their inputs, so going backwards finds their demands done.
        for id in plan.graph.node_indices().rev() {
            if !plan.is_target(id) && !plan[id].chooses() {
                let by_readers = plan.readers(id).map(|reader| demands[reader.index()]).max();
                demands[id.index()] = demands[id.index()].min(by_readers.expect("it has a reader"));
            }
        }
        demands
    }
}
