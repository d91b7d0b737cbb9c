//! Maybenot's machines on small traces, and beside direct calls of its crates.

use std::time::Duration;

use itertools::{Itertools, iproduct};
use maybenot::TriggerEvent;
use maybenot::event::Event;
use maybenot_gen::dealer::Setup;
use maybenot_machines::get_machine;
use maybenot_simulator::network::Network;
use maybenot_simulator::{SimulatorArgs, parse_trace, sim_advanced};
use pipe_data::{AllowedChanges, Cell, Direction, RealCells};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Maybenot;
use super::machines::Blueprints;
use super::simulator::maybenot_rng;
use crate::defense::tests::stage;
use crate::notation::{TRACE_A, any_trace, read, rng, seeded, write};

/// A serialised machine that pads once, 20 ms after each `event`.
fn pad_after(event: Event) -> String {
    use maybenot::action::Action;
    use maybenot::dist::{Dist, DistType};
    use maybenot::state::{State, Trans};
    let mut state = State::new(
        enum_map::enum_map! { any => if any == event { vec![Trans(0, 1.0)] } else { vec![] } },
    );
    let timeout = Dist { dist: DistType::Uniform { low: 2e4, high: 2e4 }, start: 0.0, max: 0.0 };
    state.action =
        Some(Action::SendPadding { bypass: false, replace: false, timeout, limit: None });
    maybenot::Machine::new(0, 0.0, 0, 0.0, vec![state]).unwrap().serialize()
}

/// A machine that pads after each real cell that it sends.
fn echo() -> String {
    pad_after(Event::NormalSent)
}

fn defend(params: Value, cells: &[Cell], seed: u64) -> Vec<Cell> {
    let maybenot: Maybenot = stage(params);
    maybenot.defend(cells, &maybenot.ends().unwrap(), &mut rng(seed)).unwrap()
}

#[test]
fn each_ends_machines_run_to_their_end() {
    let defended = |params| write(&defend(params, &read("0- 5+ 100-"), 1));
    assert_eq!(defended(json!({ "client": [echo()] })), "0- 5+ (25+) 100-");
    assert_eq!(defended(json!({ "server": [echo()] })), "0- 5+ (20-) 100- (120-)");
    assert_eq!(defended(json!({ "server": [echo()], "tail": false })), "0- 5+ (20-) 100-");
}

#[test]
fn a_tail_may_be_cut_and_must_be_if_it_never_ends() {
    let cut = json!({ "server": [echo()], "max_tail_s": 0 });
    assert_eq!(write(&defend(cut, &read("0- 5+ 100-"), 1)), "0- 5+ (20-) 100-");

    let mut endless = json!({ "client": ["tamaraw 0.01 2000000"] });
    let maybenot: Maybenot = stage(endless.clone());
    let result = maybenot.defend(&read("0+"), &maybenot.ends().unwrap(), &mut rng(1));
    assert!(result.unwrap_err().to_string().contains("do not stop"));
    endless["max_tail_s"] = json!(0.035);
    assert_eq!(write(&defend(endless, &read("0+"), 1)), "0+ (10+) (20+) (30+)");
}

