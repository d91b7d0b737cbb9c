//! Compiles the few lines of C++ that tch lacks, and tells this crate's tests where LibTorch is.

use std::path::PathBuf;

fn main() {
    let lib = std::env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys has found LibTorch");
    println!("cargo::rerun-if-changed=src/shim.cpp");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{lib}");

    let torch = PathBuf::from(lib).join("..");
    let mut shim = cc::Build::new();
    shim.cpp(true).std("c++17").warnings(false);
    shim.file("src/shim.cpp").include(torch.join("include"));

    // CUDA's headers stand beside the wheel, or else in a toolkit.
    let toolkit = std::env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".to_owned());
    let headers = [torch.join("../nvidia/cu13"), toolkit.into()].map(|root| root.join("include"));
    let headers = headers.iter().find(|h| h.join("crt/host_defines.h").exists());
    let headers = headers.filter(|_| torch.join("lib/libtorch_cuda.so").exists());
    if let Some(headers) = headers {
        shim.include(headers).define("PIPE_CUDA_GRAPHS", None);
    }
    shim.compile("shim");
    if headers.is_some() {
        println!("cargo::rustc-link-lib=c10_cuda");
    }
}
