//! From rows to members.

mod cuda;
mod offsets;

use cuscratch_alloc::{AnyContext, Buffer, Context, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;
pub use offsets::{AnyOffsets, MemberStarts};

use crate::AnyArray;

/// The member of each row, for the [offsets](crate::Grids::offsets) of grids or of points. A row
/// past the last voxel of a fixed capacity gets -1.
///
/// It takes 8 bytes of scratch for each member, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Offsets, Stream};
/// # let cx = Context::new(Stream::host());
/// let members = cuscratch_topology::row_members(&cx, &Offsets::from_counts([2, 0, 1])?)?;
/// assert_eq!(members.to_vec()?, [0, 0, 2]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn row_members<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    offsets: impl Into<AnyOffsets<'a>>,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), offsets.into())?.downcast()
}

fn run(cx: &AnyContext, offsets: AnyOffsets<'_>) -> Result<AnyArray<i64>> {
    let _fence = offsets.fence("offsets", cx.stream())?;
    let mut members = blank(cx.output(), offsets.rows())?;
    match members.as_host_slice_mut() {
        Some(members) => {
            let offsets = offsets.on_host();
            offsets.ranges().zip(0..).for_each(|(rows, member)| members[rows].fill(member));
            members[offsets.total()..].fill(-1);
        }
        None if offsets.rows() > 0 => cuda::list(cx, offsets, &mut members)?,
        None => {}
    }
    Ok(members)
}
