//! Compiles the C++ shim against the libtorch that torch-sys found.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo:rerun-if-changed=src/shim");
    println!("cargo:rerun-if-env-changed=LIBTORCH_INCLUDE");
    // Without a libtorch, as when only the docs are built, there is nothing to compile against.
    let Some(lib) = env::var_os("DEP_TCH_LIBTORCH_LIB") else { return };
    let root = env::var_os("LIBTORCH_INCLUDE")
        .map_or_else(|| PathBuf::from(lib).join(".."), PathBuf::from);
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        // GCC 12 raises it wrongly for the `std::optional` in torch's stream guard.
        .flag_if_supported("-Wno-maybe-uninitialized")
        .flag("-isystem")
        .flag(root.join("include"))
        .files(
            ["autograd", "memory", "settings", "tensor"].map(|name| format!("src/shim/{name}.cpp")),
        )
        .compile("cuscratch_torch_shim");
}
