//! The examples in the manual, which are run as they are written there.
//!
//! Each page is followed from top to bottom in an empty folder. A `toml` or `python` block whose
//! first line is a comment with only a file's name is saved as that file. Every `sh` block is run,
//! unless the line before it says what it needs, as `<!-- needs a GPU -->` does.

use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::lab::{Lab, Output, PROJECT, python};

/// One fenced block of a page.
struct CodeBlock {
    language: String,
    code: String,
    /// Whether the block needs something that a test does not have.
    is_excused: bool,
}

fn code_blocks(page: &str) -> Vec<CodeBlock> {
    let text = std::fs::read_to_string(format!("{PROJECT}/{page}")).unwrap();
    let fenced = Regex::new(r"(?m)^(<!-- needs .*-->\n)?```(\w*)\n((?s).*?)^```$").unwrap();
    let blocks = fenced.captures_iter(&text).map(|found| CodeBlock {
        is_excused: found.get(1).is_some(),
        language: found[2].to_owned(),
        code: found[3].to_owned(),
    });
    blocks.collect()
}

/// Saves the files of `page` and runs its commands in `lab`. At least one must run.
fn follow_in(lab: &Lab, page: &str) {
    let folder_of = |program: &str| Path::new(program).parent().unwrap().display().to_string();
    let search_path = [
        folder_of(env!("CARGO_BIN_EXE_pipe")),
        folder_of(&python()),
        std::env::var("PATH").unwrap(),
    ];
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(lab.path("")).env_remove("PIPE_CACHE");
        shell.env("PATH", search_path.join(":")).env("PIPE_PYTHON", python());
        let output = Output::from(shell.output().unwrap());
        assert_eq!(output.code, Some(0), "{script}\n{}", output.stderr);
        assert!(!output.stdout.contains("is left out: "), "{script}\n{}", output.stdout);
    };
    let stem = Path::new(page).file_stem().unwrap().display();
    run(&format!("python -B '{PROJECT}/tests/cli/manual/stand_ins.py' {stem}"));

    let file_comment = Regex::new(r"^# ([\w./-]+\.(?:toml|py))\n").unwrap();
    let mut scripts_run = 0;
    for CodeBlock { language, code, is_excused } in code_blocks(page) {
        if language == "sh" && !is_excused {
            run(&code);
            scripts_run += 1;
        } else if let Some(found) = file_comment.captures(&code) {
            lab.write(&found[1], &code);
        }
    }
    assert!(scripts_run > 0, "{page} has no command to run");
}

fn follow(page: &str) -> Lab {
    let lab = Lab::new("");
    follow_in(&lab, page);
    lab
}

#[test]
fn the_readmes_commands_run() {
    let lab = follow("README.md");
    // In the place of Wang14, the README's defense gets the synthetic crawl.
    lab.run("pipelines/my-defense.toml --only defense=mine --set points=2 --set sites=5");
    assert!(lab.read("out/figure-frontier.svg").contains("My defense"));
}

#[test]
fn the_tutorial_and_then_the_guide_to_papers_run() {
    let lab = follow("docs/guides/tutorial.md");
    lab.assert_illustrated("paper");
    assert!(lab.read("results/paper/latest/table-headline.tex").contains("Random padding & 100"));
    assert!(lab.path("results/paper/latest/figure-dummies.pdf").exists());
    follow_in(&lab, "docs/guides/paper.md");
    assert!(lab.path("results/print/latest/figure-cost.tex").exists());
}

#[test]
fn the_recipe_for_both_worlds_runs() {
    follow("docs/guides/both-worlds.md");
}

#[cfg(feature = "torch")]
#[test]
fn the_recipe_for_users_of_wflib_runs() {
    follow("docs/guides/from-wflib.md");
}

#[test]
fn the_recipe_for_captures_runs() {
    follow("docs/guides/own-captures.md");
}

#[test]
fn the_recipe_for_debugging_runs() {
    follow("docs/guides/debugging.md");
}

#[test]
fn the_recipe_for_a_cluster_runs_as_far_as_it_needs_none() {
    follow("docs/guides/clusters.md");
}

#[test]
fn the_recipe_for_mixing_runs() {
    follow("docs/guides/mixing.md");
}

#[test]
fn the_recipe_for_an_obfuscator_runs() {
    follow("docs/guides/own-obfuscator.md");
}

#[test]
fn the_first_manifest_of_the_reference_is_valid() {
    let blocks = code_blocks("docs/reference/manifests.md");
    let lab = Lab::new(&blocks.iter().find(|block| block.language == "toml").unwrap().code);
    lab.write_crawl(1, 1, 0);
    lab.stdout("check m.toml --set traces.path=data");
}

#[test]
fn every_link_between_pages_leads_to_a_file_and_a_heading() {
    let pages = walkdir::WalkDir::new(format!("{PROJECT}/docs")).into_iter().map(Result::unwrap);
    let others = ["README.md", "CHANGELOG.md", "benches/README.md"];
    let pages = pages
        .map(|entry| entry.into_path())
        .chain(others.map(|page| Path::new(PROJECT).join(page)));
    let link = Regex::new(r"\]\(([^)#:\s]*)(?:#([^)\s]+))?\)").unwrap();
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension() == Some("md".as_ref())) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_anchor = |anchor: regex::Match| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
