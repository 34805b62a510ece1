//! From rows to members.

mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Offsets, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;

use crate::AnyArray;

/// The member of each row, for the [offsets](crate::Grids::offsets) of grids or of points.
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
pub fn row_members<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    offsets: &Offsets,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), offsets)?.downcast()
}

fn run(cx: &AnyContext, offsets: &Offsets) -> Result<AnyArray<i64>> {
    let mut members = blank(cx.output(), offsets.total())?;
    match cx.stream().queue() {
        _ if members.is_empty() => {}
        None => offsets.ranges().zip(0..).for_each(|(rows, at)| members.host_mut()[rows].fill(at)),
        Some(_) => cuda::list(cx, offsets, &mut members)?,
    }
    Ok(members)
}
