//! Recording a stream's work once, and replaying it with one launch.

pub mod branches;
mod memory;
pub mod padding;
mod reads;
mod recording;

use std::fmt;

pub use memory::GraphMemory;
pub use reads::Reads;
pub(crate) use reads::note_release;
pub use recording::{Executable, Recording};

use crate::adaptors::GraphState;
use crate::{ArenaPool, DeviceBuffer, Result, ScratchBuffer};

/// What a pool refuses a capture with.
pub const UNCAPTURABLE_MEMORY: &str =
    "memory that is not from the graph's `Arena` or the runner's context";

/// A CUDA graph, and the arena that holds the memory of its work.
///
/// Any operator that does not wait for the host or upload can be captured. A replay writes to
/// addresses that were freed during the capture, which no other allocator would know to keep. So
/// all memory must come from one [`ArenaPool`], which serves nobody else until the graph is
/// dropped. A `Runner` does all of this for you, and safely.
pub struct Graph<B: ScratchBuffer = DeviceBuffer> {
    arena: ArenaPool<B>,
    /// `None` during the capture.
    executable: Option<Executable>,
}

impl<B: ScratchBuffer> Graph<B> {
    /// Records what `work` queues on the arena's stream, and queues it once.
    ///
    /// Inside `work`, a wait for the host, an input of another stream, and memory from anywhere but
    /// `arena` are [`Error::Capture`](crate::Error::Capture). The null stream cannot be captured.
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
        arena.change_graph_state(GraphState::None, GraphState::Capturing)?;
        let mut graph = Self { arena: arena.clone(), executable: None };
        let recording = Recording::begin(arena.stream())?;
        let result = work()?;
        graph.executable = Some(recording.instantiate()?);
        arena.change_graph_state(GraphState::Capturing, GraphState::Replayable)?;
        graph.replay()?;
        Ok((graph, result))
    }

    /// Queues the work again, on the same memory. It does not wait for the host.
    pub fn replay(&self) -> Result<()> {
        // SAFETY: whoever captured it promised that its memory is alive.
        self.executable.iter().try_for_each(|graph| unsafe { graph.launch(self.arena.stream()) })
    }
}

impl<B: ScratchBuffer> Drop for Graph<B> {
    fn drop(&mut self) {
        let held = match self.executable.take() {
            Some(_) => GraphState::Replayable,
            None => GraphState::Capturing,
        };
        let _ = self.arena.change_graph_state(held, GraphState::None);
    }
}

impl<B: ScratchBuffer> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("arena", &self.arena).finish()
    }
}
