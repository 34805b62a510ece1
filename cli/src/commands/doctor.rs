//! `cuscratch doctor`

use std::fs;

use cuscratch::kernel::Toolchain;
use cuscratch::{GpuInfo, kernel};

use crate::report::Report;

/// Whatever is missing is reported with its remedy, and is no failure: the CPU back end needs none.
pub(super) fn run() -> Report {
    let gpus = GpuInfo::count().map(|count| Vec::from_iter((0..count).map(GpuInfo::of)));
    let driver = match gpus.as_deref().map(|gpus| gpus.iter().flatten().next()) {
        Ok(Some(GpuInfo { driver_version: (major, minor), .. })) => {
            format!("for CUDA {major}.{minor}")
        }
        Ok(None) => "found, with no usable GPU".to_owned(),
        Err(error) => error.to_string(),
    };
    let nvrtc = kernel::nvrtc_version();
    let gpus = gpus.unwrap_or_default();
    let ready = matches!(gpus.first(), Some(Ok(card)) if Toolchain::of(card).is_ok());
    Report::default()
        .with("driver", driver)
        .with(
            "nvrtc",
            nvrtc.map_or_else(
                |error| error.to_string(),
                |(major, minor)| format!("{major}.{minor}"),
            ),
        )
        .with("devices", Vec::from_iter(gpus.into_iter().enumerate().map(describe)))
        .with("cache", cache())
        .with("libtorch", libtorch())
        .with("auto_device", if ready { "cuda:0" } else { "cpu" })
}

fn describe((ordinal, gpu): (usize, cuscratch::Result<GpuInfo>)) -> String {
    let card = match gpu {
        Ok(card) => card,
        Err(error) => return format!("cuda:{ordinal}: {error}"),
    };
    let kernels = match Toolchain::of(&card) {
        Ok(Toolchain { version: (major, minor), makes_ptx, .. }) => {
            format!("{} from NVRTC {major}.{minor}", if makes_ptx { "PTX" } else { "machine code" })
        }
        Err(error) => error.to_string(),
    };
    let GpuInfo { name, compute_capability: (major, minor), total_bytes, .. } = card;
    format!("cuda:{ordinal}: {name} (sm_{major}{minor}; {} MiB): {kernels}", total_bytes >> 20)
}

fn cache() -> String {
    const REMEDY: &str =
        "every run compiles its kernels; set CUSCRATCH_CACHE_DIR to a writable folder";
    let Some(folder) = kernel::cache_dir() else { return format!("off, so {REMEDY}") };
    let probe = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    match probe.and_then(|_| fs::read_dir(&folder)) {
        Ok(entries) => format!("{} ({} programs)", folder.display(), entries.count()),
        Err(error) => format!("{}: {error}, so {REMEDY}", folder.display()),
    }
}

#[cfg(feature = "torch")]
fn libtorch() -> String {
    format!("linked; it sees {} GPUs", cuscratch::torch::tch::Cuda::device_count())
}

#[cfg(not(feature = "torch"))]
fn libtorch() -> String {
    "not built in; for `--scratch torch`, build with `--features torch`".to_owned()
}
