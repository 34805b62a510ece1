//! Uploads that do not wait for the host.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::ops::Deref;

use bytemuck::Pod;
use cudarc::driver::CudaEvent;
use parking_lot::Mutex;

use crate::driver::Check;
use crate::gpu::Gpu;
use crate::stream::Queue;
use crate::{Allocator, AnyBuffer, Buffer, Result, transfer};

/// Host memory that a queued copy reads.
type Source = Box<dyn Any + Send + Sync>;

/// For each GPU, oldest first: sources, and events that follow their copies.
static IN_FLIGHT: [Mutex<VecDeque<(CudaEvent, Source)>>; Gpu::MAX] =
    [const { Mutex::new(VecDeque::new()) }; Gpu::MAX];

/// A buffer whose contents may still be on their way from the host.
///
/// CUDA does not promise to have read pageable memory when an asynchronous copy returns, so the
/// source is kept until the stream has passed the copy. The event that tells is recorded on drop,
/// behind the launches that use the buffer, where it delays nothing.
pub struct Staged<T> {
    buffer: Buffer<T, AnyBuffer>,
    source: Option<Source>,
}

impl<T: Pod + Send + Sync> Staged<T> {
    /// Queues a copy of `elements`. It cannot be captured.
    pub fn new(allocator: &Allocator<AnyBuffer>, elements: Vec<T>) -> Result<Self> {
        let stream = allocator.stream();
        let queue = stream.queue().filter(|_| !elements.is_empty());
        queue.map_or(Ok(()), |queue| queue.refuse_capture("a copy from the host"))?;
        let (from, bytes) = (elements.as_ptr() as u64, size_of_val(elements.as_slice()));
        // SAFETY: the copy covers exactly the new buffer, and the elements outlive it.
        unsafe {
            let buffer = allocator.uninit(elements.len())?;
            transfer::copy(stream, buffer.device_ptr(), from, bytes)?;
            Ok(Self { buffer, source: queue.map(|_| Box::new(elements) as Source) })
        }
    }
}

impl<T> From<Buffer<T, AnyBuffer>> for Staged<T> {
    fn from(buffer: Buffer<T, AnyBuffer>) -> Self {
        Self { buffer, source: None }
    }
}

impl<T> Deref for Staged<T> {
    type Target = Buffer<T, AnyBuffer>;

    fn deref(&self) -> &Self::Target {
        &self.buffer
    }
}

impl<T> Drop for Staged<T> {
    fn drop(&mut self) {
        if let Some(queue) = self.source.as_ref().and(self.buffer.stream.queue())
            && keep_until_done(queue, &mut self.source).is_err()
        {
            // Nothing can tell any more when the copy is done.
            mem::forget(self.source.take());
        }
    }
}

/// Takes `source`, and frees those whose copies are done.
fn keep_until_done(queue: &Queue, source: &mut Option<Source>) -> Result<()> {
    let _bound = queue.bind()?;
    let mut in_flight = IN_FLIGHT[queue.gpu.ordinal()].lock();
    let mut spare = None;
    while let Some((event, _)) = in_flight.pop_front_if(|(event, _)| event.is_complete()) {
        spare = Some(event);
    }
    let event = match spare {
        Some(event) => event.record(&queue.stream).check("cuEventRecord").map(|()| event)?,
        None => queue.record_event()?,
    };
    in_flight.extend(source.take().map(|source| (event, source)));
    Ok(())
}
