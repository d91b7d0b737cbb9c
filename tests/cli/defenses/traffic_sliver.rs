//! TrafficSliver's sub-traces, through features, splits, attacks and overheads.

use insta::assert_snapshot;

use crate::lab::Lab;

const SPLITTING: &str = "
[stages]
traces = { kind = 'traffic.synthetic', sites = 3, per_site = 8, objects = 3 }
split = { kind = 'split.holdout', data = '@traces', test = 0.25 }
defended = { kind = 'defense.traffic-sliver', traces = '@traces', copies = 2 }
model = { kind = 'learn.forest', features = '@features', split = '@split', trees = 10 }
score = { kind = 'metrics.closed-world', predictions = '@model' }
overhead = { kind = 'metrics.overhead', original = '@traces', defended = '@defended' }

[stages.features]
traces = '@defended'
each.kfp = { kind = 'features.kfp' }
each.cumul = { kind = 'features.cumul' }
";

#[test]
fn every_subtrace_of_a_test_load_is_tested_and_none_is_trained_on() {
    let lab = Lab::new(SPLITTING);
    let program = "import sys, pyarrow as pa
read = lambda name: pa.ipc.open_file(f'{sys.argv[1]}/{name}.arrow').read_all().to_pylist()
rows, [problem] = read('samples'), read('problems')
train, test = ({rows[row]['sources'][0] for row in problem[part]} for part in ['train', 'test'])
of_test = [at for at, row in enumerate(rows) if row['sources'][0] in test and row['copy'] == 0]
assert len({row['id'] for row in rows}) == len(rows) and not train & test
assert sorted(problem['test']) == of_test and len(of_test) > 2 * len(test)
print(len(train), len(test))";
    assert_eq!(lab.python(program, &lab.run("m.toml").folder("model/kfp")), "18 6\n");
}

#[test]
fn it_gives_the_same_bytes_on_any_machine_and_any_threads() {
    let lab = Lab::new(SPLITTING);
    let arguments = "m.toml overhead";
    assert_eq!(lab.outputs_on_threads(arguments, 1), lab.outputs_on_threads(arguments, 5));
    lab.run(arguments);
    // The model of latency ends some loads early, which must not pay for those that it ends late.
    assert_eq!(lab.result("overhead,time_overhead_all"), lab.result("overhead,time_overhead"));
    assert_snapshot!(lab.read_rounded("out/results.csv"));
}

#[test]
fn only_an_attacker_who_misses_paths_is_noted_and_original_times_cost_nothing() {
    let lab = Lab::new(SPLITTING);
    let has_note = |options: &str| {
        let output = lab.pipe(&format!("run m.toml overhead {options} --out out"));
        assert_eq!(output.code, Some(0), "{}", output.stderr);
        (output.stdout + &output.stderr).contains("sees only 1 of 5 paths")
    };
    assert!(!has_note("--set defended.observed_paths=5"));
    assert!(has_note("--set defended.timing=original"));
    for cost in ["data_overhead", "time_overhead", "time_overhead_all", "delay_max_ms"] {
        assert_eq!(lab.result(&format!("overhead,{cost}")), 0.0, "{cost}");
    }
}

#[test]
fn unequal_attackers_and_a_second_division_are_refused() {
    let lab = Lab::new(SPLITTING);
    let mistakes = lab.mistakes("check m.toml --set defended.observed_paths=2");
    assert!(mistakes.contains("must divide"), "{mistakes}");
    let again = "[stages.again]\nkind = 'defense.traffic-sliver'\ntraces = '@defended'";
    lab.write("m.toml", lab.read("m.toml") + again);
    assert!(lab.run_failing("m.toml again").error().contains("sub-traces already"));
}
