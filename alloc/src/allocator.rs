//! A pool and a stream together: what makes buffers.

use std::{any, fmt};

use bytemuck::Pod;

use crate::{AnyBuffer, AnyPool, Buffer, Device, Result, ScratchBuffer, Stream, View, transfer};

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
        if let Some(queue) = self.stream.queue().filter(|_| source.device() == Device::Cpu) {
            queue.refuse_capture("a copy from the host")?;
        }
        let home = match (self.stream.device(), source.device()) {
            (Device::Cpu, Device::Cuda(ordinal)) => Stream::cuda(ordinal)?,
            _ => self.stream.clone(),
        };
        // SAFETY: the copy covers exactly the new buffer, and the fence keeps `source` valid for
        // it.
        let buffer = unsafe {
            let buffer = self.uninit::<T>(source.len())?;
            let source = source.fence_across_devices(&home)?;
            let bytes = source.len() * size_of::<T>();
            transfer::copy(&home, buffer.device_ptr(), source.device_ptr(), bytes)?;
            buffer
        };
        self.stream.wait_for(&home)?;
        Ok(buffer)
    }

    /// As [`Self::upload`] from pageable memory, which the driver has read when the call returns,
    /// so that there is nothing to wait for.
    #[doc(hidden)]
    pub fn stage<T: Pod>(&self, parameters: Vec<T>) -> Result<Buffer<T, B>> {
        if let Some(queue) = self.stream.queue().filter(|_| !parameters.is_empty()) {
            queue.refuse_capture("a copy from the host")?;
        }
        let (from, bytes) = (parameters.as_ptr() as u64, size_of_val(parameters.as_slice()));
        // SAFETY: the copy covers exactly the new buffer. A `Vec` is pageable memory.
        unsafe {
            let buffer = self.uninit::<T>(parameters.len())?;
            transfer::copy(&self.stream, buffer.device_ptr(), from, bytes)?;
            Ok(buffer)
        }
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
