//! The warnings and notes that are shown with a run's tables.
//!
//! A sweep can make hundreds of nodes say much the same thing, so their messages are merged in two
//! steps. Equal messages from one stage become one. Then the notes that differ only in
//! their numbers become one note with ranges. Warnings are never merged in that second way.

use indexmap::IndexMap;
use itertools::Itertools;
use pipe_engine::{NodeId, Outcomes, Plan};
use serde::Serialize;

const SYNTHETIC: &str =
    "The data is synthetic: these results say nothing of real traffic or queries.";
const INCOMPLETE: &str = "Some nodes failed, so these results are incomplete.";
const OLD_CODE: &str =
    "made by other code than this program's, and accepted with --accept-old-code";

/// One paragraph below the headline table.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Remark {
    /// The text, in whole sentences.
    pub text: String,
    is_warning: bool,
}

impl Remark {
    fn note(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_warning: false }
    }

    fn warning(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_warning: true }
    }
}

/// Returns the warnings about the run as a whole, then `report_notes`, and then what the nodes
/// said.
pub fn all_remarks(
    plan: &Plan,
    outcomes: &Outcomes,
    is_synthetic: bool,
    report_notes: Vec<String>,
) -> Vec<Remark> {
    let mut remarks = Vec::new();
    if !outcomes.succeeded() {
        remarks.push(Remark::warning(INCOMPLETE));
    }
    if is_synthetic {
        remarks.push(Remark::warning(SYNTHETIC));
    }
    remarks.extend(report_notes.into_iter().map(Remark::note));

    let messages = merge_similar_notes(node_messages(plan, outcomes), plan);
    for Message { is_warning, text, nodes } in messages {
        let source = describe_nodes(plan, &nodes);
        remarks.push(if is_warning {
            Remark::warning(format!("Warning from {source}: {text}."))
        } else {
            Remark::note(format!("Note from {source}: {text}."))
        });
    }
    remarks.into_iter().unique().collect()
}

/// A note or warning, and the nodes that gave it.
struct Message {
    is_warning: bool,
    text: String,
    nodes: Vec<NodeId>,
}

/// Collects each stage's distinct messages, in the order of the plan.
fn node_messages(plan: &Plan, outcomes: &Outcomes) -> Vec<Message> {
    let mut nodes_by_message = IndexMap::<_, Vec<NodeId>>::new();
    for id in plan.ids() {
        let Some(finished) = outcomes[id].finished() else { continue };
        let mut add = |is_warning: bool, text| {
            nodes_by_message.entry((is_warning, plan[id].stage(), text)).or_default().push(id);
        };
        for note in &finished.messages.notes {
            add(false, note.as_str());
        }
        for warning in &finished.messages.warnings {
            add(true, warning);
        }
        if finished.old_code {
            add(true, OLD_CODE);
        }
    }
    let messages = nodes_by_message.into_iter().map(|((is_warning, _stage, text), nodes)| {
        Message { is_warning, text: text.to_owned(), nodes }
    });
    messages.collect()
}

/// Replaces the notes that differ only in their numbers by one.
fn merge_similar_notes(messages: Vec<Message>, plan: &Plan) -> Vec<Message> {
    let (warnings, notes): (Vec<_>, Vec<_>) =
        messages.into_iter().partition(|message| message.is_warning);
    let mut notes_by_pattern = IndexMap::<_, Vec<Message>>::new();
    for note in notes {
        // The pattern is the note's words, with `None` in place of each number.
        let pattern = (note.text.split(' '))
            .map(|word| parse_number(word).is_none().then(|| word.to_owned()))
            .collect_vec();
        notes_by_pattern.entry(pattern).or_default().push(note);
    }
    let mut merged = Vec::new();
    for similar in notes_by_pattern.into_values() {
        let texts = similar.iter().map(|note| note.text.as_str()).collect_vec();
        let mut text = with_ranges(&texts);
        if !texts.iter().all_equal() {
            let highest = &similar[position_of_highest(&texts)];
            text += &format!(" (the most at {}; run.json has each)", plan.name(highest.nodes[0]));
        }
        let nodes = similar.into_iter().flat_map(|note| note.nodes).collect();
        merged.push(Message { is_warning: false, text, nodes });
    }
    // Warnings come after notes.
    merged.into_iter().chain(warnings).collect()
}

/// Finds the text with the highest number among `texts` that differ only in their numbers. The last
/// number counts first, since a note tends to end in its result.
fn position_of_highest(texts: &[&str]) -> usize {
    let numbers = |text: &str| text.rsplit(' ').filter_map(parse_number).collect_vec();
    let by_numbers = |a: &Vec<f64>, b: &Vec<f64>| a.partial_cmp(b).expect("the numbers are finite");
    texts.iter().map(|text| numbers(text)).position_max_by(by_numbers).unwrap_or(0)
}

/// Names one node, or several by their stages and the labels that they all have, as in
/// `3 nodes of features with defense=tamaraw`.
fn describe_nodes(plan: &Plan, nodes: &[NodeId]) -> String {
    if let [only] = nodes {
        return plan.name(*only);
    }
    let stages = nodes.iter().map(|&id| plan[id].stage()).unique().join(" and ");
    let mut description = format!("{} nodes of {stages}", nodes.len());
    for (axis, label) in plan.labels(nodes[0]) {
        if nodes.iter().all(|&id| plan.labels(id).get(axis) == Some(&label)) {
            description += &format!(" with {axis}={label}");
        }
    }
    description
}

/// Reads a word that is a number or a percentage.
fn parse_number(word: &str) -> Option<f64> {
    let number: f64 = word.trim_end_matches([',', ';']).trim_end_matches('%').parse().ok()?;
    number.is_finite().then_some(number)
}

/// Merges texts that differ only in their numbers, writing each number that varies as a range.
fn with_ranges(texts: &[&str]) -> String {
    let words_by_text = texts.iter().map(|text| text.split(' ').collect_vec()).collect_vec();
    let value_of = |word: &str| parse_number(word).unwrap_or(0.0);
    let mut merged = Vec::new();
    for position in 0..words_by_text[0].len() {
        let variants = words_by_text.iter().map(|words| words[position]);
        let extremes = variants.minmax_by(|a, b| value_of(a).total_cmp(&value_of(b)));
        let (low, high) = extremes.into_option().expect("there is at least one text");
        let low_alone = low.trim_end_matches([',', ';']);
        merged.push(if low == high { low.to_owned() } else { format!("{low_alone} to {high}") });
    }
    merged.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_differ_become_ranges() {
        let texts = [
            "keeping 5000 cells discards 10.5% of all",
            "keeping 5000 cells discards 9.0% of all",
            "keeping 5000 cells discards 45.1% of all",
        ];
        assert_eq!(with_ranges(&texts), "keeping 5000 cells discards 9.0% to 45.1% of all");
    }
}
