//! Takes the figures' default font, Libertinus Serif, out of a crate of many fonts, so that the
//! program holds only that one.

use std::path::Path;

fn main() {
    let regular = typst_assets::fonts().next().expect("Libertinus Serif is the first font");
    let out_dir = std::env::var("OUT_DIR").expect("cargo sets it");
    std::fs::write(Path::new(&out_dir).join("serif.otf"), regular).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=build.rs");
}
