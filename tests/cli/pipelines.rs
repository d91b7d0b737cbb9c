//! The shipped experiments, at toy size.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

const TOY: &str = "pipelines/openworld.toml --set traces.sites=3 --set traces.per_site=20 \
    --set traces.unmonitored=20 --set traces.objects=4 --set sequence.length=200 \
    --set network.width=2 --set network.epochs=2 --set df.width=2 --set df.epochs=2";

/// The table's shape. What a network learns differs in its last bits from one CPU to another.
fn without_figures(table: &str) -> String {
    let words = |line: &str| {
        let words = line.split_whitespace();
        words.map(|word| if word.ends_with('%') { "#" } else { word }).join(" ")
    };
    table.lines().map(words).join("\n")
}

#[test]
fn the_demo_recomputes_only_what_an_edit_reaches() {
    let lab = Lab::with_pipelines();
    assert_snapshot!(without_figures(&lab.stdout(&format!("run {TOY}"))));
    assert!(lab.run(TOY).ran().is_empty());

    let ran = lab.run(&format!("{TOY} --set threshold=0.8")).ran();
    let stages = ran.iter().map(|name| name.split('/').next().unwrap());
    assert_eq!(stages.dedup().collect_vec(), ["attack", "report"]);

    let ran = lab.run(&format!("{TOY} --set defense.tamaraw.in_interval_ms=8")).ran();
    assert!(ran.contains(&"df/tamaraw".to_owned()));
    assert!(ran.iter().all(|name| name.contains("/tamaraw") || name == "report"));
}
