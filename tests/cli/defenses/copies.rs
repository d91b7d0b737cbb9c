//! Rows that are derived from loaded traces: copies, sub-traces and merges.

use insta::assert_snapshot;
use itertools::Itertools;
use pipe_data::Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::lab::{Lab, Run, python};

/// A forest against FRONT, on a split of the loaded traces.
const ATTACK: &str = "
[stages]
traces = { kind = 'traffic.synthetic', sites = 4, per_site = 12, objects = 3 }
split = { kind = 'split.holdout', data = '@traces', test = 0.25, validation = 0.2 }
defended = { kind = 'defense.front', traces = '@traces' }
features = { kind = 'features.cumul', traces = '@defended', points = 20 }
model = { kind = 'learn.forest', features = '@features', split = '@split', trees = 30 }
score = { kind = 'metrics.closed-world', predictions = '@model' }
overhead = { kind = 'metrics.overhead', original = '@traces', defended = '@defended' }
";

/// The rows of one of a node's Arrow files, with these columns as far as it has them.
pub fn read_rows(lab: &Lab, run: &Run, node: &str, file: &str, columns: &[&str]) -> Vec<Value> {
    let program = format!(
        "import json, sys, pyarrow as pa
table = pa.ipc.open_file(sys.argv[1] + '/{file}.arrow').read_all()
print(json.dumps(table.select([c for c in {columns:?} if c in table.column_names]).to_pylist()))"
    );
    serde_json::from_str(&lab.python(&program, &run.folder(node))).unwrap()
}

/// The id, sources, copy and labels of the rows in each part of each problem that a node stored.
pub fn read_problems(lab: &Lab, run: &Run, node: &str) -> Vec<Value> {
    let program = "import json, sys, pyarrow as pa
read = lambda name: pa.ipc.open_file(f'{sys.argv[1]}/{name}.arrow').read_all().to_pylist()
samples = [{'sources': [row['id']], 'copy': 0} | row for row in read('samples')]
print(json.dumps([{part: [samples[row] for row in rows] for part, rows in problem.items()}
                  for problem in read('problems')]))";
    serde_json::from_str(&lab.python(program, &run.folder(node))).unwrap()
}

/// The rows in one part of a problem from [`read_problems`].
pub fn rows_in<'a>(problem: &'a Value, part: &str) -> &'a [Value] {
    problem[part].as_array().unwrap()
}

/// The distinct sources of `rows`, sorted.
pub fn sources_of(rows: &[Value]) -> Vec<&str> {
    let sources = rows.iter().flat_map(|row| row["sources"].as_array().unwrap());
    sources.map(|id| id.as_str().unwrap()).sorted().dedup().collect()
}

#[test]
fn copy_0_is_the_result_without_copies_and_alone_counts_as_overhead() {
    let lab = Lab::new(
        "sweep.copies = [1, 3]
        [stages]
        traces = { kind = 'traffic.synthetic', sites = 2, per_site = 2, objects = 2 }
        overhead = { kind = 'metrics.overhead', original = '@traces', defended = '@defended' }
        [stages.defended]
        traces = '@traces'
        copies = '${copies}'
        each.front = { kind = 'defense.front' }
        each.regulator = { kind = 'defense.regulator' }
        each.fresh = { kind = 'defense.wtf-pad' }
        each.carried = { kind = 'defense.wtf-pad', tokens = 'carried' }
        each.tamaraw = { kind = 'defense.tamaraw' }
        each.none = { kind = 'defense.none' }
        each.buflo = { kind = 'defense.buflo' }
        each.dynaflow = { kind = 'defense.dynaflow' }
        each.maybenot = { kind = 'defense.maybenot' }",
    );
    let run = lab.run("m.toml");
    let random_defenses = ["front", "regulator", "fresh", "carried", "tamaraw"];
    for defense in random_defenses.into_iter().chain(["none", "buflo", "dynaflow", "maybenot"]) {
        let node = |stage: &str, copies: u32| {
            let mut nodes = run.nodes().map(|(name, _)| name);
            let words = [stage, defense, &copies.to_string()].map(str::to_owned);
            nodes.find(|name| words.iter().all(|word| name.split('/').contains(&&**word))).unwrap()
        };
        let columns = ["id", "class", "time_ns", "direction", "dummy"];
        let single = read_rows(&lab, &run, &node("defended", 1), "traces", &columns);
        let tripled = read_rows(&lab, &run, &node("defended", 3), "traces", &columns);
        assert_eq!(tripled.len(), 3 * single.len(), "{defense}");
        assert!(tripled[..single.len()] == single, "{defense}");

        let distinct = tripled.iter().unique_by(|row| row["time_ns"].to_string()).count();
        assert_eq!(distinct > single.len(), random_defenses.contains(&defense), "{defense}");
        let overhead = |copies| &run.node(&node("overhead", copies))["output"];
        assert_eq!(overhead(1), overhead(3), "{defense}");
    }
}

