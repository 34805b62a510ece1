//! From each row to its leaf, its voxel or its neighbours.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Result, ScratchBuffer};
use cuscratch_topology::{AnyGrids, Neighbors};

use crate::{AnyArray, Blocks};

/// For each of the blocks' [rows](Blocks::rows): its leaf, counted through the batch, and its
/// offset in that leaf, `64 x + 8 y + z`.
///
/// Like all decoding, it fails unless the blocks were last built for `grids`.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # use cuscratch_vbm::{self as vbm, BlockOptions};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 7], [0, 1, 8]], Transform::IDENTITY)?;
/// let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
/// assert_eq!(vbm::leaf_offsets(&cx, &grid, &blocks)?.to_vec()?, [[0, 7], [1, 8]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn leaf_offsets<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    blocks: &Blocks,
) -> Result<Buffer<[u32; 2], O>> {
    decode(&cx.erase(), grids, blocks, Field::LeafOffset)?.cast()?.downcast()
}

/// The voxel of each of the blocks' [rows](Blocks::rows).
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # use cuscratch_vbm::{self as vbm, BlockOptions};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 7], [0, 1, 8]], Transform::IDENTITY)?;
/// let second = vbm::build(&cx, &grid, BlockOptions::default().with_rows(1..2))?;
/// assert_eq!(vbm::coordinates(&cx, &grid, &second)?.to_vec()?, [[0, 1, 8]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn coordinates<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    blocks: &Blocks,
) -> Result<Buffer<[i32; 3], O>> {
    decode(&cx.erase(), grids, blocks, Field::Coordinates)?.cast()?.downcast()
}

/// For each of the blocks' [rows](Blocks::rows), the rows of its 6, 18 or 26 neighbours, with -1
/// for one that is not active. They stand in the order of [`Neighbors::offsets`].
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # use cuscratch_vbm::{self as vbm, BlockOptions};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 7], [0, 0, 8]], Transform::IDENTITY)?;
/// let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
/// let rows = vbm::neighbors(&cx, &grid, &blocks, Neighbors::Face)?.to_vec()?;
/// assert_eq!(rows[..6], [-1, -1, -1, 1, -1, -1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn neighbors<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    blocks: &Blocks,
    neighbors: Neighbors,
) -> Result<Buffer<i64, O>> {
    decode(&cx.erase(), grids, blocks, Field::Neighbors(&Vec::from_iter(neighbors.offsets())))?
        .cast()?
        .downcast()
}

#[derive(Clone, Copy)]
enum Field<'a> {
    LeafOffset,
    Coordinates,
    Neighbors(&'a [[i32; 3]]),
}

impl Field<'_> {
    /// Each byte of a row past the last voxel.
    fn spare(self) -> u8 {
        if let Self::Neighbors(_) = self { 0xff } else { 0 }
    }

    fn row_bytes(self) -> usize {
        match self {
            Self::LeafOffset => size_of::<[u32; 2]>(),
            Self::Coordinates => size_of::<[i32; 3]>(),
            Self::Neighbors(steps) => steps.len() * size_of::<i64>(),
        }
    }
}

fn decode(
    cx: &AnyContext,
    grids: &AnyGrids,
    blocks: &Blocks,
    field: Field<'_>,
) -> Result<AnyArray<u8>> {
    let binding = blocks.bind(grids, cx.stream())?;
    match cx.stream().queue() {
        None => cpu::decode(cx, grids, blocks, field),
        Some(_) => cuda::decode(cx, &binding, field),
    }
}
