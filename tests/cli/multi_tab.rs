//! Traces of several tabs: merging, loading, exporting and scoring them.

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::defenses::copies::{read_problems, read_rows, rows_in, sources_of};
use crate::lab::{Lab, Run, python};

/// Merges traces of a small open world, and has a program guess at the merged ones.
fn lab_with_merges() -> Lab {
    let lab = Lab::new(&format!(
        "[stages]
        sides = {{ kind = 'split.holdout', data = '@traces', test = 0.25, validation = 0.2 }}
        defended = {{ kind = 'defense.none', traces = '@traces' }}
        merged = {{ kind = 'traffic.merge', traces = '@defended', split = '@sides', per_trace = 2 }}
        split = {{ kind = 'split.given', data = '@merged' }}
        counts = {{ kind = 'features.counts', traces = '@merged' }}
        score = {{ kind = 'metrics.multi-label', predictions = '@guess' }}
        [stages.traces]
        kind = 'traffic.synthetic'
        sites = 5
        per_site = 20
        unmonitored = 20
        objects = 2
        [stages.guess]
        kind = 'command'
        run = ['{}', 'guess.py']
        inputs = {{ split = '@split' }}
        output = 'predictions'",
        python()
    ));
    // The scores are noisy and often equal, but no two of a row are.
    lab.write(
        "guess.py",
        "import json, os, random, pyarrow as pa, pyarrow.feather as feather
read = lambda file: feather.read_table(os.environ['PIPE_IN_SPLIT'] + file).to_pylist()
samples, problem, classes = read('/samples.arrow'), read('/problems.arrow')[0], [*'01234', None]
random.seed(1)
score = lambda row, n: (random.randrange(6) + 2 * (classes[n] in row['labels']) + n / 8) / 8
rows = [dict(id=samples[row]['id'], probabilities=[score(samples[row], n) for n in range(6)])
        for row in problem['validation'] + problem['test']]
table = pa.Table.from_pylist(rows, metadata={'pipe': json.dumps({'classes': classes})})
feather.write_feather(table, os.environ['PIPE_OUT'] + '/predictions.arrow')",
    );
    lab
}

#[test]
fn no_test_trace_shares_a_page_load_with_a_training_trace() {
    let lab = lab_with_merges();
    lab.edit("m.toml", "defense.none", "defense.front");
    for options in [
        "",
        "--set seed=2 --set merged.tabs=3 --set merged.mode=cells",
        "--set seed=3 --set merged.tabs=5 --set merged.mode=delay --set defended.copies=2",
    ] {
        let run = lab.run(&format!("m.toml split {options}"));
        let sides = &read_problems(&lab, &run, "sides")[0];
        let split = &read_problems(&lab, &run, "split")[0];
        for part in ["train", "validation", "test"] {
            let (loads, merges) = (rows_in(sides, part), rows_in(split, part));
            let side = sources_of(loads);
            assert!(sources_of(merges).iter().all(|id| side.contains(id)), "{part} {options}");
            let monitored = loads.iter().filter(|load| !load["class"].is_null()).count();
            let copies = if part == "train" && options.contains("copies") { 2 } else { 1 };
            assert_eq!(merges.len(), 2 * monitored * copies, "{part} {options}");
        }
        let trained = sources_of(rows_in(split, "train"));
        assert!(sources_of(rows_in(split, "test")).iter().all(|id| !trained.contains(id)));
    }
    assert_eq!(
        lab.outputs_on_threads("m.toml merged", 1),
        lab.outputs_on_threads("m.toml merged", 3)
    );
}

/// Python rebuilds each merged trace from its sources, for one overlap.
#[test]
fn a_merged_trace_has_the_cells_dummies_and_sites_of_its_loads() {
    let lab = lab_with_merges();
    lab.edit("m.toml", "defense.none", "defense.front");
    let run = lab.run("m.toml merged --set merged.tabs=3 --set merged.overlaps=0.25");
    let program = format!(
        "import sys, pyarrow as pa
read = lambda folder: pa.ipc.open_file(folder + '/traces.arrow').read_all().to_pylist()
loads = {{load['id']: load for load in read({:?})}}
cells_of = lambda trace: list(zip(trace['time_ns'], trace['direction'], trace['dummy']))
merges = read(sys.argv[1])
for merged in merges:
    tabs, cells, opening, end = [loads[id] for id in merged['sources']], [], 0, None
    for tab in tabs:
        shifted = [(time + opening, sign, dummy) for time, sign, dummy in cells_of(tab)]
        opening = int(0.75 * shifted[-1][0] + 0.5)
        if end is not None:
            clean = min(time for time, _, _ in shifted if time >= end)
            assert opening - clean >= 0.1 * tab['time_ns'][-1]
        cells, end = cells + shifted, shifted[-1][0]
    assert cells_of(merged) == sorted(cells, key=lambda cell: cell[0]) and any(merged['dummy'])
    assert merged['labels'] == list(dict.fromkeys(tab['class'] for tab in tabs))
print(len(merges), len({{tuple(merged['sources']) for merged in merges}}))",
        run.folder("defended")
    );
    assert_eq!(lab.python(&program, &run.folder("merged")), "200 200\n");
}

