//! Convolution on a GPU.

mod chunks;
mod gather;
mod jobs;
mod outer;
#[cfg(test)]
mod tests;
mod tile;
mod wgmma;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::Source;
use cuscratch_kernel::Toolchain;
use cuscratch_kernel::internal::Architecture;
pub(super) use gather::convolve;
pub(super) use outer::{depthwise_gradient, sum_rows, weight_gradient};

use crate::DType;
use crate::map;

/// The most that one load moves.
const CHUNK_BYTES: usize = 16;
/// For the kernels that have no tile.
const THREADS: u32 = 256;
/// The blocks of `depthwise.cu` that a multiprocessor holds.
const CHANNEL_BLOCKS: usize = 4;

/// All that the choice of kernels depends on, beside the layer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Card {
    architecture: Architecture,
    multiprocessors: usize,
}

impl Card {
    /// `None` on the host.
    pub(super) fn of(cx: &AnyContext) -> Result<Option<Self>> {
        let Some(queue) = cx.stream().queue() else { return Ok(None) };
        let architecture = Toolchain::of(&queue.gpu.info)?.architecture;
        Ok(Some(Self { architecture, multiprocessors: queue.gpu.info.multiprocessors as usize }))
    }
}

/// What every program here starts with.
fn chunk_source(value: DType) -> Source {
    value
        .sum()
        .alias(value.alias(map::cuda::source(), "Value"), "Sum")
        .constant("CHUNK_BYTES", CHUNK_BYTES as u32)
        .code("chunk.cuh", include_str!("chunk.cuh"))
}
