//! The points of each voxel.

use cuscratch_alloc::{AnyContext, Buffer, Context, DeviceBuffer, Ragged, Result, ScratchBuffer};
use cuscratch_kernel::internal::{Groups, blank};

use super::assign;
use crate::grid::positions::Placed;
use crate::{AnyGrids, Point};

/// The result of [`group_points`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Grouped<O: ScratchBuffer = DeviceBuffer> {
    /// The number of each point, by row, and ascending within a row. Those in no active voxel come
    /// last.
    pub order: Buffer<u32, O>,
    /// Where each row's points start in `order`, and then where the last row's end.
    pub offsets: Buffer<u32, O>,
}

/// Sorts fewer than 2^30 points by their voxel's row, for a kernel that gathers where it would
/// otherwise scatter.
///
/// It checks the points as [`pool`](crate::pool) does, and takes 20 bytes of scratch for each, and 8
/// for each row.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let points = [[0.1f32, 0.0, 0.0], [5.0, 0.0, 0.0], [-0.2, 0.0, 0.0]];
/// let grid = topology::from_points(&cx, &points, Transform::IDENTITY)?;
/// let grouped = topology::group_points(&cx, &grid, &points)?;
/// assert_eq!(grouped.order.to_vec()?, [0, 2, 1]);
/// assert_eq!(grouped.offsets.to_vec()?, [0, 2, 3]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn group_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
) -> Result<Grouped<O>> {
    let groups = group(&cx.erase(), &Placed::new(grids, points.into())?)?;
    Ok(Grouped { order: cx.upload(&groups.order)?, offsets: cx.upload(&groups.starts)? })
}

fn group(cx: &AnyContext, points: &Placed<'_>) -> Result<Groups> {
    let (len, voxels) = (points.len(), points.grids.rows());
    points.checked(cx, |cloud, alarm| {
        let (mut rows, mut counts) = (blank(cx.scratch(), len)?, cx.scratch().zeros(voxels)?);
        assign(cx, points.grids, cloud, &mut rows, &mut counts, alarm)?;
        Groups::new(cx.scratch(), &rows, voxels as u32)
    })
}
