//! `--executor slurm` against stand-ins for Slurm's programs, which can misbehave on request.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::{Lab, OVERHEADS, Output, masked};
use crate::searching::{AFFORDABLE, LARGE, SEARCH, large_outputs};

/// The stand-ins for Slurm's programs, as shell scripts by name. Environment variables steer them.
///
/// `sbatch` appends its options to the file `submitted`, and saves the batch script as `script$id`.
/// It evaluates `$BEFORE` first, `$LAUNCH` in the background for each task, and `$AFTER`, if that
/// is set, in the place of printing the id.
///
/// `squeue` appends its options to `asked`. It lists a task as `RUNNING` while the task's file in
/// `queue/` lasts, and then adds the lines of the file `ended`.
const PROGRAMS: [(&str, &str); 4] = [
    ("scontrol", "cat nodes"),
    ("sinfo", "echo 'main*|4|8000|(null)'; echo 'gpu|32|64000|gpu:a100:4'"),
    (
        "squeue",
        r#"echo "$*" >> asked; mkdir -p queue
for task in $(ls queue); do echo "$task|RUNNING|None|$(cat queue/$task)"; done 2>/dev/null
cat ended 2>/dev/null; true"#,
    ),
    (
        "sbatch",
        r#"eval "$BEFORE"; echo "$*" >> submitted; id=$(wc -l < submitted)
cat > script$id; mkdir -p queue
for last; do :; done
for task in $(seq 0 ${last#*=0-}); do
  echo "$*" | sed 's/.*--comment=\([^ ]*\).*/\1/' > queue/${id}_$task
  (export SLURM_ARRAY_TASK_ID=$task; eval "$LAUNCH"; rm -f queue/${id}_$task) >/dev/null 2>&1 &
done
eval "${AFTER:-echo $id}""#,
    ),
];

/// Five commands, each of which appends a line to the file `ran`.
const SWEEP: &str = r#"
sweep.n = [1, 2, 3, 4, 5]

[slurm]
poll_s = 0.1
patience_s = 60

[stages.s]
kind = "command"
run = ["sh", "-c", 'echo "$PIPE_PARAMS" >> ran']
params.n = "${n}"
"#;

/// The `$LAUNCH` that runs a task without delay.
const AT_ONCE: &str = "sh script$id";

/// Runs the lab's manifest on the stand-ins, with `launch` as their `$LAUNCH`.
fn submit(lab: &Lab, options: &str, launch: &str) -> Output {
    submit_with(lab, options, &[("LAUNCH", launch)])
}

/// Runs the lab's manifest on the stand-ins, with these environment variables.
fn submit_with(lab: &Lab, options: &str, variables: &[(&str, &str)]) -> Output {
    for (name, script) in PROGRAMS {
        lab.write("script", format!("#!/bin/sh\n{script}\n"));
        lab.shell(&format!("install -D script bin/{name}"));
    }
    let path = format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = lab.command(&format!("run m.toml --executor slurm {options}"));
    command
        .env("PATH", path)
        .env("LAUNCH", AT_ONCE)
        .envs(variables.iter().copied())
        .output()
        .unwrap()
        .into()
}

/// Returns the options of each call of `sbatch`, without those that every call has.
fn submitted(lab: &Lab) -> Vec<String> {
    let fixed = regex::Regex::new(r"^.*--comment=\S+ | --job-name.*\.log").unwrap();
    lab.read("submitted").lines().map(|line| fixed.replace_all(line, "").into()).collect()
}

#[test]
fn a_sweep_goes_out_as_arrays_under_the_cap_and_is_a_hit_at_home() {
    let lab = Lab::new(&SWEEP.replace("[slurm]", "[slurm]\nmax_jobs = 3"));
    assert_eq!(submit(&lab, "", AT_ONCE).code, Some(0));
    let array_size = |options: &String| {
        let (_, last_index) = options.rsplit_once("--array=0-").unwrap();
        last_index.parse::<u8>().unwrap() + 1
    };
    let sizes = submitted(&lab).iter().map(array_size).collect_vec();
    assert!(sizes[0] == 3 && sizes.iter().sum::<u8>() == 5, "{sizes:?}");
    assert!(lab.run("m.toml").ran().is_empty() && lab.list(".pipe/v1/jobs").is_empty());
    assert_eq!(lab.read("ran").lines().count(), 5);
}

#[test]
fn a_job_asks_for_what_its_stage_and_the_profile_say_within_what_a_host_has() {
    let lab = Lab::new(SWEEP);
    let keys = "account = 'lab', time = 01:00:00, gpu_partition = 'gpu'";
    lab.write("p.toml", format!("slurm = {{ {keys}, stages.s.options = '--qos=long' }}"));
    for options in [
        "",
        "--set s.threads=99 --set s.gpus=1",
        "--profile p.toml --set s.gpus=2 --set s.memory_gb=20",
    ] {
        assert_eq!(submit(&lab, &format!("--set n=1 --force s {options}"), AT_ONCE).code, Some(0));
    }
    let too_large = submit(&lab, "--set n=2 --set s.memory_gb=20", AT_ONCE).stderr;
    lab.edit("m.toml", "poll_s", "pol_s");
    assert_snapshot!(
        submitted(&lab).join("\n") + "\n" + &too_large + &lab.mistakes("check m.toml")
    );
}

#[test]
fn small_nodes_stay_local_unless_told_otherwise() {
    let lab = Lab::new(OVERHEADS);
    assert_eq!(submit(&lab, "--out here", AT_ONCE).code, Some(0));
    assert!(!lab.path("submitted").exists());
    lab.write("p.toml", "slurm = { local_mb = 0, poll_s = 0.1, local = 'report' }");
    let log = submit(&lab, "--out there --cache other --profile p.toml", AT_ONCE).stderr;
    assert_eq!(log.matches("submitted job").count(), 5, "{log}");
    assert_eq!(lab.read("there/results.csv"), lab.read("here/results.csv"));
}

#[test]
fn a_result_or_an_order_that_shows_late_is_waited_for() {
    let lab = Lab::new(SWEEP);
    let late_result = "rm queue/*; sleep 2; sh script$id";
    let late_order = "mv .pipe/v1/jobs/*.json .; (sleep 2; mv *.json .pipe/v1/jobs) & sh script$id";
    for (n, launch) in [(1, late_result), (2, late_order)] {
        assert_eq!(submit(&lab, &format!("--set n={n}"), launch).code, Some(0));
        assert_eq!(submitted(&lab).len(), n);
    }
}

#[test]
fn a_requeued_job_computes_nothing_twice_even_when_forced() {
    let lab = Lab::new(SWEEP);
    for (times, options) in [(1, "--set n=1"), (2, "--set n=1 --force s")] {
        assert_eq!(
            submit(&lab, options, "sh script$id & sh script$id; wait; sh script$id").code,
            Some(0)
        );
        assert_eq!(lab.read("ran").lines().count(), times);
    }
}

#[test]
fn a_lost_job_is_tried_again_and_a_failed_stage_is_not() {
    let lab = Lab::new(&SWEEP.replace("patience_s = 60", "patience_s = 0.2\nretries = 1"));
    let launches = [
        ("", "true"),
        ("", "echo \"${id}_0|TIMEOUT|None|\" >> ended"),
        ("", "echo \"${id}_0|OUT_OF_MEMORY|None|\" >> ended"),
        ("--set s.run=[\"false\"]", AT_ONCE),
        ("", "echo \"${id}_0|PREEMPTED|None|\" >> ended; [ $id = 7 ] || sh script$id"),
    ];
    let logs = launches.map(|(options, launch)| {
        let log = submit(&lab, &format!("--set n=1 {options}"), launch).stderr;
        // Whether these lines appear depends on how long the job takes.
        let depends_on_time = |line: &str| line.ends_with("running") || line.starts_with("ran ");
        log.lines().filter(|line| !depends_on_time(line)).join("\n")
    });
    assert_snapshot!(masked(&logs.join("\n\n")));
}

#[test]
fn a_time_out_is_tried_again_unless_the_job_was_taken_after_all() {
    let time_out = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1";
    let once = format!("[ -e refused ] || {{ touch refused; {time_out}; }}");
    let not_taken = vec![("BEFORE", once.as_str())];
    let taken_after_all = vec![("AFTER", time_out), ("LAUNCH", "sleep 1; sh script$id")];
    for variables in [not_taken, taken_after_all] {
        let lab = Lab::new(SWEEP);
        let output = submit_with(&lab, "", &variables);
        assert!(
            output.code == Some(0) && output.stderr.contains("waiting for Slurm"),
            "{}",
            output.stderr
        );
        assert_eq!(submitted(&lab).len(), 1);
        assert_eq!(lab.read("ran").lines().count(), 5);
    }
}

#[test]
fn at_a_submit_limit_fewer_jobs_go_out_and_any_other_refusal_fails_at_once() {
    let lab = Lab::new(SWEEP);
    // This refuses any array that would bring the queue above two tasks.
    let limit = r#"for last; do :; done; mkdir -p queue
if [ $(($(ls queue | wc -l) + ${last#*=0-})) -ge 2 ]; then
  echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1
fi"#;
    let output = submit_with(&lab, "", &[("BEFORE", limit), ("LAUNCH", "sleep 0.5; sh script$id")]);
    assert!(
        output.code == Some(0) && output.stderr.contains("waiting for room"),
        "{}",
        output.stderr
    );
    assert_eq!(lab.read("ran").lines().count(), 5);
    let refusal = "echo 'Invalid account or account/partition combination' >&2; exit 1";
    let output = submit_with(&lab, "--force s", &[("BEFORE", refusal)]);
    assert!(output.code == Some(1) && output.stderr.contains("Invalid account"));
}

#[test]
fn a_job_on_another_cluster_is_followed_there() {
    let lab = Lab::new(&SWEEP.replace("[slurm]", "[slurm]\noptions = '--clusters=far'"));
    let variables = [("AFTER", "echo \"$id;far\""), ("LAUNCH", "sleep 1; sh script$id")];
    let log = submit_with(&lab, "--set n=1", &variables).stderr;
    assert!(log.contains(": running") && submitted(&lab).len() == 1, "{log}");
    assert!(lab.read("asked").lines().all(|asked| asked.starts_with("--clusters=far --me ")));
}

#[test]
fn a_job_heeds_the_sites_ways_of_naming_a_partition_and_memory() {
    let lab = Lab::new(SWEEP);
    lab.write("nodes", "NodeName=a RealMemory=8000 AllocMem=0 MemSpecLimit=3000 Partitions=main");
    lab.write("p.toml", "slurm.options = '--mem-per-cpu=1G'");
    lab.write("all.toml", "slurm.memory_gb = 100");
    for (options, variable) in [
        ("--profile p.toml", ("UNUSED", "")),
        ("--profile all.toml", ("UNUSED", "")),
        ("--set s.gpus=1", ("SBATCH_PARTITION", "gpu")),
        ("", ("SBATCH_MEM_PER_CPU", "1G")),
    ] {
        let options = format!("--set n=1 --force s {options}");
        assert_eq!(submit_with(&lab, &options, &[variable]).code, Some(0));
    }
    assert_snapshot!(submitted(&lab).join("\n"));
}

#[test]
fn applying_a_forest_asks_for_no_gpu() {
    let lab = Lab::new(
        r#"slurm = { poll_s = 0.1, gpu_partition = "gpu" }
        [stages]
        traces = { kind = "traffic.synthetic", sites = 2, per_site = 10, objects = 1 }
        split = { kind = "split.holdout", data = "@traces" }
        counts = { kind = "features.counts", traces = "@traces" }
        forest = { kind = "learn.forest", features = "@counts", split = "@split", trees = 2 }
        applied = { kind = "predict", model = "@forest", features = "@counts" }"#,
    );
    assert_eq!(submit(&lab, "", AT_ONCE).code, Some(0));
    assert!(submitted(&lab).len() == 2 && !lab.read("submitted").contains("gpu"));
}

#[test]
fn a_search_runs_on_a_cluster_and_gets_its_large_outputs_back_there() {
    let lab = Lab::new(&format!("slurm = {{ poll_s = 0.1, local_mb = 1 }}{SEARCH}{AFFORDABLE}"));
    let options = format!(
        "{LARGE} --set search.setting.points=2 --set affordable.limits.data_overhead=1000 \
         --set features.at=@affordable"
    );
    let output = submit(&lab, &format!("{options} --out there"), AT_ONCE);
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    // Both defended outputs were dropped, and then computed again to the same bytes.
    assert_eq!(lab.read("there/run.json").matches(r#""changed": false"#).count(), 2);
    assert_eq!(large_outputs(&lab), 0);
    lab.run(&format!("m.toml {options} --cache local"));
    assert_eq!(lab.read("there/results.csv"), lab.read("out/results.csv"));
}

#[test]
fn a_python_stage_is_a_job_whose_failure_names_its_trace_and_whose_result_is_a_hit_at_home() {
    let lab = Lab::new(
        r#"
slurm = { poll_s = 0.1, patience_s = 60 }
stages.traces = { kind = "traffic.load", path = "data" }
stages.defense = { kind = "defense.python", traces = "@traces", function = "mine.py:defend" }
"#,
    );
    lab.write_crawl(2, 3, 0);
    lab.write("mine.py", "def defend(trace, rng):\n    assert len(trace) < 43\n    return trace\n");
    let stderr = submit(&lab, "", AT_ONCE).stderr;
    assert!(stderr.contains("pipe debug m.toml defense --sample 1-0"), "{stderr}");

    lab.edit("mine.py", "43", "99");
    assert_eq!(submit(&lab, "", AT_ONCE).code, Some(0));
    assert_eq!(submitted(&lab).len(), 2);
    assert!(lab.run("m.toml").ran().is_empty());
}
