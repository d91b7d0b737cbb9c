//! The stages that run the user's Python, `pipe debug`, and the package in a notebook.

mod debugging;
mod estimators;
mod notebooks;
mod obfuscators;

use insta::assert_snapshot;

use crate::lab::{Lab, NOTHING, Run, masked, python, without_values};

/// A defense and features, from the files `defense.py` and `features.py`, on the crawl in `data/`.
const MANIFEST: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
defense = { kind = "defense.python", traces = "@traces", function = "defense.py:defend" }
features = { kind = "features.python", traces = "@defense", function = "features.py:describe" }
overhead = { kind = "metrics.overhead", original = "@traces", defended = "@defense" }
"#;

const PAD: &str = "return trace.with_dummies(rng.uniform(0, trace.times[-1], count), 1)";

/// Makes a lab with [`MANIFEST`], 150 traces, and a defense whose function has this `body`.
fn lab_with_defense(body: &str) -> Lab {
    let lab = Lab::new(MANIFEST);
    lab.write_crawl(3, 50, 0);
    write_defense(&lab, body);
    lab.write("features.py", "def describe(trace):\n    return [len(trace), trace.times[-1]]\n");
    lab
}

fn write_defense(lab: &Lab, body: &str) {
    let imports = "import numpy as np\nfrom pipe_privacy import Trace\n";
    lab.write("defense.py", format!("{imports}\ndef defend(trace, rng, count=10):\n    {body}\n"));
}

/// Runs a Python `program` in which `pipe_privacy` is the checkout's package, and `run` is the
/// lab's last run if there is one. Returns what it printed.
#[track_caller]
fn with_package(lab: &Lab, program: &str) -> String {
    let preamble = format!(
        "import os, sys\nsys.path.insert(0, sys.argv[1])\nimport numpy as np, pipe_privacy\n\
         from pipe_privacy._notebook import program\nprogram.find_program = lambda: {:?}\n\
         run = os.path.exists('out') and pipe_privacy.open('out')\n",
        env!("CARGO_BIN_EXE_pipe")
    );
    let package = std::path::Path::new(crate::lab::PROJECT).join("python");
    lab.python(&(preamble + program), &package)
}

#[test]
fn the_example_joins_a_pipeline() {
    let lab = Lab::with_pipelines();
    let printed = lab.stdout("run pipelines/examples/own-code.toml --out out");
    assert_snapshot!(without_values(&printed));
    let accuracy = |defense: &str| lab.result(&format!("{defense},score,accuracy"));
    let undefended = accuracy("none,nearest,");
    assert!(undefended > 0.6 && accuracy("noise,nearest,1000") < undefended);
    assert_eq!(lab.run("pipelines/examples/own-code.toml").ran(), NOTHING);
}

#[test]
fn a_defense_that_changes_nothing_stores_the_very_bytes_of_its_input() {
    let lab = lab_with_defense("return trace");
    let run = lab.run("m.toml defense");
    assert_eq!(run.node("defense")["output"], run.node("traces")["output"]);
}

#[test]
fn dummies_and_delays_count_as_overhead_and_features_see_neither_marks_nor_the_wait() {
    let delayed = "Trace(trace.times + 2, trace.directions)";
    let lab = lab_with_defense(&format!("return {delayed}.with_dummies(trace.times + 2, -1)"));
    lab.write(
        "features.py",
        "def describe(trace):\n    return [[trace.dummy.sum(), trace.times[0]]]",
    );
    lab.run("m.toml");
    assert_eq!(lab.result("overhead,data_overhead"), 1.0);
    assert!(lab.result("overhead,time_overhead") > 2.0);
    let printed = with_package(
        &lab,
        "values, trace = run.load('features').values, run.load('defense')[0]\n\
         print(values.shape, values.any(), trace.dummy[:4], trace.directions[:4])",
    );
    assert_eq!(printed, "(150, 1, 2) False [False  True False  True] [ 1 -1 -1 -1]\n");
}

