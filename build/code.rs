//! The digest of the code behind each stage crate, which is part of its nodes' keys.

use std::collections::BTreeSet;
use std::path::Path;

use toml::{Table, Value};
use walkdir::WalkDir;

/// Each stage crate, with the folders under `stages/` whose code shapes its outputs.
const CRATES: &[(&str, &[&str])] = &[
    ("TRAFFIC", &["traffic", "files", "data"]),
    ("QUERIES", &["queries", "files", "data"]),
    ("LEARN", &["learn", "data"]),
    ("NEURAL", &["neural", "torch", "data"]),
    ("EVALUATE", &["evaluate", "data"]),
    ("APPLYING", &["evaluate", "learn", "neural", "torch", "data"]),
    ("COMMAND", &["command", "data"]),
    ("REPORT", &["report", "data"]),
];

/// Each one's name and digest, in the checkout at `root`.
pub fn digests(root: &Path) -> Vec<(&'static str, blake3::Hash)> {
    let read = |file: &str| -> Table {
        let text = std::fs::read_to_string(root.join(file)).expect("a manifest of the workspace");
        text.parse().expect("cargo has read it")
    };
    let mut digests = Vec::new();
    let (workspace, lock) = (read("Cargo.toml"), read("Cargo.lock"));
    let packages = lock["package"].as_array().expect("Cargo.lock lists packages");
    for &(name, folders) in CRATES {
        let mut hasher = blake3::Hasher::new();
        let mut add = |name: &str, content: &[u8]| {
            hasher.update(format!("{name} {}\n", blake3::hash(content)).as_bytes());
        };
        let mut locked = BTreeSet::new();
        for folder in folders {
            let folder = format!("stages/{folder}");
            for (file, content) in sources(root, &folder) {
                add(&file, &content);
            }
            let manifest = read(&format!("{folder}/Cargo.toml"));
            let own = format!("pipe-{}", &folder["stages/".len()..]);
            let own = find(packages, &own);
            for dependency in manifest["dependencies"].as_table().expect("a table").keys() {
                // Its features are named only in the workspace's entry.
                let entry = &workspace["workspace"]["dependencies"][dependency];
                add(dependency, entry.to_string().as_bytes());
                let named = |spec: &&str| spec.split(' ').next() == Some(dependency);
                dependencies(own)
                    .filter(named)
                    .for_each(|spec| follow(packages, spec, &mut locked));
            }
        }
        locked.iter().for_each(|package| add("locked", package.as_bytes()));
        digests.push((name, hasher.finalize()));
    }
    digests
}

/// The files below `src`, in order of name. Editors' hidden files and backups are not code.
fn sources(root: &Path, folder: &str) -> Vec<(String, Vec<u8>)> {
    let entries = WalkDir::new(root.join(folder).join("src")).sort_by_file_name().into_iter();
    let files = entries.map(|entry| entry.expect("a source file")).filter(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_file() && !name.starts_with(['.', '#']) && !name.ends_with('~')
    });
    let read = |path: &Path| {
        let name = path.strip_prefix(root).expect("it is below the root").display();
        (name.to_string(), std::fs::read(path).expect("a source file"))
    };
    files.map(|entry| read(entry.path())).collect()
}

/// Adds a published package and all that it depends on. The workspace's own have no source.
fn follow(packages: &[Value], spec: &str, locked: &mut BTreeSet<String>) {
    let package = find(packages, spec);
    let Some(source) = package.get("checksum").or(package.get("source")) else {
        return;
    };
    if locked.insert(format!("{} {source}", package["name"])) {
        dependencies(package).for_each(|spec| follow(packages, spec, locked));
    }
}

/// The lock file spells a dependency `name`, or `name version` where there are several.
fn find<'a>(packages: &'a [Value], spec: &str) -> &'a Value {
    let is_it = |package: &&Value| {
        let mut wanted = spec.split(' ').zip(["name", "version"]);
        wanted.all(|(wanted, field)| package[field].as_str() == Some(wanted))
    };
    packages.iter().find(is_it).expect("a locked package")
}

fn dependencies(package: &Value) -> impl Iterator<Item = &str> {
    let listed = package.get("dependencies").and_then(Value::as_array);
    listed.into_iter().flatten().filter_map(Value::as_str)
}
