//! The union of batches.

use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};

use crate::engine::{self, Union};
use crate::runner::Origin;
use crate::{AnyBatch, GridBatch, Grids};

/// The voxels of any of the batches, member by member, in one pass.
///
/// There must be at least one batch. All must have as many members as the first, with transforms
/// that [agree](crate::Transform::agrees_with); the result takes the first one's.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let a = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let b = topology::from_ijk(&cx, &[[1, 0, 0], [2, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::merge(&cx, &[&a, &b])?.voxel_count(), 3);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn merge<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    batches: &[&Grids],
) -> Result<GridBatch<O>> {
    merge_erased(&cx.erase(), batches).map(GridBatch::new)
}

fn merge_erased(cx: &AnyContext, batches: &[&Grids]) -> Result<AnyBatch> {
    let first = batches.first().ok_or_else(|| Error::invalid("batches", "there are none"))?;
    batches[1..]
        .iter()
        .try_for_each(|other| other.check_transforms(first.transforms(), "batches"))?;
    let batches = Vec::from_iter(batches.iter().map(|&grids| &**grids));
    let fences = batches.iter().map(|grids| grids.fence("batches", cx.stream()));
    let _fences = fences.collect::<Result<Vec<_>>>()?;
    engine::single_pass(cx, &Union, &batches, Origin::Grids(&batches))
}
