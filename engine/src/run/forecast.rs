//! What a run would do, and why.

use std::fmt;

use anyhow::Result;
use itertools::Itertools;
use pipe_cache::BlobState;

use super::demand::{Choices, Demand};
use super::session::{KeyedNode, Options, Session};
use crate::plan::HIDDEN;
use crate::{Change, Details, Diagnostic, Digest, Finished, Kind, Node, NodeId, Plan, Store};

/// How many of a program's changed files are named.
const MAX_NAMED_READS: usize = 10;

/// What a run would do with one node.
#[derive(Debug, Default)]
pub struct Forecast {
    /// The node's key, unless an input has yet to be computed.
    pub key: Option<Digest>,
    /// The result that the cache has under that key, if the run would use it.
    pub cached: Option<Finished>,
    /// Why the node would be computed. It is empty if the node would not be.
    pub causes: Vec<Cause>,
    /// Whether the node will be computed whatever its inputs come out as.
    pub is_certain: bool,
    /// Whether the node is left out, because a search has not kept its point.
    pub is_not_chosen: bool,
    /// How long computing the node should take, going by earlier runs.
    pub seconds: Option<f64>,
}

/// A reason to compute a node.
#[derive(Debug)]
pub enum Cause {
    /// The user has named the stage in `--force`.
    Forced,
    /// The stage is never cached.
    Uncached,
    /// No earlier run of the experiment finished the node.
    New,
    /// The node's output is needed, and is no longer in the cache.
    Dropped,
    /// The node's cached output was altered.
    Damaged,
    /// What the node's program reads could not be recorded, for this reason.
    Unwatched(String),
    /// The node's identity, or what its program reads, has changed in this way since its last run.
    Changed(Change),
    /// The output of this stage, which the node reads, may come out differently.
    Input(String),
    /// A search has yet to say whether the node is needed.
    Undecided,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forced => write!(f, "forced"),
            Self::Uncached => write!(f, "never cached"),
            Self::New => write!(f, "not run before"),
            Self::Dropped => write!(f, "its output is needed, and was dropped from the cache"),
            Self::Damaged => write!(f, "its cached output is damaged"),
            Self::Unwatched(reason) => write!(f, "what it reads is not recorded, since {reason}"),
            Self::Changed(change) => change.fmt(f),
            Self::Input(stage) => write!(f, "if the output of {stage} changes"),
            Self::Undecided => write!(f, "if its point is kept"),
        }
    }
}

impl Forecast {
    /// The word that `pipe plan` shows for the node.
    pub fn status(&self) -> &'static str {
        match (self.causes.is_empty(), self.is_certain) {
            _ if self.is_not_chosen => "not chosen",
            (true, _) => "cached",
            (false, true) => "will run",
            (false, false) => "may run",
        }
    }
}

/// Says for each node of the plan, in order, what a run would do with it. Nothing is computed.
pub fn forecast(plan: &Plan, store: &Store, options: Options) -> Result<Vec<Forecast>> {
    let session = Session::new(plan, store, options);
    let mut forecasts = Vec::new();
    let mut choices = Choices::new(plan);
    let mut admissions = Vec::new();
    for id in plan.ids() {
        admissions.push(choices.admission(id, &admissions));
        if admissions[id.index()] == Demand::NotChosen {
            session.set_chosen(id, false);
            forecasts.push(Forecast::default());
            continue;
        }
        let forecast = forecast_node(&session, id, &forecasts, &admissions)?;
        if plan[id].chooses()
            && let Some(result) = forecast.cached.as_ref().filter(|result| result.path.is_some())
        {
            choices.add(id, Some(result))?;
        }
        forecasts.push(forecast);
    }
    let demands = choices.demands();
    add_dropped_outputs_and_times(&session, &mut forecasts, &demands);
    Ok(forecasts)
}

/// Looks up one node, given the forecasts of all nodes before it, and whether each is admitted.
fn forecast_node(
    session: &Session,
    id: NodeId,
    earlier: &[Forecast],
    admissions: &[Demand],
) -> Result<Forecast> {
    let plan = session.plan;
    let output_of = |input: NodeId| {
        // Only a gathered input can be less sure of being admitted than its reader.
        let may_be_left_out = admissions[input.index()] < admissions[id.index()];
        Some(earlier[input.index()].cached.as_ref().filter(|_| !may_be_left_out)?.output)
    };
    let node = session.identify(id, output_of)?;
    let pending_inputs = session.chosen_inputs(id).filter(|&input| output_of(input).is_none());
    let pending_stages = pending_inputs.map(|input| plan[input].stage()).unique().collect_vec();
    let key = pending_stages.is_empty().then_some(node.key);
    let found = if key.is_some() { session.find(&node)? } else { None };

    let mut cached = None;
    let causes = match found {
        _ if plan[id].forced => vec![Cause::Forced],
        _ if plan[id].always_runs() => vec![Cause::Uncached],
        Some(result) if result.blob == BlobState::Damaged => vec![Cause::Damaged],
        Some(result) => {
            cached = Some(result.finished);
            Vec::new()
        }
        None => explain_miss(session, &node, &pending_stages)?,
    };
    let is_certain = !causes.is_empty() && (key.is_some() || plan[id].always_runs());
    Ok(Forecast { key, cached, causes, is_certain, ..Forecast::default() })
}

/// Whether a run will open a node's output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OutputNeed {
    No,
    Possibly,
    Certainly,
}