#[test]
fn draws_depend_only_on_the_seed_the_trace_and_the_copy() {
    // The global generators are seeded too, since much code draws from those.
    let times = "[rng.random(), np.random.rand(), __import__('random').random()]";
    let lab = lab_with_defense(&format!("return trace.with_dummies({times}, 1)"));
    let arguments = "m.toml defense --set defense.copies=2";
    let outputs = lab.outputs_on_threads(arguments, 1);
    assert_eq!(outputs, lab.outputs_on_threads(arguments, 3));
    let in_order = lab.run(&format!("{arguments} --set defense.parallel=false"));
    assert_eq!(in_order.node("defense")["output"], outputs[1]);

    lab.run(&format!("{arguments} --sweep seed=1,2"));
    let printed = with_package(
        &lab,
        "traces = [*run.load('defense', seed=1), *run.load('defense', seed=2)]\n\
         print(len(traces), len({time for trace in traces for time in trace.times[trace.dummy]}))",
    );
    assert_eq!(printed, "600 1800\n");
}

#[test]
fn a_function_that_is_not_repeatable_gets_a_warning() {
    let lab = lab_with_defense("return trace.with_dummies(np.random.default_rng().random(), 1)");
    let warnings = |run: Run| run.node("defense")["warnings"].to_string();
    assert!(warnings(lab.run("m.toml defense")).contains("cannot be repeated"));
    write_defense(&lab, PAD);
    assert_eq!(warnings(lab.run("m.toml defense")), "[]");
}

#[test]
fn an_edit_reruns_just_the_stages_that_import_the_file() {
    let lab = lab_with_defense(PAD);
    lab.write("helper.py", "SCALE = 1\n");
    lab.write("features.py", "import helper\ndef describe(trace): return [helper.SCALE]\n");
    lab.run("m.toml");
    lab.write("unrelated.py", "");
    assert_eq!(lab.run("m.toml").ran(), NOTHING);

    lab.write("helper.py", "SCALE = 2\n");
    assert!(lab.stdout("plan m.toml").contains("file helper.py"));
    assert_eq!(lab.run("m.toml").ran(), ["features"]);
    lab.edit("defense.py", "import numpy", "# The same draws.\nimport numpy");
    assert_eq!(lab.run("m.toml").ran(), ["defense"]);
    lab.edit("defense.py", "count=10", "count=11");
    assert_eq!(lab.run("m.toml").ran(), ["defense", "features", "overhead"]);
}

#[test]
fn a_result_is_held_to_the_interpreter_that_would_run_now() {
    let lab = lab_with_defense(PAD);
    lab.run("m.toml defense");
    // This environment has the same interpreter, and reports another version of NumPy.
    let site = with_package(&lab, "print(os.path.dirname(np.__path__[0]), end='')");
    lab.shell(&format!(
        "{} -m venv --without-pip other; cd other/lib/python*/site-packages; \
         ln -s {site}/numpy {site}/numpy.libs .; cp -r {site}/numpy-*-info numpy-9.9.dist-info",
        python()
    ));
    let mut plan = lab.command("plan m.toml defense");
    let output = plan.env("PIPE_PYTHON", "other/bin/python").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains("package numpy") && printed.contains("numpy-9.9"), "{printed}");
}

#[test]
fn a_misspelled_name_is_refused_before_anything_runs() {
    let lab = lab_with_defense(PAD);
    lab.write("broken.py", "import numpy\nimport nunpy\n");
    lab.write("other.py", "def needs(trace, rng, rate): pass\ndef short(trace): pass\n");
    lab.edit("m.toml", "describe\"", "describe\", params.slot = 3");
    lab.edit("features.py", "(trace)", "(trace, slots)");
    let mut printed = lab.mistakes("check m.toml");
    for function in [
        "defense.py:defned",
        "defence.py:defend",
        "defense.py",
        "broken.py:defend",
        "other.py:needs",
        "other.py:short",
    ] {
        printed += &lab.mistakes(&format!("run m.toml defense --set defense.function={function}"));
    }
    let folder = lab.path("").canonicalize().unwrap();
    let printed = printed.replace(folder.to_str().unwrap(), "LAB").replace(&python(), "PYTHON");
    assert_snapshot!(printed);
    assert!(!lab.path(".pipe/v1/records").exists());
}

