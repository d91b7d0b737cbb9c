//! Which nodes run together, and which first.

use itertools::Itertools;

use crate::lab::Lab;

/// Four nodes, each of which notes its GPUs as it starts and as it ends.
const FOUR: &str = r#"
sweep.n = [1, 2, 3, 4]

[stages.s]
kind = "command"
run = ["sh", "-c", 'echo +$CUDA_VISIBLE_DEVICES >> log; sleep 0.3; echo -$CUDA_VISIBLE_DEVICES >> log']
params.n = "${n}"
"#;

fn log(options: &str) -> Vec<String> {
    let lab = Lab::new(FOUR);
    let mut command = lab.command(&format!("run m.toml {options}"));
    assert!(command.env("CUDA_VISIBLE_DEVICES", "3,5").output().unwrap().status.success());
    lab.read("log").lines().map(str::to_owned).collect()
}

fn most_at_once<'a>(log: impl IntoIterator<Item = &'a String>) -> Option<i32> {
    let steps = log.into_iter().map(|line| if line.starts_with('+') { 1 } else { -1 });
    steps.scan(0, |running, step| Some(*running + step).inspect(|&now| *running = now)).max()
}

#[test]
fn nodes_stay_within_the_jobs_the_cores_and_the_memory() {
    assert!(matches!(most_at_once(&log("-j 3")), Some(2..=3)));
    let most = format!("-j 4 --set s.memory_gb={}", pipe_engine::machine().memory as f64 * 0.6e-9);
    for options in ["-j 1", "-j 4 --set s.threads=4096", &most] {
        assert_eq!(most_at_once(&log(options)), Some(1), "{options}");
    }
}

#[test]
fn a_node_that_cannot_fit_says_what_it_needs_and_does_not_start() {
    let lab = Lab::new(FOUR);
    let run = lab.run_failing("m.toml --set n=1 --set s.memory_gb=1e6");
    assert!(
        run.error().starts_with("it needs at least 1000000.0 GB of memory")
            && !lab.path("log").exists()
    );
}

#[test]
fn each_node_has_its_gpu_to_itself() {
    let log = log("-j 4 --set s.gpus=1");
    let by_gpu = log.iter().into_group_map_by(|line| &line[1..]);
    assert_eq!(by_gpu.keys().copied().sorted().collect_vec(), ["3", "5"]);
    assert!(by_gpu.into_values().all(|own| most_at_once(own) == Some(1)));
}

#[test]
fn the_longest_chain_starts_first_going_by_earlier_times() {
    let lab = Lab::with_chain();
    let slow = "[stages.slow]\nkind = 'command'\nrun = ['sh', '-c', 'echo slow >> ran; sleep 2']\n";
    lab.write("m.toml", slow.to_owned() + &lab.read("m.toml"));
    lab.run("m.toml -j 1");
    assert!(lab.read("ran").starts_with("first\nsecond\n"));
    lab.write("ran", "");
    lab.run("m.toml -j 1 --force first --force slow");
    assert_eq!(lab.read("ran"), "slow\nfirst\n");
}

#[test]
fn equal_nodes_of_one_run_are_computed_once() {
    let lab = Lab::new(
        &FOUR.replace("params.n = \"${n}\"", "each = { a = {}, b = {} }").replace("sweep", "vars"),
    );
    assert_eq!(lab.run("m.toml").ran().len(), 1);
    assert_eq!(lab.read("log").lines().count(), 2);
}
