//! Memory from torch's allocators.

use cuscratch_alloc::internal::UNCAPTURABLE_MEMORY;
use cuscratch_alloc::{ALIGNMENT, Result, ScratchBuffer, Stream};

use crate::runner::is_capturing;
use crate::shim::{self, Block};

/// Memory from PyTorch's caching allocator, or from its CPU allocator on the host.
///
/// It shares one pool with every tensor, counts in torch's statistics, and obeys
/// `PYTORCH_CUDA_ALLOC_CONF`. It is ordered on the stream that it is given, which need not be one
/// of torch's.
pub struct TorchBuffer {
    /// `None` once cleared.
    block: Option<Block>,
    stream: Stream,
}

/// The pool of [`TorchBuffer`]s. There is just one: torch's.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TorchPool;

/// Torch's own counters for one GPU, of tensors and [`TorchBuffer`]s together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TorchUsage {
    /// As `torch.cuda.memory_allocated`.
    pub allocated_bytes: usize,
    /// As `torch.cuda.max_memory_allocated`.
    pub peak_allocated_bytes: usize,
    /// As `torch.cuda.memory_reserved`.
    pub reserved_bytes: usize,
}

impl TorchBuffer {
    pub(crate) fn into_block(self) -> Option<Block> {
        self.block
    }
}

impl TorchPool {
    /// The counters of the GPU with this ordinal.
    pub fn usage(&self, ordinal: usize) -> Result<TorchUsage> {
        let [allocated_bytes, peak_allocated_bytes, reserved_bytes] = shim::memory(ordinal)?;
        Ok(TorchUsage { allocated_bytes, peak_allocated_bytes, reserved_bytes })
    }

    /// Starts that GPU's peak afresh, as `torch.cuda.reset_peak_memory_stats` does.
    pub fn reset_peak(&self, ordinal: usize) -> Result<()> {
        shim::reset_peak(ordinal)
    }
}

// SAFETY: torch's GPU blocks are exclusive and 512-byte aligned, and a freed one goes only to later
// work on the stream that it was allocated for. Host blocks are padded so as to be aligned. The only
// capture that is served is a runner's, for which torch keeps what is freed.
unsafe impl ScratchBuffer for TorchBuffer {
    type Pool = TorchPool;

    const CAPTURABLE: bool = true;

    fn create(bytes: usize, _: &TorchPool, stream: &Stream) -> Result<Self> {
        if let Some(queue) = stream.queue().filter(|_| !is_capturing(stream)) {
            queue.refuse_capture(UNCAPTURABLE_MEMORY)?;
        }
        let block = match stream.queue() {
            None => Block::on_host(bytes.saturating_add(ALIGNMENT))?,
            // SAFETY: a lasting handle outlives torch's cache.
            Some(queue) => unsafe {
                Block::on_gpu(queue.gpu.ordinal(), queue.lasting_handle().cast(), bytes.max(1))?
            },
        };
        Ok(Self { block: Some(block), stream: stream.clone() })
    }

    fn device_ptr(&self) -> u64 {
        self.block.as_ref().map_or(0, |block| block.address.next_multiple_of(ALIGNMENT as u64))
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.stream.wait_for(stream)?;
        self.block = None;
        Ok(())
    }
}

impl std::fmt::Debug for TorchBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TorchBuffer({:#x})", self.device_ptr())
    }
}
