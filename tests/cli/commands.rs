//! The `command` stage.

use std::os::unix::fs::PermissionsExt;

use insta::assert_snapshot;
use pipe_data::Features;
use pipe_engine::Artifact;

use crate::lab::{Lab, NOTHING, Run, python, without_values};

/// A lab whose manifest has one command, called `one`, with these further keys.
fn lab_with_command(keys: &str) -> Lab {
    Lab::new(&format!("[stages.one]\nkind = 'command'\n{keys}"))
}

#[test]
fn a_program_sees_its_parameters_its_seed_and_its_manifests_folder() {
    let lab = Lab::new("include = ['part/p.toml']\nsweep.seed = [4, 5]");
    let script = r#"'(basename "$PWD"; echo "$PIPE_PARAMS" $PIPE_SEED) > "$PIPE_OUT/x"'"#;
    let part = format!(
        "[stages.one]
        kind = 'command'
        run = ['sh', '-c', {script}]
        params = {{ b = '@@;$(x)', a = [1.5, {{ c = true }}] }}
        each = {{ plain = {{}}, random = {{ random = true }} }}"
    );
    lab.write("part/p.toml", part);
    let run = lab.run("m.toml --set one.params.d=2");
    assert_eq!(run.ran(), ["one/plain", "one/random/4", "one/random/5"]);
    assert_eq!(
        run.x("one/random/5"),
        "part\n{\"a\":[1.5,{\"c\":true}],\"b\":\"@;$(x)\",\"d\":2} 5\n"
    );
}

#[test]
fn all_that_a_program_declares_is_part_of_its_key() {
    let lab = lab_with_command(
        "run = ['./tool', 'named', '--also=flagged', 'folder', '.']
        files = ['listed']
        env = ['MODE']
        version = ['cat', 'release']",
    );
    let files = ["named", "flagged", "folder/inner", "listed", "release", "tool"];
    for file in files {
        lab.write(file, "#!/bin/sh\n");
    }
    std::fs::set_permissions(lab.path("tool"), PermissionsExt::from_mode(0o755)).unwrap();
    lab.run("m.toml");
    lab.write("unrelated", "");
    assert_eq!(lab.run("m.toml").ran(), NOTHING);
    for file in files {
        lab.write(file, "#!/bin/sh\n# An edit.\n");
        assert_eq!(lab.run("m.toml").ran(), ["one"], "{file}");
    }
    let nodes_run_with = |variable| {
        let output = lab.command("run m.toml --json").env(variable, "secret").output().unwrap();
        Run(serde_json::from_slice(&output.stdout).unwrap()).ran().len()
    };
    assert_eq!(nodes_run_with("OTHER"), 0);
    assert_eq!(nodes_run_with("MODE"), 1);
    assert_eq!(nodes_run_with("MODE"), 0);
    for record in lab.list(".pipe/v1/records") {
        assert!(!lab.read(&format!(".pipe/v1/records/{record}")).contains("secret"));
    }
}

#[test]
fn an_uncached_program_always_runs_and_its_readers_only_if_it_says_something_new() {
    let lab = Lab::with_chain();
    lab.run("m.toml --set first.cache=false");
    assert_eq!(lab.run("m.toml --set first.cache=false").ran(), ["first"]);
}

#[test]
fn gathering_brings_a_folder_for_each_node_and_their_labels() {
    let lab = Lab::with_chain();
    lab.edit("m.toml", "params.n = 1", "params.n = '${n}'");
    lab.edit(
        "m.toml",
        r#"third >> ran; (cat "$PIPE_IN_X/x""#,
        r#"; (cd "$PIPE_IN_X"; cat */x index.json"#,
    );
    assert_snapshot!(lab.run("m.toml --sweep n=7,8 --set third.gather=true").x("third"));
}

#[test]
fn a_failure_shows_the_last_lines_and_leaves_nothing() {
    let lab = lab_with_command(
        r#"run = ['sh', '-c', 'touch "$PIPE_OUT/x"; seq 100; echo sorry >&2; exit 3']"#,
    );
    let run = lab.run_failing("m.toml");
    assert!(
        run.error().starts_with("sh failed (exit status: 3)\n  82\n")
            && run.error().ends_with("100\n  sorry")
    );
    assert_eq!(lab.list(".pipe/v1/work"), NOTHING);
    let run = lab.run_failing("m.toml --set one.run=no-such-program");
    assert_eq!(run.error(), "cannot find an executable `no-such-program`");
}

#[test]
fn a_link_in_an_output_becomes_a_copy_and_the_users_file_is_left_alone() {
    let lab = lab_with_command(
        r#"run = ['sh', '-c', 'ln mine "$PIPE_OUT/x"; ln -s "$PWD/mine" "$PIPE_OUT/y"']"#,
    );
    lab.write("mine", "old");
    let folder = lab.run("m.toml").folder("one");
    assert!(!lab.path("mine").metadata().unwrap().permissions().readonly());
    lab.write("mine", "new");
    assert_eq!(["x", "y"].map(|name| std::fs::read(folder.join(name)).unwrap()), [b"old"; 2]);
}

