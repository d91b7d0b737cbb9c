//! What a failure shows, and `pipe debug`.

use insta::assert_snapshot;

use super::{lab_with_defense, write_defense};
use crate::lab::{Lab, masked, python};

/// Fails first at trace 2-4, through a function of its own and one of NumPy's.
const FAILING: &str = "print('at', len(trace)); return helper(trace) if len(trace) > 49 else trace

def helper(trace):
    cells = len(trace)
    return np.linspace(0, 1, -cells)";

#[test]
fn a_failure_shows_the_users_frames_once_its_trace_and_a_command_that_repeats_it() {
    let lab = lab_with_defense(FAILING);
    let run = lab.pipe("run m.toml defense --sweep seed=1,2 --set defense.params.count=3 -j 1");
    let printed = run.stderr + &run.stdout;
    assert_eq!(printed.matches("in helper").count(), 1, "{printed}");
    assert!(!printed.contains("pipe_privacy"), "{printed}");

    let (_, command) = printed.split_once("foreground: pipe ").unwrap();
    let command = command.lines().next().unwrap();
    assert_snapshot!(command);
    let repeated = lab.pipe(command);
    assert_eq!((repeated.code, repeated.stdout.as_str()), (Some(1), "at 50\n"));
    let error = masked(&repeated.stderr);
    assert!(
        error.contains("error: trace 2-4: Traceback:\n  File \"defense.py\", line 5"),
        "{error}"
    );
}

#[test]
fn a_debugged_node_takes_its_traces_in_order_and_is_not_cached() {
    let lab = lab_with_defense("print(len(trace)); return trace");
    let printed = lab.stdout("debug m.toml defense");
    assert!(printed.starts_with("40\n41\n42\n") && printed.lines().count() == 150, "{printed}");
    assert_eq!(lab.run("m.toml defense").ran(), ["defense"]);
    assert!(lab.pipe("debug m.toml defense --sample 9-9").stderr.contains("no trace 9-9"));
    assert!(lab.mistakes("debug m.toml overhead --sample 0-0").contains("--sample is for"));
}

#[test]
fn a_run_goes_past_a_breakpoint() {
    let lab = lab_with_defense("breakpoint(); return trace");
    lab.run("m.toml defense");
    assert!(lab.stdout("show m.toml defense").contains("`pipe debug` stops there"));
}

/// Starts `pipe` with these `words` on a terminal, and types each of the `inputs` at the debugger's
/// prompt. Returns all that the terminal showed, and then the exit status.
fn at_a_terminal(lab: &Lab, words: &str, inputs: &[&str]) -> String {
    let program = format!(
        "import os, pexpect, sys
os.environ['PIPE_PYTHON'] = {python:?}
child = pexpect.spawn(sys.argv[1], {words:?}.split(), encoding='utf-8', timeout=120)
child.logfile_read = sys.stdout
for line in {inputs:?}:
    child.expect_exact('(Pdb) ')
    child.sendline(line)
child.expect(pexpect.EOF)
print('status', child.wait())",
        python = python()
    );
    lab.python(&program, env!("CARGO_BIN_EXE_pipe").as_ref())
}

#[test]
fn on_a_terminal_it_stops_at_a_breakpoint_and_where_the_code_fails() {
    let lab = lab_with_defense("cells = len(trace); breakpoint(); return trace");
    let shown = at_a_terminal(&lab, "debug m.toml defense --sample 1-2", &["p cells * 1001", "c"]);
    assert!(shown.contains("45045") && shown.ends_with("status 0\n"), "{shown}");
    let shown = at_a_terminal(&lab, "debug m.toml defense", &["c", "p cells * 1001", "q"]);
    assert!(shown.contains("41041") && shown.ends_with("status 1\n"), "{shown}");

    write_defense(&lab, FAILING);
    let shown = at_a_terminal(&lab, "debug m.toml defense", &["p cells * 1001", "q"]);
    assert!(shown.contains("50050") && shown.ends_with("status 1\n"), "{shown}");
}