/// Marks the cached nodes that have to be computed all the same, because their output was dropped
/// and is needed, and the nodes that the `demands` leave out or in doubt. It also estimates the
/// time of each node that may be computed.
fn add_dropped_outputs_and_times(
    session: &Session,
    forecasts: &mut [Forecast],
    demands: &[Demand],
) {
    let plan = session.plan;
    let mut needs = vec![OutputNeed::No; forecasts.len()];
    // A node that is computed needs its inputs' outputs, so the need spreads backwards.
    for id in plan.graph.node_indices().rev() {
        let forecast = &mut forecasts[id.index()];
        if demands[id.index()] == Demand::NotChosen {
            *forecast = Forecast { is_not_chosen: true, ..Forecast::default() };
            continue;
        }
        let need =
            if session.is_output_required(id) { OutputNeed::Certainly } else { needs[id.index()] };
        let is_dropped = forecast.cached.as_ref().is_some_and(|result| result.path.is_none());
        if is_dropped && need != OutputNeed::No {
            forecast.causes = vec![Cause::Dropped];
            forecast.is_certain = need == OutputNeed::Certainly;
        }
        if forecast.causes.is_empty() {
            continue;
        }
        if demands[id.index()] != Demand::Needed {
            forecast.causes.push(Cause::Undecided);
            forecast.is_certain = false;
        }
        forecast.seconds = match &forecast.cached {
            Some(result) => Some(result.seconds),
            None => session.history().expected_seconds(plan, id),
        };
        let need = if forecast.is_certain { OutputNeed::Certainly } else { OutputNeed::Possibly };
        for input in plan[id].input_ids() {
            needs[input.index()] = needs[input.index()].max(need);
        }
    }
}

/// Fails if a run would come to a node that this installation cannot compute, such as a network
/// where the worker is missing.
pub(super) fn ensure_installed(
    plan: &Plan,
    store: &Store,
    options: Options,
) -> Result<(), Diagnostic> {
    for kind in plan.ids().map(|id| plan[id].kind()).unique_by(|kind| kind.name) {
        let Err(reason) = (kind.ready)() else { continue };
        // Results from another machine may turn out to fit, once their inputs have been made here.
        // So a node that only may run gets the benefit of the doubt, if there are any such results.
        let may_become_hit = has_usable_records(plan, store, kind);
        let forecasts = forecast(plan, store, options).unwrap_or_default();
        for (id, forecast) in plan.ids().zip(forecasts) {
            let must_run = forecast.is_certain || (forecast.cached.is_none() && !may_become_hit);
            if must_run && !forecast.is_not_chosen && plan[id].kind().name == kind.name {
                let message = format!("`{}`: {reason}", plan[id].stage());
                return Err(plan[id].setting.at.diagnostic(message));
            }
        }
    }
    Ok(())
}

/// Whether the cache has any record of this `kind` whose code the run would accept.
fn has_usable_records(plan: &Plan, store: &Store, kind: &Kind) -> bool {
    let accepts_old_code = plan.ids().any(|id| plan[id].accepts_old_code);
    store.keys().unwrap_or_default().into_iter().any(|key| {
        let Ok(Some(Details { identity, .. })) = Details::of(store, key) else { return false };
        identity.kind == kind.name && (identity.code == kind.code || accepts_old_code)
    })
}

/// Says how a node that the cache lacks differs from when it last had a result. `pending_stages`
/// are those among its inputs whose outputs are not known yet.
fn explain_miss(
    session: &Session,
    keyed: &KeyedNode,
    pending_stages: &[&str],
) -> Result<Vec<Cause>> {
    let node = &session.plan[keyed.id];
    let Some(last_key) = session.history().last_key(session.plan, keyed.id) else {
        return Ok(vec![Cause::New]);
    };
    let Some(last) = Details::of(session.store, last_key)? else { return Ok(vec![Cause::Dropped]) };
    let last_reads = last.reads.unwrap_or_default();

    let mut changes = keyed.identity.changes_since(&last.identity);
    changes.retain(|change| !is_pending_input(change, node, pending_stages));
    let read_differences = session.differences(keyed, &last_reads)?.into_iter();
    changes.extend(read_differences.take(MAX_NAMED_READS).map(|difference| difference.change));

    let mut causes = Vec::new();
    for mut change in changes {
        if node.kind().param(&change.name).is_some_and(|param| param.private) {
            change.old = HIDDEN.into();
            change.new = HIDDEN.into();
        }
        causes.push(Cause::Changed(change));
    }
    causes.extend(last_reads.incomplete.map(Cause::Unwatched));
    if causes.is_empty() {
        causes.extend(pending_stages.iter().map(|&stage| Cause::Input(stage.to_owned())));
    }
    if causes.is_empty() {
        // The two keys differ only in how some table is ordered.
        causes.push(Cause::New);
    }
    Ok(causes)
}

/// Whether `change` shows only that an input's digest is not known yet: the parameter had a value
/// before, and holds an edge from one of the `pending_stages`.
fn is_pending_input(change: &Change, node: &Node, pending_stages: &[&str]) -> bool {
    let param_pointer = format!("/{}/", change.name.replace('.', "/"));
    !change.old.is_null()
        && node.setting.edges.iter().any(|edge| {
            format!("{}/", edge.pointer).starts_with(&param_pointer)
                && pending_stages.contains(&edge.stage.as_str())
        })
}
