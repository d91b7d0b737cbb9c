//! `pipe graph`, which prints a plan as a Mermaid or Graphviz diagram.

use std::collections::BTreeSet;

use itertools::Itertools;
use pipe_engine::{NodeId, Plan};

use crate::args::{self, GraphFormat};
use crate::failure::Failure;
use crate::terminal;

pub fn graph(args: &args::Graph) -> Result<(), Failure> {
    let diagram = Diagram::new(&args.experiment.plan()?, args.nodes);
    let text = match args.format {
        GraphFormat::Mermaid => diagram.to_mermaid(),
        GraphFormat::Dot => diagram.to_dot(),
    };
    Ok(terminal::print(&text)?)
}

struct Diagram {
    /// The lines of text in each box.
    boxes: Vec<Vec<String>>,
    edges: BTreeSet<Edge>,
}

/// An arrow between two of a diagram's boxes, given by their indices.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    from: usize,
    to: usize,
    /// Whether the edge is that of `at`, which is drawn dashed.
    is_at: bool,
}

impl Diagram {
    /// Makes a box for each stage of `plan`, or with `box_per_node` for each node.
    fn new(plan: &Plan, box_per_node: bool) -> Self {
        let box_name = |&id: &NodeId| {
            if box_per_node { plan.name(id) } else { plan[id].stage().to_owned() }
        };
        let mut boxes = Vec::new();
        let mut box_of_node = Vec::new();
        // A stage's nodes are adjacent in the plan.
        for (name, nodes) in &plan.ids().chunk_by(box_name) {
            let nodes = nodes.collect_vec();
            box_of_node.extend(std::iter::repeat_n(boxes.len(), nodes.len()));
            let mut lines = vec![name];
            lines.extend(nodes.iter().map(|&id| plan[id].kind().name.to_owned()).unique());
            if nodes.len() > 1 {
                lines.push(format!("{} nodes", nodes.len()));
            }
            boxes.push(lines);
        }
        let mut edges = BTreeSet::new();
        for id in plan.ids() {
            for input in plan.before(id) {
                let (from, to) = (box_of_node[input.index()], box_of_node[id.index()]);
                edges.insert(Edge { from, to, is_at: plan[id].chooser() == Some(input) });
            }
        }
        Self { boxes, edges }
    }

    fn to_mermaid(&self) -> String {
        let mut text = "flowchart TD".to_owned();
        for (index, lines) in self.boxes.iter().enumerate() {
            let label = lines.iter().map(|line| escape_mermaid(line)).join("<br>");
            text += &format!("\n  n{index}[\"{label}\"]");
        }
        for &Edge { from, to, is_at } in &self.edges {
            let arrow = if is_at { "-. at .->" } else { "-->" };
            text += &format!("\n  n{from} {arrow} n{to}");
        }
        text
    }

    fn to_dot(&self) -> String {
        let mut text = "digraph {\n  node [shape=box]\n".to_owned();
        for (index, lines) in self.boxes.iter().enumerate() {
            let label = lines.iter().map(|line| escape_dot(line)).join("\\n");
            text += &format!("  n{index} [label=\"{label}\"]\n");
        }
        for &Edge { from, to, is_at } in &self.edges {
            let style = if is_at { " [style=dashed, label=at]" } else { "" };
            text += &format!("  n{from} -> n{to}{style}\n");
        }
        text + "}"
    }
}

/// Writes all but harmless characters by their codes, because Mermaid reads HTML and Markdown even
/// between quotes.
fn escape_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_alphanumeric() || " .,=-[]".contains(c) {
            escaped.push(c);
        } else {
            escaped += &format!("#{};", u32::from(c));
        }
    }
    escaped
}

fn escape_dot(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
