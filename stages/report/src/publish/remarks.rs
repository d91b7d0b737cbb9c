//! What a reader of a run's tables must know.

use indexmap::IndexMap;
use itertools::{Itertools, chain};
use pipe_engine::{Outcomes, Plan};
use serde::Serialize;

const SYNTHETIC: &str =
    "The data is synthetic: these figures say nothing of real traffic or queries.";
const INCOMPLETE: &str = "Some nodes failed, so these results are incomplete.";
const OLD_CODE: &str =
    "made by other code than this program's, and accepted with --accept-old-code";

/// A paragraph.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Remark {
    /// Whole sentences.
    pub text: String,
    is_warning: bool,
}

/// `notes` are the reports' own.
pub fn all(
    plan: &Plan,
    outcomes: &Outcomes,
    is_synthetic: bool,
    notes: Vec<String>,
) -> Vec<Remark> {
    let warnings =
        chain((!outcomes.succeeded()).then_some(INCOMPLETE), is_synthetic.then_some(SYNTHETIC));
    let warnings = warnings.map(|text| Remark { text: text.to_owned(), is_warning: true });
    let notes = notes.into_iter().map(|text| Remark { text, is_warning: false });
    chain!(warnings, notes, said(plan, outcomes)).unique().collect()
}

/// Each stage's notes and then its warnings, once however many of its nodes gave them.
fn said(plan: &Plan, outcomes: &Outcomes) -> impl Iterator<Item = Remark> {
    let mut nodes = IndexMap::<_, Vec<_>>::new();
    for (id, finished) in plan.ids().filter_map(|id| Some((id, outcomes[id].finished()?))) {
        let notes = finished.said.notes.iter().map(|text| (false, text.as_str()));
        let warnings = finished.said.warnings.iter().map(String::as_str);
        let warnings = warnings.chain(finished.old_code.then_some(OLD_CODE));
        for (is_warning, text) in notes.chain(warnings.map(|text| (true, text))) {
            nodes.entry((is_warning, plan[id].stage(), text)).or_default().push(id);
        }
    }
    nodes.sorted_by(|a, _, b, _| a.0.cmp(&b.0)).map(|((is_warning, stage, text), ids)| {
        let source = match ids[..] {
            [id] => plan.name(id),
            _ => {
                let mut shared = plan.labels(ids[0]);
                shared.retain(|axis, label| {
                    ids.iter().all(|&id| plan.labels(id).get(axis) == Some(label))
                });
                let shared = shared.iter().map(|(axis, label)| format!(" with {axis}={label}"));
                format!("{} nodes of {stage}{}", ids.len(), shared.format(""))
            }
        };
        Remark {
            text: format!("{} from {source}: {text}.", if is_warning { "Warning" } else { "Note" }),
            is_warning,
        }
    })
}
