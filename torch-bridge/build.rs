//! Compiles the C++ shim against the libtorch that torch-sys found.

use std::env;
use std::path::{Path, PathBuf};

const FILES: [&str; 7] =
    ["autograd", "graph", "inspection", "memory", "settings", "tensor", "watch"];

fn main() {
    println!("cargo:rerun-if-changed=src/shim");
    println!("cargo:rerun-if-env-changed=LIBTORCH_INCLUDE");
    println!("cargo:rerun-if-env-changed=CUDA_HOME");
    // Without a libtorch, as when only the docs are built, there is nothing to compile against.
    let Some(lib) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else { return };
    let root = env::var_os("LIBTORCH_INCLUDE").map_or_else(|| lib.join(".."), PathBuf::from);
    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std("c++20")
        // As libtorch is built. Without it, headers check state that the library never sets.
        .define("NDEBUG", None)
        // GCC 12 raises it wrongly for the `std::optional` in torch's stream guard.
        .flag_if_supported("-Wno-maybe-uninitialized")
        .flag("-isystem")
        .flag(root.join("include"))
        .files(FILES.map(|name| format!("src/shim/{name}.cpp")));
    let has_cuda = lib.join("libc10_cuda.so").exists();
    if has_cuda {
        build.define("HAS_TORCH_CUDA", None);
        for folder in cuda_headers(&lib.join("../..")) {
            build.flag("-isystem").flag(folder);
        }
    }
    build.compile("cuscratch_torch_shim");
    if has_cuda {
        println!("cargo:rustc-link-lib=c10_cuda");
    }
}

/// Where they may be. pip puts them among PyTorch's `packages`, and their folder `crt` in Triton's.
fn cuda_headers(packages: &Path) -> impl Iterator<Item = PathBuf> {
    let of_pip = ["nvidia/cu13", "nvidia/cuda_runtime", "triton/backends/nvidia"]
        .map(|it| packages.join(it));
    let toolkit = env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()).into();
    of_pip.into_iter().chain([toolkit]).map(|root| root.join("include")).filter(|it| it.is_dir())
}
