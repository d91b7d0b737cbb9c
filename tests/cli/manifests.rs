//! What manifests and options mean.

use insta::assert_snapshot;

use crate::lab::{Lab, OVERHEADS};

/// Sweeps the seed of everything, and the padding of one defense only.
const SWEPT: &str = r#"
include = ["parts/overheads.toml"]
exclude = [{ seed = 2, pad = 500 }]

[sweep]
seed = [1, 2]
pad = [100, 500]

[stages.defense]
traces = "@traces"
each.none = { kind = "defense.none" }
each.tamaraw = { kind = "defense.tamaraw", pad_multiple = "${pad}" }
"#;

/// Makes a lab with [`SWEPT`] and the manifest that it includes.
fn swept() -> Lab {
    let lab = Lab::new(SWEPT);
    lab.write("parts/overheads.toml", OVERHEADS);
    lab
}

#[test]
fn an_axis_exists_only_in_the_branch_that_mentions_it() {
    let lab = swept();
    assert_snapshot!(lab.stdout("plan m.toml") + &lab.stdout("run m.toml --out out"));
}

#[test]
fn only_spares_the_nodes_that_lack_its_axis() {
    let run = swept().run("m.toml overhead --only pad=500 --set seed=1");
    let expected = ["overhead/none", "overhead/tamaraw/500"];
    assert_eq!(run.ran()[2..4], expected);
    assert_eq!(run.nodes().count(), 5);
}

#[test]
fn the_command_line_sweeps_a_variable_and_sets_a_variants_parameter() {
    let run =
        swept().run("m.toml --sweep pad=7,9 --set seed=3 --set defense.tamaraw.tail=multiple");
    let params = &run.node("defense/tamaraw/9")["params"];
    assert_eq!(params["pad_multiple"], 9);
    assert_eq!(params["tail"], "multiple");
    assert_eq!(params["seed"], 3);
}

#[test]
fn the_fields_of_a_labelled_value_vary_together() {
    let lab = Lab::new(
        r#"
        [sweep.scale]
        small = { sites = 2, per_site = 3 }
        large = { sites = 4, per_site = 5 }

        [stages.traces]
        kind = "traffic.synthetic"
        sites = "${scale.sites}"
        per_site = "${scale.per_site}"
        "#,
    );
    let run = lab.run("m.toml");
    assert_eq!(run.node("traces/small")["stats"]["traces"], 6);
    assert_eq!(run.node("traces/large")["stats"]["traces"], 20);
}

#[test]
fn an_edge_that_picks_a_label_drops_its_axis() {
    let lab = Lab::new(OVERHEADS);
    let run = lab.run("m.toml --set overhead.defended=@defense[defense=wtf-pad]");
    assert_eq!(run.ran(), ["defense/wtf-pad", "overhead", "report", "traces"]);
}

#[test]
fn a_path_is_relative_to_the_file_that_spells_it() {
    let lab = Lab::new("include = ['parts/load.toml']");
    let load = "vars.data = '../data'\nstages.traces = { kind = 'traffic.load', path = '${data}' }";
    lab.write("parts/load.toml", load);
    lab.write_crawl(2, 2, 1);
    lab.write("other/7", "0\t1\n");
    let traces = |arguments| lab.run(arguments).node("traces")["stats"]["traces"].clone();
    assert_eq!(traces("m.toml"), 5);
    assert_eq!(traces("m.toml --set data=other"), 1);
}

#[test]
fn escapes_give_the_characters_themselves() {
    let lab = Lab::new(&format!("{OVERHEADS}notes = ['@@home costs $${{5}}']"));
    assert!(lab.stdout("run m.toml").contains("\n@home costs ${5}\n"));
}

#[test]
fn a_manifest_saved_on_windows_means_the_same() {
    let lab = Lab::new(OVERHEADS);
    lab.run("m.toml");
    lab.write("m.toml", format!("\u{feff}{}", OVERHEADS.replace('\n', "\r\n")));
    assert!(lab.run("m.toml").ran().is_empty());
}

#[test]
fn check_runs_nothing() {
    let lab = swept();
    assert_eq!(lab.stdout("check m.toml"), "m.toml is valid: 4 stages, 13 nodes\n");
    assert_eq!(lab.list(""), ["m.toml", "parts"]);
}

#[test]
fn stages_describes_each_kind() {
    let lab = Lab::new("");
    assert_snapshot!(lab.stdout("stages") + "\n" + &lab.stdout("stages defense.tamaraw"));
}

#[test]
fn a_manifest_can_say_what_to_do_without_a_variable() {
    let lab = Lab::new(
        r#"
        vars.size = 1
        stages.echo = { kind = "command", run = ["sh", "-c", 'echo $0 > "$PIPE_OUT/x"', "${word}${size}"] }

        [without.word]
        vars.size = 2
        stages.echo.run = ["sh", "-c", 'echo $0 > "$PIPE_OUT/x"', "none${size}"]
        "#,
    );
    assert_eq!(lab.run("m.toml").x("echo"), "none2\n");
    assert_eq!(lab.run("m.toml --set size=3").x("echo"), "none3\n");
    assert_eq!(lab.run("m.toml --set word=a").x("echo"), "a1\n");
    assert_eq!(lab.run("m.toml --sweep word=a,b").x("echo/b"), "b1\n");
    lab.write("size.toml", "include = ['m.toml']\nvars.size = 4");
    assert_eq!(lab.run("size.toml").x("echo"), "none4\n");
    lab.write("word.toml", "include = ['m.toml']\nvars.word = 'c'");
    assert_eq!(lab.run("word.toml").x("echo"), "c1\n");
    lab.edit("m.toml", "vars.size = 2", "var.size = 2");
    assert!(lab.mistakes("check m.toml").contains("unknown key `var` in `without.word`"));
}

#[test]
fn add_keeps_the_variants_of_an_included_stage_and_each_says_that_it_drops_them() {
    let lab = Lab::new(crate::lab::OVERHEADS);
    let with_variant = |table: &str| {
        let manifest = format!("include = ['m.toml']\n[stages.{table}]\nkind = 'defense.front'\n");
        lab.write("mine.toml", manifest);
    };
    with_variant("defense.add.mine");
    assert_eq!(lab.pipe("plan mine.toml").stderr, "");
    let defenses = lab.run("mine.toml defense").ran();
    assert_eq!(defenses, ["defense/mine", "defense/tamaraw", "defense/wtf-pad", "traces"]);

    with_variant("defense.each.mine");
    lab.write("mine.toml", lab.read("mine.toml") + "traces = '@traces'");
    for command in ["plan", "run"] {
        let stderr = lab.pipe(&format!("{command} mine.toml")).stderr;
        let note = stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(note.contains("drops its variants `tamaraw`, `wtf-pad`. To keep them"), "{note}");
    }

    with_variant("defense.add.tamaraw");
    assert!(lab.mistakes("check mine.toml").contains("has a variant `tamaraw` already"));
    with_variant("overhead.add.mine");
    assert!(lab.mistakes("check mine.toml").contains("has no variants to add to"));
}
