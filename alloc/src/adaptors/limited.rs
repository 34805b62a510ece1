//! A budget over another buffer type.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, mem};

use crate::{DeviceBuffer, Error, Result, ScratchBuffer, Stream};

/// A `B` that counts against the budget of its [`LimitedPool`].
pub struct Limited<B: ScratchBuffer = DeviceBuffer> {
    inner: B,
    bytes: usize,
    available: Arc<AtomicUsize>,
}

/// The pool of [`Limited`] buffers. A request over what is left is [`Error::OutOfMemory`].
pub struct LimitedPool<B: ScratchBuffer = DeviceBuffer> {
    inner: B::Pool,
    available: Arc<AtomicUsize>,
    /// The whole budget, and a hint, if passing it is [`Error::TooLarge`].
    ceiling: Option<(usize, &'static str)>,
}

impl<B: ScratchBuffer> LimitedPool<B> {
    /// Lets live buffers from `inner` add up to at most `bytes`.
    pub fn new(inner: B::Pool, bytes: usize) -> Self {
        Self { inner, available: Arc::new(AtomicUsize::new(bytes)), ceiling: None }
    }

    /// For a limit that a user has set on some work, which trying again will not get under.
    #[doc(hidden)]
    pub fn ceiling(inner: B::Pool, bytes: usize, hint: &'static str) -> Self {
        Self { ceiling: Some((bytes, hint)), ..Self::new(inner, bytes) }
    }

    fn refusal(&self, bytes: usize, left: usize) -> Error {
        self.ceiling.map_or(Error::out_of_memory(bytes), |(limit, hint)| {
            Error::too_large((limit - left).saturating_add(bytes) as u64, limit as u64, hint)
        })
    }

    /// What is left of the budget.
    pub fn available_bytes(&self) -> usize {
        self.available.load(Relaxed)
    }
}

impl<B: ScratchBuffer> Clone for LimitedPool<B> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), available: self.available.clone(), ceiling: self.ceiling }
    }
}

impl<B: ScratchBuffer> fmt::Debug for LimitedPool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitedPool").field("available_bytes", &self.available_bytes()).finish()
    }
}

// SAFETY: the memory is `B`'s, unchanged.
unsafe impl<B: ScratchBuffer> ScratchBuffer for Limited<B> {
    type Pool = LimitedPool<B>;

    const CAPTURABLE: bool = B::CAPTURABLE;

    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self> {
        let available = pool.available.clone();
        available
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map_err(|left| pool.refusal(bytes, left))?;
        let inner = B::create(bytes, &pool.inner, stream).inspect_err(|_| {
            available.fetch_add(bytes, Relaxed);
        })?;
        Ok(Self { inner, bytes, available })
    }

    fn device_ptr(&self) -> u64 {
        self.inner.device_ptr()
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        let released = self.inner.clear(stream);
        self.available.fetch_add(mem::take(&mut self.bytes), Relaxed);
        released
    }
}

crate::scratch::debug_by_address!(Limited<B>);
