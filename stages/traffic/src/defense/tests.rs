//! What every defense promises, and small traces that can be checked by hand.

use pipe_data::{Cell, Direction};
use pipe_engine::Stage;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::buflo::Buflo;
use super::dynaflow::DynaFlow;
use super::front::Front;
use super::regulator::RegulaTor;
use crate::notation::{any_trace, read, rng, seeded, write};

/// The stage with these parameters, and defaults for the others.
pub fn stage<S: Stage>(mut params: Value) -> S {
    params["traces"] = json!("");
    // In a run, the engine fills in what the default preset sets.
    let schema = schemars::schema_for!(S).to_value();
    let default_preset = &schema["properties"]["preset"]["default"];
    let presets = schema["$defs"].as_object().into_iter().flat_map(|types| types.values());
    for preset in presets.filter_map(|choices| choices["oneOf"].as_array()).flatten() {
        if preset["const"] == *default_preset {
            for (key, value) in preset["x-sets"].as_object().unwrap() {
                params.as_object_mut().unwrap().entry(key).or_insert(value.clone());
            }
        }
    }
    let mut stage: S = serde_json::from_value(params).unwrap();
    stage.resolve_defaults().unwrap();
    stage
}

#[test]
fn buflo_sends_both_ways_in_every_period() {
    let defend = |params| write(&stage::<Buflo>(params).defend(&read("0+ 1- 2-")).unwrap());
    assert_eq!(defend(json!({})), "(0-) 0+ 20- (20+) 40- (40+)");
    assert!(defend(json!({ "min_duration_s": 0.06 })).ends_with("40- (40+) (60-) (60+)"));
}

#[test]
fn dynaflow_keeps_one_queue_switches_and_ends_on_a_power() {
    let dynaflow: DynaFlow =
        stage(json!({ "growth": 2, "switch_points": [2], "spacings_ms": [1, 10] }));
    let defended = dynaflow.defend(&read("0+ 1- 2+ 3-")).unwrap();
    assert_eq!(write(&defended), "0+ 12- (24-) (34-) 44+ 54- (64-) (74-)");
}

#[test]
fn regulator_opens_slowly_and_then_surges() {
    let defend = |resend_opening: bool| {
        let regulator: RegulaTor = stage(json!({
            "rate_per_s": 100, "decay": 1, "budget": 1, "upload_ratio": 99,
            "resend_opening": resend_opening,
        }));
        write(&regulator.defend(&read("0+ 50- 60- 250-"), &mut rng(0)).unwrap())
    };
    assert_eq!(defend(true), "(0-) (0+) (100-) 250- 260- 270- 1770+");
    assert_eq!(defend(false), "(0-) (0+) 100- 250- 270- 1770+");
}

#[test]
fn fronts_dummies_follow_rayleigh_from_each_sides_start() {
    let front: Front = stage(json!({ "min_window_s": 2, "max_window_s": 2 }));
    let cells = read("0+ 9000- 99000-");
    let defended = Vec::from_iter((0..40).flat_map(|seed| front.defend(&cells, &mut rng(seed))));
    for (direction, start) in [(Direction::Out, 0.0), (Direction::In, 9.0)] {
        let dummies = defended.iter().filter(|cell| cell.dummy && cell.direction == direction);
        let times = Vec::from_iter(dummies.map(Cell::seconds));
        let mean = times.iter().sum::<f64>() / times.len() as f64 - start;
        assert!((mean - 2.0 * std::f64::consts::FRAC_PI_2.sqrt()).abs() < 0.03, "{mean}");
        assert!(times.len().abs_diff(40 * 850) < 9000);
    }
}

fn real_times(cells: &[Cell], direction: Direction) -> Vec<i64> {
    let real = cells.iter().filter(|cell| !cell.dummy && cell.direction == direction);
    real.map(|cell| cell.time_ns).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_real_cell_is_sent_once_and_never_early(cells in any_trace(), seed: u64, switch: bool) {
        let quirks = json!({ "resend_opening": switch, "resample_uploads": switch });
        let by_defense = [
            stage::<Front>(json!({})).defend(&cells, &mut rng(seed)),
            stage::<RegulaTor>(quirks).defend(&cells, &mut rng(seed)).unwrap(),
            stage::<Buflo>(json!({})).defend(&cells).unwrap(),
            stage::<DynaFlow>(json!({})).defend(&cells).unwrap(),
        ];
        for defended in by_defense {
            prop_assert!(defended.is_sorted_by_key(|cell| cell.time_ns));
            for direction in [Direction::Out, Direction::In] {
                let (sent, due) = (real_times(&defended, direction), real_times(&cells, direction));
                prop_assert_eq!(sent.len(), due.len());
                prop_assert!(sent.iter().zip(&due).all(|(sent, due)| sent >= due));
            }
        }
    }
}
