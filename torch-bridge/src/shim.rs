//! Safe calls into `shim.cpp`.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cuscratch_alloc::{Error, Result};

/// The same as in `shim.cpp`.
#[repr(i32)]
#[expect(dead_code, reason = "C++ makes the values")]
enum Status {
    Ok,
    OutOfMemory,
    Failed,
}

type Place = *mut *mut c_void;

unsafe extern "C" {
    safe fn cuscratch_torch_last_error() -> *const c_char;
    safe fn cuscratch_torch_load_cuda();
    fn cuscratch_torch_allocate_on_host(bytes: usize, block: Place, address: Place) -> Status;
    fn cuscratch_torch_allocate(
        ordinal: i32,
        stream: *mut c_void,
        bytes: usize,
        block: Place,
        address: Place,
    ) -> Status;
    fn cuscratch_torch_free(block: *mut c_void) -> Status;
    safe fn cuscratch_torch_current_stream(ordinal: i32, stream: &mut *mut c_void) -> Status;
    safe fn cuscratch_torch_memory(
        ordinal: i32,
        allocated: &mut i64,
        peak: &mut i64,
        reserved: &mut i64,
    ) -> Status;
}

/// Runs before `main`, because libtorch caches its first answer on whether there is CUDA. It spares
/// every user's crate a build script.
#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
static LOAD_CUDA: extern "C" fn() = cuscratch_torch_load_cuda;

impl Status {
    /// `bytes` is what the call tried to allocate.
    fn check(self, bytes: usize) -> Result<()> {
        match self {
            Self::Ok => Ok(()),
            Self::OutOfMemory => Err(Error::out_of_memory(bytes)),
            Self::Failed => {
                // SAFETY: the string is this thread's, and lasts until its next failed call.
                let message = unsafe { CStr::from_ptr(cuscratch_torch_last_error()) };
                let message = message.to_string_lossy();
                Err(Error::Allocator(anyhow::anyhow!("libtorch: {}", message.trim_end())))
            }
        }
    }
}

/// `ordinal` as torch takes it, if torch has that GPU.
fn torch_ordinal(ordinal: usize) -> Result<i32> {
    if (ordinal as u64) < tch::Cuda::device_count().max(0) as u64 {
        return Ok(ordinal as i32);
    }
    let remedy = "use a CUDA build of PyTorch, on a machine with NVIDIA's driver";
    Err(Error::unavailable(format!("libtorch sees no cuda:{ordinal}"), remedy))
}

/// A `c10::DataPtr`.
pub(crate) struct Block {
    handle: *mut c_void,
    pub(crate) address: u64,
}

// SAFETY: a block is only ever freed, which torch's allocators allow from any thread.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) fn on_host(bytes: usize) -> Result<Self> {
        let (mut handle, mut address) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: both places are valid to write.
        unsafe { cuscratch_torch_allocate_on_host(bytes, &mut handle, &mut address) }
            .check(bytes)?;
        Ok(Self { handle, address: address as u64 })
    }

    /// # Safety
    /// `stream` must be a stream of that GPU for as long as torch caches the block.
    pub(crate) unsafe fn on_gpu(ordinal: usize, stream: *mut c_void, bytes: usize) -> Result<Self> {
        let (ordinal, mut handle, mut address) =
            (torch_ordinal(ordinal)?, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller's promise, and both places are valid to write.
        unsafe { cuscratch_torch_allocate(ordinal, stream, bytes, &mut handle, &mut address) }
            .check(bytes)?;
        Ok(Self { handle, address: address as u64 })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block came from the shim, and is not used again.
        let _ = unsafe { cuscratch_torch_free(self.handle) };
    }
}

pub(crate) fn current_stream(ordinal: usize) -> Result<*mut c_void> {
    let mut stream = ptr::null_mut();
    cuscratch_torch_current_stream(torch_ordinal(ordinal)?, &mut stream).check(0)?;
    Ok(stream)
}

/// Allocated bytes, their peak, and reserved bytes.
pub(crate) fn memory(ordinal: usize) -> Result<[usize; 3]> {
    let [mut allocated, mut peak, mut reserved] = [0; 3];
    cuscratch_torch_memory(torch_ordinal(ordinal)?, &mut allocated, &mut peak, &mut reserved)
        .check(0)?;
    Ok([allocated, peak, reserved].map(|bytes| bytes as usize))
}
