//! From rows to places in the world.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;

use crate::grid::positions::sealed::Kind;
use crate::{AnyArray, Grids, MemberInfo, Point};

/// The centre of each row's voxel, as [`Transform::to_world`](crate::Transform::to_world) gives it.
///
/// Asking for f32 is an error where that could move a centre by a hundredth of a voxel, which is from
/// about 168,000 voxels from the world's origin on.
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

/// Fails unless f32 will do for positions in these grids. `what` names those.
pub fn check_fits_f32(grids: &Grids, what: &str) -> Result<()> {
    let fits = |member: MemberInfo| member.bounds.is_none_or(|all| member.transform.fits_f32(all));
    grids.members().position(|member| !fits(member)).map_or(Ok(()), |member| {
        let reason =
            format!("member {member} is too far from the origin for f32 {what}; ask for f64");
        Err(Error::invalid("grids", reason))
    })
}

fn run(cx: &AnyContext, grids: &Grids, is_double: bool) -> Result<AnyArray<u8>> {
    if !is_double {
        check_fits_f32(grids, "centres")?;
    }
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
