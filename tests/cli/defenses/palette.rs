//! Palette learns from training rows only, and defends every row.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::Lab;

/// Palette on the crawl in `data/`.
const FITTING: &str = "
[stages]
traces = { kind = 'traffic.load', path = 'data' }
split = { kind = 'split.holdout', data = '@traces' }
overhead = { kind = 'metrics.overhead', original = '@traces', defended = '@defended' }

[stages.defended]
kind = 'defense.palette'
traces = '@traces'
split = '@split'
set_size = 2
shrink_steps = 200
";

fn lab_with_crawl() -> Lab {
    let lab = Lab::new(FITTING);
    lab.write_crawl(5, 10, 10);
    lab
}

/// A hash of the defended cells of the trace `0-0`.
fn first_trace(lab: &Lab) -> String {
    let program = "import hashlib, sys, pyarrow as pa
rows = pa.ipc.open_file(sys.argv[1] + '/traces.arrow').read_all().to_pylist()
row = next(row for row in rows if row['id'].startswith('0-0@'))
print(hashlib.sha256(repr(row).encode()).hexdigest())";
    lab.python(program, &lab.run("m.toml defended").folder("defended"))
}

#[test]
fn only_monitored_training_rows_shape_the_defense() {
    let lab = lab_with_crawl();
    lab.edit("m.toml", "split.holdout", "split.given");
    lab.shell(
        "cd data; mkdir train valid test
        mv ?-9 9 test; mv ?-8 8 valid; mv ?-? ? train",
    );
    let heavy_trace =
        |cells: usize| (0..cells).map(|cell| format!("{}\t-1\n", cell as f64 / 100.0)).join("");
    let before = first_trace(&lab);
    // `train/0` is an unmonitored page.
    for (file, cells) in [("test/0-9", 900), ("valid/0-8", 901), ("train/0", 902)] {
        lab.write(&format!("data/{file}"), heavy_trace(cells));
    }
    assert_eq!(first_trace(&lab), before);
    lab.write("data/train/0-1", heavy_trace(903));
    assert_ne!(first_trace(&lab), before);
}

#[test]
fn it_gives_the_same_bytes_on_any_machine_and_any_threads() {
    let lab = lab_with_crawl();
    assert_eq!(lab.outputs_on_threads("m.toml", 1), lab.outputs_on_threads("m.toml", 5));
    let run = lab.run("m.toml");
    let sets = &run.node("defended")["stats"]["anonymity_sets"];
    assert_snapshot!(format!("{sets}\n{}", lab.read_rounded("out/results.csv")));

    let with_copies = lab.run("m.toml --set defended.copies=3");
    assert_eq!(with_copies.node("overhead")["output"], run.node("overhead")["output"]);
}

#[test]
fn it_refuses_folds_and_warns_of_what_it_could_not_learn() {
    let lab = lab_with_crawl();
    let printed = |options: &str| {
        let output = lab.pipe(&format!("run m.toml {options}"));
        (output.stdout + &output.stderr).split_whitespace().join(" ")
    };
    assert!(printed("--set defended.set_size=9").contains("has only 5 sites"));

    let fewer = "[stages.fewer]\nkind = 'traffic.select'\ntraces = '@traces'\nsites = 4\n\
                 shuffle = false\n";
    lab.write("m.toml", lab.read("m.toml") + fewer);
    let mismatch = lab.run_failing("m.toml --set split.data=@fewer");
    assert!(mismatch.error().contains("hold different samples"), "{}", mismatch.error());
    let other_traces = printed("--set split.data=@fewer --set defended.fit_on=@fewer");
    assert!(other_traces.contains("like unmonitored pages: 4"), "{other_traces}");

    lab.edit("m.toml", "split.holdout", "split.folds");
    assert_snapshot!(lab.run_failing("m.toml").error());
}
