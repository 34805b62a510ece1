//! Keeping some of a batch's voxels.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Context, Error, Fenced, Result, ScratchBuffer, View};
use cuscratch_kernel::{Program, Ptr};

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::refill::{Target, by_rule};
use crate::engine::{self, Input, Rule};
use crate::runner::Origin;
use crate::tree::Mask;
use crate::{AnyBatch, AnyGrids, Coord, GridBatch, Grids};

/// The voxels whose byte in `keep`, one for each row, is not zero. One pass. The
/// [`row_map`](crate::row_map) from the result to `grids` gives the row that each had.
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
    check_len(keep.len(), grids.rows(), "voxels")?;
    run(&cx.erase(), grids, &Keep::Rows(keep)).map(GridBatch::new)
}

/// [`prune`] into a batch of fixed capacity, which must be fenced, as must the source.
pub(crate) fn refill(
    cx: &AnyContext,
    source: &AnyGrids,
    keep: View<'_, u8>,
    target: Target<'_>,
) -> Result<()> {
    let keep = keep.fence("keep", cx.stream())?;
    check_len(keep.len(), source.rows(), "rows")?;
    by_rule(cx, &Keep::Rows(keep), &[source], target)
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
    run(&cx.erase(), grids, &Keep::Bits(keep)).map(GridBatch::new)
}

fn check_len(len: usize, expected: usize, of: &str) -> Result<()> {
    if len != expected {
        return Err(Error::invalid("keep", format!("it has {len} entries for {expected} {of}")));
    }
    Ok(())
}

fn run(cx: &AnyContext, grids: &AnyGrids, rule: &Keep<'_>) -> Result<AnyBatch> {
    let _fence = grids.fence("grids", cx.stream())?;
    engine::single_pass(cx, rule, &[grids], Origin::Values)
}

enum Keep<'a> {
    Rows(Fenced<'a, u8>),
    Bits(Fenced<'a, [u64; 8]>),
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
