//! A pool and a stream together: what makes buffers.

use std::{any, fmt};

use bytemuck::Pod;

use crate::{AnyBuffer, AnyPool, Buffer, Result, ScratchBuffer, Stream, View, transfer};

/// Makes [`Buffer`]s of the type `B` on one stream. A [`Context`](crate::Context) holds two.
pub struct Allocator<B: ScratchBuffer> {
    pool: B::Pool,
    stream: Stream,
}

impl<B: ScratchBuffer> Allocator<B> {
    /// Allocates from `pool`, in the order of `stream`.
    pub fn new(pool: B::Pool, stream: Stream) -> Self {
        Self { pool, stream }
    }

    /// The pool that buffers come from.
    pub fn pool(&self) -> &B::Pool {
        &self.pool
    }

    /// The stream that buffers are ordered on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// A buffer of `len` elements with undefined contents.
    ///
    /// # Safety
    /// No element may be read before it is written.
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<T, B>> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::uninit(len, &self.pool, &self.stream) }
    }

    /// A buffer of `len` elements whose bytes are all zero.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T, B>> {
        // SAFETY: the fill covers exactly the new buffer.
        unsafe {
            let buffer = self.uninit::<T>(len)?;
            transfer::fill(&self.stream, buffer.device_ptr(), 0, len * size_of::<T>())?;
            Ok(buffer)
        }
    }

    /// A copy of `source`, which may be on any device. Waits for the host if either side is on it.
    pub fn upload<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<Buffer<T, B>> {
        let source = source.into();
        // SAFETY: the copy covers it.
        let mut buffer = unsafe { self.uninit::<T>(source.len())? };
        buffer.copy_from(source)?;
        Ok(buffer)
    }

    /// The same allocator with its type hidden, for code that should be compiled only once.
    pub fn erase(&self) -> Allocator<AnyBuffer> {
        Allocator::new(AnyPool::new::<B>(self.pool.clone()), self.stream.clone())
    }
}

impl<B: ScratchBuffer> Clone for Allocator<B> {
    fn clone(&self) -> Self {
        Self::new(self.pool.clone(), self.stream.clone())
    }
}

impl<B: ScratchBuffer> fmt::Debug for Allocator<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Allocator<{}>({:?})", any::type_name::<B>(), self.stream)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_peer_copies_carry_pool_memory() -> Result<()> {
    let last = crate::GpuInfo::count()? - 1;
    let on = |ordinal| Stream::cuda(ordinal).map(crate::Context::new);
    let (ours, theirs) = (on(0)?, on(last)?);
    let (source, copy) = (theirs.upload(&[1u32, 2, 3])?, ours.output().zeros::<u32>(3)?);
    // With one GPU, `upload` would not take this way.
    let (queue, from) = (ours.stream().queue().unwrap(), source.device_ptr());
    // SAFETY: both buffers hold 12 bytes, and outlive the wait below.
    unsafe {
        transfer::copy_from_peer(queue, copy.device_ptr(), crate::gpu::Gpu::get(last)?, from, 12)?
    };
    assert_eq!(copy.to_vec()?, [1, 2, 3]);
    assert_eq!(ours.upload(&source)?.to_vec()?, [1, 2, 3]);
    Ok(())
}
