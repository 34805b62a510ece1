//! Managed memory, which the driver pages between the host and the GPU.

use std::mem;

use cudarc::driver::sys::{self, CUdevice_attribute, CUmemAttach_flags};
use parking_lot::Mutex;

use super::host::HostBlock;
use crate::driver::{self, Check, check_allocation};
use crate::stream::Queue;
use crate::{Error, Result, ScratchBuffer, Stream};

/// Managed memory counts against the card's free memory only once it is prefetched. Waiting for
/// the prefetch of blocks this large keeps that figure true for the next request.
const AWAITED_BYTES: usize = 8 << 20;

/// Memory from `cudaMallocManaged`, prefetched to the stream's GPU.
///
/// It is far slower to allocate than a [`DeviceBuffer`](crate::DeviceBuffer), and both allocating
/// and releasing it may wait for the host.
pub struct UnifiedBuffer(Memory);

enum Memory {
    Released,
    Host(HostBlock),
    Managed { address: u64, stream: Stream },
}

/// The policy of [`UnifiedBuffer`]s. By default a request for more than the card has free fails.
#[derive(Clone, Debug, Default)]
pub struct UnifiedPool {
    oversubscribe: bool,
}

impl UnifiedPool {
    /// Allows more than the card has free. The driver then pages, which can stall the whole GPU.
    pub fn oversubscribed() -> Self {
        Self { oversubscribe: true }
    }
}

fn prefetch(address: u64, bytes: usize, queue: &Queue) -> Result<()> {
    let concurrent = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    let supported = queue.gpu.context.attribute(concurrent).check("cuDeviceGetAttribute")? != 0;
    let Some(prefetch) = driver::prefetch().filter(|_| supported) else { return Ok(()) };
    // SAFETY: the range is one managed allocation, and the stream is alive.
    unsafe { prefetch(address, bytes, queue.gpu.location(), 0, queue.handle()) }
        .check("cuMemPrefetchAsync")
}

// SAFETY: the driver gives exclusive, 256-byte aligned memory, and `clear` waits before freeing it.
unsafe impl ScratchBuffer for UnifiedBuffer {
    type Pool = UnifiedPool;

    fn create(bytes: usize, pool: &UnifiedPool, stream: &Stream) -> Result<Self> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let Some(queue) = stream.queue() else {
            return Ok(Self(Memory::Host(HostBlock::new(bytes)?)));
        };
        let _bound = queue.bind()?;
        let _turn = ONE_AT_A_TIME.lock();
        let (free, _) = queue.gpu.context.mem_get_info().check("cuMemGetInfo")?;
        if bytes > free && !pool.oversubscribe {
            return Err(Error::out_of_memory(bytes));
        }
        let (mut address, flags) = (0, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        // SAFETY: `address` is a valid place to write.
        let status = unsafe { sys::cuMemAllocManaged(&mut address, bytes.max(1), flags) };
        check_allocation(status, "cuMemAllocManaged", bytes)?;
        let buffer = Self(Memory::Managed { address, stream: stream.clone() });
        if bytes <= free {
            prefetch(address, bytes.max(1), queue)?;
        }
        if bytes >= AWAITED_BYTES {
            queue.synchronize()?;
        }
        Ok(buffer)
    }

    fn device_ptr(&self) -> u64 {
        match &self.0 {
            Memory::Released => 0,
            Memory::Host(block) => block.address(),
            Memory::Managed { address, .. } => *address,
        }
    }

    fn clear(&mut self, last_user: &Stream) -> Result<()> {
        if let Memory::Managed { address, stream } = mem::replace(&mut self.0, Memory::Released)
            && let Some(queue) = stream.queue()
        {
            stream.wait_for(last_user)?;
            queue.synchronize()?;
            let _bound = queue.bind()?;
            // SAFETY: the allocation was live until now, and all work on it is done.
            unsafe { sys::cuMemFree_v2(address) }.check("cuMemFree")?;
        }
        Ok(())
    }
}

impl Drop for UnifiedBuffer {
    fn drop(&mut self) {
        let _ = self.clear(&Stream::host());
    }
}

crate::scratch::debug_by_address!(UnifiedBuffer);
