//! Training networks in the worker.

mod python;
mod recent;
mod start_from;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use insta::assert_snapshot;

use crate::lab::{Lab, Run};

const TRAINING: &str = r#"
[stages.traces]
kind = "traffic.load"
path = "data"

[stages.split]
kind = "split.holdout"
data = "@traces"
test = 0.2
validation = 0.1

[stages.sequence]
kind = "features.sequence"
traces = "@traces"
length = 64

[stages.metadata]
kind = "features.metadata"
traces = "@traces"

[stages.model]
features = "@sequence"
split = "@split"
width = 4
batch_size = 16
each.var-cnn = { kind = "net.var-cnn", metadata = "@metadata", learning_rate = 0.01 }
each.df = { kind = "net.df", learning_rate = 0.01 }

[stages.score]
kind = "metrics.closed-world"
predictions = "@model"
"#;

fn lab() -> Lab {
    let lab = Lab::new(TRAINING);
    lab.write_crawl(3, 30, 0);
    lab
}

/// The bytes of the first model that a node has stored.
fn model_file(run: &Run, node: &str) -> Vec<u8> {
    std::fs::read(run.folder(node).join("model-0.safetensors")).unwrap()
}

/// One column of a node's training curve, epoch by epoch.
fn training_curve(run: &Run, node: &str, column: &str) -> Vec<f64> {
    let text = std::fs::read_to_string(run.folder(node).join("metrics.json")).unwrap();
    let findings: serde_json::Value = serde_json::from_str(&text).unwrap();
    let curve = &findings["details"]["training"];
    let index =
        curve["columns"].as_array().unwrap().iter().position(|name| name == column).unwrap();
    curve["rows"].as_array().unwrap().iter().map(|row| row[index].as_f64().unwrap()).collect()
}

#[test]
fn both_networks_learn_and_tell_how_it_goes() {
    let lab = lab();
    let output = lab.pipe("run m.toml");
    assert!(output.stderr.contains("epoch 2/30, loss "), "{}", output.stderr);
    let run = lab.run("m.toml");
    assert!(lab.result("var-cnn,score,accuracy") > 0.8 && lab.result("df,score,accuracy") > 0.8);
    let stats = &run.node("model/var-cnn")["stats"];
    assert!((12..150).contains(&stats["epochs"].as_u64().unwrap()));
    assert!(stats["traces_per_second"].as_f64().unwrap() > 0.0);
    assert!(stats["device"].is_string() && stats["precision"].is_string());
}

#[test]
fn rf_learns_from_its_matrix_and_an_augmented_training_repeats_exactly() {
    let rf =
        "stages.tam = { kind = 'features.tam', traces = '@traces', slots = 60, duration_s = 2 }";
    let lab = lab();
    lab.edit("m.toml", "[stages.traces]", &format!("{rf}\n[stages.traces]"));
    lab.edit(
        "m.toml",
        "each.df",
        "each.rf = { kind = 'net.rf', features = '@tam', learning_rate = 0.01 }\neach.df",
    );
    let options = "m.toml --only model=rf,df --set model.jumps=20 --set model.longest_jump=3";
    let first = lab.run(options);
    assert!(lab.result("rf,score,accuracy") > 0.8 && lab.result("df,score,accuracy") > 0.8);
    let augmented = model_file(&first, "model/df");
    let again = model_file(&lab.run(&format!("{options} --force model")), "model/df");
    // Only a CPU promises the same bits.
    assert!(augmented == again || !pipe_engine::machine().gpus.is_empty());
    assert!(augmented != model_file(&lab.run("m.toml --only model=df"), "model/df"));

    let on_columns = lab.run_failing("m.toml --only model=rf --set model.rf.features=@metadata");
    assert_eq!(on_columns.error(), "`features` must be channels, as from features.tam");
}

/// With statistics that lag, as running means do, so few steps would leave a network guessing.
#[test]
fn a_network_is_tested_with_the_statistics_of_its_last_weights() {
    let lab = lab();
    lab.run("m.toml --only model=var-cnn --set model.epochs=3 --set model.schedule=one-cycle");
    assert!(lab.result("var-cnn,score,accuracy") > 0.8);
}

