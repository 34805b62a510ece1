//! Loading the CUDA driver, its status codes, and the calling thread's current context.

use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{
    self, CUcontext, CUgraph, CUgraphNode, CUresult, CUstream, CUstreamCaptureStatus,
};
use libloading::Library;
use once_cell::sync::OnceCell;

use crate::{Error, Result};

const OLDEST_VERSION: (u32, u32) = (12, 0);
const REMEDY: &str = "install NVIDIA's driver, release 525 or newer, or use the CPU back end";
const FILE_NAMES: [&str; 3] = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"];

/// The driver's library. cudarc panics if it is missing, and can say so beforehand only when it is
/// built to load its libraries at run time.
fn library() -> Option<&'static Library> {
    static LIBRARY: OnceCell<Library> = OnceCell::new();
    // SAFETY: loading the driver's library runs only its own initializers.
    let load = || FILE_NAMES.into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
    LIBRARY.get_or_try_init(|| load().ok_or(())).ok()
}

/// Loads and initializes the driver, and returns the newest CUDA release that it supports.
pub fn version() -> Result<(u32, u32)> {
    static VERSION: OnceCell<(u32, u32)> = OnceCell::new();
    let load = || {
        library().ok_or_else(|| Error::unavailable("no CUDA driver was found", REMEDY))?;
        let mut number = 0;
        // SAFETY: the library is present, and `number` is a valid place to write.
        let status = unsafe {
            match sys::cuInit(0) {
                CUresult::CUDA_SUCCESS => sys::cuDriverGetVersion(&mut number),
                failure => failure,
            }
        };
        if status != CUresult::CUDA_SUCCESS {
            return Err(Error::unavailable(format!("CUDA could not start ({status:?})"), REMEDY));
        }
        match (number as u32 / 1000, number as u32 % 1000 / 10) {
            version if version >= OLDEST_VERSION => Ok(version),
            _ => Err(Error::unavailable("the CUDA driver predates CUDA 12", REMEDY)),
        }
    };
    VERSION.get_or_try_init(load).copied()
}

/// A `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Location {
    pub(crate) kind: i32,
    pub(crate) id: i32,
}

type Prefetch = unsafe extern "C" fn(u64, usize, Location, u32, CUstream) -> CUresult;
type CaptureInfo = unsafe extern "C" fn(
    CUstream,
    *mut CUstreamCaptureStatus,
    *mut u64,
    *mut CUgraph,
    *mut *const CUgraphNode,
    *mut usize,
) -> CUresult;
type UpdateCapture = unsafe extern "C" fn(CUstream, *const CUgraphNode, usize, u32) -> CUresult;

/// A function that cudarc binds only under some of its version features, which are the user's to choose.
///
/// # Safety
/// `F` must be its type.
unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    let found = library().and_then(|library| unsafe { library.get::<F>(name) }.ok());
    let missing = || Error::unavailable(format!("the CUDA driver lacks {name}"), REMEDY);
    found.map(|symbol| *symbol).ok_or_else(missing)
}

/// A driver has it from CUDA 12.2 on.
pub(crate) fn prefetch() -> Option<Prefetch> {
    // SAFETY: that is its type.
    unsafe { function("cuMemPrefetchAsync_v2") }.ok()
}

pub(crate) fn capture_info() -> Result<CaptureInfo> {
    // SAFETY: that is its type.
    unsafe { function("cuStreamGetCaptureInfo_v2") }
}

pub(crate) fn update_capture() -> Result<UpdateCapture> {
    // SAFETY: that is its type.
    unsafe { function("cuStreamUpdateCaptureDependencies") }
}

/// Turns a driver status into a [`Result`].
pub trait Check: Sized {
    /// What the call returns on success.
    type Value;

    /// Names the `call` in the error.
    fn check(self, call: &'static str) -> Result<Self::Value>;
}

impl Check for CUresult {
    type Value = ();

    fn check(self, call: &'static str) -> Result<()> {
        self.result().check(call)
    }
}

impl<T> Check for Result<T, DriverError> {
    type Value = T;

    fn check(self, call: &'static str) -> Result<T> {
        self.map_err(|DriverError(status)| Error::cuda(call, format!("{status:?}")))
    }
}

/// As [`Check::check`], for a call that allocates `bytes`.
pub(crate) fn check_allocation(status: CUresult, call: &'static str, bytes: usize) -> Result<()> {
    match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::out_of_memory(bytes)),
        status => status.check(call),
    }
}

/// Keeps a context current on this thread, and puts the earlier one back when dropped, because
/// PyTorch and the CUDA runtime take their current device from it.
#[must_use]
pub struct Bound {
    restore: CUcontext,
    not_send: PhantomData<*const ()>,
}

impl Bound {
    /// Restores today's context on drop, whatever is bound in between.
    pub(crate) fn remember() -> Result<Self> {
        let mut restore = ptr::null_mut();
        // SAFETY: `restore` is a valid place to write.
        unsafe { sys::cuCtxGetCurrent(&mut restore) }.check("cuCtxGetCurrent")?;
        Ok(Self { restore, not_send: PhantomData })
    }

    /// # Safety
    /// `context` must be alive.
    pub(crate) unsafe fn new(context: CUcontext) -> Result<Self> {
        let mut bound = Self::remember()?;
        if bound.restore == context {
            bound.restore = ptr::null_mut();
        } else {
            // SAFETY: the caller's promise.
            unsafe { sys::cuCtxSetCurrent(context) }.check("cuCtxSetCurrent")?;
        }
        Ok(bound)
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if !self.restore.is_null() {
            // SAFETY: this context was current on this thread when the guard was made.
            let _ = unsafe { sys::cuCtxSetCurrent(self.restore) };
        }
    }
}
