//! Counting what another buffer type allocates.

use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::Mutex;

use crate::{DeviceBuffer, Result, ScratchBuffer, Stream};

/// A `B` whose size its [`TrackedPool`] counts.
pub struct Tracked<B: ScratchBuffer = DeviceBuffer> {
    inner: B,
    bytes: usize,
    usage: Arc<Mutex<Usage>>,
}

/// The pool of [`Tracked`] buffers. Keep a clone to read its [`Usage`].
pub struct TrackedPool<B: ScratchBuffer = DeviceBuffer> {
    inner: B::Pool,
    usage: Arc<Mutex<Usage>>,
}

/// What a [`TrackedPool`] has counted. Sizes are as requested, before any rounding by the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes in live buffers.
    pub current_bytes: usize,
    /// The most that `current_bytes` has been.
    pub peak_bytes: usize,
    /// Buffers made.
    pub allocations: usize,
}

impl<B: ScratchBuffer> TrackedPool<B> {
    /// Counts what is allocated from `inner` through this pool.
    pub fn new(inner: B::Pool) -> Self {
        Self { inner, usage: Arc::default() }
    }

    /// The counts so far.
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// Starts the peak and the number of allocations afresh.
    pub fn reset(&self) {
        let mut usage = self.usage.lock();
        (usage.peak_bytes, usage.allocations) = (usage.current_bytes, 0);
    }
}

impl<B: ScratchBuffer<Pool: Default>> Default for TrackedPool<B> {
    fn default() -> Self {
        Self::new(B::Pool::default())
    }
}

impl<B: ScratchBuffer> Clone for TrackedPool<B> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), usage: self.usage.clone() }
    }
}

impl<B: ScratchBuffer> fmt::Debug for TrackedPool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TrackedPool").field(&self.usage()).finish()
    }
}

// SAFETY: the memory is `B`'s, unchanged.
unsafe impl<B: ScratchBuffer> ScratchBuffer for Tracked<B> {
    type Pool = TrackedPool<B>;

    const CAPTURABLE: bool = B::CAPTURABLE;

    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self> {
        let inner = B::create(bytes, &pool.inner, stream)?;
        let mut usage = pool.usage.lock();
        usage.current_bytes += bytes;
        usage.peak_bytes = usage.peak_bytes.max(usage.current_bytes);
        usage.allocations += 1;
        Ok(Self { inner, bytes, usage: pool.usage.clone() })
    }

    fn device_ptr(&self) -> u64 {
        self.inner.device_ptr()
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.usage.lock().current_bytes -= mem::take(&mut self.bytes);
        self.inner.clear(stream)
    }
}

crate::scratch::debug_by_address!(Tracked<B>);
