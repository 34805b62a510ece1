//! Finding and calling NVIDIA's run-time compiler.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use cudarc::nvrtc::{result, sys};
use cuscratch_alloc::{Error, Result};
use once_cell::sync::OnceCell;

const OLDEST_VERSION: (u32, u32) = (12, 0);
const REMEDY: &str = "install the CUDA toolkit, or run `pip install nvidia-cuda-nvrtc` and put its \
                      nvidia/cu13/lib folder on the library path";

/// Loads NVRTC, and returns its major and minor version, or [`Error::Unavailable`].
///
/// It is looked for on the library path, then beside libtorch, then in the CUDA toolkit
/// (`CUDA_HOME`, `CUDA_PATH` or `/usr/local/cuda`).
pub fn nvrtc_version() -> Result<(u32, u32)> {
    static VERSION: OnceCell<(u32, u32)> = OnceCell::new();
    let load = || {
        // SAFETY: loading NVRTC runs only its own initializers.
        let present = || unsafe { sys::is_culib_present() };
        if !present() && !likely_folders().iter().any(|folder| preload(folder) && present()) {
            return Err(Error::unavailable(
                "NVRTC, which compiles the kernels, is missing",
                REMEDY,
            ));
        }
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library is present, and both are valid places to write.
        let _ = unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
        match (major as u32, minor as u32) {
            version if version >= OLDEST_VERSION => Ok(version),
            _ => Err(Error::unavailable(format!("NVRTC {major}.{minor} is older than 12"), REMEDY)),
        }
    };
    VERSION.get_or_try_init(load).copied()
}

fn likely_folders() -> Vec<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let libtorch = maps.lines().find(|line| line.ends_with("/libc10.so"));
    let libtorch = libtorch.and_then(|line| Path::new(&line[line.find('/')?..]).parent());
    let beside_libtorch = libtorch.into_iter().flat_map(|lib| {
        [".", "../../nvidia/cu13/lib", "../../nvidia/cuda_nvrtc/lib"].map(|path| lib.join(path))
    });
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let toolkits = toolkits.map(PathBuf::from).chain([PathBuf::from("/usr/local/cuda")]);
    beside_libtorch.chain(toolkits.map(|root| root.join("lib64"))).collect()
}

/// Loads the NVRTC libraries in `folder` for good. The loader then finds them by name alone.
fn preload(folder: &Path) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let libraries = entries.filter(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.starts_with("libnvrtc.so.") || name.starts_with("libnvrtc-builtins.so.")
    });
    // SAFETY: loading NVRTC runs only its own initializers.
    let loaded =
        libraries.filter_map(|entry| unsafe { libloading::Library::new(entry.path()) }.ok());
    loaded.map(mem::forget).count() > 0
}

/// Compiles to machine code, which spares the driver a PTX version that it may not know.
pub(crate) fn compile(name: &'static str, text: &str, options: &[&str]) -> Result<Vec<u8>> {
    struct Compilation(sys::nvrtcProgram);

    impl Drop for Compilation {
        fn drop(&mut self) {
            // SAFETY: the program is ours, and is not used again.
            let _ = unsafe { result::destroy_program(self.0) };
        }
    }

    nvrtc_version()?;
    let failed = |status: result::NvrtcError| Error::compile(name, status);
    let no_nul = |_| Error::compile(name, "it contains a NUL byte");
    let (c_text, c_name) =
        (CString::new(text).map_err(no_nul)?, CString::new(name).map_err(no_nul)?);
    let program = Compilation(result::create_program(&c_text, Some(&c_name)).map_err(failed)?);
    // SAFETY: the program and its text are alive, and `cubin` has the size that NVRTC asks for.
    unsafe {
        if let Err(status) = result::compile_program(program.0, options) {
            let log = result::get_program_log(program.0).map_err(failed)?;
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            return Err(Error::compile(name, format!("{status}\n{}", log.to_string_lossy())));
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(failed)?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
        Ok(cubin)
    }
}
