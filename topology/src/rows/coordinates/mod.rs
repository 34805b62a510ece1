//! From rows to voxels.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Result, ScratchBuffer};

use crate::{AnyArray, AnyGrids, Coord};

/// The voxel of each row. It takes no scratch, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[4, 0, 0], [-4, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::coordinates(&cx, &grid)?.to_vec()?, [[-4, 0, 0], [4, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn coordinates<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
) -> Result<Buffer<[i32; 3], O>> {
    run(&cx.erase(), grids)?.downcast()
}

fn run(cx: &AnyContext, grids: &AnyGrids) -> Result<AnyArray<Coord>> {
    let _fence = grids.fence("grids", cx.stream())?;
    match cx.stream().queue() {
        None => cpu::coordinates(cx, grids),
        Some(_) => cuda::coordinates(cx, grids),
    }
}
