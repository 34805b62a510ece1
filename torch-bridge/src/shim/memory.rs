//! Torch's allocators and streams.

use std::ffi::c_void;
use std::ptr;

use cuscratch_alloc::internal::Queue;
use cuscratch_alloc::{Error, Result};

use super::Status;

type Place = *mut *mut c_void;

unsafe extern "C" {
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
    safe fn cuscratch_torch_stream_from_pool(ordinal: i32, id: &mut i64) -> Status;
    fn cuscratch_torch_exchange_stream(ordinal: i32, id: &mut i64) -> Status;
    safe fn cuscratch_torch_reset_peak(ordinal: i32) -> Status;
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
    pub(super) handle: *mut c_void,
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

/// One of torch's streams or of ours, none of which is ever destroyed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamId {
    ordinal: i32,
    id: i64,
}

impl StreamId {
    pub(crate) fn from_pool(ordinal: usize) -> Result<Self> {
        let (ordinal, mut id) = (torch_ordinal(ordinal)?, 0);
        cuscratch_torch_stream_from_pool(ordinal, &mut id).check(0)?;
        Ok(Self { ordinal, id })
    }

    /// Torch takes an id that is a pointer for a stream of someone else's.
    pub(crate) fn of(queue: &Queue) -> Result<Self> {
        Ok(Self { ordinal: torch_ordinal(queue.gpu.ordinal())?, id: queue.lasting_handle() as i64 })
    }

    /// Makes it this thread's current stream, and returns the one that was.
    pub(crate) fn make_current(mut self) -> Result<Self> {
        // SAFETY: the stream is alive.
        unsafe { cuscratch_torch_exchange_stream(self.ordinal, &mut self.id) }.check(0)?;
        Ok(self)
    }
}

/// Allocated bytes, their peak, and reserved bytes.
pub(crate) fn memory(ordinal: usize) -> Result<[usize; 3]> {
    let [mut allocated, mut peak, mut reserved] = [0; 3];
    cuscratch_torch_memory(torch_ordinal(ordinal)?, &mut allocated, &mut peak, &mut reserved)
        .check(0)?;
    Ok([allocated, peak, reserved].map(|bytes| bytes as usize))
}

pub(crate) fn reset_peak(ordinal: usize) -> Result<()> {
    cuscratch_torch_reset_peak(torch_ordinal(ordinal)?).check(0)
}