#[test]
fn keep_best_keeps_the_weights_of_the_first_best_epoch() {
    let lab = lab();
    let df = "m.toml model --only model=df --set model.device=cpu";
    let best = lab.run(&format!("{df} --set model.epochs=20 --set model.keep_best=true"));
    let scores = training_curve(&best, "model/df", "validation_accuracy");
    let highest = scores.iter().copied().fold(0.0, f64::max);
    let best_epoch = 1 + scores.iter().position(|&score| score == highest).unwrap();
    assert!(best_epoch < 20, "{scores:?}");
    let stopped_there = lab.run(&format!("{df} --set model.epochs={best_epoch}"));
    assert!(model_file(&best, "model/df") == model_file(&stopped_there, "model/df"));
}

#[test]
fn clip_norm_changes_a_training_only_if_a_gradient_exceeds_it() {
    let lab = lab();
    let trained_with = |option: &str| {
        let df = "m.toml model --only model=df --set model.device=cpu --set model.epochs=1";
        model_file(&lab.run(&format!("{df} {option}")), "model/df")
    };
    let unclipped = trained_with("");
    assert!(trained_with("--set model.clip_norm=1000000") == unclipped);
    assert!(trained_with("--set model.clip_norm=0.01") != unclipped);
}

#[test]
fn a_seed_repeats_a_training_exactly() {
    let lab = lab();
    let model = |options: &str| {
        let short = "--set model.epochs=2 --set model.device=cpu --only model=var-cnn";
        lab.run(&format!("m.toml {short} {options}")).node("model/var-cnn")["output"].clone()
    };
    assert_eq!(model("--cache a"), model("--cache b"));
    assert_ne!(model("--cache a"), model("--cache a --set model.seed=2"));
}

#[test]
fn a_stored_network_predicts_its_own_rows_as_before() {
    let lab = lab();
    let applied = "[stages.applied]\nkind = 'predict'\nmodel = '@model'\nfeatures = '@sequence'\n\
                   axis = 'model'\neach.var-cnn = { metadata = '@metadata' }\neach.df = {}";
    lab.write("m.toml", format!("{TRAINING}{applied}"));
    let run = lab.run("m.toml --set model.epochs=2 --set model.precision=float32");
    let list = "import sys, pyarrow.ipc as ipc
rows = ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all().to_pylist()
print(sorted((r['id'], r['role'], round(r['probabilities'][0], 3)) for r in rows))";
    for model in ["var-cnn", "df"] {
        let predictions = |stage| lab.python(list, &run.folder(&format!("{stage}/{model}")));
        assert_eq!(predictions("applied"), predictions("model"));
    }
}

#[test]
fn python_reads_every_output() {
    let lab = lab();
    let run = lab.run("m.toml --set model.epochs=1 --only model=df");
    let describe = r#"
import pathlib, sys, pyarrow.ipc, safetensors.numpy
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    print(path.name)
    if path.suffix == ".arrow":
        table = pyarrow.ipc.open_file(path).read_all()
        table.validate(full=True)
        print(" ", len(table), "rows;", table.schema.metadata[b"pipe"].decode())
        print(" ", ", ".join(f"{field.name}: {field.type}" for field in table.schema))
    elif path.suffix == ".safetensors":
        print(" ", safetensors.numpy.load_file(path)["blocks.1.first.weight"].shape)
"#;
    let nodes = ["traces", "split", "sequence", "model/df"];
    assert_snapshot!(nodes.map(|node| lab.python(describe, &run.folder(node))).concat());
}

#[test]
fn a_network_refuses_what_it_cannot_learn_from() {
    let lab = lab();
    let errors = [
        "--only model=df --set model.features=@metadata",
        "--only model=df --set model.pad_pools=false",
        "--only model=var-cnn --set split.validation=0",
    ]
    .map(|options| lab.run_failing(&format!("m.toml {options}")).error().to_owned());
    assert_snapshot!(errors.join("\n"));
}