#[test]
fn a_learner_trains_on_the_copies_of_its_validation_rows_unless_it_validates() {
    let lab = Lab::new(ATTACK);
    let sizes = |options: &str| {
        let run = lab.run(&format!("m.toml --set defended.copies=3 {options}"));
        let problem = &read_problems(&lab, &run, "model")[0];
        ["train", "validation", "test"].map(|part| rows_in(problem, part).len())
    };
    assert_eq!(sizes(""), [3 * 36, 0, 12]);
    assert_eq!(sizes("--set model.validate=true"), [3 * 28, 8, 12]);
}

/// Each experiment stacks two defenses with copies, and splits the traces before, between or after
/// them.
#[test]
fn no_source_is_on_two_sides_wherever_the_split_is_made() {
    let rng = &mut Rng::seed_from_u64(1);
    let splits = [
        "holdout', test = 0.3",
        "folds', folds = 3",
        "folds', scheme = 'repeated-draws', folds = 2",
    ];
    for data in ["traces", "first", "second"].repeat(2) {
        let (first_copies, second_copies) = (rng.random_range(1..4), rng.random_range(2..4));
        let (seed, split) = (rng.random::<u16>(), splits.choose(rng).unwrap());
        let lab = Lab::new(&format!(
            "vars.seed = {seed}
            [stages]
            traces = {{ kind = 'traffic.synthetic', sites = 3, per_site = 10, objects = 2 }}
            first = {{ kind = 'defense.front', traces = '@traces', copies = {first_copies} }}
            second = {{ kind = 'defense.tamaraw', traces = '@first', copies = {second_copies} }}
            split = {{ kind = 'split.{split}, data = '@{data}', validation = 0.2 }}
            plain-split = {{ kind = 'split.{split}, data = '@traces', validation = 0.2 }}
            features = {{ kind = 'features.counts', traces = '@second' }}
            [stages.model]
            kind = 'learn.tree'
            features = '@features'
            split = '@split'
            validate = true
            keep_models = true"
        ));
        let run = lab.run("m.toml");
        let plain_problems = read_problems(&lab, &run, "plain-split");
        for node in ["split", "model"] {
            let problems = read_problems(&lab, &run, node);
            for (problem, plain) in problems.iter().zip_eq(&plain_problems) {
                for part in ["train", "validation", "test"] {
                    let (rows, plain_rows) = (rows_in(problem, part), rows_in(plain, part));
                    assert_eq!(sources_of(rows), sources_of(plain_rows), "{data}, {node}, {part}");
                    if part != "train" {
                        assert_eq!(rows, plain_rows, "{data}, {node}, {part}");
                    } else if node == "model" {
                        assert_eq!(rows.len(), plain_rows.len() * first_copies * second_copies);
                    }
                }
            }
        }
    }
}

#[test]
fn predict_tests_only_copy_0_of_the_traces_that_the_model_has_not_seen() {
    let lab = Lab::new(&format!(
        "{ATTACK}
        again = {{ kind = 'defense.front', traces = '@traces', copies = 2 }}
        described = {{ kind = 'features.cumul', traces = '@again', points = 20 }}
        applied = {{ kind = 'predict', model = '@model', features = '@described' }}"
    ));
    let run = lab.run("m.toml --set defended.copies=3");
    let predictions = |node| {
        let rows = read_rows(&lab, &run, node, "predictions", &["id", "probabilities"]);
        rows.iter().map(Value::to_string).sorted().collect_vec()
    };
    assert_eq!(predictions("applied").len(), 12);
    assert_eq!(predictions("applied"), predictions("model"));
}

#[test]
fn selecting_keeps_a_trace_with_all_its_copies() {
    let lab = Lab::new(&format!(
        "{ATTACK}
        plain = {{ kind = 'traffic.select', traces = '@traces', sites = 2, per_site = 3 }}
        copied = {{ kind = 'traffic.select', traces = '@defended', sites = 2, per_site = 3 }}"
    ));
    let run = lab.run("m.toml plain copied --set defended.copies=4");
    let plain = read_rows(&lab, &run, "plain", "traces", &["id"]);
    let copied = read_rows(&lab, &run, "copied", "traces", &["sources"]);
    assert_eq!(copied.len(), 4 * 6);
    let plain_ids = plain.iter().map(|row| row["id"].as_str().unwrap()).sorted().collect_vec();
    assert_eq!(sources_of(&copied), plain_ids);
}

#[test]
fn a_forest_does_better_under_front_with_eight_copies_than_with_one() {
    let lab = Lab::new(ATTACK);
    lab.edit("m.toml", "sites = 4, per_site = 12, objects = 3", "sites = 20, per_site = 30");
    lab.edit("m.toml", "test = 0.25", "test = 0.7");
    lab.edit("m.toml", "cumul', traces = '@defended', points = 20", "kfp', traces = '@defended'");
    let accuracy = |copies: u32| {
        lab.run(&format!("m.toml score --set defended.copies={copies}"));
        lab.result("score,accuracy")
    };
    let (one, eight) = (accuracy(1), accuracy(8));
    assert!(eight > one + 0.05, "{one} with one copy, and {eight} with eight");
}

/// [`ATTACK`], with a program in place of the defense. It reads the traces and the split.
fn lab_with_program() -> Lab {
    let lab = Lab::new(ATTACK);
    let program = format!(
        "'command', run = ['{}', 'derive.py'], output = 'traces', \
         inputs = {{ traces = '@traces', split = '@split' }}",
        python()
    );
    lab.edit("m.toml", "'defense.front', traces = '@traces'", &program);
    lab
}

/// Has the program write `rows`: a Python expression over `traces`, their parts `train` and `test`,
/// and the functions `merge` and `part_of`.
fn derive(lab: &Lab, rows: &str) {
    let program = format!(
        "import os, pyarrow as pa, pyarrow.feather as feather
read = lambda name, file: feather.read_table(os.environ['PIPE_IN_' + name] + file).to_pylist()
CELLS = ['time_ns', 'direction', 'dummy']
traces = read('TRACES', '/traces.arrow')
problem = read('SPLIT', '/problems.arrow')[0]
train, test = ([traces[row] for row in problem[part]] for part in ['train', 'test'])

def merge(a, b):
    cells = sorted(cell for trace in (a, b) for cell in zip(*(trace[key] for key in CELLS)))
    name = '+'.join(trace['id'].split('@')[0] for trace in (a, b))
    return dict(zip(CELLS, zip(*cells)), id=name, sources=[a['id'], b['id']])

def part_of(trace, number):
    return trace | {{key: trace[key][number::2] for key in CELLS}} | dict(subtrace=number)

rows = {rows}
feather.write_feather(pa.Table.from_pylist(rows), os.environ['PIPE_OUT'] + '/traces.arrow')"
    );
    lab.write("derive.py", program);
}

#[test]
fn copies_that_a_program_makes_follow_the_split() {
    let lab = lab_with_program();
    let numbered = "[t | dict(copy=n) for t in traces for n in range(3)]";
    let renamed = "[t | dict(id=f'{k}-{n}', sources=[t['id']], copy=n) \
                   for k, t in enumerate(traces) for n in range(3)]";
    for rows in [numbered, renamed] {
        derive(&lab, rows);
        let run = lab.run("m.toml");
        let problem = &read_problems(&lab, &run, "model")[0];
        let split = &read_problems(&lab, &run, "split")[0];
        assert_eq!(sources_of(rows_in(problem, "test")), sources_of(rows_in(split, "test")));
        assert_eq!((rows_in(problem, "train").len(), rows_in(problem, "test").len()), (108, 12));
        assert_eq!(sources_of(rows_in(problem, "train")).len(), 36);
        assert_eq!(lab.result("overhead,data_overhead"), 0.0);
    }
}

#[test]
fn every_subtrace_is_tested_and_together_they_make_the_overhead() {
    let lab = lab_with_program();
    derive(&lab, "[part_of(t, n) for t in traces for n in range(2)]");
    let run = lab.run("m.toml --set defended.drops_cells=true");
    let tested = read_rows(&lab, &run, "model", "predictions", &["sources"]);
    assert_eq!((tested.len(), sources_of(&tested).len()), (24, 12));
    assert_eq!(lab.result("overhead,data_overhead"), 0.0);
    assert_eq!(lab.result("overhead,time_overhead"), 0.0);
}

/// Merges each trace with the next on its side of the split.
const MERGES_WITHIN_SIDES: &str =
    "[merge(a, b) for side in (train, test) for a, b in zip(side, side[1:])]";

#[test]
fn sets_of_labels_pass_through_defenses_features_and_predictions() {
    let lab = lab_with_program();
    derive(&lab, MERGES_WITHIN_SIDES);
    let stages = format!(
        "padded = {{ kind = 'defense.front', traces = '@defended', copies = 2 }}
        counts = {{ kind = 'features.counts', traces = '@padded' }}
        [stages.guess]
        kind = 'command'
        run = ['{}', 'guess.py']
        inputs = {{ features = '@counts', split = '@split' }}
        output = 'predictions'",
        python()
    );
    lab.write("m.toml", lab.read("m.toml") + &stages);
    lab.write(
        "guess.py",
        "import json, os, pyarrow as pa, pyarrow.feather as feather
read = lambda name, file: feather.read_table(os.environ['PIPE_IN_' + name] + file).to_pylist()
samples = read('SPLIT', '/samples.arrow')
test = {samples[row]['id'] for row in read('SPLIT', '/problems.arrow')[0]['test']}
rows = [dict(id=row['id'], probabilities=[0.9] * 4) for row in read('FEATURES', '/features.arrow')
        if row['copy'] == 0 and test.issuperset(row['sources'])]
table = pa.Table.from_pylist(rows, metadata={'pipe': json.dumps({'classes': list('0123')})})
feather.write_feather(table, os.environ['PIPE_OUT'] + '/predictions.arrow')",
    );
    let run = lab.run("m.toml guess");
    let rows = read_rows(&lab, &run, "guess", "predictions", &["class", "labels", "sources"]);
    assert_eq!(rows.len(), 11);
    for row in rows {
        // A synthetic trace's name starts with its site.
        let sites = sources_of(std::slice::from_ref(&row)).into_iter().map(|id| &id[..1]).dedup();
        assert_eq!(row["labels"], Value::from_iter(sites));
        assert_eq!(row["class"], Value::Null);
    }

    let score = "m.toml score --set score.predictions=@guess";
    assert!(lab.run_failing(score).error().contains("sets of labels"));
    assert!(lab.run_failing("m.toml model").error().contains("sets of labels"));
}

#[test]
fn derived_rows_that_would_give_a_wrong_number_are_refused() {
    let lab = lab_with_program();
    let with_class =
        |pairs: &str| format!("[merge(a, b) | {{'class': a['class']}} for a, b in {pairs}]");
    let cases = [
        "[t | dict(copy=1) for t in traces]".to_owned(),
        "[t | dict(sources=[traces[1]['id']]) for t in traces]".to_owned(),
        "[merge(traces[0], traces[1] | dict(id='other'))]".to_owned(),
        "[merge(traces[0], traces[1]) | dict(labels=['0', '3'])]".to_owned(),
        "[merge(traces[0], traces[1]) | {'class': '3'}]".to_owned(),
        "[t | dict(copy=0) for t in traces[1:]]".to_owned(),
        with_class("zip(train, test)"),
        "[merge(traces[0], part_of(traces[1], 0))]".to_owned(),
        format!("{} + traces[3:]", with_class("[traces[:2]]")),
    ];
    let mut errors = Vec::new();
    for rows in cases {
        derive(&lab, &rows);
        errors.push(lab.run_failing("m.toml model").error().to_owned());
    }

    // A split that is made on merged traces cannot separate their sources either.
    derive(&lab, &with_class("zip(traces, traces[1:])"));
    let late_split = "late = { kind = 'split.holdout', data = '@defended' }";
    lab.write("m.toml", lab.read("m.toml") + late_split);
    errors.push(lab.run_failing("m.toml late").error().to_owned());
    assert_snapshot!(errors.join("\n"));
}

#[test]
fn copies_cannot_pass_for_new_samples_by_way_of_plain_files() {
    let lab = Lab::new(&format!(
        r#"vars.copy = ['sh', '-c', 'cp "$PIPE_IN_X/traces.arrow" "$PIPE_OUT"']
        [stages]
        traces = {{ kind = 'traffic.synthetic', sites = 2, per_site = 3, objects = 3 }}
        first = {{ kind = 'command', run = '${{copy}}', inputs.x = '@traces' }}
        second = {{ kind = 'command', run = '${{copy}}', inputs.x = '@first' }}
        [stages.loaded]
        kind = 'command'
        run = ['{}', 'load.py']
        inputs.x = '@second'
        output = 'traces'"#,
        python()
    ));
    lab.write(
        "load.py",
        "import os, pyarrow as pa, pyarrow.feather as feather
traces = feather.read_table(os.environ['PIPE_IN_X'] + '/traces.arrow').to_pylist()
rows = [trace | dict(id=f'new-{n}') for n, trace in enumerate(traces * 2)]
feather.write_feather(pa.Table.from_pylist(rows), os.environ['PIPE_OUT'] + '/traces.arrow')",
    );
    let run = lab.run_failing("m.toml");
    assert!(run.error().contains("its files were made from loaded ones"), "{}", run.error());
}

#[test]
fn a_program_may_load_copies_and_sets_of_labels() {
    let lab = Lab::new(&format!(
        "[stages]
        traces = {{ kind = 'command', run = ['{}', 'load.py'], output = 'traces' }}
        split = {{ kind = 'split.holdout', data = '@traces', test = 0.5, validation = 0 }}",
        python()
    ));
    lab.write(
        "load.py",
        "import os, pyarrow as pa, pyarrow.feather as feather
rows = [dict(id=f'visit-{n}', copy=copy, labels=['a', None], time_ns=[0, 9 * n + copy],
             direction=[1, -1]) for n in range(10) for copy in range(2)]
feather.write_feather(pa.Table.from_pylist(rows), os.environ['PIPE_OUT'] + '/traces.arrow')",
    );
    let problem = &read_problems(&lab, &lab.run("m.toml"), "split")[0];
    let (train, test) = (rows_in(problem, "train"), rows_in(problem, "test"));
    assert_eq!((train.len(), sources_of(train).len(), test.len()), (10, 5, 5));
    assert!(sources_of(test).iter().all(|id| !sources_of(train).contains(id)));
    assert!(test.iter().all(|row| row["labels"] == json!(["a", null])));
}
