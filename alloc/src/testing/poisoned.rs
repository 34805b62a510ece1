//! Finding reads of unwritten memory and writes out of bounds.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{ALIGNMENT, Allocator, Buffer, DeviceBuffer, Result, ScratchBuffer, Stream, transfer};

const POISON: u8 = 0xA5;
const GUARD: usize = ALIGNMENT;

/// A `B` that is full of garbage when made and when released, between two runs of guard bytes.
///
/// Releasing one waits for the host, to read the guards.
pub struct Poisoned<B: ScratchBuffer = DeviceBuffer> {
    /// `None` once cleared.
    padded: Option<Buffer<u8, B>>,
    overruns: Arc<AtomicUsize>,
}

/// The pool of [`Poisoned`] buffers. Keep a clone to read [`Self::overruns`].
pub struct PoisonedPool<B: ScratchBuffer = DeviceBuffer> {
    inner: B::Pool,
    overruns: Arc<AtomicUsize>,
}

impl<B: ScratchBuffer> PoisonedPool<B> {
    /// Poisons memory from `inner`.
    pub fn new(inner: B::Pool) -> Self {
        Self { inner, overruns: Arc::default() }
    }

    /// The number of released buffers whose guard bytes had been written.
    pub fn overruns(&self) -> usize {
        self.overruns.load(Relaxed)
    }
}

impl<B: ScratchBuffer> Clone for PoisonedPool<B> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), overruns: self.overruns.clone() }
    }
}

fn poison<B: ScratchBuffer>(buffer: &mut Buffer<u8, B>) -> Result<()> {
    // SAFETY: the fill covers exactly the buffer, on its own stream.
    unsafe { transfer::fill(buffer.stream(), buffer.device_ptr(), POISON, buffer.len()) }
}

// SAFETY: the memory is the middle of a `B`, at a multiple of the alignment from its start.
unsafe impl<B: ScratchBuffer> ScratchBuffer for Poisoned<B> {
    type Pool = PoisonedPool<B>;

    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self> {
        let allocator = Allocator::<B>::new(pool.inner.clone(), stream.clone());
        // SAFETY: it is poisoned next.
        let mut padded = unsafe { allocator.uninit(bytes.saturating_add(2 * GUARD))? };
        poison(&mut padded)?;
        Ok(Self { padded: Some(padded), overruns: pool.overruns.clone() })
    }

    fn device_ptr(&self) -> u64 {
        self.padded.as_ref().map_or(0, |padded| padded.device_ptr() + GUARD as u64)
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        let Some(mut padded) = self.padded.take() else { return Ok(()) };
        padded.stream().wait_for(stream)?;
        let before = padded.view().slice(..GUARD)?.to_vec()?;
        let after = padded.view().slice(padded.len() - GUARD..)?.to_vec()?;
        if before.iter().chain(&after).any(|&byte| byte != POISON) {
            self.overruns.fetch_add(1, Relaxed);
        }
        poison(&mut padded)
    }
}

crate::scratch::debug_by_address!(Poisoned<B>);
