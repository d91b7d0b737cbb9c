//! The digest of the code behind each stage crate, which is part of its nodes' keys.
//!
//! Researchers edit stages, and nobody remembers to raise a version number. So the digest is made
//! from the sources, without comments and tests, and from the locked versions of the dependencies.
//! Training is costly, so each network has a digest of its own, which an edit to another network
//! leaves alone.

// The tests include this file as a module too, and these paths hold in both places.
#[path = "lockfile.rs"]
mod lockfile;
#[path = "sources.rs"]
mod sources;
#[path = "tokens.rs"]
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use lockfile::Lockfile;
use sources::SourceFile;
use toml::Table;

/// The name of each digest, with the folders under `stages/` whose code goes into it.
const CRATES: &[(&str, &[&str])] = &[
    ("TRAFFIC", &["traffic", "files", "simd", "data"]),
    ("QUERIES", &["queries", "files", "data"]),
    ("LEARN", &["learn", "simd", "data"]),
    ("EVALUATE", &["evaluate", "data"]),
    // `predict` runs the code of whichever model it applies.
    ("APPLYING", &["evaluate", "learn", "neural", "torch", "simd", "data"]),
    ("COMMAND", &["command", "data"]),
    ("REPORT", &["report", "data"]),
];

/// The folders under `stages/` whose code goes into the networks' digests.
const NETWORK_CRATES: &[&str] = &["neural", "torch", "simd", "data"];

/// The folder with each network's layers. Its files say which networks there are.
const NETWORK_LAYERS: &str = "stages/torch/src/networks";

/// The folder with each network's parameters, in a file of the same name as its layers'.
const NETWORK_PARAMETERS: &str = "stages/neural/src";

/// The files that only list the networks. They are left out, so that adding a network retrains no
/// other.
const NETWORK_LISTS: [&str; 2] = ["stages/torch/src/networks/mod.rs", "stages/neural/src/lib.rs"];

/// Returns the digest of each of [`CRATES`] by its name, and then that of each network by its kind,
/// for the checkout at `root`.
pub fn digests(root: &Path) -> Vec<(String, blake3::Hash)> {
    let checkout = Checkout::read(root);
    let mut digests = Vec::new();
    for &(name, folders) in CRATES {
        digests.push((name.to_owned(), checkout.digest(folders, &checkout.sources_in(folders))));
    }
    let sources = checkout.sources_in(NETWORK_CRATES);
    let mut networks: Vec<&str> = sources
        .iter()
        .filter(|source| source.path.starts_with(NETWORK_LAYERS) && !is_network_list(source))
        .filter_map(|source| module_name(source))
        .collect();
    // A network may be a folder of several files.
    networks.dedup();
    for network in &networks {
        let kind = format!("net.{}", network.replace('_', "-"));
        let digest =
            checkout.digest(NETWORK_CRATES, &sources_of_network(network, &networks, &sources));
        digests.push((kind, digest));
    }
    digests
}

fn is_network_list(source: &SourceFile) -> bool {
    NETWORK_LISTS.iter().any(|list| source.path == Path::new(list))
}

/// Returns the name of the module, directly in [`NETWORK_LAYERS`] or [`NETWORK_PARAMETERS`], that a
/// file is or belongs to. The file is a network's own if a network has that name.
fn module_name(source: &SourceFile) -> Option<&str> {
    let folders = [NETWORK_LAYERS, NETWORK_PARAMETERS];
    let in_folder = folders.iter().find_map(|folder| source.path.strip_prefix(folder).ok())?;
    Path::new(in_folder.iter().next()?).file_stem()?.to_str()
}

/// Selects the files that can shape one `network`'s output: the shared ones, its own, and those of
/// each other network that any selected file mentions.
fn sources_of_network<'a>(
    network: &str,
    networks: &[&str],
    sources: &[&'a SourceFile],
) -> Vec<&'a SourceFile> {
    let mut included = BTreeSet::from([network]);
    loop {
        let mut selected = sources.to_vec();
        selected.retain(|source| {
            let owner = module_name(source).filter(|name| networks.contains(name));
            !is_network_list(source) && owner.is_none_or(|name| included.contains(name))
        });
        let mut excluded = networks.iter().filter(|other| !included.contains(*other));
        match excluded.find(|other| mentions(&selected, other)) {
            Some(other) => included.insert(other),
            None => return selected,
        };
    }
}

/// Whether any of `sources` names a `network`'s module, such as `var_cnn`, or its struct, `VarCnn`.
fn mentions(sources: &[&SourceFile], network: &str) -> bool {
    let struct_name = network.replace('_', "");
    let mut tokens = sources.iter().flat_map(|source| &source.tokens);
    tokens.any(|token| token == network || token.eq_ignore_ascii_case(&struct_name))
}

/// All that is read of a checkout.
struct Checkout<'a> {
    root: &'a Path,
    workspace_manifest: Table,
    lockfile: Lockfile,
    /// Each crate's sources, by its folder under `stages/`.
    sources: BTreeMap<&'static str, Vec<SourceFile>>,
}

impl<'a> Checkout<'a> {
    fn read(root: &'a Path) -> Self {
        let mut sources = BTreeMap::new();
        for &folder in CRATES.iter().flat_map(|(_, folders)| *folders) {
            sources.entry(folder).or_insert_with(|| sources::read_crate(root, folder));
        }
        Self {
            root,
            workspace_manifest: read_toml(&root.join("Cargo.toml")),
            lockfile: Lockfile(read_toml(&root.join("Cargo.lock"))),
            sources,
        }
    }

    fn sources_in(&self, folders: &[&str]) -> Vec<&SourceFile> {
        folders.iter().flat_map(|folder| &self.sources[*folder]).collect()
    }

    /// Hashes these `sources`, and the dependencies of the crates in `folders`.
    fn digest(&self, folders: &[&str], sources: &[&SourceFile]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        let mut add = |name: &str, content: &str| {
            hasher.update(format!("{name} {}\n", blake3::hash(content.as_bytes())).as_bytes());
        };
        for SourceFile { path, tokens } in sources {
            add(&path.to_string_lossy(), &tokens.join("\0"));
        }
        let mut locked_packages = BTreeSet::new();
        for folder in folders {
            let manifest = read_toml(&self.root.join(format!("stages/{folder}/Cargo.toml")));
            for dependency in manifest["dependencies"].as_table().expect("a table").keys() {
                // A dependency's features are named only in the workspace's entry.
                let entry = &self.workspace_manifest["workspace"]["dependencies"][dependency];
                add(dependency, &entry.to_string());
                self.lockfile.collect(&format!("pipe-{folder}"), dependency, &mut locked_packages);
            }
        }
        for package in &locked_packages {
            add("locked", package);
        }
        hasher.finalize()
    }
}

fn read_toml(path: &Path) -> Table {
    let text = std::fs::read_to_string(path).expect("a manifest of the workspace");
    text.parse().expect("cargo has parsed this file")
}