#[test]
fn a_program_that_writes_into_its_input_fails_and_spoils_nothing() {
    let lab = Lab::with_chain();
    let clean = lab.run("m.toml").x("third");
    lab.edit(
        "m.toml",
        "echo third >> ran",
        r#"chmod u+w "$PIPE_IN_X/x"; echo mine > "$PIPE_IN_X/x""#,
    );
    assert_eq!(
        lab.run_failing("m.toml").error(),
        "the output of second was altered during the run"
    );
    lab.write("m.toml", crate::lab::CHAIN);
    assert_eq!(lab.run("m.toml --force third").x("third"), clean);
}

/// Makes a lab that has the programs of `tests/cli/commands`, and their manifests.
fn lab_with_programs() -> Lab {
    let lab = Lab::with_pipelines();
    lab.shell(&format!("cp {}/tests/cli/commands/* .", crate::lab::PROJECT));
    lab
}

#[test]
fn programs_that_write_traces_features_and_predictions_join_a_pipeline() {
    let lab = lab_with_programs();
    let options = format!("traces.toml --set python={}", python());
    assert_snapshot!(without_values(&lab.stdout(&format!("run {options} --out out"))));
    let accuracy = |defense: &str| lab.result(&format!("{defense},score,accuracy"));
    assert!(
        accuracy("none,nearest,") > 0.6
            && accuracy("noise,nearest,1000") < accuracy("none,nearest,")
    );
    assert!(
        lab.result("noise,,1000,overhead,data_overhead")
            > lab.result("noise,,100,overhead,data_overhead")
    );
    assert_eq!(lab.run(&options).ran(), NOTHING);
}

#[test]
fn a_program_adds_its_decoys_to_the_log() {
    let lab = lab_with_programs();
    lab.stdout(&format!("run queries.toml --set python={} --out out", python()));
    assert_eq!(lab.result(",1,overhead,query_overhead"), 1.0);
    assert_eq!(lab.result(",5,overhead,query_overhead"), 5.0);
    let naive = lab.result("simattack,5,score,p_naive");
    let found = lab.result("simattack,5,score,p_class");
    assert!((naive - 1.0 / 6.0).abs() < 1e-5 && found > 1.5 * naive, "{naive}, {found}");
}

#[test]
fn decoys_that_would_give_a_wrong_number_are_refused() {
    let lab = Lab::new(
        "[stages]
        log = { kind = 'queries.synthetic', users = 3 }
        [stages.obfuscator]
        kind = 'command'
        run = ['${python}', 'own.py']
        inputs.log = '@log'
        output = 'queries'",
    );
    let dated = r#"{"obfuscated_from": "2006-05-01"}"#;
    let cases = [
        ("[row, row | dict(user=None)]", "{}"),
        ("[row]", dated),
        ("[row, row | dict(user=3)]", dated),
        ("[row, row | dict(time=datetime(2006, 4, 30))]", dated),
        ("[row | dict(time=1146528000)]", dated),
        ("[row, row | dict(text=None)]", dated),
        ("[dict(time=row['time'], text='a')]", dated),
    ];
    let errors = cases.map(|(rows, header)| {
        let program = format!(
            "import os, pyarrow as pa, pyarrow.feather as f
from datetime import datetime
row = dict(user=0, time=datetime(2006, 5, 2), text='zebra')
table = pa.Table.from_pylist({rows}, metadata={{'pipe': '{header}'}})
f.write_feather(table, os.environ['PIPE_OUT'] + '/queries.arrow')"
        );
        lab.write("own.py", program);
        lab.run_failing(&format!("m.toml --set python={}", python())).error().to_owned()
    });
    assert_snapshot!(errors.join("\n"));
}

/// An attack by the program `own.py`, whose output the tests below vary.
const OWN_ATTACK: &str = r#"
[stages]
traces = { kind = "traffic.load", path = "data" }
split = { kind = "split.holdout", data = "@traces", test = 0.5, validation = 0 }
score = { kind = "metrics.closed-world", predictions = "@own" }

[stages.own]
kind = "command"
run = ["${python}", "own.py"]
inputs = { traces = "@traces", split = "@split" }
output = "predictions"
"#;

/// Makes `own.py` write `rows` as its `output`, and returns the arguments that run it. `rows` is a
/// Python expression over the traces `all` and those to `test`.
fn write_program(lab: &Lab, output: &str, rows: &str, header: &str) -> String {
    lab.write(
        "own.py",
        format!(
            "import os, pyarrow as pa, pyarrow.feather as f
read = lambda name, file: f.read_table(os.environ['PIPE_IN_' + name] + file).to_pylist()
all = read('TRACES', '/traces.arrow')
test = [all[row] for row in read('SPLIT', '/problems.arrow')[0]['test']]
table = pa.Table.from_pylist({rows}, metadata={{'pipe': '{header}'}})
f.write_feather(table, os.environ['PIPE_OUT'] + '/{output}.arrow')"
        ),
    );
    format!("m.toml --set python={}", python())
}

