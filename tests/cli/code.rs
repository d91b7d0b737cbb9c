//! A result is reused only while the code that made it is unchanged.

#[path = "../../build/code.rs"]
mod digests;

use std::collections::HashMap;
use std::process::Command;

use crate::lab::{Lab, NOTHING, OVERHEADS, Output, PROJECT, Run};

/// A digest of code that an edit has changed.
#[derive(Debug, PartialEq)]
struct ChangedDigest {
    /// The name of the crate's digest, or the network's kind.
    name: String,
    old: String,
    new: String,
}

/// Appends `added` to each of `files` in a copy of the sources, and lists the digests that change.
fn changed_by(files: &[&str], added: &str) -> Vec<ChangedDigest> {
    let copy = Lab::new("");
    let parts = ["stages", "Cargo.toml", "Cargo.lock"];
    let copied =
        Command::new("cp").arg("-r").args(parts).arg(copy.path("")).current_dir(PROJECT).status();
    assert!(copied.unwrap().success());
    for file in files {
        copy.write(file, std::fs::read_to_string(copy.path(file)).unwrap_or_default() + added);
    }
    let edited: HashMap<_, _> = digests::digests(&copy.path("")).into_iter().collect();
    let mut changed = Vec::new();
    for (name, old) in digests::digests(PROJECT.as_ref()) {
        let new = edited[&name];
        if new != old {
            changed.push(ChangedDigest { name, old: old.to_string(), new: new.to_string() });
        }
    }
    changed
}

const EDIT: &str = "\nconst EDIT: u8 = 1;\n";

fn names_changed_by(files: &[&str], added: &str) -> Vec<String> {
    changed_by(files, added).into_iter().map(|digest| digest.name).collect()
}

#[test]
fn an_edit_changes_the_digests_of_the_crates_that_it_can_affect() {
    assert_eq!(names_changed_by(&["stages/traffic/src/defense/tamaraw.rs"], EDIT), ["TRAFFIC"]);
    assert_eq!(
        names_changed_by(&["stages/torch/src/layers.rs"], EDIT),
        [
            "APPLYING",
            "net.ares",
            "net.df",
            "net.laserbeak",
            "net.mlp",
            "net.python",
            "net.rf",
            "net.var-cnn",
            "net.wfcat"
        ]
    );
    let all = digests::digests(PROJECT.as_ref()).len();
    assert_eq!(names_changed_by(&["stages/data/src/random.rs"], EDIT).len(), all);
    assert_eq!(names_changed_by(&["stages/traffic/src/.tamaraw.rs.swp"], EDIT), NOTHING);
}

#[test]
fn comments_and_tests_change_no_digest() {
    let test = "\n// A comment.\n#[cfg(test)]\nmod more {\n    /// Another.\n    fn f() {}\n}\n";
    assert_eq!(names_changed_by(&["stages/data/src/random.rs"], test), NOTHING);
    assert_eq!(
        names_changed_by(&["stages/torch/src/oracle.rs", "stages/torch/src/packed/tests.rs"], EDIT),
        NOTHING
    );
    let documented = changed_by(&["stages/report/src/lib.rs"], &format!("/// Its doc.{EDIT}"));
    assert_eq!(documented, changed_by(&["stages/report/src/lib.rs"], EDIT));
}

#[test]
fn adding_or_editing_a_network_retrains_no_other() {
    let edited = ["stages/torch/src/networks/rf.rs"];
    assert_eq!(names_changed_by(&edited, EDIT), ["APPLYING", "net.rf"]);
    let edited = ["stages/torch/src/networks/python/wire.rs", "stages/neural/src/python.rs"];
    assert_eq!(names_changed_by(&edited, EDIT), ["APPLYING", "net.python"]);
    let new_network_and_lists = [
        "stages/torch/src/networks/holmes.rs",
        "stages/neural/src/holmes.rs",
        "stages/torch/src/networks/mod.rs",
        "stages/neural/src/lib.rs",
    ];
    assert_eq!(names_changed_by(&new_network_and_lists, EDIT), ["APPLYING"]);
}

/// Building again would take minutes, so a copy of the program is given the edit's digest.
#[test]
fn only_the_edited_crates_nodes_rerun_unless_old_code_is_accepted() {
    let lab = Lab::new(OVERHEADS);
    lab.run("m.toml");
    let changed = changed_by(&["stages/traffic/src/lib.rs"], EDIT);
    let [ChangedDigest { old, new, .. }] = &changed[..] else { panic!("{changed:?}") };
    lab.shell(&format!("LC_ALL=C sed s/{old}/{new}/g $0 > rebuilt; chmod +x rebuilt"));
    let rebuilt = |words: &str| {
        Output::from(lab.command_of(&lab.path("rebuilt"), words).output().unwrap()).stdout
    };
    let run = |options: &str| {
        Run(serde_json::from_str(&rebuilt(&format!("run m.toml --json{options}"))).unwrap())
    };

    assert!(rebuilt("plan m.toml").contains(&format!(
        "traces  (code: #{} → #{})",
        &old[..8],
        &new[..8]
    )));
    let accepted = run(" --accept-old-code");
    assert_eq!(accepted.ran(), NOTHING);
    assert_eq!(accepted.node("traces")["old_code"], true);
    assert!(lab.read("results/m/latest/report.html").contains("--accept-old-code"));
    assert!(lab.read("results/m/latest/run.json").contains("old_code"));
    let limited = rebuilt("plan m.toml --accept-old-code=traces");
    assert!(
        limited.contains("defense[defense=tamaraw]  (code") && !limited.contains("traces  (code"),
        "{limited}"
    );
    assert_eq!(run("").ran(), ["defense/tamaraw", "defense/wtf-pad", "traces"]);
    assert!(!lab.read("results/m/latest/report.html").contains("--accept-old-code"));
}