/// The metrics of a node, by name.
fn metrics_of(run: &Run, node: &str) -> Value {
    let text = std::fs::read_to_string(run.folder(node).join("metrics.json")).unwrap();
    let stored: Value = serde_json::from_str(&text).unwrap();
    let metrics = stored["metrics"].as_array().unwrap().iter();
    Value::from_iter(metrics.map(|metric| (metric["name"].as_str().unwrap(), metric.clone())))
}

#[test]
fn the_metrics_are_those_of_their_definitions_on_either_part() {
    let lab = lab_with_merges();
    for (part, prefix) in [("test", ""), ("validation", "validation_")] {
        let run = lab.run(&format!("m.toml score --set merged.tabs=3 --set score.part={part}"));
        let program = format!(
            "import json, sys, numpy as np, pyarrow as pa
table = pa.ipc.open_file(sys.argv[1] + '/predictions.arrow').read_all()
classes = json.loads(table.schema.metadata[b'pipe'])['classes']
rows = [row for row in table.to_pylist() if row['role'] == '{part}']
scores = np.array([row['probabilities'] for row in rows])
truth = np.array([[name in row['labels'] for name in classes] for row in rows])
right = np.take_along_axis(truth, np.argsort(-scores), 1)
precisions = [right[:, :k].mean() for k in (1, 2, 3)]
auc = np.mean([(np.sign(s[t][:, None] - s[~t]).mean() + 1) / 2 for s, t in zip(scores.T, truth.T)])
print(json.dumps(dict(precision_at_1=precisions[0], precision_at_k=precisions[2], auc=float(auc),
    map_at_k=np.mean(precisions), best_precision_at_k=truth.sum(1).mean() / 3, k=3)))"
        );
        let expected: Value =
            serde_json::from_str(&lab.python(&program, &run.folder("guess"))).unwrap();
        let metrics = metrics_of(&run, "score");
        for (name, value) in expected.as_object().unwrap() {
            let measured = metrics[format!("{prefix}{name}")]["value"].as_f64().unwrap();
            assert!((measured - value.as_f64().unwrap()).abs() < 1e-9, "{part} {name}: {measured}");
        }
        // The interval rests on the page loads, which are fewer than the merged traces.
        let split = &read_problems(&lab, &run, "split")[0];
        let loads = sources_of(rows_in(split, part)).len();
        assert_eq!(metrics[format!("{prefix}map_at_k")]["uncertainty"]["samples"], loads);
    }
}

#[test]
fn the_metrics_of_three_rows_are_those_worked_out_by_hand() {
    let lab = lab_with_merges();
    lab.python(
        "import numpy as np
rows = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 0]])
for part, width in [('train', 5), ('test', 6)]:
    X = np.tril(np.ones((3, width)), width - 4)
    np.savez(part + '.npz', X=X, y=rows)",
        &lab.path(""),
    );
    lab.shell("mkdir data; mv *.npz data");
    lab.edit(
        "m.toml",
        "'traffic.merge', traces = '@defended', split = '@sides', per_trace = 2",
        "'traffic.load', path = 'data'",
    );
    lab.edit("guess.py", "[*'01234', None]", "[*'0123']");
    let scores =
        "[[.9, .3, .6, .1], [.2, .8, .4, .7], [.6, .5, .1, .2]][problem['test'].index(row)]";
    lab.edit("guess.py", "[score(samples[row], n) for n in range(6)]", scores);
    lab.run("m.toml score");
    let results = ["precision_at_1", "precision_at_k", "map_at_k", "auc"]
        .map(|name| format!("{:.6}", lab.result(&format!("score,{name}"))));
    assert_eq!(results, ["1.000000", "0.666667", "0.833333", "0.625000"]);
}

#[test]
fn merges_that_cannot_be_made_or_scored_are_refused() {
    let lab = lab_with_merges();
    let further_stages = "
        [stages.folds]
        kind = 'split.folds'
        data = '@traces'
        [stages.again]
        kind = 'traffic.merge'
        traces = '@merged'
        split = '@split'
        [stages.closed]
        kind = 'metrics.closed-world'
        predictions = '@guess'";
    lab.write("m.toml", lab.read("m.toml") + further_stages);
    let failures = [
        "merged --set merged.split=@folds",
        "merged --set sides.validation=0.03 --set merged.tabs=5",
        "merged --set merged.per_trace=100",
        "again",
        "score --set score.k=7",
        "closed",
    ];
    let errors =
        failures.map(|options| lab.run_failing(&format!("m.toml {options}")).error().to_owned());
    assert_snapshot!(errors.join("\n"));
    assert!(
        lab.mistakes("check m.toml --set merged.max_delay_s=9").contains("a delay needs `mode")
    );
}

