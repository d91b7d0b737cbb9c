//! `net.python`, the user's own module in the one training loop. Starting PyTorch takes seconds, so
//! each test checks several things.

use std::io::Write;
use std::process::{Command, Stdio};

use insta::assert_snapshot;

use super::{MERGE, SCORE_SETS, training_curve};
use crate::lab::{Lab, Output, PROJECT, Run, python};

const MANIFEST: &str = "
[stages]
traces = { kind = 'traffic.load', path = 'data' }
split = { kind = 'split.holdout', data = '@traces', test = 0.2, validation = 0.1 }
sequence = { kind = 'features.sequence', traces = '@traces', length = 64 }
score = { kind = 'metrics.closed-world', predictions = '@model' }

[stages.model]
kind = 'net.python'
module = 'mine.py:Noisy'
params.width = 4
features = '@sequence'
split = '@split'
batch_size = 16
epochs = 6
learning_rate = 0.01
device = 'cpu'
threads = 1
";

/// Makes a lab with the user's files, and with `more` stages.
fn lab(more: &str) -> Lab {
    let lab = Lab::new(&format!("{MANIFEST}{more}"));
    lab.write_crawl(3, 30, 0);
    lab.write("mine.py", include_str!("python/mine.py"));
    lab.write("layers.py", include_str!("python/layers.py"));
    lab
}

/// The role and the rounded probabilities of each row that a node has predicted.
fn predictions(lab: &Lab, run: &Run, node: &str) -> String {
    let list = "import sys, pyarrow.ipc as ipc
rows = ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all().to_pylist()
print(sorted((r['id'], r['role'], [round(p, 3) for p in r['probabilities']]) for r in rows))";
    lab.python(list, &run.folder(node))
}

#[test]
fn the_faster_ways_of_calling_a_module_change_nothing_that_matters() {
    let mut script = Command::new(python());
    script.args(["-B", "tests/cli/networks/python/execution.py", "python"]).current_dir(PROJECT);
    let output = Output::from(script.output().unwrap());
    assert_eq!(output.code, Some(0), "{}", output.stderr);
}

