//! From rows to places in the world.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;

use crate::grid::positions::sealed::Kind;
use crate::{AnyArray, Grids, Point};

/// The centre of each row's voxel, as [`Transform::to_world`](crate::Transform::to_world) gives it.
///
/// It takes 120 bytes of scratch for each member, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[4, 0, -2]], Transform::new(0.5, 10.0)?)?;
/// let centres: Vec<[f32; 3]> = topology::voxel_centers(&cx, &grid)?.to_vec()?;
/// assert_eq!(centres, [[12.0, 10.0, 9.0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn voxel_centers<P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
) -> Result<Buffer<P, O>> {
    run(&cx.erase(), grids, P::KIND == Kind::F64)?.cast()?.downcast()
}

fn run(cx: &AnyContext, grids: &Grids, is_double: bool) -> Result<AnyArray<u8>> {
    let _fence = grids.fence("grids", cx.stream())?;
    let row_bytes = if is_double { size_of::<[f64; 3]>() } else { size_of::<[f32; 3]>() };
    let mut centers = blank(cx.output(), grids.voxel_count() * row_bytes)?;
    match cx.stream().queue() {
        _ if centers.is_empty() => {}
        None if is_double => cpu::place(grids, centers.host_mut(), |c| c),
        None => cpu::place(grids, centers.host_mut(), |c| c as f32),
        Some(_) => cuda::place(cx, grids, is_double, &mut centers)?,
    }
    Ok(centers)
}
