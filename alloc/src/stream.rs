//! The queue that work and memory are ordered on.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUstream, CUstreamCaptureStatus};
use cudarc::driver::{CudaEvent, CudaStream};

use crate::driver::{Bound, Check};
use crate::gpu::Gpu;
use crate::{Device, Error, Result, notice};

/// CUDA's alias for the null stream.
const LEGACY: usize = 1;
/// The handle that means another stream on each thread.
const PER_THREAD: usize = 2;

/// A CUDA stream, or the host, where work is done by the time a call returns.
///
/// Clones are the same stream, and any thread may use or drop one. Two streams are equal when they
/// are the same queue.
#[derive(Clone)]
pub struct Stream(Option<Arc<Queue>>);

/// The CUDA side of a [`Stream`].
pub struct Queue {
    /// The card that it belongs to.
    pub gpu: &'static Gpu,
    pub(crate) stream: Arc<CudaStream>,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Us,
    Cudarc,
    Caller,
}

impl Stream {
    /// The host: operators run on the CPU back end, and every buffer type gives host memory.
    pub const fn host() -> Self {
        Self(None)
    }

    /// A stream of its own on the GPU with this ordinal. It does not wait for the null stream.
    ///
    /// Fails with [`Error::Unavailable`] if there is no driver or no such GPU.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        let _bound = gpu.bind()?;
        let idle = gpu.idle_streams.lock().pop();
        let stream = idle.map_or_else(|| gpu.context.new_stream().check("cuStreamCreate"), Ok)?;
        Ok(Self(Some(Arc::new(Queue { gpu, stream, owner: Owner::Us }))))
    }

    /// [`Stream::host`] or [`Stream::cuda`], by `device`.
    pub fn new(device: Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::host()),
            Device::Cuda(ordinal) => Self::cuda(ordinal),
        }
    }

    /// Wraps a cudarc stream of a device's primary context.
    pub fn from_cudarc(stream: Arc<CudaStream>) -> Result<Self> {
        Self::wrap(stream, Owner::Cudarc)
    }

    /// Wraps a `CUstream` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// `handle` must be a stream of this GPU's primary context, and stay one for as long as the
    /// result, a buffer made on it, or an allocator's cache of such buffers lives.
    pub unsafe fn from_raw(ordinal: usize, handle: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let stream = unsafe { Gpu::get(ordinal)?.context.wrap_borrowed_stream(handle.cast()) };
        Self::wrap(stream, Owner::Caller)
    }

    fn wrap(stream: Arc<CudaStream>, owner: Owner) -> Result<Self> {
        let gpu = Gpu::get(stream.context().ordinal())?;
        if stream.context().cu_ctx() != gpu.context.cu_ctx() {
            return Err(Error::invalid("stream", "it is not of the device's primary context"));
        }
        if stream.cu_stream() as usize == PER_THREAD {
            return Err(Error::invalid("stream", "a per-thread stream cannot be shared"));
        }
        Ok(Self(Some(Arc::new(Queue { gpu, stream, owner }))))
    }

    /// Where this stream's work runs.
    pub fn device(&self) -> Device {
        self.queue().map_or(Device::Cpu, |queue| Device::Cuda(queue.gpu.ordinal()))
    }

    /// The stream as cudarc sees it, for launching kernels of one's own. `None` on the host.
    pub fn as_cudarc(&self) -> Option<&Arc<CudaStream>> {
        self.queue().map(|queue| &queue.stream)
    }

    /// Blocks the calling thread until all work queued so far is done.
    ///
    /// As any wait for results, it fails if a batch of fixed capacity that this stream has used has
    /// [overflowed](Error::Overflow), or met a bad point, and nobody has taken that from it.
    pub fn synchronize(&self) -> Result<()> {
        notice::wait_and_report(self.queue())
    }

    /// Makes work queued here from now on wait for the work queued on `other` so far. Blocks the
    /// calling thread only if `self` is the host.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        match (self.queue(), other.queue()) {
            (Some(waiter), Some(other)) if waiter != other => waiter.wait_for(other),
            (None, Some(other)) => other.synchronize(),
            _ => Ok(()),
        }
    }

    #[doc(hidden)]
    pub fn queue(&self) -> Option<&Queue> {
        self.0.as_deref()
    }

    /// The queue, for work that only a GPU can do.
    #[doc(hidden)]
    pub fn gpu_queue(&self) -> Result<&Queue> {
        self.queue().ok_or_else(|| Error::invalid("stream", "it is the host"))
    }

    /// How many multiprocessors share a launch. The host counts as one.
    #[doc(hidden)]
    pub fn multiprocessors(&self) -> u32 {
        self.queue().map_or(1, |queue| queue.gpu.info.multiprocessors)
    }
}

impl Queue {
    /// The driver's handle.
    pub fn handle(&self) -> CUstream {
        match self.stream.cu_stream() {
            handle if handle as usize == LEGACY => ptr::null_mut(),
            handle => handle,
        }
    }

    /// A handle that stays valid after the stream is dropped, for an allocator that files memory
    /// under it. A wrapped cudarc stream is kept until the process ends.
    pub fn lasting_handle(&self) -> CUstream {
        if self.owner == Owner::Cudarc {
            let mut kept = self.gpu.kept_streams.lock();
            if !kept.contains(&self.stream) {
                kept.push(self.stream.clone());
            }
        }
        self.handle()
    }

    /// Makes the stream's GPU current until the guard drops.
    pub fn bind(&self) -> Result<Bound> {
        self.gpu.bind()
    }

    /// Whether the stream's work is being recorded in a graph.
    pub fn is_capturing(&self) -> Result<bool> {
        let _bound = self.bind()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and `status` is a valid place to write.
        unsafe { sys::cuStreamIsCapturing(self.handle(), &mut status) }
            .check("cuStreamIsCapturing")?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Fails with [`Error::Capture`] if the stream is being captured.
    pub fn refuse_capture(&self, what: &'static str) -> Result<()> {
        if self.is_capturing()? { Err(Error::capture(what)) } else { Ok(()) }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.refuse_capture("a wait for the host")?;
        let _bound = self.bind()?;
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.handle()) }.check("cuStreamSynchronize")
    }

    fn wait_for(&self, other: &Self) -> Result<()> {
        for queue in [self, other] {
            queue.refuse_capture("memory of another stream")?;
        }
        let _bound = other.bind()?;
        let event = other.record_event()?;
        let _bound = self.bind()?;
        // SAFETY: the stream and the event are alive. The driver keeps an event until the waits on
        // it are over.
        unsafe { sys::cuStreamWaitEvent(self.handle(), event.cu_event(), 0) }
            .check("cuStreamWaitEvent")
    }

    /// The stream's GPU must be bound until the event is dropped.
    pub(crate) fn record_event(&self) -> Result<CudaEvent> {
        self.stream.record_event(None).check("cuEventRecord")
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.owner == Owner::Us {
            notice::take_all_down(self);
            self.gpu.idle_streams.lock().push(self.stream.clone());
        }
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.gpu, other.gpu) && self.handle() == other.handle()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.queue() == other.queue()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.queue() {
            Some(queue) => write!(f, "Stream({}, {:?})", self.device(), queue.handle()),
            None => f.write_str("Stream(cpu)"),
        }
    }
}
