//! Recording a stream's work once, and replaying it with one launch.

use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUstreamCaptureMode};

use crate::adaptors::GraphState;
use crate::driver::Check;
use crate::stream::Queue;
use crate::{ArenaPool, DeviceBuffer, Error, Result, ScratchBuffer};

pub(crate) const UNCAPTURABLE_MEMORY: &str = "memory that is not from the graph's `Arena`";

/// A CUDA graph, and the arena that holds the memory of its work.
///
/// Any operator that does not wait for the host or upload can be captured. A replay writes to
/// addresses that were freed during the capture, which no other allocator would know to keep. So
/// all memory must come from one [`ArenaPool`], which serves nobody else until the graph is
/// dropped.
pub struct Graph<B: ScratchBuffer = DeviceBuffer> {
    arena: ArenaPool<B>,
    executable: usize,
}

impl<B: ScratchBuffer> Graph<B> {
    /// Records what `work` queues on the arena's stream, and queues it once.
    ///
    /// Inside `work`, a wait for the host, an input of another stream, and memory from anywhere but
    /// `arena` are [`Error::Capture`]. The null stream cannot be captured.
    ///
    /// # Safety
    /// Until the last replay, everything that `work` reads or writes must stay alive, unless it is
    /// from `arena`. Blocks that it rebuilds must not be rebuilt for another batch. A batch
    /// of fixed capacity that it uses must not grow. If it rebuilds one but not that batch's blocks, those must be rebuilt after a replay,
    /// before they are used. No other thread may use the stream during the capture.
    pub unsafe fn capture<R>(
        arena: &ArenaPool<B>,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<(Self, R)> {
        let queue = arena.stream().queue().ok_or(Error::capture("the host's work"))?;
        arena.change_graph_state(GraphState::None, GraphState::Capturing)?;
        let mut graph = Self { arena: arena.clone(), executable: 0 };
        let recording = Recording::begin(queue)?;
        let result = work()?;
        graph.executable = recording.instantiate()? as usize;
        arena.change_graph_state(GraphState::Capturing, GraphState::Replayable)?;
        graph.replay()?;
        Ok((graph, result))
    }

    /// Queues the work again, on the same memory. It does not wait for the host.
    pub fn replay(&self) -> Result<()> {
        let queue = self.arena.stream().queue().expect("a graph is captured on a GPU");
        let _bound = queue.bind()?;
        // SAFETY: the graph is alive, and whoever captured it promised that its memory is.
        unsafe { sys::cuGraphLaunch(self.executable as CUgraphExec, queue.handle()) }
            .check("cuGraphLaunch")
    }
}

impl<B: ScratchBuffer> Drop for Graph<B> {
    fn drop(&mut self) {
        if let Some(Ok(_bound)) =
            self.arena.stream().queue().filter(|_| self.executable != 0).map(Queue::bind)
        {
            // SAFETY: the graph is ours, and the driver lets queued replays finish.
            let _ = unsafe { sys::cuGraphExecDestroy(self.executable as CUgraphExec) };
        }
        let held =
            if self.executable == 0 { GraphState::Capturing } else { GraphState::Replayable };
        let _ = self.arena.change_graph_state(held, GraphState::None);
    }
}

impl<B: ScratchBuffer> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("arena", &self.arena).finish()
    }
}

/// A capture in progress. Dropping it ends the capture, so that an error leaves the stream usable.
struct Recording<'a> {
    queue: &'a Queue,
    ended: bool,
    graph: CUgraph,
}

impl<'a> Recording<'a> {
    fn begin(queue: &'a Queue) -> Result<Self> {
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

    fn end(&mut self) -> Result<()> {
        self.ended = true;
        // SAFETY: the stream is alive, and `graph` is a valid place to write.
        unsafe { sys::cuStreamEndCapture(self.queue.handle(), &mut self.graph) }
            .check("cuStreamEndCapture")
    }

    fn instantiate(mut self) -> Result<CUgraphExec> {
        let _bound = self.queue.bind()?;
        self.end()?;
        let mut executable = ptr::null_mut();
        // SAFETY: the graph is alive, and `executable` is a valid place to write.
        unsafe { sys::cuGraphInstantiateWithFlags(&mut executable, self.graph, 0) }
            .check("cuGraphInstantiate")?;
        Ok(executable)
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