#[test]
fn a_training_is_that_of_a_plain_loop_in_pytorch() {
    let lab = lab("");
    lab.edit("m.toml", "Noisy'\nparams.width = 4", "Fixed'");
    // With one batch for each epoch, the order of the rows does not matter.
    let run = lab.run(
        "m.toml model --set model.batch_size=1000 --set model.epochs=20 \
         --set model.schedule=one-cycle --set model.learning_rate=0.02 --set model.l2=0.01 \
         --set model.optimizer=adamw --set model.weight_decay=0.5 --set model.clip_norm=0.2 \
         --set model.precision=float32 --set model.embeddings=true",
    );
    lab.python(include_str!("python/plain_loop.py"), &run.folder("model"));
    let stats = &run.node("model")["stats"];
    assert_eq!((&stats["parameters"], &stats["epochs"]), (&135.into(), &20.into()));
    assert!(stats["traces_per_second"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_stored_module_is_applied_and_tuned_and_never_meets_edited_code() {
    let lab = lab("
        [stages.applied]
        kind = 'predict'
        model = '@model'
        features = '@sequence'
        [stages.tuned]
        kind = 'net.python'
        module = 'mine.py:Noisy'
        params.width = 4
        start_from = '@model'
        features = '@sequence'
        split = '@split'
        batch_size = 16
        epochs = 1
        learning_rate = 1e-9
        precision = 'float32'");
    let exact = "--set model.precision=float32";
    let run = lab.run(&format!("m.toml {exact}"));
    assert!(lab.result("score,accuracy") > 0.8);
    for node in ["applied", "tuned"] {
        assert_eq!(predictions(&lab, &run, node), predictions(&lab, &run, "model"), "{node}");
    }
    assert_eq!(lab.run(&format!("m.toml {exact}")).ran(), crate::lab::NOTHING);

    // This edit leaves the weights as they were, and might still matter for other data.
    lab.write("layers.py", lab.read("layers.py") + "UNUSED = 1\n");
    let edited = lab.run(&format!("m.toml applied {exact}"));
    assert_eq!(edited.node("model")["output"], run.node("model")["output"]);
    assert_eq!(edited.ran(), ["applied", "model"]);
}

#[test]
fn a_killed_training_resumes_to_the_same_result_unless_its_code_was_edited() {
    let lab = lab("");
    // An epoch has four steps.
    let mut killed = lab.command("run m.toml model");
    assert_eq!(killed.env("KILL_PIPE_AT_STEP", "14").output().unwrap().status.code(), None);
    lab.shell("cp -a .pipe killed");
    let resumed = lab.pipe("run m.toml model").stderr;
    assert!(
        resumed.contains("resuming after epoch 3") && resumed.contains("epoch 6/"),
        "{resumed}"
    );
    assert_eq!(lab.run("m.toml model --force model").node("model")["changed"], false);

    let fails = "class Fails(nn.Module):
    def forward(self, x):
        return nn.functional.linear(x, x.new_ones(1, 7)) if len(x) > 2 else x\n\n\ndef blocks";
    lab.edit("layers.py", "def blocks", fails);
    lab.edit("layers.py", "nn.ReLU()", "Fails()");
    let edited = lab.pipe("run m.toml model --cache killed").stderr;
    assert!(!edited.contains("resuming"), "{edited}");
    for frame in ["File \"mine.py\", line", "File \"layers.py\", line", "RuntimeError"] {
        assert_eq!(edited.matches(frame).count(), 1, "{edited}");
    }
    assert!(!edited.contains("site-packages") && edited.contains("pipe debug"), "{edited}");
}

#[test]
fn a_module_learns_sets_of_labels_and_is_told_of_state_that_would_be_lost() {
    let lab = lab(&format!(
        "[stages.merged]
        kind = 'command'
        run = ['{}', 'merge.py']
        inputs = {{ traces = '@traces', split = '@split' }}
        output = 'traces'
        [stages.long]
        kind = 'features.sequence'
        traces = '@merged'
        length = 64
        [stages.tabs]
        kind = 'net.python'
        module = 'mine.py:Forgetful'
        features = '@long'
        split = '@split'
        batch_size = 16
        optimizer = 'rmsprop'
        learning_rate = 0.02
        patience = 10",
        python()
    ));
    lab.write("merge.py", MERGE);
    let run = lab.run("m.toml tabs");
    let printed = lab.python(SCORE_SETS, &run.folder("tabs"));
    let (exact, largest_sum) = printed.trim().split_once(' ').unwrap();
    let (exact, largest_sum): (f64, f64) = (exact.parse().unwrap(), largest_sum.parse().unwrap());
    assert!(exact > 0.7 && largest_sum > 1.5, "{printed}");
    assert!(training_curve(&run, "tabs", "validation_map_at_k").iter().any(|&score| score > 0.85));
    assert!(run.node("tabs")["warnings"].to_string().contains("beyond its `state_dict`"));
}

#[test]
fn a_misspelled_class_or_parameter_is_refused_before_anything_runs() {
    let lab = lab("
        each.class = { module = 'mine.py:Noisey' }
        each.parameter = { params = { widht = 4 } }
        each.no-module = { module = 'fractions:Fraction' }");
    assert_snapshot!(lab.mistakes("run m.toml"));
}

#[test]
fn debug_stops_at_a_breakpoint_in_forward() {
    let lab = lab("");
    lab.edit(
        "mine.py",
        "        x = self.blocks(",
        "        breakpoint()\n        x = self.blocks(",
    );
    let mut command = lab.command("debug m.toml model");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut debug = command.spawn().unwrap();
    debug.stdin.take().unwrap().write_all(b"p x.shape\nquit\n").unwrap();
    let Output { code, stdout, stderr } = debug.wait_with_output().unwrap().into();
    assert!(stdout.contains("torch.Size([2, 1, 64])"), "{stdout}{stderr}");
    assert!(code == Some(1) && stderr.contains("it was stopped"), "{stderr}");
}
