//! Loading the CUDA driver, its status codes, and the calling thread's current context.

use std::marker::PhantomData;
use std::ptr;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUcontext, CUresult};
use once_cell::sync::OnceCell;

use crate::{Error, Result};

const OLDEST_VERSION: i32 = 12_000;
const REMEDY: &str = "install NVIDIA's driver, release 525 or newer, or use the CPU back end";

/// Loads and initializes the driver, and returns the CUDA version that it supports (13000 for
/// 13.0).
pub(crate) fn version() -> Result<i32> {
    static VERSION: OnceCell<i32> = OnceCell::new();
    let load = || {
        // SAFETY: loading the driver's library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::unavailable("no CUDA driver was found", REMEDY));
        }
        let mut version = 0;
        // SAFETY: the library is present, and `version` is a valid place to write.
        let status = unsafe {
            sys::cuDriverGetVersion(&mut version).check("cuDriverGetVersion")?;
            sys::cuInit(0)
        };
        if version < OLDEST_VERSION {
            return Err(Error::unavailable("the CUDA driver predates CUDA 12", REMEDY));
        }
        if status != CUresult::CUDA_SUCCESS {
            return Err(Error::unavailable(format!("CUDA could not start ({status:?})"), REMEDY));
        }
        Ok(version)
    };
    VERSION.get_or_try_init(load).copied()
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
        self.map_err(|DriverError(status)| Error::Cuda { call, status: format!("{status:?}") })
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
