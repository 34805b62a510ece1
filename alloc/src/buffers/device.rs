//! The default buffer type: CUDA's stream-ordered allocator.

use std::sync::Arc;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUmemoryPool};
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;

use super::host::HostBlock;
use crate::driver::{Check, Location, check_allocation};
use crate::gpu::Gpu;
use crate::stream::Queue;
use crate::{Result, ScratchBuffer, Stream};

/// The driver's pool grows and shrinks in steps of about this size.
const GRANULE: usize = 32 << 20;
const DEFAULT_IDLE_SHARE: usize = 16;

/// Memory from `cudaMallocAsync`'s allocator, in a pool of cuscratch's own.
///
/// On a GPU without memory pools it is a plain allocation, whose release waits for the host.
pub struct DeviceBuffer(Memory);

enum Memory {
    Released,
    Host(HostBlock),
    Gpu { address: u64, bytes: usize, pool: DevicePool, stream: Stream },
}

/// The pool of [`DeviceBuffer`]s, for every GPU. [`Default`] gives the one that the process shares.
///
/// Asking the driver for memory again takes hundreds of microseconds, so the pool keeps what is
/// freed, up to a cap for each GPU. The excess goes back to the driver at the next synchronize.
#[derive(Clone)]
pub struct DevicePool(Arc<Pools>);

struct Pools {
    idle_cap: Mutex<Option<usize>>,
    by_ordinal: [OnceCell<GpuPool>; Gpu::MAX],
}

struct GpuPool {
    gpu: &'static Gpu,
    /// `None` where the device has no pools.
    handle: Option<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    live: usize,
    /// What the driver was last told. It counts live memory too, so it has to follow `live`.
    release_threshold: usize,
}

impl DevicePool {
    /// A pool that shares nothing with any other.
    pub fn private() -> Self {
        let by_ordinal = [const { OnceCell::new() }; Gpu::MAX];
        Self(Arc::new(Pools { idle_cap: Mutex::new(None), by_ordinal }))
    }

    /// Keeps at most about `bytes` of freed memory on each GPU. The default is a sixteenth of its
    /// memory.
    pub fn set_idle_cap(&self, bytes: usize) -> Result<()> {
        *self.0.idle_cap.lock() = Some(bytes);
        self.opened().try_for_each(|pool| pool.account(Some(bytes), |live| live))
    }

    /// Gives unused memory back to the driver. Memory counts as unused once the stream that it was
    /// freed on has been synchronized.
    pub fn trim(&self) -> Result<()> {
        for (pool, handle) in self.opened().filter_map(|pool| Some((pool, pool.handle()?))) {
            let _bound = pool.gpu.bind()?;
            // SAFETY: the pool is alive.
            unsafe { sys::cuMemPoolTrimTo(handle, 0) }.check("cuMemPoolTrimTo")?;
        }
        Ok(())
    }

    /// The GPU memory that the pool holds, in use or not, on all GPUs.
    pub fn reserved_bytes(&self) -> Result<usize> {
        self.opened().map(GpuPool::reserved_bytes).sum()
    }

    fn opened(&self) -> impl Iterator<Item = &GpuPool> {
        self.0.by_ordinal.iter().filter_map(OnceCell::get)
    }

    fn on(&self, queue: &Queue) -> Result<&GpuPool> {
        self.0.by_ordinal[queue.gpu.ordinal()].get_or_try_init(|| GpuPool::new(queue.gpu))
    }

    fn allocate(&self, bytes: usize, queue: &Queue) -> Result<u64> {
        let _bound = queue.bind()?;
        let pool = self.on(queue)?;
        let mut address = 0;
        // SAFETY: the pool and the stream are alive, and `address` is a valid place to write.
        let status = unsafe {
            match pool.handle() {
                Some(pool) => {
                    sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, queue.handle())
                }
                None => sys::cuMemAlloc_v2(&mut address, bytes),
            }
        };
        check_allocation(status, "cuMemAllocAsync", bytes)?;
        pool.account(*self.0.idle_cap.lock(), |live| live + bytes)?;
        Ok(address)
    }

    /// # Safety
    /// `address` and `bytes` must be a live allocation of this pool, last used on `queue`.
    unsafe fn free(&self, address: u64, bytes: usize, queue: &Queue) -> Result<()> {
        let _bound = queue.bind()?;
        let pool = self.on(queue)?;
        if pool.handle.is_some() {
            // SAFETY: the caller's promise.
            unsafe { sys::cuMemFreeAsync(address, queue.handle()) }.check("cuMemFreeAsync")?;
        } else {
            queue.synchronize()?;
            // SAFETY: the caller's promise, and the stream's work is done.
            unsafe { sys::cuMemFree_v2(address) }.check("cuMemFree")?;
        }
        pool.account(*self.0.idle_cap.lock(), |live| live - bytes)
    }
}

