//! From one grid's rows to another's.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Result, ScratchBuffer};

use crate::{AnyArray, AnyGrids};

/// For each row of `from`, the row of the same voxel in `to`, or -1 where either lacks it.
///
/// The batches must have as many members, with transforms that
/// [agree](crate::Transform::agrees_with). It takes no scratch, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let a = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let b = topology::from_ijk(&cx, &[[1, 0, 0], [2, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::row_map(&cx, &a, &b)?.to_vec()?, [-1, 0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn row_map<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    from: &AnyGrids,
    to: &AnyGrids,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), from, to)?.downcast()
}

fn run(cx: &AnyContext, from: &AnyGrids, to: &AnyGrids) -> Result<AnyArray<i64>> {
    to.check_transforms(from.transforms(), "to")?;
    let _fences = [from.fence("from", cx.stream())?, to.fence("to", cx.stream())?];
    // SAFETY: the leaves write the rows of their voxels.
    let mut rows = unsafe { from.blank_rows(cx.output(), from.rows(), 0xff)? };
    match cx.stream().queue() {
        None => cpu::map_rows(from, to, rows.host_mut()),
        Some(_) => cuda::map_rows(cx, from, to, &mut rows)?,
    }
    Ok(rows)
}