#[test]
fn a_gpu_that_is_asked_for_is_never_replaced_by_the_cpu() {
    let lab = lab();
    let mut command = lab.command("run m.toml --set model.device=cuda");
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot use the GPU"));
}

/// The linker drops CUDA's library unless something names it, and no GPU is then ever found.
#[test]
#[cfg(target_os = "linux")]
fn the_worker_loads_cuda_where_libtorch_has_it() {
    let mut worker = Command::new(env!("CARGO_BIN_EXE_pipe-torch"))
        .env("LD_LIBRARY_PATH", pipe_neural::install::libtorch().unwrap().folder.join("lib"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // More than a pipe holds, so the worker has begun to read when this returns.
    let mut input = worker.stdin.take().unwrap();
    input.write_all(&[b' '; 1 << 20]).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", worker.id())).unwrap();
    let mut libraries = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    let cpu = libraries.find(|path| path.ends_with("libtorch_cpu.so")).unwrap();
    let has_cuda = Path::new(cpu).with_file_name("libtorch_cuda.so").exists();
    assert_eq!(maps.contains("libtorch_cuda.so"), has_cuda);

    drop(input);
    let reply = BufReader::new(worker.stdout.take().unwrap()).lines().next();
    assert!(reply.unwrap().unwrap().contains("started by `pipe run`"));
    assert!(!worker.wait().unwrap().success());
}

/// Kills a training after its fourth epoch, lets it resume, and checks that `node` has the output
/// of a training that was never interrupted.
fn assert_resumes_to_the_same_result(lab: &Lab, options: &str, node: &str) {
    let options =
        format!("m.toml model --set model.device=cpu --set model.threads=1 -j 1 {options}");
    let mut run = lab.command(&format!("run {options}")).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("epoch 4/")));
    run.kill().unwrap();
    run.wait().unwrap();
    let resumed = lab.pipe(&format!("run {options}")).stderr;
    assert!(resumed.contains("resuming after epoch") && !resumed.contains("epoch 4/"), "{resumed}");
    let again = lab.run(&format!("{options} --force model"));
    assert_eq!(again.node(node)["changed"], false);
}

#[test]
fn a_training_resumes_to_the_same_result() {
    let lab = lab();
    assert_resumes_to_the_same_result(&lab, "--only model=var-cnn", "model/var-cnn");
    assert_resumes_to_the_same_result(&lab, "--only model=df", "model/df");
    assert_eq!(lab.list(".pipe/v1/work"), crate::lab::NOTHING);
}

/// Has the network read traces that FRONT has defended.
fn lab_with_defense() -> Lab {
    let lab = lab();
    let front = "[stages.defended]\nkind = 'defense.front'\ntraces = '@traces'\n\
                 client_budget = 10\nserver_budget = 10\nmin_window_s = 0.1\n\
                 max_window_s = 1\n";
    lab.write("m.toml", lab.read("m.toml") + front);
    lab.edit("m.toml", "traces = \"@traces\"\nlength", "traces = \"@defended\"\nlength");
    lab
}

#[test]
fn a_network_reads_one_copy_of_each_trace_in_an_epoch() {
    let lab = lab_with_defense();
    let trained_on = |copies: usize| {
        let run = lab.run(&format!(
            "m.toml model --only model=df --set model.device=cpu --set model.epochs=4 \
             --set model.schedule=one-cycle --set defended.copies={copies}"
        ));
        ["loss", "learning_rate"].map(|column| training_curve(&run, "model/df", column))
    };
    let [one_loss, one_rate] = trained_on(1);
    let [two_loss, two_rate] = trained_on(2);
    let [three_loss, three_rate] = trained_on(3);
    // The rate follows the number of steps, so more copies have added none.
    assert!(one_rate == two_rate && one_rate == three_rate);
    // The first epoch reads copy 0, the second copy 1, and the third copy 2 if there is one.
    assert!(one_loss[0] == two_loss[0] && one_loss[1] != two_loss[1]);
    assert!(two_loss[..2] == three_loss[..2] && two_loss[2] != three_loss[2]);
}