#[test]
fn probabilities_are_matched_to_classes_by_name() {
    let lab = Lab::new(OWN_ATTACK);
    lab.write_crawl(2, 2, 0);
    let rows = "[dict(id=t['id'], probabilities=[.9, .1] if t['class'] == '1' else [.2, .8]) \
                for t in test[::-1]]";
    lab.run(&write_program(&lab, "predictions", rows, r#"{"classes": ["1", "0"]}"#));
    assert_eq!(lab.result("score,accuracy"), 1.0);
}

#[test]
fn a_program_may_write_features_as_channels() {
    let lab =
        Lab::new(&OWN_ATTACK.replace("score =", "# ").replace("\"predictions\"", "'features'"));
    lab.write_crawl(2, 2, 0);
    let rows = "[dict(id=t['id'], values=t['direction'][:6]) for t in all]";
    let run = lab.run(&write_program(&lab, "features", rows, r#"{"channels": ["a", "b"]}"#));
    let shape = Features::open(&run.folder("own")).unwrap().shape;
    assert_eq!((shape.dimensions(), shape.name(4)), (vec![2, 3], Some("b_1".into())));

    let header = r#"{"channels": ["a", "b", "c", "d"]}"#;
    let run = lab.run_failing(&write_program(&lab, "features", rows, header));
    assert_eq!(
        run.error(),
        "features.arrow: its 6 values in a row are not 4 `channels` of length 1"
    );
}

#[test]
fn an_output_that_would_give_a_wrong_number_is_refused() {
    let lab = Lab::new(OWN_ATTACK);
    lab.write_crawl(2, 2, 0);
    let with_score = lab.read("m.toml");
    let cases = [
        ("predictions", "[dict(id=t['id'], answer='0') for t in test[1:]]"),
        ("predictions", "[dict(id=t['id'], answer='0') for t in all]"),
        ("predictions", "[dict(id=t['id'], answer='9') for t in test]"),
        ("predictions", "[dict(id=t['id'], probabilities=[.5, .5]) for t in test]"),
        ("traces", "all + all"),
        ("traces", "[t | {'class': '7'} for t in all]"),
        ("traces", "[t | dict(id='new') for t in all]"),
        ("traces", "[t | dict(time_ns=t['time_ns'][::-1]) for t in all]"),
        ("traces", "[t | dict(direction=[0] * len(t['dummy'])) for t in all]"),
        ("traces", "[{k: t[k] for k in ('id', 'time_ns', 'direction')} for t in all]"),
        ("features", "[dict(id=t['id'], values=t['direction']) for t in all]"),
        ("features", "[dict(id=t['id'], values=[float('nan')]) for t in all]"),
        ("features", "[]"),
    ];
    let errors = cases.map(|(output, rows)| {
        lab.write(
            "m.toml",
            with_score.replace("score =", "# ").replace("\"predictions\"", &format!("'{output}'")),
        );
        lab.run_failing(&write_program(&lab, output, rows, "{}")).error().to_owned()
    });
    lab.write("m.toml", with_score);
    let mistake = lab.mistakes("check m.toml --set python=python --set own.output=files");
    assert_snapshot!(errors.join("\n") + "\n" + &mistake);
}

#[test]
fn the_example_of_a_command_gives_probabilities_for_a_threshold() {
    let lab = Lab::with_pipelines();
    lab.run(&format!("pipelines/examples/command.toml --set python={}", python()));
    assert!(lab.result("score,multi_tpr") > 0.5);
    assert!(lab.result("score,fpr_at_target") < lab.result("score,fpr") / 2.0);
}

/// Counts its attempts in a checkpoint, and fails unless that count has reached 3. Only its first
/// attempt reads `seed`.
const RESUMING: &str = r#"
[stages.count]
kind = "command"
run = ["sh", "count.sh"]
"#;
const COUNT: &str = r#"
. ./helper.sh
[ -e "$PIPE_CHECKPOINTS/count" ] || cat seed > "$PIPE_CHECKPOINTS/count"
echo attempt | tee -a "$PIPE_CHECKPOINTS/count" >> log
[ "$(grep -c attempt "$PIPE_CHECKPOINTS/count")" = 3 ] && cp "$PIPE_CHECKPOINTS/count" "$PIPE_OUT/x"
"#;

#[test]
fn a_programs_checkpoints_last_until_something_that_it_read_changes() {
    let lab = Lab::new(RESUMING);
    lab.write("count.sh", COUNT);
    lab.write("helper.sh", "");
    lab.write("seed", "first\n");
    let attempts = || (1..=4).find(|_| lab.pipe("run m.toml").code == Some(0));
    assert_eq!(attempts(), Some(3));

    // The last attempt did not read the file, and its result depends on it all the same.
    lab.write("seed", "second\n");
    lab.run_failing("m.toml");
    lab.run_failing("m.toml");
    lab.write("helper.sh", "# Edited.");
    assert_eq!(attempts(), Some(3));
    assert!(lab.run("m.toml").x("count").starts_with("second"));
}