/// Writes 12 traces in both of WFlib's layouts. The last of five labels is in most of them.
const WRITE_ARRAYS: &str = "import numpy as np
times = np.cumsum(np.random.default_rng(1).integers(1, 9, (12, 30)), 1) / 64
signs = np.where(np.arange(30) % 4 == 0, 1, -1) * (np.arange(30) < 20 + np.arange(12)[:, None] // 2)
y = np.zeros((12, 5))
y[np.arange(12), np.arange(12) % 4] = 1
y[1:, 4] = 1
np.savez('Open_2tab.npz', X=signs * times, y=y)
np.savez('first.npz', direction=signs, time=abs(signs) * (times + 1), label=y.astype(bool))
y[3] = 0
np.savez('unlabelled.npz', X=signs * times, y=y)";

#[test]
fn wflibs_multi_label_arrays_load_in_both_releases() {
    let lab = Lab::new(
        "[stages]
        traces = { kind = 'traffic.load', path = '${data}', unmonitored_class = 4 }
        split = { kind = 'split.holdout', data = '@traces', test = 0.25 }",
    );
    lab.python(WRITE_ARRAYS, &lab.path(""));
    let [later, first] = ["Open_2tab", "first"].map(|name| {
        let run = lab.run(&format!("m.toml --set data={name}.npz"));
        read_rows(&lab, &run, "traces", "traces", &["id", "labels", "time_ns", "direction"])
    });
    assert_eq!(later, first);
    let labels = Value::from_iter(later[..3].iter().map(|row| row["labels"].clone()));
    assert_eq!(labels, json!([["0"], ["1", null], ["2", null]]));

    assert!(lab.pipe("inspect Open_2tab.npz").stderr.contains("unmonitored_class = 4"));
    assert_snapshot!(lab.stdout("inspect Open_2tab.npz --set unmonitored_class=4"));
    let run = lab.run_failing("m.toml --set data=unlabelled.npz");
    assert!(run.error().contains("row 3: it has no label"), "{}", run.error());
}

#[test]
fn exported_merges_load_again_with_their_labels_sources_and_sides() {
    let lab = lab_with_merges();
    assert!(lab.pipe("export m.toml merged text").stderr.contains("only `--format wflib`"));
    lab.stdout("export m.toml split parts");
    lab.stdout("export m.toml merged whole --format wflib");
    lab.write(
        "again.toml",
        "stages.merged = { kind = 'traffic.load', path = '${data}' }
        stages.anew = { kind = 'split.holdout', data = '@merged' }",
    );
    let rows_of = |arguments: &str| {
        let columns = ["labels", "sources", "part", "time_ns", "direction"];
        let rows = read_rows(&lab, &lab.run(arguments), "merged", "traces", &columns);
        rows.iter().map(Value::to_string).sorted().collect_vec()
    };
    let original = rows_of("m.toml merged");
    assert!(original == rows_of("again.toml merged --set data=parts"));
    assert!(original == rows_of("again.toml merged --set data=whole"));
    // A new split of the loaded merges would put one page load on two sides.
    assert!(lab.run_failing("again.toml --set data=whole").error().contains("would be in both"));
}

#[test]
fn every_export_of_sets_of_labels_marks_the_same_sites() {
    let lab = lab_with_merges();
    lab.stdout("export m.toml merged traces --format wflib");
    lab.stdout("export m.toml guess predictions");
    for format in ["npz", "libsvm", "arff"] {
        lab.stdout(&format!("export m.toml counts {format} --format {format}"));
    }
    // The name of a synthetic trace starts with its site, and that of a page is a bare number.
    let program = "import csv, numpy as np
names_in = lambda id: id.split('@')[0].split('+')
sites_in = lambda id: sorted({int(name[0]) if '-' in name else 5 for name in names_in(id)})
features, traces = np.load('npz/features.npz'), np.load('traces/traces.npz')
expected = [sites_in(id) for id in features['ids']]
for arrays in features, traces:
    assert [np.flatnonzero(row).tolist() for row in arrays['y']] == expected
    assert arrays['classes'].tolist() == [*'01234', 'unmonitored']
labels = [row.split()[0] for row in open('libsvm/features.libsvm')]
assert [[*map(int, text.split(','))] for text in labels] == expected
width = len(features['columns'])
entries = [row[1:-2].split(',') for row in open('arff/features.arff') if row[0] == '{']
columns = [[int(entry.split()[0]) - width for entry in row] for row in entries]
assert [[column for column in row if column >= 0] for row in columns] == expected
rows = list(csv.DictReader(open('predictions/predictions.csv')))
for row in rows:
    marked = [n for n, name in enumerate(traces['classes']) if row['has_' + name] == '1']
    assert marked == sites_in(row['id']) and row['class'].count('+') == len(marked) - 1
print(len(expected), len(rows) > 50)";
    assert_eq!(lab.python(program, &lab.path("")), "200 True\n");
}
