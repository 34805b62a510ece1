//! Finding NVIDIA's run-time compiler.

mod choice;
mod library;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use cuscratch_alloc::internal::driver_version;
use cuscratch_alloc::{GpuInfo, Result};
pub(crate) use library::Compiler;
use parking_lot::Mutex;

use super::target::{Architecture, Target};

const FILE_NAMES: &[&str] = match cfg!(windows) {
    true => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    false => &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"],
};

/// Loads an NVRTC that suits the driver, and returns its major and minor version, or
/// [`Error::Unavailable`](cuscratch_alloc::Error::Unavailable).
///
/// It is looked for on the library path, then beside libtorch, then in the CUDA toolkit
/// (`CUDA_HOME`, `CUDA_PATH` or `/usr/local/cuda`). A card that this one does not know gets another
/// that does, if there is one.
pub fn nvrtc_version() -> Result<(u32, u32)> {
    Ok(find(driver_version().ok(), (7, 5))?.0.version())
}

/// How kernels are made for one card.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Toolchain {
    /// NVRTC's major and minor version.
    pub version: (u32, u32),
    /// Whether the driver has to finish the kernels, as for a card that is newer than that.
    pub makes_ptx: bool,
    /// The most that kernels may use.
    #[doc(hidden)]
    pub architecture: Architecture,
}

impl Toolchain {
    /// Fails if no NVRTC suits the card and its driver.
    pub fn of(card: &GpuInfo) -> Result<Self> {
        let (compiler, target) = for_card(card)?;
        let (makes_ptx, architecture) = (matches!(target, Target::Ptx(_)), target.architecture());
        Ok(Self { version: compiler.version(), makes_ptx, architecture })
    }
}

pub(crate) fn for_card(card: &GpuInfo) -> Result<(&'static Compiler, Target)> {
    static FORCED: LazyLock<Option<String>> =
        LazyLock::new(|| env::var(choice::FORCING).ok().filter(|text| !text.is_empty()));
    let Some(forced) = FORCED.as_deref() else {
        return find(Some(card.driver_version), card.compute_capability);
    };
    let older = choice::forced(forced, card.compute_capability)?;
    Ok((find(Some(card.driver_version), older)?.0, Target::Ptx(older)))
}

/// Without a driver, only a compiler that makes machine code for the card will do.
pub(crate) fn find(
    driver: Option<(u32, u32)>,
    card: (u32, u32),
) -> Result<(&'static Compiler, Target)> {
    static LOADED: Mutex<Vec<(PathBuf, &Compiler)>> = Mutex::new(Vec::new());
    let mut loaded = LOADED.lock();
    let known = Vec::from_iter(loaded.iter().map(|(_, compiler)| *compiler));
    let fresh = std::iter::once_with(places).flatten().filter_map(|path| {
        let is_new = loaded.iter().all(|(tried, _)| *tried != path);
        let compiler = &*Box::leak(Box::new(is_new.then(|| Compiler::load(&path))??));
        loaded.push((path, compiler));
        Some(compiler)
    });
    choice::choose(known.into_iter().chain(fresh), driver, card)
}

fn places() -> Vec<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let libtorch = maps.lines().find(|line| line.ends_with("/libc10.so"));
    let libtorch = libtorch.and_then(|line| Path::new(&line[line.find('/')?..]).parent());
    let beside_libtorch = libtorch.into_iter().flat_map(|lib| {
        [".", "../../nvidia/cu13/lib", "../../nvidia/cuda_nvrtc/lib"].map(|path| lib.join(path))
    });
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
    let toolkits = toolkits.map(PathBuf::from).chain([PathBuf::from("/usr/local/cuda")]);
    // The loader stops at the first file of a name, so each folder of its path is tried too.
    let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = [PathBuf::new()]
        .into_iter()
        .chain(env::split_paths(&library_path))
        .chain(beside_libtorch)
        .chain(toolkits.map(|root| root.join("lib64")));
    folders.flat_map(|folder| FILE_NAMES.iter().map(move |name| folder.join(name))).collect()
}
