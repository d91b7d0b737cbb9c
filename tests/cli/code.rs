//! Results belong to the code that made them.

#[path = "../../build/code.rs"]
mod digests;

use std::process::Command;

use itertools::Itertools;

use crate::lab::{Lab, NOTHING, OVERHEADS, Output, PROJECT, Run};

/// The crates whose digests an edit to a copy of the sources changes, with the old and the new.
fn changed_by(file: &str, added: &str) -> Vec<(&'static str, String, String)> {
    let copy = Lab::new("");
    let parts = ["stages", "Cargo.toml", "Cargo.lock"];
    let copied =
        Command::new("cp").arg("-r").args(parts).arg(copy.path("")).current_dir(PROJECT).status();
    assert!(copied.unwrap().success());
    copy.write(file, std::fs::read_to_string(copy.path(file)).unwrap_or_default() + added);
    let pairs =
        digests::digests(PROJECT.as_ref()).into_iter().zip(digests::digests(&copy.path("")));
    let changed = pairs.filter(|(old, new)| old != new);
    changed.map(|((name, old), (_, new))| (name, old.to_string(), new.to_string())).collect()
}

#[test]
fn an_edit_changes_the_digests_of_the_crates_that_it_can_affect() {
    let names = |file| changed_by(file, "\n// An edit.\n").iter().map(|own| own.0).collect_vec();
    assert_eq!(names("stages/traffic/src/defense/tamaraw.rs"), ["TRAFFIC"]);
    assert_eq!(names("stages/torch/src/layers.rs"), ["NEURAL", "APPLYING"]);
    assert_eq!(names("stages/data/src/random.rs").len(), digests::digests(PROJECT.as_ref()).len());
    assert_eq!(names("stages/traffic/src/.tamaraw.rs.swp"), NOTHING);
}

/// Building again would take minutes, so a copy of the program is given the edit's digest.
#[test]
fn only_the_edited_crates_nodes_rerun_unless_old_code_is_accepted() {
    let lab = Lab::new(OVERHEADS);
    lab.run("m.toml");
    let [(_, old, new)] = &changed_by("stages/traffic/src/lib.rs", "// An edit.\n")[..] else {
        panic!()
    };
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
    assert_eq!(run("").ran(), ["defense/tamaraw", "defense/wtf-pad", "traces"]);
    assert!(!lab.read("results/m/latest/report.html").contains("--accept-old-code"));
}
