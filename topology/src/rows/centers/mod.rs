//! From rows to places in the world.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer};

use crate::tree::Member;
use crate::{AnyArray, AnyGrids, Point, Transform};
use cuscratch_kernel::DType;

/// The centre of each row's voxel, as [`Transform::to_world`](crate::Transform::to_world) gives it.
///
/// Asking for f32 is an error where that could move a centre by a hundredth of a voxel, which is from
/// about 168,000 voxels from the world's origin on.
///
/// It takes 120 bytes of scratch for each member. It waits for the host only to check f32 for a batch of
/// fixed capacity, unless value checks are off.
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
    grids: &AnyGrids,
) -> Result<Buffer<P, O>> {
    run(&cx.erase(), grids, P::DTYPE)?.cast()?.downcast()
}

/// Fails unless f32 will do for positions in these grids. `remedy` says how to ask for f64.
pub fn check_fits_f32(grids: &AnyGrids, remedy: &str) -> Result<()> {
    let fits = |(member, transform): (&Member, &Transform)| {
        member.census.bounds.is_empty() || transform.fits_f32(member.census.bounds)
    };
    let members = grids.download_members()?;
    members.iter().zip(grids.transforms()).position(|it| !fits(it)).map_or(Ok(()), |member| {
        let reason = format!("member {member} is too far from the origin for f32; {remedy}");
        Err(Error::invalid("grids", reason))
    })
}

fn run(cx: &AnyContext, grids: &AnyGrids, dtype: DType) -> Result<AnyArray<u8>> {
    let _fence = grids.fence("grids", cx.stream())?;
    if dtype == DType::F32 && (cx.checks_values() || !grids.is_fixed()) {
        check_fits_f32(grids, "ask for f64 centres")?;
    }
    let row_bytes = 3 * dtype.bytes();
    // SAFETY: the leaves write the rows of their voxels.
    let mut centers = unsafe { grids.blank_rows(cx.output(), grids.rows() * row_bytes, 0)? };
    match cx.stream().queue() {
        _ if centers.is_empty() => {}
        None if dtype == DType::F64 => cpu::place(grids, centers.host_mut(), |c| c),
        None => cpu::place(grids, centers.host_mut(), |c| c as f32),
        Some(_) => cuda::place(cx, grids, dtype, &mut centers)?,
    }
    Ok(centers)
}
