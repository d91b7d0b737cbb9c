//! Gives the programs the digest of the code behind each stage crate.

mod code;

fn main() {
    for (name, digest) in code::digests(".".as_ref()) {
        println!("cargo::rustc-env=PIPE_CODE_{name}={digest}");
    }
    for path in ["Cargo.toml", "Cargo.lock", "stages", "pipelines"] {
        println!("cargo::rerun-if-changed={path}");
    }
}
