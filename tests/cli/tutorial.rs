//! The manual's own examples.

use std::path::Path;
use std::process::Command;

use crate::lab::{Lab, PROJECT, python};

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{PROJECT}/{page}")).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")).map(String::from))
        .collect()
}

#[test]
fn the_tutorials_commands_run() {
    let (lab, python) = (Lab::new(""), python());
    let programs =
        [env!("CARGO_BIN_EXE_pipe"), &python].map(|own| Path::new(own).parent().unwrap().display());
    let path = format!("{}:{}:{}", programs[0], programs[1], std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &blocks("docs/tutorial.md", "sh").concat()])
        .env("PATH", path)
        .env_remove("PIPE_CACHE");
    let output = shell.current_dir(lab.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    lab.assert_illustrated("mine");
    assert!(lab.read("results/mine/latest/table-headline.tex").contains("noise & 500"));
    assert!(lab.path("results/mine/latest/figure-dummies.pdf").exists());
}

#[test]
fn the_first_manifests_of_the_readme_and_the_manual_are_valid() {
    for page in ["README.md", "docs/manifests.md"] {
        let lab = Lab::new(&blocks(page, "toml")[0]);
        lab.write_crawl(1, 1, 0);
        lab.stdout("check m.toml --set traces.path=data");
    }
}