#[test]
fn a_training_on_copies_resumes_to_the_same_result() {
    let options = "--only model=df --set defended.copies=7 --set model.epochs=60";
    assert_resumes_to_the_same_result(&lab_with_defense(), options, "model/df");
}

/// Joins each trace with two others from its side of the split, one at a time and end to end.
const MERGE: &str = "import os, random, pyarrow as pa, pyarrow.feather as feather
read = lambda name, file: feather.read_table(os.environ['PIPE_IN_' + name] + file).to_pylist()
traces, rows = read('TRACES', '/traces.arrow'), []
for side in read('SPLIT', '/problems.arrow')[0].values():
    random.Random(0).shuffle(side)
    for i, j in [*zip(side, side[1:]), *zip(side, side[2:])]:
        a, b = traces[i], traces[j]
        times = a['time_ns'] + [time + a['time_ns'][-1] for time in b['time_ns']]
        rows.append(dict(id=f'{i}+{j}', sources=[a['id'], b['id']], time_ns=times,
                         direction=a['direction'] + b['direction'], dummy=a['dummy'] + b['dummy']))
feather.write_feather(pa.Table.from_pylist(rows), os.environ['PIPE_OUT'] + '/traces.arrow')";

/// Prints the share of test rows whose classes with a probability above a half are their labels,
/// and the largest sum of a row's probabilities.
const SCORE_SETS: &str = "import json, sys, pyarrow.ipc as ipc
table = ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all()
classes = json.loads(table.schema.metadata[b'pipe'])['classes']
rows = [row for row in table.to_pylist() if row['role'] == 'test']
found = lambda row: {name for name, p in zip(classes, row['probabilities']) if p > 0.5}
print(sum(found(row) == set(row.get('labels', [row['class']])) for row in rows) / len(rows),
      max(sum(row['probabilities']) for row in rows))";

#[test]
fn a_network_learns_sets_of_labels_and_keeps_its_sigmoid_for_other_data() {
    let lab = lab();
    lab.write("merge.py", MERGE);
    let stages = format!(
        "[stages.merged]
        kind = 'command'
        run = ['{}', 'merge.py']
        inputs = {{ traces = '@traces', split = '@split' }}
        output = 'traces'
        [stages.long]
        kind = 'features.sequence'
        length = 128
        each.merged = {{ traces = '@merged' }}
        each.single = {{ traces = '@traces' }}
        [stages.tabs]
        kind = 'net.var-cnn'
        features = '@long[long=merged]'
        split = '@split'
        width = 8
        batch_size = 16
        schedule = 'one-cycle'
        learning_rate = 0.01
        epochs = 20
        [stages.applied]
        kind = 'predict'
        model = '@tabs'
        features = '@long'",
        crate::lab::python()
    );
    lab.write("m.toml", format!("{TRAINING}{stages}"));
    let run = lab.run("m.toml tabs applied");
    let score = |node: &str| -> (f64, f64) {
        let printed = lab.python(SCORE_SETS, &run.folder(node));
        let (exact, largest_sum) = printed.trim().split_once(' ').unwrap();
        (exact.parse().unwrap(), largest_sum.parse().unwrap())
    };
    let (exact, largest_sum) = score("tabs");
    assert!(exact > 0.7 && largest_sum > 1.5, "{exact} {largest_sum}");
    assert_eq!(score("applied/merged").0, exact);
    // A softmax would make every sum 1.
    assert!((score("applied/single").1 - 1.0).abs() > 1e-4);
    let validation = training_curve(&run, "tabs", "validation_map_at_k");
    assert!(validation.iter().any(|&score| score > 0.85), "{validation:?}");
}

#[test]
fn the_gpu_check_has_every_network() {
    let checked = std::fs::read_to_string(format!("{}/benches/gpu.toml", crate::lab::PROJECT));
    let checked = checked.unwrap();
    for kind in pipe_neural::kinds() {
        assert!(checked.contains(&format!("kind = \"{}\"", kind.name)), "{}", kind.name);
    }
}
