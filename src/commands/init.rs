//! `pipe init`, which writes out one of the experiments that are built into the program.

use std::io::{ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use include_dir::{Dir, File, include_dir};
use itertools::Itertools;
use pipe_engine::{Diagnostic, suggest};
use toml::Value;

use crate::failure::Failure;
use crate::terminal;

/// The project's folder `pipelines/`, as it was when the program was built.
static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");

/// The folder, below the working directory, that the files are written into.
const OUTPUT_FOLDER: &str = "pipelines";

type ShippedFile = &'static File<'static>;

/// A shipped manifest that can be run. Those that are only for inclusion have no title.
struct ShippedExperiment {
    /// The manifest's path within `pipelines/`, without its extension.
    name: String,
    title: String,
    manifest: ShippedFile,
}

pub fn list() -> Result<(), Failure> {
    let rows = experiments().into_iter().map(|experiment| vec![experiment.name, experiment.title]);
    Ok(terminal::print(&terminal::columns(vec!["name".into(), "title".into()], rows, 2))?)
}

pub fn init(name: &str) -> Result<(), Failure> {
    let manifest = find_manifest(name)?;
    let mut lines = Vec::new();
    for file in with_dependencies(manifest) {
        lines.push(write_unless_present(file)?);
    }
    if let Some(command) = run_command(manifest) {
        lines.push(format!("\nRun it with: {command}"));
    }
    Ok(terminal::print(&lines.join("\n"))?)
}

fn experiments() -> Vec<ShippedExperiment> {
    let files = SHIPPED.files().chain(SHIPPED.dirs().flat_map(Dir::files));
    let as_experiment = |manifest: ShippedFile| {
        let title = parse_toml(manifest)?.get("title")?.as_str()?.to_owned();
        let name = manifest.path().with_extension("").display().to_string();
        Some(ShippedExperiment { name, title, manifest })
    };
    files.filter_map(as_experiment).collect()
}

/// Returns `None` for a file that is not TOML, such as a script.
fn parse_toml(file: ShippedFile) -> Option<toml::Table> {
    file.contents_utf8()?.parse().ok()
}

/// Finds an experiment by its whole name, or without its folder if only one fits.
fn find_manifest(name: &str) -> Result<ShippedFile, Diagnostic> {
    let name = name.trim_start_matches("pipelines/").trim_end_matches(".toml");
    let experiments = experiments();
    if let Some(experiment) = experiments.iter().find(|experiment| experiment.name == name) {
        return Ok(experiment.manifest);
    }
    let suffix = format!("/{name}");
    let in_folders = experiments.iter().filter(|experiment| experiment.name.ends_with(&suffix));
    if let Ok(experiment) = in_folders.exactly_one() {
        return Ok(experiment.manifest);
    }
    let message = format!("no experiment is called `{name}`; `pipe init --list` has them all");
    let hint = suggest(name, experiments.iter().map(|experiment| &experiment.name));
    Err(Diagnostic::new(message).hint(hint))
}

/// Returns `manifest`, and every shipped file that it mentions directly or through others: its
/// includes, its scripts and its Python. A notebook of the same name comes along.
fn with_dependencies(manifest: ShippedFile) -> Vec<ShippedFile> {
    let mut files = vec![manifest];
    files.extend(SHIPPED.get_file(manifest.path().with_extension("ipynb")));
    let mut next = 0;
    while let Some(&file) = files.get(next) {
        let contents = Value::from(parse_toml(file).unwrap_or_default());
        for text in strings_in(&contents) {
            // A Python stage names its file as `FILE.py:NAME`.
            let name = text.split(':').next().unwrap_or(text);
            let path = normalise(&file.path().with_file_name(name));
            if let Some(mentioned) = SHIPPED.get_file(path)
                && !files.iter().any(|known| known.path() == mentioned.path())
            {
                files.push(mentioned);
            }
        }
        next += 1;
    }
    files
}

/// Returns every string within `value`, at any depth.
fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Table(table) => table.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

/// Resolves each `..` in `path` without looking at the disk.
fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

/// Returns the command in the manifest's opening comment, which shows the variables that it needs.
fn run_command(manifest: ShippedFile) -> Option<&'static str> {
    let mut examples =
        manifest.contents_utf8()?.lines().filter_map(|line| line.strip_prefix("#   "));
    examples.find(|example| example.starts_with("pipe run"))
}

/// Writes `file` unless the user has one of that name, and returns a line that says which.
fn write_unless_present(file: ShippedFile) -> Result<String> {
    let path = Path::new(OUTPUT_FOLDER).join(file.path());
    fs_err::create_dir_all(path.parent().expect("the file is in a folder"))?;
    match fs_err::File::create_new(&path) {
        Ok(mut new_file) => {
            new_file.write_all(file.contents())?;
            Ok(format!("wrote {}", path.display()))
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let is_same = fs_err::read(&path).is_ok_and(|existing| existing == file.contents());
            let remark = if is_same { "" } else { ", which differs from the shipped one" };
            Ok(format!("kept  {}{remark}", path.display()))
        }
        Err(error) => Err(error.into()),
    }
}
