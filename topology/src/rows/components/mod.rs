//! The connected parts of grids.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Offsets, Result, ScratchBuffer,
};
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::internal::{blank, wait_for_starts};

use crate::{AnyArray, Grids, Neighbors};

/// The result of [`components`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Components<O: ScratchBuffer = DeviceBuffer> {
    /// Each row's component. They count through the whole batch, in the order of their first rows.
    pub labels: Buffer<i64, O>,
    /// Where each member's components start.
    pub offsets: Offsets,
}

/// Labels the sets of voxels that are connected through their `neighbors`.
///
/// It waits for the host once, and takes 12 bytes of scratch for each voxel. A batch has fewer than 2^32.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1], [0, 1, 2]], Transform::IDENTITY)?;
/// assert_eq!(topology::components(&cx, &grid, Neighbors::Face)?.labels.to_vec()?, [0, 0, 1]);
/// assert_eq!(topology::components(&cx, &grid, Neighbors::Edge)?.offsets.total(), 1);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn components<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    neighbors: Neighbors,
) -> Result<Components<O>> {
    let (labels, offsets) = run(&cx.erase(), grids, neighbors)?;
    Ok(Components { labels: labels.downcast()?, offsets })
}

fn run(cx: &AnyContext, grids: &Grids, neighbors: Neighbors) -> Result<(AnyArray<i64>, Offsets)> {
    let rows = grids.voxel_count();
    if rows > u32::MAX as usize {
        return Err(Error::invalid("grids", "components are for fewer than 2^32 voxels"));
    }
    let _fence = grids.fence("grids", cx.stream())?;
    let mut links = cx.scratch().zeros(rows)?;
    // 1 for each row that is its component's first, and later their running sum.
    let mut firsts = blank(cx.scratch(), rows + 1)?;
    let mut labels = blank(cx.output(), rows)?;
    match cx.stream().queue() {
        None => cpu::join(grids, neighbors, links.host_mut(), firsts.host_mut()),
        Some(_) => cuda::join(grids, neighbors, &mut links, &mut firsts)?,
    }
    exclusive_sum(cx.scratch(), &mut firsts)?;
    match cx.stream().queue() {
        None => cpu::label(links.host_mut(), firsts.host(), labels.host_mut()),
        Some(_) => cuda::label(&mut links, &firsts, &mut labels)?,
    }
    Ok((labels, wait_for_starts(cx, &firsts, grids.offsets())?))
}
