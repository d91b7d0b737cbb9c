//! WFCAT, Laserbeak and ARES, and every network on sets of labels.

use std::process::Command;

use insta::assert_snapshot;

use super::{MERGE, SCORE_SETS};
use crate::lab::{Lab, PROJECT, python};

/// Small networks on the features of the stage `seen`, with about the least sizes that they take.
const ATTACKS: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
seen = { kind = "defense.none", traces = "@traces" }
split = { kind = "split.holdout", data = "@traces", test = 0.2, validation = 0.1 }
gaps = { kind = "features.wfcat", traces = "@seen", slots = 110, slot_ms = 20 }
channels = { kind = "features.laserbeak", traces = "@seen", length = 100 }
bursts = { kind = "features.ares", traces = "@seen", slots = 600, slot_ms = 5 }
score = { kind = "metrics.closed-world", predictions = "@model" }

[stages.model]
split = "@split"
batch_size = 16
epochs = 6
each.wfcat = { kind = "net.wfcat", features = "@gaps", width = 4, learning_rate = 0.01 }
each.df-multi = { kind = "net.laserbeak", features = "@channels" }
each.tuned = { kind = "net.laserbeak", features = "@channels", variant = "tuned" }
each.attention = { kind = "net.laserbeak", features = "@channels", variant = "attention" }
each.ares = { kind = "net.ares", features = "@bursts", width = 4, epochs = 12 }
"#;

fn lab() -> Lab {
    let lab = Lab::new(ATTACKS);
    lab.write_crawl(3, 30, 0);
    lab
}

#[test]
fn the_features_of_defended_traces_are_those_that_numpy_computes() {
    let lab = Lab::new(
        "[stages]
        traces = { kind = 'traffic.synthetic', sites = 4, per_site = 3, objects = 8 }
        wfcat = { kind = 'features.wfcat', traces = '@front', slots = 300, duration_s = 80 }
        laserbeak = { kind = 'features.laserbeak', traces = '@front', length = 500 }
        ares = { kind = 'features.ares', traces = '@front', slots = 120 }
        [stages.front]
        kind = 'defense.front'
        traces = '@traces'
        client_budget = 300
        server_budget = 300",
    );
    let printed = lab.stdout("run m.toml");
    assert!(printed.contains("5 of 12 traces last over 2.4 s"), "{printed}");
    let run = lab.run("m.toml");
    let output = Command::new(python())
        .arg(format!("{PROJECT}/tests/cli/networks/recent_features.py"))
        .args(["front", "wfcat", "laserbeak", "ares"].map(|node| run.folder(node)))
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"12\n", "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn each_network_learns_on_its_papers_schedule_and_predicts_again_as_it_did() {
    let lab = lab();
    let applied = "[stages.applied]
        kind = 'predict'
        model = '@model'
        axis = 'model'
        each.wfcat.features = '@gaps'
        each.attention.features = '@channels'
        each.ares.features = '@bursts'
        [stages.again]
        kind = 'metrics.closed-world'
        predictions = '@applied'";
    lab.write("m.toml", format!("{ATTACKS}{applied}"));
    lab.run("m.toml score again");
    let accuracy = |network: &str, stage: &str| lab.result(&format!("{network},{stage},accuracy"));
    for network in ["wfcat", "df-multi", "tuned", "attention", "ares"] {
        assert!(accuracy(network, "score") > 0.8, "{network}: {}", accuracy(network, "score"));
    }
    for network in ["wfcat", "attention", "ares"] {
        assert_eq!(accuracy(network, "again"), accuracy(network, "score"), "{network}");
    }
}

/// Prints the validation rows' cross-entropy, with label smoothing of 0.1.
const VALIDATION_LOSS: &str = "import json, sys, numpy as np, pyarrow.ipc as ipc
table = ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all()
classes = json.loads(table.schema.metadata[b'pipe'])['classes']
rows = [row for row in table.to_pylist() if row['role'] == 'validation']
targets = [[0.1 / 3 + 0.9 * (name == row['class']) for name in classes] for row in rows]
print(-(np.log([row['probabilities'] for row in rows]) * targets).sum(1).mean())";

#[test]
fn laserbeak_keeps_the_epoch_with_the_lowest_validation_loss() {
    let lab = lab();
    // The validation rows change sites, so their loss rises as the network learns.
    lab.shell(
        "cd data; for v in 21 22 23; do mv 0-$v x; mv 1-$v 0-$v; mv 2-$v 1-$v; mv x 2-$v; done",
    );
    let options = "m.toml model --only model=df-multi --set split.shuffle=false \
                   --set model.batch_size=32 --set model.device=cpu";
    let log = lab.pipe(&format!("run {options}")).stderr;
    let loss_of = |rest: &str| rest.split([';', '\n']).next().unwrap().parse().unwrap();
    let losses: Vec<f64> = log.split(", validation loss ").skip(1).map(loss_of).collect();
    let lowest = losses.iter().copied().fold(f64::INFINITY, f64::min);
    assert!(losses.len() == 6 && losses[5] > lowest + 0.01, "{log}");
    let kept = lab.python(VALIDATION_LOSS, &lab.run(options).folder("model/df-multi"));
    assert!((kept.trim().parse::<f64>().unwrap() - lowest).abs() < 1e-3, "{kept} {log}");
}

#[test]
fn what_these_attacks_cannot_read_is_refused() {
    let errors = [
        "--only model=wfcat --set gaps.slots=101",
        "--only model=ares --set bursts.slots=595",
        "--only model=ares --set split.validation=0",
        "--only model=tuned --set split.validation=0",
    ];
    let lab = lab();
    let errors =
        errors.map(|options| lab.run_failing(&format!("m.toml {options}")).error().to_owned());
    assert_snapshot!(errors.join("\n"));
    lab.run("m.toml --only model=wfcat,ares --set gaps.slots=102 --set bursts.slots=596");
}

/// RF's paper ends it in a ReLU and WFCAT's in a GELU, below which no probability could fall far.
#[test]
fn on_sets_of_labels_each_network_puts_absent_classes_below_a_half() {
    let lab = lab();
    lab.write("merge.py", MERGE);
    let stages = format!(
        "each.rf = {{ kind = 'net.rf', features = '@tam', width = 4, learning_rate = 0.02 }}
        each.df = {{ kind = 'net.df', features = '@sequence', width = 8 }}
        each.mlp = {{ kind = 'net.mlp', features = '@gaps', learning_rate = 0.02 }}
        [stages.tam]
        kind = 'features.tam'
        traces = '@merged'
        slots = 120
        duration_s = 3
        [stages.sequence]
        kind = 'features.sequence'
        traces = '@merged'
        length = 100
        [stages.merged]
        kind = 'command'
        run = ['{}', 'merge.py']
        inputs = {{ traces = '@traces', split = '@split' }}
        output = 'traces'",
        python()
    );
    lab.write("m.toml", format!("{ATTACKS}{stages}"));
    lab.edit("m.toml", "@seen", "@merged");
    let networks = ["wfcat", "df-multi", "ares", "rf", "df", "mlp"];
    let run = lab.run(&format!(
        "m.toml model --only model={} --set model.schedule=one-cycle --set model.epochs=15",
        networks.join(",")
    ));
    for network in networks {
        let printed = lab.python(SCORE_SETS, &run.folder(&format!("model/{network}")));
        let exact: f64 = printed.split_once(' ').unwrap().0.parse().unwrap();
        assert!(exact > 0.6, "{network}: {printed}");
    }
}
