//! Growing a grid by its voxels' neighbours.

use cuscratch_alloc::{Context, Result, ScratchBuffer};

use crate::{GridBatch, Grids, Neighbors, Pass, chain};

/// Each voxel and its neighbours. One pass.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::dilate(&cx, &voxel, Neighbors::Edge)?.voxel_count(), 19);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn dilate<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    neighbors: Neighbors,
) -> Result<GridBatch<O>> {
    dilate_by(cx, grids, neighbors, 1)
}

/// [`dilate`], `radius` times over. A radius of 0 gives a copy.
///
/// With [`Neighbors::Vertex`] it is a [`box_dilate`](crate::box_dilate), and otherwise a [`chain`]
/// of `radius` passes.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::dilate_by(&cx, &voxel, Neighbors::Face, 2)?.voxel_count(), 25);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn dilate_by<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    neighbors: Neighbors,
    radius: u32,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::dilate_by(neighbors, radius)])
}
