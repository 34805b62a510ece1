//! Running out of memory on cue.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{DeviceBuffer, Error, Result, ScratchBuffer, Stream};

/// A `B` from a [`FailingPool`].
pub struct Failing<B: ScratchBuffer = DeviceBuffer>(B);

/// A pool that refuses one chosen request with [`Error::OutOfMemory`], to test error paths.
pub struct FailingPool<B: ScratchBuffer = DeviceBuffer> {
    inner: B::Pool,
    countdown: Arc<Mutex<Option<usize>>>,
}

impl<B: ScratchBuffer> FailingPool<B> {
    /// Serves every request from `inner`, until told otherwise.
    pub fn new(inner: B::Pool) -> Self {
        Self { inner, countdown: Arc::default() }
    }

    /// Serves the next `requests` requests, refuses one, and then serves the rest.
    pub fn fail_after(&self, requests: usize) {
        *self.countdown.lock() = Some(requests);
    }
}

impl<B: ScratchBuffer> Clone for FailingPool<B> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), countdown: self.countdown.clone() }
    }
}

// SAFETY: the memory is `B`'s, unchanged.
unsafe impl<B: ScratchBuffer> ScratchBuffer for Failing<B> {
    type Pool = FailingPool<B>;

    const CAPTURABLE: bool = B::CAPTURABLE;

    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self> {
        let mut countdown = pool.countdown.lock();
        let refused = *countdown == Some(0);
        *countdown = countdown.and_then(|left| left.checked_sub(1));
        drop(countdown);
        if refused {
            return Err(Error::out_of_memory(bytes));
        }
        B::create(bytes, &pool.inner, stream).map(Self)
    }

    fn device_ptr(&self) -> u64 {
        self.0.device_ptr()
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.0.clear(stream)
    }
}

crate::scratch::debug_by_address!(Failing<B>);