#[test]
fn named_machines_give_the_cells_of_maybenots_own_simulator() {
    // Trace A, and a burst that is long enough for every machine to react.
    let burst = (3600..4000).map(|ms| format!("{ms}{}", if ms % 9 == 0 { '+' } else { '-' }));
    let cells = read(&format!("{TRACE_A} {}", burst.format(" ")));
    let line = |cell: &Cell| {
        format!("{},{}\n", cell.time_ns, if cell.direction == Direction::Out { "sn" } else { "rn" })
    };
    let pairs = [
        ["interspace_client", "interspace_server"],
        ["break_pad_client", "break_pad_server"],
        ["front 6000 5 12 1", "front 900 1e6 3e6 10"],
        ["regulator_client 4.5 0.5", "regulator_server 1200 0.98 2.5 5600 10"],
        ["tamaraw 0.01 2000000", "tamaraw 0.005 2000000"],
        ["netflow", "noop"],
    ];
    for (names, tail) in iproduct!(pairs, [false, true]) {
        // NetFlow's padding never ends.
        let tail = tail && names[0] != "netflow";
        let mut their_rng = maybenot_rng(&mut rng(3));
        let [client, server] =
            names.map(|name| get_machine(&[name.parse().unwrap()], &mut their_rng));
        let network = Network::new(Duration::from_millis(60), Some(40_000));
        let mut queue = parse_trace(&cells.iter().map(line).join(""), network);
        let start = queue.get_first_time().unwrap();
        let mut arguments = SimulatorArgs::new(network, 0, true);
        arguments.only_client_events = true;
        arguments.max_sim_iterations = 2_000_000;
        arguments.insecure_rng_seed = Some(7);
        arguments.continue_after_all_normal_packets_processed = tail;
        let events = sim_advanced(&client, &server, &mut queue, &arguments);
        let theirs = events.iter().map(|event| Cell {
            time_ns: (event.time - start).as_nanos() as i64,
            size: 1,
            direction: Direction::of_sign(event.event == TriggerEvent::TunnelSent),
            dummy: event.contains_padding,
        });

        let params = json!({
            "client": [names[0]], "server": [names[1]], "cells_per_s": 40_000, "tail": tail,
        });
        let maybenot: Maybenot = stage(params);
        let (ends, mut our_rng) = (maybenot.ends().unwrap(), maybenot_rng(&mut rng(3)));
        let setup = Setup {
            client: ends.client.build(&mut our_rng),
            server: ends.server.build(&mut our_rng),
        };
        let ours = maybenot.simulator.simulate(&cells, &setup, 60_000_000, 7).unwrap();
        assert!(ours.len() > cells.len() || names[0] == "netflow", "{names:?}");
        assert!(ours.into_iter().eq(theirs), "{names:?}");
    }
}

#[test]
fn each_trace_draws_its_own_front_budget() {
    // With one state, the dummies are spread almost evenly over four windows. So the time of the
    // first is about four seconds over the budget, and one machine for all would give one time.
    let params = json!({ "client": ["front 1000 1000000 1000001 1"] });
    let budget = |seed| (4.0 / defend(params.clone(), &read("0+"), seed)[1].seconds()) as u32;
    let (least, most) = (0..40).map(budget).minmax().into_option().unwrap();
    assert!(least < 150 && (800..1400).contains(&most), "{least} to {most}");
}

#[test]
fn each_trace_draws_its_own_delay() {
    // The server pads 20 ms after it gets the client's cell, so the dummy shows the round trip.
    let answer = pad_after(Event::NormalRecv);
    let delays_ms = |mut params: Value| {
        params["server"] = json!([answer]);
        let dummy_ms = |seed| defend(params.clone(), &read("0+"), seed)[1].time_ns / 1_000_000;
        (0..200).map(|seed| (dummy_ms(seed) - 20) / 2).minmax().into_option().unwrap()
    };
    assert_eq!(delays_ms(json!({})), (10, 10));
    assert_eq!(delays_ms(json!({ "client": ["noop"], "delay_ms": 70 })), (70, 70));
    assert_eq!(delays_ms(json!({ "max_delay_ms": 30 })), (25, 29));
    let (least, most) = delays_ms(json!({ "client": ["noop"] }));
    assert!((25..35).contains(&least) && (240..250).contains(&most), "{least} to {most}");
}

/// `maybenot-machines` unwraps what it builds, and FRONT searches for its states' widths in a loop
/// with no bound.
#[test]
fn every_machine_that_passes_the_checks_can_be_built() {
    let values = ["0", "1", "2", "0.9999", "30", "1e9", "NaN"];
    let mut built = 0;
    for usage in maybenot_machines::get_static_machine_strings() {
        let words = usage.split(' ').collect_vec();
        for parameters in words[1..].iter().map(|_| values).multi_cartesian_product() {
            let text = format!("{} {}", words[0], parameters.join(" "));
            if let Ok(blueprints) = Blueprints::parse(&[text]) {
                assert!(!blueprints.build(&mut maybenot_rng(&mut rng(built))).machines.is_empty());
                built += 1;
            }
        }
    }
    assert!(built > 100, "{built}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_real_cell_is_sent_once_and_never_early(cells in any_trace(), seed: u64, tail: bool) {
        let machines = [echo(), "break_pad_server".to_owned(), "front 50 1e6 2e6 3".to_owned()];
        for machine in machines {
            let params = json!({ "client": [machine], "server": [machine], "tail": tail });
            let defended = defend(params, &cells, seed);
            prop_assert!(defended.is_sorted_by_key(|cell| cell.time_ns));
            prop_assert!(RealCells::of(&cells).check(&defended, AllowedChanges::default()).is_ok());
        }
    }
}
