//! The examples in the documentation, which are run as they are written there.

use std::path::Path;
use std::process::Command;

use crate::lab::{Lab, PROJECT, python};

/// Returns the fenced code blocks of a Markdown `page` that are marked as being in `language`.
fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{PROJECT}/{page}")).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let info_line = format!("{language}\n");
    fenced.filter_map(|block| block.strip_prefix(&info_line)).map(String::from).collect()
}

#[test]
fn the_tutorials_commands_run() {
    let lab = Lab::new("");
    let folder_of = |program: &str| Path::new(program).parent().unwrap().display().to_string();
    let search_path = [
        folder_of(env!("CARGO_BIN_EXE_pipe")),
        folder_of(&python()),
        std::env::var("PATH").unwrap(),
    ];
    let script = code_blocks("docs/guides/tutorial.md", "sh").concat();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).env("PATH", search_path.join(":")).env_remove("PIPE_CACHE");
    let output = shell.current_dir(lab.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    lab.assert_illustrated("mine");
    assert!(lab.read("results/mine/latest/table-headline.tex").contains("noise & 500"));
    assert!(lab.path("results/mine/latest/figure-dummies.pdf").exists());
}

#[test]
fn the_first_manifests_of_the_readme_and_the_manual_are_valid() {
    for page in ["README.md", "docs/reference/manifests.md"] {
        let lab = Lab::new(&code_blocks(page, "toml")[0]);
        lab.write_crawl(1, 1, 0);
        lab.stdout("check m.toml --set traces.path=data");
    }
}
