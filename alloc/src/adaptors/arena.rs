//! Buffers carved from one block.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::gaps::Gaps;
use crate::{ALIGNMENT, Allocator, Buffer, DeviceBuffer, Error, Result, ScratchBuffer, Stream};

/// A part of the one `B` that its [`ArenaPool`] holds, so that a steady loop allocates nothing.
pub struct Arena<B: ScratchBuffer = DeviceBuffer> {
    /// `None` once cleared.
    pool: Option<ArenaPool<B>>,
    part: Range<usize>,
    address: u64,
}

/// The pool of [`Arena`] buffers: one block of a fixed size, for one stream.
///
/// A request takes the first gap that fits, and is [`Error::OutOfMemory`] if none does. To size an
/// arena, run the work once in a generous one and read [`Self::high_water_bytes`].
pub struct ArenaPool<B: ScratchBuffer = DeviceBuffer>(Arc<Block<B>>);

struct Block<B: ScratchBuffer> {
    memory: Buffer<u8, B>,
    parts: Mutex<Parts>,
}

#[derive(Default)]
struct Parts {
    gaps: Gaps,
    high_water: usize,
    graph: GraphState,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum GraphState {
    #[default]
    None,
    Capturing,
    /// Replays write to parts that have been cleared, so no part may be handed out.
    Replayable,
}

impl Parts {
    fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let part = self.gaps.take(bytes.max(1).checked_next_multiple_of(ALIGNMENT)?)?;
        self.high_water = self.high_water.max(part.end);
        Some(part)
    }
}

impl<B: ScratchBuffer> ArenaPool<B> {
    /// Takes a block of `bytes` bytes from `allocator`. The arena serves that allocator's stream.
    pub fn new(allocator: &Allocator<B>, bytes: usize) -> Result<Self> {
        // SAFETY: the block is only handed out in parts, whose contents are undefined too.
        let memory = unsafe { allocator.uninit(bytes)? };
        let mut parts = Parts::default();
        parts.gaps.give(0..bytes);
        Ok(Self(Arc::new(Block { memory, parts: Mutex::new(parts) })))
    }

    pub(crate) fn stream(&self) -> &Stream {
        self.0.memory.stream()
    }

    /// Goes from the state `from` to `to`, or fails if it is in another.
    pub(crate) fn change_graph_state(&self, from: GraphState, to: GraphState) -> Result<()> {
        let state = &mut self.0.parts.lock().graph;
        (*state == from).then(|| *state = to).ok_or_else(held_by_a_graph)
    }

    /// The size of the block.
    pub fn capacity_bytes(&self) -> usize {
        self.0.memory.len()
    }

    /// The smallest capacity that would have served every request so far.
    pub fn high_water_bytes(&self) -> usize {
        self.0.parts.lock().high_water
    }
}

fn held_by_a_graph() -> Error {
    Error::invalid("arena", "a graph holds it until that is dropped")
}

impl<B: ScratchBuffer> Clone for ArenaPool<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: ScratchBuffer> fmt::Debug for ArenaPool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArenaPool")
            .field("capacity_bytes", &self.capacity_bytes())
            .field("high_water_bytes", &self.high_water_bytes())
            .finish()
    }
}

// SAFETY: live parts are aligned and disjoint, and keep the block alive. A cleared part goes only
// to later work on the block's one stream.
unsafe impl<B: ScratchBuffer> ScratchBuffer for Arena<B> {
    type Pool = ArenaPool<B>;

    const CAPTURABLE: bool = true;

    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self> {
        let Block { memory, parts } = &*pool.0;
        if stream != memory.stream() {
            return Err(Error::invalid("stream", "an arena serves only the stream it was made on"));
        }
        let mut parts = parts.lock();
        match (parts.graph, stream.queue()) {
            (GraphState::Replayable, _) => return Err(held_by_a_graph()),
            (GraphState::None, Some(queue)) => {
                queue.refuse_capture(crate::graph::UNCAPTURABLE_MEMORY)?
            }
            _ => {}
        }
        let part = parts.take(bytes).ok_or(Error::out_of_memory(bytes))?;
        Ok(Self {
            pool: Some(pool.clone()),
            address: memory.device_ptr() + part.start as u64,
            part,
        })
    }

    fn device_ptr(&self) -> u64 {
        self.address
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        if let Some(ArenaPool(block)) = self.pool.take() {
            block.memory.stream().wait_for(stream)?;
            block.parts.lock().gaps.give(self.part.clone());
        }
        Ok(())
    }
}

crate::scratch::debug_by_address!(Arena<B>);
