//! Maybenot's named machines and ephemeral defenses.

use insta::assert_snapshot;

use crate::lab::Lab;

const MACHINES: &str = "
[stages]
traces = { kind = 'traffic.synthetic', sites = 2, per_site = 3, objects = 3 }
overhead = { kind = 'metrics.overhead', original = '@traces', defended = '@defense' }

[stages.defense]
traces = '@traces'
each.interspace = { kind = 'defense.maybenot', preset = 'interspace' }
each.break-pad = { kind = 'defense.maybenot', preset = 'break-pad' }
each.front = { kind = 'defense.maybenot', preset = 'front' }
each.regulator = { kind = 'defense.maybenot', preset = 'regulator' }
each.tamaraw = { kind = 'defense.maybenot', preset = 'tamaraw' }
each.padding = { kind = 'defense.ephemeral', derived = 1, tested_combinations = 1 }
";

#[test]
fn every_preset_pads_and_only_those_that_block_delay() {
    let lab = Lab::new(MACHINES);
    lab.run("m.toml");
    let blocking = ["regulator", "tamaraw"];
    for defense in ["interspace", "break-pad", "front", "padding"].into_iter().chain(blocking) {
        let cost = |name: &str| lab.result(&format!("{defense},overhead,{name}"));
        assert!(cost("data_overhead") > 0.05, "{defense}");
        assert_eq!(cost("delay_max_ms") > 0.0, blocking.contains(&defense), "{defense}");
    }
}

#[test]
fn machines_are_drawn_alike_on_any_threads() {
    let lab = Lab::new(MACHINES);
    let arguments = "m.toml --only defense=interspace,front";
    assert_eq!(lab.outputs_on_threads(arguments, 1), lab.outputs_on_threads(arguments, 5));
}

#[test]
fn each_mistake_in_a_machine_or_a_delay_is_named() {
    let lab = Lab::new(
        "[stages]
traces = { kind = 'traffic.synthetic' }
[stages.defense]
kind = 'defense.maybenot'
traces = '@traces'
each.unknown.client = 'interspace'
each.short.client = 'front 6000 5'
each.window.server = ['noop', 'front 6000 12 5 1']
each.decay.server = 'regulator_server 277 1 3.55 3550 10'
each.both = { delay_ms = 10, max_delay_ms = 20 }
each.order = { max_delay_ms = 20 }",
    );
    assert_snapshot!(lab.mistakes("check m.toml"));
}
