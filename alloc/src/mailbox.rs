//! Pinned memory through which a kernel reports sizes to the host.

use std::{ptr, slice};

use bytemuck::Pod;
use cudarc::driver::{CudaEvent, sys};
use parking_lot::Mutex;

use crate::driver::{Check, check_allocation};
use crate::gpu::Gpu;
use crate::stream::Queue;
use crate::{Result, notice};

/// Pinning memory takes about a millisecond, so blocks of this size are kept for reuse. A larger
/// mailbox is freed after use.
const KEPT_BYTES: usize = 256 << 10;

static IDLE: [Mutex<Vec<Pinned>>; Gpu::MAX] = [const { Mutex::new(Vec::new()) }; Gpu::MAX];

/// Host memory that the device can address.
pub struct Pinned {
    pub(crate) gpu: &'static Gpu,
    pub(crate) address: usize,
    bytes: usize,
}

impl Pinned {
    /// Its contents are undefined. It takes about a millisecond, and dropping it waits for the GPU.
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        let _bound = gpu.bind()?;
        let mut host = ptr::null_mut();
        // SAFETY: `host` is a valid place to write.
        let status =
            unsafe { sys::cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) };
        check_allocation(status, "cuMemHostAlloc", bytes)?;
        Ok(Self { gpu, address: host as usize, bytes })
    }

    /// For the host, and for kernels too.
    pub fn address(&self) -> u64 {
        self.address as u64
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind() {
            // SAFETY: the block is ours, and its mailbox has waited for the kernels that write it.
            let _ = unsafe { sys::cuMemFreeHost(self.address as _) };
        }
    }
}

/// A kernel writes here directly, which saves queueing a copy behind it.
pub struct Mailbox<'a> {
    queue: &'a Queue,
    block: Option<Pinned>,
    address: usize,
    bytes: usize,
    settled: bool,
    /// Recorded after the last kernel that writes here, if others follow it.
    sealed: Option<CudaEvent>,
}

impl<'a> Mailbox<'a> {
    /// Room for `bytes` zeroed bytes, for kernels on `queue` to write.
    pub fn new(queue: &'a Queue, bytes: usize) -> Result<Self> {
        queue.refuse_capture("an operator that waits for the host")?;
        let idle = (bytes <= KEPT_BYTES).then(|| IDLE[queue.gpu.ordinal()].lock().pop()).flatten();
        let block = idle.map_or_else(|| Pinned::new(queue.gpu, bytes.max(KEPT_BYTES)), Ok)?;
        // SAFETY: the block is that large, and idle.
        unsafe { (block.address as *mut u8).write_bytes(0, bytes) };
        Ok(Self {
            queue,
            address: block.address,
            block: Some(block),
            bytes,
            settled: false,
            sealed: None,
        })
    }

    /// The address for kernels. Under unified addressing it is the host's too.
    pub fn device_ptr(&mut self) -> u64 {
        (self.settled, self.sealed) = (false, None);
        self.address as u64
    }

    /// Says that no kernel queued from now on writes here, so that `wait` need not wait for those.
    pub fn seal(&mut self) -> Result<()> {
        if self.sealed.is_none() {
            let _bound = self.queue.bind()?;
            self.sealed = Some(self.queue.record_event()?);
        }
        Ok(())
    }

    /// Waits for the stream, and returns what its kernels wrote.
    pub fn wait<T: Pod>(&mut self) -> Result<&[T]> {
        let _bound = self.queue.bind()?;
        match self.sealed.take() {
            Some(event) => {
                event.synchronize().check("cuEventSynchronize")?;
                notice::report(Some(self.queue))?;
            }
            None => notice::wait_and_report(Some(self.queue))?,
        }
        self.settled = true;
        // SAFETY: the block is initialized, page-aligned and large enough, and no kernel is
        // writing it.
        Ok(unsafe { slice::from_raw_parts(self.address as *const T, self.bytes / size_of::<T>()) })
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        let _bound = self.queue.bind();
        self.sealed = None;
        if !self.settled {
            let _ = self.queue.synchronize();
        }
        let kept = self.block.take().filter(|block| block.bytes == KEPT_BYTES);
        IDLE[self.queue.gpu.ordinal()].lock().extend(kept);
    }
}