impl Default for DevicePool {
    fn default() -> Self {
        static SHARED: Lazy<DevicePool> = Lazy::new(DevicePool::private);
        SHARED.clone()
    }
}

impl fmt::Debug for DevicePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevicePool").field("idle_cap", &*self.0.idle_cap.lock()).finish()
    }
}

impl GpuPool {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut handle = ptr::null_mut();
        if gpu.context.has_async_alloc() {
            // SAFETY: zero is a valid value of every property, and the default of those left unset.
            let mut properties: sys::CUmemPoolProps = unsafe { mem::zeroed() };
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            // SAFETY: the two are the same C struct, whose fields cudarc's versions name differently.
            properties.location =
                unsafe { mem::transmute::<Location, sys::CUmemLocation>(gpu.location()) };
            // SAFETY: both pointers are valid.
            unsafe { sys::cuMemPoolCreate(&mut handle, &properties) }.check("cuMemPoolCreate")?;
        }
        let handle = (!handle.is_null()).then_some(handle as usize);
        Ok(Self { gpu, handle, state: Mutex::default() })
    }

    fn handle(&self) -> Option<CUmemoryPool> {
        self.handle.map(|handle| handle as CUmemoryPool)
    }

    /// Updates the count of live bytes, and keeps the driver's threshold `idle_cap` above it.
    fn account(&self, idle_cap: Option<usize>, update: impl FnOnce(usize) -> usize) -> Result<()> {
        let idle_cap = idle_cap.unwrap_or(self.gpu.info.total_bytes / DEFAULT_IDLE_SHARE);
        let mut state = self.state.lock();
        state.live = update(state.live);
        let threshold = (state.live / GRANULE * GRANULE).saturating_add(idle_cap);
        if let Some(handle) = self.handle().filter(|_| threshold != state.release_threshold) {
            let _bound = self.gpu.bind()?;
            let mut value = threshold as u64;
            let attribute = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the pool is alive, and this attribute is a `u64`.
            unsafe { sys::cuMemPoolSetAttribute(handle, attribute, (&raw mut value).cast()) }
                .check("cuMemPoolSetAttribute")?;
            state.release_threshold = threshold;
        }
        Ok(())
    }

    fn reserved_bytes(&self) -> Result<usize> {
        let Some(handle) = self.handle() else { return Ok(self.state.lock().live) };
        let _bound = self.gpu.bind()?;
        let mut bytes = 0u64;
        let attribute = Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        // SAFETY: the pool is alive, and this attribute is a `u64`.
        unsafe { sys::cuMemPoolGetAttribute(handle, attribute, (&raw mut bytes).cast()) }
            .check("cuMemPoolGetAttribute")?;
        Ok(bytes as usize)
    }
}

impl Drop for GpuPool {
    fn drop(&mut self) {
        if let (Some(handle), Ok(_bound)) = (self.handle(), self.gpu.bind()) {
            // SAFETY: no buffer is left, and the driver waits for frees that are still queued.
            let _ = unsafe { sys::cuMemPoolDestroy(handle) };
        }
    }
}

// SAFETY: the driver gives exclusive, 256-byte aligned memory, and frees it in stream order.
unsafe impl ScratchBuffer for DeviceBuffer {
    type Pool = DevicePool;

    fn create(bytes: usize, pool: &DevicePool, stream: &Stream) -> Result<Self> {
        let Some(queue) = stream.queue() else {
            return Ok(Self(Memory::Host(HostBlock::new(bytes)?)));
        };
        let bytes = bytes.max(1);
        let address = pool.allocate(bytes, queue)?;
        Ok(Self(Memory::Gpu { address, bytes, pool: pool.clone(), stream: stream.clone() }))
    }

    fn device_ptr(&self) -> u64 {
        match &self.0 {
            Memory::Released => 0,
            Memory::Host(block) => block.address(),
            Memory::Gpu { address, .. } => *address,
        }
    }

    fn clear(&mut self, last_user: &Stream) -> Result<()> {
        if let Memory::Gpu { address, bytes, pool, stream } =
            mem::replace(&mut self.0, Memory::Released)
            && let Some(queue) = stream.queue()
        {
            stream.wait_for(last_user)?;
            // SAFETY: the allocation was live until now, and its stream is behind all its uses.
            unsafe { pool.free(address, bytes, queue)? };
        }
        Ok(())
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let _ = self.clear(&Stream::host());
    }
}

crate::scratch::debug_by_address!(DeviceBuffer);
