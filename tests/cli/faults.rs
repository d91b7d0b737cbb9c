//! Edits, kills, damage and other runs, at the worst moment.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::Instant;

use itertools::Itertools;
use rand::{RngExt, SeedableRng};

use crate::lab::{Lab, NOTHING, OVERHEADS, Run, wait_until};

#[test]
fn an_edit_during_the_run_fails_the_node_even_if_it_is_undone() {
    let lab = Lab::with_chain();
    lab.hold_up("first");
    let mut run = lab.spawn("run m.toml --out out");
    lab.wait_for("waiting");
    lab.write("source", "c\n");
    lab.write("source", "a\nb\n");
    lab.write("go", "");
    assert_eq!(run.wait().unwrap().code(), Some(1));
    assert!(lab.read("out/run.json").contains("source changed during the run"));
    assert_eq!(lab.run("m.toml").ran(), ["first", "second", "third"]);
}

#[test]
fn two_runs_at_once_compute_each_node_once() {
    let lab = Lab::with_chain();
    lab.hold_up("second");
    let mut first = lab.spawn("run m.toml");
    lab.wait_for("waiting");
    let log = std::fs::File::create(lab.path("log")).unwrap();
    let mut second = lab.command("run m.toml").stdout(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until(|| lab.read("log").contains("waiting second"));
    lab.write("go", "");
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert_eq!(lab.read("ran"), "first\nsecond\nthird\n");
}

#[test]
fn a_run_that_is_stopped_takes_its_programs_with_it_and_loses_no_finished_node() {
    for signal in ["-INT", "-KILL"] {
        let lab = Lab::with_chain();
        lab.hold_up("second");
        lab.edit("m.toml", "touch waiting;", "sleep 600 & echo $! > pid; mv pid waiting;");
        let mut run = lab.spawn("run m.toml");
        lab.wait_for("waiting");
        let kill = format!("kill {signal} {}", run.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        // A shell's background jobs ignore Ctrl-C. The tests may be one, so the run is killed too.
        std::thread::sleep(std::time::Duration::from_millis(100));
        run.kill().unwrap();
        run.wait().unwrap();
        let grandchild = format!("/proc/{}/cmdline", lab.read("waiting").trim());
        wait_until(|| std::fs::read(&grandchild).unwrap_or_default().is_empty());
        lab.write("go", "");
        assert_eq!(lab.run("m.toml").ran(), ["second", "third"]);
        assert_eq!(lab.list(".pipe/v1/work"), NOTHING);
    }
}

#[test]
fn a_flipped_byte_is_never_passed_on_even_if_no_time_shows_it() {
    let lab = Lab::with_chain();
    let run = lab.run("m.toml");
    let file = run.folder("second").join("x");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    lab.edit(file.to_str().unwrap(), "a", "c");
    // As after a fault of the disk, the record's stamps are those of the damaged file.
    let record = format!(".pipe/v1/records/{}.json", run.node("second")["key"].as_str().unwrap());
    let mut json: serde_json::Value = serde_json::from_str(&lab.read(&record)).unwrap();
    // A file is stored as `[name, [stamp, digest]]`.
    let stamp = &mut json["files"]["files"][0][1][0];
    let now = file.metadata().unwrap();
    stamp["mtime"] = serde_json::json!([now.mtime(), now.mtime_nsec()]);
    stamp["ctime"] = serde_json::json!([now.ctime(), now.ctime_nsec()]);
    lab.write(&record, json.to_string());
    assert_eq!(lab.run("m.toml").ran(), NOTHING);

    let output = lab.pipe("run m.toml --set third.params.m=2");
    assert!(output.stderr.starts_with("damaged second"), "{}", output.stderr);
    assert_eq!(lab.run("m.toml --set third.params.m=2").x("third"), "a\n{\"n\":1}\n{\"m\":2}\n");
}

/// A limit on the size of files fails a write as a full disk does, and needs no privilege.
#[test]
fn after_a_full_disk_the_next_run_needs_no_flag() {
    let clean = Lab::new(OVERHEADS);
    let clean_run = clean.run("m.toml");
    let size_of = |name| clean_run.folder(name).join("traces.arrow").metadata().unwrap().len();
    let fits_only_undefended = (size_of("traces") + size_of("defense/tamaraw")) / 2;
    for (limit_bytes, traces_survive) in [(0, false), (fits_only_undefended, true)] {
        let lab = Lab::new(OVERHEADS);
        let blocks = limit_bytes / 512;
        let script =
            format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" run m.toml --cache .pipe");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_pipe")]).current_dir(lab.path(""));
        let on_full_disk = shell.output().unwrap();
        assert_eq!(on_full_disk.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&on_full_disk.stderr).contains("File too large"));

        let rerun = lab.run("m.toml");
        assert_eq!(rerun.node("traces")["status"] == "cached", traces_survive);
        assert_eq!(lab.read("out/results.csv"), clean.read("out/results.csv"));
    }
}

/// An experiment with several kinds of stage, which takes long enough to be killed in any of them.
const KILLED: &str = r#"
include = ["overheads.toml"]
sweep.seed = [1, 2]

[stages]
traces = { sites = 10, per_site = 150, unmonitored = 0, objects = 10 }
split = { kind = "split.holdout", data = "@traces" }
features = { kind = "features.kfp", traces = "@defense" }
model = { kind = "learn.forest", features = "@features", split = "@split", trees = 100 }
score = { kind = "metrics.closed-world", predictions = "@model" }
report = { results = ["@overhead", "@score"], after = "@copy" }

