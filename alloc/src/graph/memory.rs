//! Memory for a graph whose needs are not known beforehand.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::adaptors::Gaps;
use crate::{
    ALIGNMENT, Allocator, AnyArray, AnyBuffer, AnyPool, Error, Result, ScratchBuffer, Stream,
};

const LEAST_BLOCK_BYTES: usize = 1 << 20;

/// An arena that grows while a stream is being captured, by blocks from another stream.
///
/// It serves only that capture, and keeps its blocks for the replays. Clones share it.
#[derive(Clone)]
pub struct GraphMemory(Arc<Blocks>);

struct Blocks {
    allocator: Allocator<AnyBuffer>,
    reuses: bool,
    /// Each with its free addresses.
    blocks: Mutex<Vec<(AnyArray<u8>, Gaps)>>,
}

struct Part {
    pool: GraphMemory,
    block: usize,
    addresses: Range<usize>,
}

impl GraphMemory {
    /// For work in the stream's order, which reuses what earlier work has freed. The graph must be
    /// launched after the allocator's stream has done its work.
    pub fn in_order(allocator: &Allocator<AnyBuffer>) -> Self {
        Self::new(allocator, true)
    }

    /// The same for work on [branches](super::branches), which can share no memory with any other.
    pub fn unshared(allocator: &Allocator<AnyBuffer>) -> Self {
        Self::new(allocator, false)
    }

    fn new(allocator: &Allocator<AnyBuffer>, reuses: bool) -> Self {
        Self(Arc::new(Blocks { allocator: allocator.clone(), reuses, blocks: Mutex::default() }))
    }

    /// For the contexts of the captured work.
    pub fn pool(&self) -> AnyPool {
        AnyPool::new::<Part>(self.clone())
    }

    /// Whether the address is in one of its blocks.
    pub fn holds(&self, address: u64) -> bool {
        let blocks = self.0.blocks.lock();
        blocks
            .iter()
            .any(|(block, _)| address.wrapping_sub(block.device_ptr()) < block.len() as u64)
    }
}

// SAFETY: live parts are aligned and disjoint, and keep their blocks alive. None is handed out
// once the capture has ended.
unsafe impl ScratchBuffer for Part {
    type Pool = GraphMemory;

    const CAPTURABLE: bool = true;

    fn create(bytes: usize, pool: &GraphMemory, stream: &Stream) -> Result<Self> {
        if !stream.gpu_queue()?.is_capturing()? {
            return Err(Error::invalid(
                "cx",
                "a runner's context serves only the call that got it",
            ));
        }
        let (bytes, Blocks { allocator, blocks, .. }) =
            (bytes.next_multiple_of(ALIGNMENT), &*pool.0);
        let mut blocks = blocks.lock();
        loop {
            let mut places = blocks.iter_mut().enumerate();
            let found = places.find_map(|(block, (_, gaps))| Some((block, gaps.take(bytes)?)));
            if let Some((block, addresses)) = found {
                return Ok(Self { pool: pool.clone(), block, addresses });
            }
            // SAFETY: the block is only handed out in parts, whose contents are undefined too.
            let block = unsafe { allocator.uninit::<u8>(bytes.max(LEAST_BLOCK_BYTES))? };
            let (start, mut gaps) = (block.device_ptr() as usize, Gaps::default());
            gaps.give(start..start + block.len());
            blocks.push((block, gaps));
        }
    }

    fn device_ptr(&self) -> u64 {
        self.addresses.start as u64
    }

    fn clear(&mut self, _: &Stream) -> Result<()> {
        if self.pool.0.reuses {
            self.pool.0.blocks.lock()[self.block].1.give(self.addresses.clone());
        }
        Ok(())
    }
}
