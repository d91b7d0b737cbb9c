//! The engine embeds the Python package, so it must be compiled again when that changes.

fn main() {
    println!("cargo::rerun-if-changed=../python/pipe_privacy");
}
