//! Keeping some of a batch's voxels.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Result, ScratchBuffer, View,
};
use cuscratch_kernel::{Program, Ptr};

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{self, Input, Rule, SinglePass};
use crate::tree::Mask;
use crate::{Coord, GridBatch, Grids, row_map};

/// The voxels whose byte in `keep`, one for each row, is not zero. One pass.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [9, 0, 0]], Transform::IDENTITY)?;
/// let pruned = topology::prune(&cx, &grid, &cx.upload(&[0u8, 1])?)?;
/// assert_eq!(topology::coordinates(&cx, &pruned)?.to_vec()?, [[9, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn prune<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    keep: impl Into<View<'a, u8>>,
) -> Result<GridBatch<O>> {
    let keep = keep.into().fence("keep", cx.stream())?;
    check_len(keep.len(), grids.voxel_count(), "voxels")?;
    run(&cx.erase(), grids, &Keep::Rows(*keep)).map(GridBatch::new)
}

/// The result of [`prune_with_rows`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Pruned<O: ScratchBuffer = DeviceBuffer> {
    /// The voxels that were kept.
    pub grids: GridBatch<O>,
    /// For each of them, the row that it had.
    pub rows: Buffer<i64, O>,
}

/// [`prune`], and the [`row_map`] from the result to `grids`.
pub fn prune_with_rows<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    keep: impl Into<View<'a, u8>>,
) -> Result<Pruned<O>> {
    let kept = prune(cx, grids, keep)?;
    Ok(Pruned { rows: row_map(cx, &kept, grids)?, grids: kept })
}

/// The voxels whose bit in `keep`, which has a mask for each leaf, is set. One pass.
///
/// Leaves count through the batch in row order. Voxel (x, y, z) of a leaf is bit `8 * y + z` of
/// word `x`, as in NanoVDB. Bits of voxels that are not active have no effect.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let pruned = topology::prune_leaves(&cx, &grid, &cx.upload(&[[0, !0u64, 0, 0, 0, 0, 0, 0]])?)?;
/// assert_eq!(topology::coordinates(&cx, &pruned)?.to_vec()?, [[1, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn prune_leaves<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    keep: impl Into<View<'a, [u64; 8]>>,
) -> Result<GridBatch<O>> {
    let keep = keep.into().fence("keep", cx.stream())?;
    check_len(keep.len(), grids.leaf_count(), "leaves")?;
    run(&cx.erase(), grids, &Keep::Bits(*keep)).map(GridBatch::new)
}

fn check_len(len: usize, expected: usize, of: &str) -> Result<()> {
    let error = || Error::invalid("keep", format!("it has {len} entries for {expected} {of}"));
    (len == expected).then_some(()).ok_or_else(error)
}

fn run(cx: &AnyContext, grids: &Grids, rule: &Keep<'_>) -> Result<Grids> {
    let _fence = grids.fence("grids", cx.stream())?;
    engine::build(cx, &SinglePass { rule, batches: &[grids] }, grids.transforms().to_vec())
}

enum Keep<'a> {
    Rows(View<'a, u8>),
    Bits(View<'a, [u64; 8]>),
}

impl Rule for Keep<'_> {
    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        let kept = inputs[0].tree(member).and_then(|tree| match self {
            Self::Rows(keep) => cpu::keep_rows(tree, at, keep.host()),
            Self::Bits(keep) => cpu::keep_bits(tree, at, keep.host()),
        });
        kept.unwrap_or_default()
    }

    fn program(&self) -> &'static Program<Kernels> {
        match self {
            Self::Rows(_) => &cuda::KEEP_ROWS,
            Self::Bits(_) => &cuda::KEEP_BITS,
        }
    }

    fn data(&self) -> Ptr<u8> {
        match self {
            Self::Rows(keep) => Ptr::at(keep.device_ptr()),
            Self::Bits(keep) => Ptr::at(keep.device_ptr()),
        }
    }
}