[stages.copy]
kind = "command"
run = ["sh", "-c", 'for n in 1 2 3; do sleep 0.1; cat "$PIPE_IN_X"/* >> "$PIPE_OUT/x"; done']
inputs.x = "@features"
"#;

/// `PIPE_TEST_KILLS` sets how many runs are killed.
#[test]
fn a_plain_rerun_after_a_kill_at_any_moment_gives_the_clean_results() {
    let new_lab = || {
        let lab = Lab::new(KILLED);
        lab.write("overheads.toml", OVERHEADS);
        lab
    };
    let outputs = |run: &Run| run.nodes().map(|(_, node)| node["output"].clone()).collect_vec();
    let clean = new_lab();
    let start = Instant::now();
    let expected = outputs(&clean.run("m.toml"));
    let whole_run = start.elapsed();

    let kills = std::env::var("PIPE_TEST_KILLS").map_or(5, |count| count.parse().unwrap());
    let mut rng = pipe_data::Rng::seed_from_u64(1);
    for _ in 0..kills {
        let lab = new_lab();
        let mut run = lab.spawn("run m.toml");
        std::thread::sleep(whole_run.mul_f64(rng.random()));
        run.kill().unwrap();
        run.wait().unwrap();
        // A record that was still being written has a temporary name, without an extension.
        let records = std::fs::read_dir(lab.path(".pipe/v1/records")).into_iter().flatten();
        let paths = records.map(|entry| entry.unwrap().path());
        let finished = paths.filter(|path| path.extension().is_some()).count();

        let rerun = Run(serde_json::from_str(&lab.stdout("run m.toml --json")).unwrap());
        assert_eq!(outputs(&rerun), expected);
        assert_eq!(rerun.with_status("cached").len(), finished);
        assert_eq!(lab.read("results/m/latest/results.csv"), clean.read("out/results.csv"));
    }
}

#[test]
fn a_lack_of_descriptors_is_taken_neither_for_bad_traces_nor_for_a_damaged_output() {
    let lab = Lab::new(
        r#"sweep.seed = [1, 2, 3]
        [stages]
        traces = { kind = "traffic.load", path = "data", skip_bad = true }
        features = { kind = "features.counts", traces = "@traces" }
        split = { kind = "split.holdout", data = "@traces" }
        forest = { kind = "learn.forest", features = "@features", split = "@split" }"#,
    );
    lab.write_crawl(3, 60, 0);
    // The redirections stand outside the subshell, because a shell needs descriptors from 10 up
    // to make them and would itself fail under the limit.
    let starved = |limit: usize, options: &str| {
        lab.shell(&format!(
            "(ulimit -n {limit}; exec $0 run m.toml {options}) >/dev/null 2>> log || true"
        ));
    };
    for (attempt, limit) in (5..15).cycle().take(30).enumerate() {
        starved(limit, &format!("traces --cache c{attempt}"));
        let run = lab.run(&format!("m.toml traces --cache c{attempt}"));
        assert_eq!(run.node("traces")["stats"]["dropped"], 0, "under {limit} descriptors");
    }
    let log = lab.read("log");
    let names_a_trace = |line: &str| line.contains("data/") && line.contains("Too many open files");
    assert!(log.lines().any(names_a_trace), "no trace failed to open:\n{log}");

    lab.run("m.toml");
    lab.write("log", "");
    for (attempt, limit) in (5..15).cycle().take(60).enumerate() {
        starved(limit, &format!("--jobs 4 --set forest.trees={}", attempt + 1));
    }
    let log = lab.read("log");
    assert!(log.contains("Too many open files (os error 24)") && !log.contains("damaged"), "{log}");
}

#[test]
fn sizes_that_no_machine_holds_are_refused_at_once() {
    let lab =
        Lab::new("stages.log = { kind = 'queries.synthetic', users = 10000000, queries = 10000 }");
    assert!(lab.mistakes("run m.toml").contains("`users` times `queries` is at most"));
    let lab = Lab::new(
        "stages.traces = { kind = 'traffic.load', path = 'data' }
        stages.defended = { kind = 'defense.maybenot', traces = '@traces' }",
    );
    lab.write("data/0-0", "0\t1\n".repeat(1_000_001));
    assert!(lab.run_failing("m.toml").error().contains("is given at most 1000000"));
}

#[test]
fn an_editors_lock_among_the_data_is_passed_over_and_any_other_dangling_link_is_not() {
    let lab = Lab::new("stages.traces = { kind = 'traffic.load', path = 'data' }");
    lab.write_crawl(2, 3, 0);
    lab.shell("ln -s user@host.123 'data/.#README'");
    assert_eq!(lab.run("m.toml").node("traces")["stats"]["traces"], 6);
    lab.shell("rm 'data/.#README'");
    assert_eq!(lab.run("m.toml").ran(), NOTHING);
    lab.shell("ln -s unmounted/1-3 data/1-3");
    assert!(lab.run_failing("m.toml").error().contains("data/1-3"));
}

#[test]
fn ctrl_c_says_how_to_resume_and_the_finished_nodes_are_kept() {
    use std::os::unix::process::ExitStatusExt;

    let lab = Lab::with_chain();
    lab.hold_up("second");
    // The tests may have been started with Ctrl-C ignored, which `pipe` would respect.
    let words = format!("--default-signal=INT {} run m.toml", env!("CARGO_BIN_EXE_pipe"));
    let mut command = lab.command_of("env".as_ref(), &words);
    let run = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    lab.wait_for("waiting");
    lab.shell(&format!("kill -INT {}", run.id()));
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(2));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains("Interrupted. The finished nodes are cached"), "{stderr}");
    lab.write("go", "");
    assert_eq!(lab.run("m.toml").ran(), ["second", "third"]);
}
