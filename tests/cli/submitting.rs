//! `--executor slurm` against stand-ins for Slurm's programs, which can misbehave on request.

use insta::assert_snapshot;
use itertools::Itertools;

use crate::lab::{Lab, OVERHEADS, Output, masked};

/// `sbatch` hands each task to `$LAUNCH`. A task is `RUNNING` while its file in `queue` lasts.
const PROGRAMS: [(&str, &str); 3] = [
    ("sinfo", "echo 'main*|4|8000|(null)'; echo 'gpu|32|64000|gpu:a100:4'"),
    ("squeue", "mkdir -p queue; ls queue | sed 's/$/ RUNNING/'; cat ended 2>/dev/null; true"),
    (
        "sbatch",
        r#"echo "$*" >> submitted; id=$(wc -l < submitted); cat > script$id; mkdir -p queue
for last; do :; done
for task in $(seq 0 ${last#*=0-}); do
  touch queue/${id}_$task
  (export SLURM_ARRAY_TASK_ID=$task; eval "$LAUNCH"; rm -f queue/${id}_$task) >/dev/null 2>&1 &
done
echo "$id;cluster""#,
    ),
];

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

const AT_ONCE: &str = "sh script$id";

fn submit(lab: &Lab, options: &str, launch: &str) -> Output {
    for (name, script) in PROGRAMS {
        lab.write("script", format!("#!/bin/sh\n{script}\n"));
        lab.shell(&format!("install -D script bin/{name}"));
    }
    let path = format!("{}:{}", lab.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = lab.command(&format!("run m.toml --executor slurm {options}"));
    command.env("PATH", path).env("LAUNCH", launch).output().unwrap().into()
}

/// The options that differ from job to job.
fn submitted(lab: &Lab) -> Vec<String> {
    let fixed = regex::Regex::new(r"^.*append | --job-name.*\.log").unwrap();
    lab.read("submitted").lines().map(|line| fixed.replace_all(line, "").into()).collect()
}

#[test]
fn a_sweep_goes_out_as_arrays_under_the_cap_and_is_a_hit_at_home() {
    let lab = Lab::new(&SWEEP.replace("[slurm]", "[slurm]\nmax_jobs = 3"));
    assert_eq!(submit(&lab, "", AT_ONCE).code, Some(0));
    let sizes =
        submitted(&lab).iter().map(|own| own.as_bytes()[own.len() - 1] - b'0' + 1).collect_vec();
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
        ("", "echo ${id}_0 TIMEOUT >> ended"),
        ("", "echo ${id}_0 OUT_OF_MEMORY >> ended"),
        ("--set s.run=[\"false\"]", AT_ONCE),
        ("", "echo ${id}_0 PREEMPTED >> ended; [ $id = 7 ] || sh script$id"),
    ];
    let logs = launches.map(|(options, launch)| {
        let log = submit(&lab, &format!("--set n=1 {options}"), launch).stderr;
        log.lines().filter(|line| !line.ends_with("running")).join("\n")
    });
    assert_snapshot!(masked(&logs.join("\n\n")));
}
