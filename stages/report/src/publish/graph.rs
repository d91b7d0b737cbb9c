//! A run's stages and their edges, drawn.

use indexmap::IndexMap;
use itertools::Itertools;
use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::color::Color;
use layout::core::style::StyleAttr;
use layout::std_shapes::render::get_shape_size;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use pipe_engine::NodeRecord;

/// Beyond this nobody could read it, and laying it out is slow.
const MOST_STAGES: usize = 60;

const TEXT: usize = 14;

pub fn svg(nodes: &[NodeRecord]) -> Option<String> {
    let mut stages = IndexMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| stages.entry(&node.stage).or_default().push(node));
    if !(1..=MOST_STAGES).contains(&stages.len()) {
        return None;
    }
    let mut graph = VisualGraph::new(Orientation::TopToBottom);
    let boxes = stages.iter().map(|(stage, nodes)| {
        let statuses = nodes.iter().map(|node| &node.status).sorted().dedup_with_count();
        let counts = statuses.map(|(count, status)| format!("{count} {status}")).join(", ");
        let seconds = nodes.iter().filter_map(|node| node.seconds).fold(0.0, |sum, own| sum + own);
        let shape = ShapeKind::new_box(&format!("{stage}\n{counts}\n{seconds:.1} s"));
        let fill = if nodes.iter().all(|node| node.status == "cached") {
            0xffff_ffff
        } else {
            0xdcec_f7ff
        };
        let look = StyleAttr::new(Color::new(0x5555_55ff), 1, Some(Color::new(fill)), 6, TEXT);
        let mut size = get_shape_size(Orientation::LeftToRight, &shape, TEXT, false);
        // It allows an em for each letter.
        size.x *= 0.68;
        graph.add_node(Element::create(shape, look, Orientation::LeftToRight, size))
    });
    let boxes = boxes.collect_vec();
    let place = |node: &NodeRecord| stages.get_index_of(&node.stage).expect("each stage has a box");
    let edges = nodes
        .iter()
        .flat_map(|node| node.inputs.iter().map(move |&input| (place(&nodes[input]), place(node))));
    for (from, to) in edges.unique() {
        graph.add_edge(Arrow::simple(""), boxes[from], boxes[to]);
    }
    let mut writer = SVGWriter::new();
    graph.do_it(false, false, false, &mut writer);
    writer.finalize().split_once("?>").map(|(_, svg)| svg.to_owned())
}
