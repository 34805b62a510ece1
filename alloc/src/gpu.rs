//! The state that the process keeps for each GPU.

use std::sync::Arc;

use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUmemLocationType};
use cudarc::driver::{CudaContext, CudaStream};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::driver::{self, Bound, Check, Location};
use crate::{Error, Result};

const OLDEST_CAPABILITY: (u32, u32) = (7, 5);

/// Facts about one GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The product name.
    pub name: String,
    /// Major and minor compute capability.
    pub compute_capability: (u32, u32),
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The size of its memory.
    pub total_bytes: usize,
    /// The newest CUDA release that its driver supports, as major and minor.
    pub driver_version: (u32, u32),
}

impl GpuInfo {
    /// The number of GPUs, or [`Error::Unavailable`] without a working driver.
    pub fn count() -> Result<usize> {
        driver::version()?;
        Ok(CudaContext::device_count().check("cuDeviceGetCount")? as usize)
    }

    /// Describes the GPU with this ordinal.
    pub fn of(ordinal: usize) -> Result<Self> {
        Ok(Gpu::get(ordinal)?.info.clone())
    }
}

/// One GPU's primary context, which PyTorch and the CUDA runtime share. Lives as long as the
/// process.
pub struct Gpu {
    /// What the driver says about the card.
    pub info: GpuInfo,
    pub(crate) context: Arc<CudaContext>,
    /// Streams of ours that nobody holds. They are reused, never destroyed, because caching
    /// allocators file freed memory under a stream's handle.
    pub(crate) idle_streams: Mutex<Vec<Arc<CudaStream>>>,
    /// Callers' streams that such an allocator has seen.
    pub(crate) kept_streams: Mutex<Vec<Arc<CudaStream>>>,
}

impl Gpu {
    /// The most GPUs that one process can use.
    pub const MAX: usize = 64;

    pub(crate) fn get(ordinal: usize) -> Result<&'static Self> {
        static GPUS: [OnceCell<Gpu>; Gpu::MAX] = [const { OnceCell::new() }; Gpu::MAX];
        if let Some(gpu) = GPUS.get(ordinal).and_then(OnceCell::get) {
            return Ok(gpu);
        }
        let count = GpuInfo::count()?.min(Self::MAX);
        if ordinal >= count {
            let what = format!("there is no cuda:{ordinal} among {count} GPUs");
            return Err(Error::unavailable(what, "check the ordinal and CUDA_VISIBLE_DEVICES"));
        }
        GPUS[ordinal].get_or_try_init(|| Self::open(ordinal))
    }

    fn open(ordinal: usize) -> Result<Self> {
        let _restore = Bound::remember()?;
        let context = CudaContext::new(ordinal).check("cuDevicePrimaryCtxRetain")?;
        let attribute = |which| context.attribute(which).check("cuDeviceGetAttribute");
        let (major, minor) = context.compute_capability().check("cuDeviceGetAttribute")?;
        let info = GpuInfo {
            name: context.name().check("cuDeviceGetName")?,
            compute_capability: (major as u32, minor as u32),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
            total_bytes: context.total_mem().check("cuDeviceTotalMem")?,
            driver_version: driver::version()?,
        };
        if info.compute_capability < OLDEST_CAPABILITY {
            let what = format!("{} has compute capability {major}.{minor}", info.name);
            return Err(Error::unavailable(what, "use a GPU of 7.5 or newer, or the CPU back end"));
        }
        Ok(Self { info, context, idle_streams: Mutex::default(), kept_streams: Mutex::default() })
    }

    /// The number in `cuda:N`, below [`Gpu::MAX`].
    pub fn ordinal(&self) -> usize {
        self.context.ordinal()
    }

    /// This GPU as a place for memory.
    pub(crate) fn location(&self) -> Location {
        let kind = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32;
        Location { kind, id: self.context.cu_device() }
    }

    /// Makes this GPU current on the calling thread until the guard drops.
    pub fn bind(&self) -> Result<Bound> {
        // SAFETY: `self.context` retains the context.
        unsafe { Bound::new(self.context.cu_ctx()) }
    }
}
