//! From rows to members.

mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Offsets, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;

use crate::{AnyArray, AnyGrids};

/// Where each member's rows start, on the host or not: [`&Offsets`](Offsets), or
/// [those of a batch](AnyGrids::offsets) of either kind.
#[derive(Clone, Copy, Debug)]
pub struct AnyOffsets<'a>(Starts<'a>);

#[derive(Clone, Copy, Debug)]
enum Starts<'a> {
    OnHost(&'a Offsets),
    InGrids(&'a AnyGrids),
}

impl<'a> From<&'a Offsets> for AnyOffsets<'a> {
    fn from(offsets: &'a Offsets) -> Self {
        Self(Starts::OnHost(offsets))
    }
}

impl<'a> AnyOffsets<'a> {
    /// The batch that holds them, if one does.
    #[doc(hidden)]
    pub fn grids(self) -> Option<&'a AnyGrids> {
        if let Starts::InGrids(grids) = self.0 { Some(grids) } else { None }
    }
}

impl AnyGrids {
    /// Where each member's rows start.
    pub fn offsets(&self) -> AnyOffsets<'_> {
        AnyOffsets(Starts::InGrids(self))
    }
}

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
    run(&cx.erase(), offsets.into().0)?.downcast()
}

fn run(cx: &AnyContext, starts: Starts<'_>) -> Result<AnyArray<i64>> {
    let (offsets, rows, _fence) = match starts {
        Starts::OnHost(offsets) => (offsets, offsets.total(), None),
        Starts::InGrids(grids) => {
            (grids.host_offsets(), grids.rows(), Some(grids.fence("offsets", cx.stream())?))
        }
    };
    let mut members = blank(cx.output(), rows)?;
    match members.as_host_slice_mut() {
        Some(members) => {
            offsets.ranges().zip(0..).for_each(|(rows, member)| members[rows].fill(member));
            members[offsets.total()..].fill(-1);
        }
        None if rows > 0 => cuda::list(cx, starts, &mut members)?,
        None => {}
    }
    Ok(members)
}
