//! The defenses' outputs, overheads and bounds.

pub mod copies;
mod delay;
mod machines;
mod palette;
mod traffic_sliver;

use insta::assert_snapshot;
use serde_json::json;

use crate::lab::Lab;

/// Five defenses with their overheads and bounds. Maybenot's machine pads once after each cell.
const DEFENDING: &str = r#"
[stages]
traces = { kind = "traffic.synthetic", sites = 4, per_site = 12, unmonitored = 5, objects = 4 }
features = { kind = "features.cumul", traces = "@defense" }
bound = { kind = "metrics.bayes-bound", features = "@features", traces = "@defense" }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defense" }

[stages.defense]
traces = "@traces"
each.front = { kind = "defense.front" }
each.regulator = { kind = "defense.regulator" }
each.buflo = { kind = "defense.buflo", min_duration_s = 10 }
each.dynaflow = { kind = "defense.dynaflow", preset = "one" }
each.maybenot = { kind = "defense.maybenot", client = "02eNpjYEAHjIyMMGbHZQcUGotaINFgD+cDAJbsA/s=" }
"#;

#[test]
fn defenses_give_the_same_bytes_on_any_machine_and_any_threads() {
    let lab = Lab::new(DEFENDING);
    assert_eq!(lab.outputs_on_threads("m.toml", 1), lab.outputs_on_threads("m.toml", 5));
    assert_snapshot!(
        lab.stdout("run m.toml") + &lab.mistakes("check m.toml --set defense.maybenot.client=02x")
    );
}

#[test]
fn the_bounds_are_those_that_numpy_finds() {
    let lab = Lab::new(DEFENDING);
    let run = lab.run("m.toml --only defense=buflo");
    let program = "import sys, numpy as np, pyarrow as pa
rows = pa.ipc.open_file(sys.argv[1] + '/features.arrow').read_all().to_pylist()
rows = [row for row in rows if row['class']]
x, y = np.array([row['values'] for row in rows]), np.array([row['class'] for row in rows])
distances = ((x[:, None] - x) ** 2).sum(2) + np.diag([np.inf] * len(y))
is_nearest = distances == distances.min(1, keepdims=True)
print(((is_nearest & (y[:, None] != y)).sum(1) / is_nearest.sum(1)).mean())
groups = np.unique(x, axis=0, return_inverse=True)[1]
commonest = [np.unique(y[groups == group], return_counts=True)[1].max() for group in set(groups)]
print(sum(commonest) / len(y))";
    let printed = lab.python(program, &run.folder("features/buflo"));
    for (name, theirs) in ["nearest_error", "best_accuracy"].into_iter().zip(printed.lines()) {
        let ours = lab.result(&format!("buflo,bound,{name}"));
        assert!(0.1 < ours && ours < 0.9, "{name} is {ours}");
        assert!((ours - theirs.parse::<f64>().unwrap()).abs() < 1e-9, "{name}: {ours}, {theirs}");
    }
}

#[test]
fn a_preset_gives_its_values_to_the_parameters_that_are_left_out() {
    let lab = Lab::new(DEFENDING);
    let run = lab.run(
        "m.toml defense --only defense=front,regulator,dynaflow \
         --set defense.front.server_budget=9 \
         --set defense.regulator.preset=light --set defense.dynaflow.preset=four",
    );
    let param = |defense: &str, key: &str| &run.node(&format!("defense/{defense}"))["params"][key];
    assert_eq!(param("front", "client_budget"), 1700);
    assert_eq!(param("front", "server_budget"), 9);
    assert_eq!(param("regulator", "rate_per_s"), 260.0);
    assert_eq!(param("dynaflow", "switch_points"), &json!([400, 1200, 2000, 2800]));
}
