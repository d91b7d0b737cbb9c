//! `plan`, `graph`, `show`, `runs` and `diff`.

use insta::assert_snapshot;

use crate::lab::{Lab, OVERHEADS, masked};

#[test]
fn plan_gives_each_cause_with_its_old_and_new_value() {
    let lab = Lab::with_chain();
    let mut plans = vec![lab.stdout("plan m.toml")];
    assert_eq!(lab.list(""), ["m.toml", "source"]);
    lab.run("m.toml");
    for options in ["", "--set second.params.n=2 --set third.params.m=3", "--force second"] {
        plans.push(lab.stdout(&format!("plan m.toml {options}")));
    }
    lab.write("source", "c\n");
    plans.push(lab.stdout("plan m.toml"));
    lab.write("source", "a\nb\n");
    lab.stdout("cache gc --max-size 0");
    plans.push(lab.stdout("plan m.toml"));
    assert_snapshot!(masked(&plans.join("\n")));
}

#[test]
fn a_graph_has_stages_or_nodes_and_labels_stay_text() {
    let lab = Lab::new(OVERHEADS);
    lab.edit("m.toml", "each.tamaraw", r#"each.'"]<b>\'"#);
    let graphs = ["", "defense --nodes", "defense --nodes --format dot"];
    assert_snapshot!(
        graphs.map(|options| lab.stdout(&format!("graph m.toml {options}"))).join("\n")
    );
}

#[test]
fn show_gives_a_nodes_summary_log_and_path() {
    let lab = Lab::with_chain();
    lab.edit("m.toml", "echo second >> ran", "echo hello");
    let before = lab.stdout("show m.toml second");
    lab.run("m.toml");
    assert_snapshot!(masked(&(before + &lab.stdout("show m.toml second"))));
}

#[test]
fn two_runs_are_compared_by_id_by_folder_or_as_the_last_two() {
    let lab = Lab::new(OVERHEADS);
    assert!(lab.mistakes("diff").contains("not two runs"));
    lab.stdout("run m.toml --out a");
    let new = lab.run("m.toml --set defense.tamaraw.pad_multiple=100 --only defense=tamaraw");
    let last_two = lab.stdout("diff");
    assert_eq!(lab.stdout(&format!("diff a {}", &new.0["id"].as_str().unwrap()[..6])), last_two);
    lab.stdout("run m.toml");
    lab.stdout("cache pin a");
    assert_snapshot!(masked(&(last_two + "\n" + &lab.stdout("runs m.toml"))));
}

#[test]
fn a_difference_that_no_parameter_explains_is_named() {
    let lab = Lab::with_chain();
    lab.run("m.toml");
    lab.write("source", "c\n");
    lab.run("m.toml");
    assert!(lab.stdout("diff").contains("\nother data, code or draws: first\n"));
}