#[test]
fn what_a_function_returns_is_checked() {
    let lab = lab_with_defense("");
    let mut errors = Vec::new();
    for body in [
        "pass",
        "return Trace(trace.times[1:], trace.directions[1:])",
        "return Trace(trace.times / 2, trace.directions)",
        "return Trace([*trace.times, 9], [*trace.directions, 1])",
        "return Trace(None, trace.directions)",
        "return trace.with_dummies([1, 2], [1, 0])",
        "return trace.with_dummies([1, 2], [1, 1, 1])",
        "return trace.with_dummies([np.nan], 1)",
        "return trace.with_dummies([-1], 1)",
        "trace.directions[0] = 257; return trace",
    ] {
        write_defense(&lab, body);
        errors.push(last_line_of_error(&lab, body));
    }
    write_defense(&lab, "return trace");
    for body in ["None", "trace.times", "[1, float('inf')]", "[[1], [2, 3]]", "[[[1]]]"] {
        lab.write("features.py", format!("def describe(trace): return {body}"));
        errors.push(last_line_of_error(&lab, body));
    }
    assert_snapshot!(errors.join("\n"));

    write_defense(&lab, "return Trace(trace.times[1:], trace.directions[1:])");
    lab.run("m.toml defense --set defense.drops_cells=true");
}

/// Runs the lab's manifest, and returns `code` with the end of the error that it causes.
fn last_line_of_error(lab: &Lab, code: &str) -> String {
    let run = lab.run_failing("m.toml");
    assert!(run.error().starts_with("trace 0-"), "{}", run.error());
    // What NumPy adds to a message differs between its versions.
    let line = run.error().lines().last().unwrap().split(": setting").next().unwrap();
    format!("{code}\n    {}", masked(line))
}

#[test]
fn a_crash_names_its_trace_and_its_signal() {
    let lab = lab_with_defense("return __import__('os').abort() if len(trace) > 49 else trace");
    let run = lab.run_failing("m.toml");
    // Every fifth visit to the last site is that long, and any process may reach one first.
    let expected = regex::Regex::new(r"(?s)^trace 2-\d?[49]: .*SIGABRT").unwrap();
    assert!(expected.is_match(run.error()), "{}", run.error());
}

#[test]
fn data_without_times_or_with_sizes_says_what_a_function_lacks() {
    let lab = Lab::new(MANIFEST);
    lab.write("data/0-0", "0\t600\n0.5\t-1400\n");
    lab.write("data/1-0", "0\t700\n0.5\t-1400\n");
    write_defense(&lab, PAD);
    let arguments = "m.toml overhead --set traces.sizes=true";
    assert!(lab.run_failing(arguments).error().contains("dummies need `sizes`"));
    write_defense(&lab, "return trace.with_dummies(trace.times, trace.directions, trace.sizes)");
    lab.run(arguments);
    assert_eq!(lab.result("overhead,data_overhead"), 1.0);

    with_package(&lab, "np.savez('untimed', X=np.array([[1, -1, 0], [1, 1, 0]]), y=[0, 1])");
    let arguments = "m.toml defense --set traces.path=untimed.npz";
    assert!(lab.run_failing(arguments).error().ends_with("the data has only directions"));
    write_defense(&lab, "return Trace(None, [*trace.directions, 1], [*trace.dummy, True])");
    lab.run(arguments);
    let printed = with_package(&lab, "print(run.load('defense')[1])");
    assert_eq!(printed, "<Trace of 3 cells: 3 outgoing, 1 dummies>\n");
}
