//! The driver's side of a graph.

use std::ptr;

use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUstreamCaptureMode};

use crate::driver::Check;
use crate::gpu::Gpu;
use crate::stream::Queue;
use crate::{Error, Result, Stream};

/// A capture in progress. Dropping it ends the capture, so that an error leaves the stream usable.
pub struct Recording<'a> {
    queue: &'a Queue,
    ended: bool,
    graph: CUgraph,
}

/// A graph that is ready to launch.
pub struct Executable {
    gpu: &'static Gpu,
    handle: usize,
}

impl<'a> Recording<'a> {
    /// From now on, the stream's work is recorded and not done.
    pub fn begin(stream: &'a Stream) -> Result<Self> {
        let queue = stream.queue().ok_or_else(|| Error::capture("the host's work"))?;
        if queue.handle().is_null() {
            return Err(Error::capture("the null stream"));
        }
        let _bound = queue.bind()?;
        // Relaxed, because an operator's first call loads its kernels.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamBeginCapture_v2(queue.handle(), mode) }
            .check("cuStreamBeginCapture")?;
        Ok(Self { queue, ended: false, graph: ptr::null_mut() })
    }

    /// Fails if some call has broken the capture.
    pub fn end(&mut self) -> Result<()> {
        let _bound = self.queue.bind()?;
        self.ended = true;
        // SAFETY: the stream is alive, and `graph` is a valid place to write.
        unsafe { sys::cuStreamEndCapture(self.queue.handle(), &mut self.graph) }
            .check("cuStreamEndCapture")
    }

    /// Ends it, and gives what it has recorded.
    pub fn instantiate(mut self) -> Result<Executable> {
        let _bound = self.queue.bind()?;
        self.end()?;
        let mut executable = ptr::null_mut();
        // SAFETY: the graph is alive, and `executable` is a valid place to write.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut executable, self.graph, 0) }
            .check("cuGraphInstantiate")?;
        Ok(Executable { gpu: self.queue.gpu, handle: executable as usize })
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        let _bound = self.queue.bind();
        if !self.ended {
            let _ = self.end();
        }
        if !self.graph.is_null() {
            // SAFETY: the graph is ours, and an executable does not depend on it.
            let _ = unsafe { sys::cuGraphDestroy(self.graph) };
        }
    }
}

impl Executable {
    /// Queues its work on any stream of its GPU.
    ///
    /// # Safety
    /// All memory that the work uses must be valid on `stream`.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let (queue, _bound) = (stream.gpu_queue()?, self.gpu.bind()?);
        // SAFETY: the graph is alive, and the rest is the caller's promise.
        unsafe { sys::cuGraphLaunch(self.handle as CUgraphExec, queue.handle()) }
            .check("cuGraphLaunch")
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if let Ok(_bound) = self.gpu.bind() {
            // SAFETY: the graph is ours, and the driver lets queued replays finish.
            let _ = unsafe { sys::cuGraphExecDestroy(self.handle as CUgraphExec) };
        }
    }
}
