//! The package's functions for notebooks, and the wheel that they come in.

use insta::assert_snapshot;

use super::{PAD, lab_with_defense, with_package};
use crate::lab::{Lab, PROJECT, masked, python};

#[test]
fn a_run_shows_its_table_and_gives_its_results_and_outputs() {
    let lab = lab_with_defense(PAD);
    let program = r#"
import contextlib, io
with contextlib.redirect_stdout(io.StringIO()) as shown:
    run = pipe_privacy.run("m.toml", set={"defense.params.count": "${count}"}, sweep={"count": np.array([0, 45])})
assert "\r0/7 nodes  traces" in shown.getvalue(), shown.getvalue()
assert "| Data overhead" in shown.getvalue(), shown.getvalue()

past = pipe_privacy.open("results/m/latest")
print(past.results.query("metric == 'data_overhead'").to_string(index=False))
print(past.load("defense", count=45), past.load("defense", count=45.0)[-1].dummy.sum())
print(past.load("features", count=0), past.load("overhead", count=45)["data_overhead"])
for wrong in [lambda: past.load("defense"), lambda: past.load("defence")]:
    try:
        wrong()
    except KeyError as error:
        print(error)
try:
    pipe_privacy.run("m.toml", set={"defense.copis": 2}, quiet=True)
except pipe_privacy.PipeError as error:
    print(error)
"#;
    assert_snapshot!(masked(&with_package(&lab, program)));
}

#[test]
fn a_defense_can_be_tried_on_a_loaded_trace() {
    let lab = lab_with_defense(PAD);
    let program = "
from defense import defend
traces = pipe_privacy.load_traces('data')
print(traces, traces.classes[60], traces.ids[60][:4], traces[60], traces[60].times[:3])
print(defend(traces[60], np.random.default_rng(1), count=5))";
    assert_snapshot!(with_package(&lab, program));
    assert!(!lab.path(".pipe").exists() && !lab.path("results").exists());
}

#[test]
fn an_interrupt_stops_the_run_and_all_its_processes() {
    let lab = lab_with_defense("open('waiting', 'w').write(str(os.getpid())); time.sleep(600)");
    lab.edit("defense.py", "import numpy", "import os, time, numpy");
    let program = "
import signal, threading, time
def interrupt():
    while not (os.path.exists('waiting') and open('waiting').read()):
        time.sleep(0.01)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    pipe_privacy.run('m.toml', 'defense', set={'defense.parallel': False}, quiet=True)
except KeyboardInterrupt:
    print(open('waiting').read(), end='')";
    let process = format!("/proc/{}/exe", with_package(&lab, program));
    crate::lab::wait_until(|| std::fs::read_link(&process).is_err());
    super::write_defense(&lab, PAD);
    assert_eq!(lab.run("m.toml defense").ran(), ["defense"]);
}

#[test]
fn a_trace_sorts_its_cells_stably_and_keeps_its_real_ones_among_any_dummies() {
    let program = "
from pipe_privacy import Trace
rng = np.random.default_rng(1)
for _ in range(200):
    count, added = rng.integers(1, 30), rng.integers(0, 30)
    cells = list(zip(rng.integers(0, 5, count), rng.choice([1, -1], count), [False] * count))
    dummies = list(zip(rng.integers(0, 6, added), rng.choice([1, -1], added), [True] * added))
    trace = Trace(*zip(*cells)).with_dummies([d[0] for d in dummies], [d[1] for d in dummies])
    expected = sorted(cells + dummies, key=lambda cell: cell[0])
    print(list(zip(trace.times, trace.directions, trace.dummy)) == expected)";
    assert_eq!(with_package(&Lab::new(""), program), "True\n".repeat(200));
}

/// Prints the requirements of the installed wheel, less PyTorch. That is gigabytes, and the
/// notebook trains no network.
const REQUIREMENTS: &str = "from importlib.metadata import requires
print(*[name for name in requires('pipe-privacy') if not name.startswith('torch')])";

#[test]
#[ignore = "builds the wheel and downloads packages; `make test-ignored` runs it"]
fn the_shipped_notebook_runs_where_only_the_wheel_is_installed() {
    let lab = Lab::new("");
    lab.write("requirements.py", REQUIREMENTS);
    lab.shell(&format!(
        "lab=$PWD
        (cd {PROJECT} && {python} -m maturin build --release --out $lab/wheels)
        {python} -m venv --without-pip empty
        pip='{python} -m pip --python empty/bin/python install --quiet --no-compile'
        $pip --no-deps wheels/*.whl
        $pip --constraint {PROJECT}/tests/requirements.txt \
            $(empty/bin/python requirements.py) ipykernel matplotlib nbclient
        export PATH=$lab/empty/bin:/usr/bin:/bin
        unset PIPE_PYTHON PYTHONPATH
        pipe init own-code
        jupyter execute --inplace pipelines/examples/own-code.ipynb",
        python = python()
    ));
    let executed = lab.read("pipelines/examples/own-code.ipynb");
    for shown in ["8 cells: ", "/23 nodes", "text/markdown", "image/png", "3000 dummies"] {
        assert!(executed.contains(shown), "the notebook does not show {shown}:\n{executed}");
    }
}
