//! Batches that are allocated once, and rebuilt in place with no wait for the host.

mod capacity;
mod report;
mod values;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

pub use capacity::{Capacity, Overflow};
use cuscratch_alloc::internal::Notice;
use cuscratch_alloc::{
    AnyContext, Context, Device, DeviceBuffer, Error, Offsets, Ragged, Result, ScratchBuffer,
    Stream,
};

use crate::build::voxelize;
use crate::engine::refill::{Origin, Room, Status, Target, Troubles};
use crate::passes::chain;
use crate::{Coord, Grids, Pass, Point, Transform};

/// Grids of fixed capacity, in a buffer of the type `O`.
///
/// It dereferences to [`FixedGrids`], which has the methods.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Capacity, FixedBatch, Transform};
/// # let cx = Context::new(Stream::host());
/// let first = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let mut grid = FixedBatch::new(&cx, first.transforms(), Capacity::of(&first))?;
///
/// grid.rebuild_from_ijk(&cx, &[[50, 2, 1]])?;
/// assert_eq!(grid.lookup(&cx, &[[50, 2, 1], [0, 0, 0]])?.to_vec()?, [0, -1]);
///
/// grid.rebuild_from_ijk(&cx, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]])?;
/// assert_eq!(grid.take_overflow()?.unwrap().needed.unwrap().rows, 3);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub struct FixedBatch<O: ScratchBuffer = DeviceBuffer> {
    grids: FixedGrids,
    buffer_type: PhantomData<O>,
}

/// A [`FixedBatch`] of any buffer type.
///
/// Its counts stay on its device. So only [`Self::take_overflow`] and [`Self::resolve`] wait for
/// the host, and all else can be captured in a [`Graph`](cuscratch_alloc::Graph).
///
/// Its voxels have the rows that they would have in an ordinary batch. An array of values has
/// [`Capacity::rows`] rows: those past the last voxel are never read, and are zeros in a result.
///
/// A rebuild that does not fit, or meets a bad point, leaves every member empty, and raises a flag
/// that stays up until `take_overflow` is called. Meanwhile, any other wait for results on a stream that
/// has used the batch fails, with [`Error::Overflow`] or the point's error. So no result of empty grids
/// reaches the host unnoticed. On the host, each thread counts as a stream.
///
/// Safe code cannot pass it for an ordinary batch:
///
/// ```compile_fail,E0133
/// # use cuscratch_topology::{FixedGrids, Grids};
/// fn ordinary(fixed: &FixedGrids) -> &Grids {
///     fixed.padded(fixed.stream())
/// }
/// ```
pub struct FixedGrids {
    room: Room,
    status: Status,
}

impl<O: ScratchBuffer> FixedBatch<O> {
    /// An empty member for each of `transforms`, which they keep. It waits for the host.
    ///
    /// Fails if there are no transforms, or with [`Error::TooLarge`] if it cannot fit the machine.
    pub fn new<S: ScratchBuffer>(
        cx: &Context<S, O>,
        transforms: impl AsRef<[Transform]>,
        capacity: Capacity,
    ) -> Result<Self> {
        let grids = FixedGrids::new(&cx.erase(), transforms.as_ref(), capacity)?;
        Ok(Self { grids, buffer_type: PhantomData })
    }
}

impl FixedGrids {
    fn new(cx: &AnyContext, transforms: &[Transform], capacity: Capacity) -> Result<Self> {
        if transforms.is_empty() {
            return Err(Error::invalid("transforms", "there must be at least one member"));
        }
        let counts = capacity.counts()?;
        let mut room = Room::new(cx, cx.output(), transforms.to_vec(), counts)?;
        room.upload_headers()?;
        let troubles = Notice::new(cx.stream(), move |found: Troubles| found.into_error(counts))?;
        let mut grids = Self { room, status: Status { troubles, is_void: cx.output().zeros(1)? } };
        let (none, offsets) =
            (cx.scratch().zeros::<Coord>(0)?, Offsets::uniform(transforms.len(), 0)?);
        grids.rebuild_from_ijk(cx, (&none, &offsets))?;
        Ok(grids)
    }

    /// What it was made with.
    pub fn capacity(&self) -> Capacity {
        Capacity::from_counts(self.room.grids.layout.total)
    }

    /// Each member's transform.
    pub fn transforms(&self) -> &[Transform] {
        self.room.grids.transforms()
    }

    /// Where the grids are.
    pub fn device(&self) -> Device {
        self.stream().device()
    }

    /// The stream that they were made on, and will be released on.
    pub fn stream(&self) -> &Stream {
        self.room.grids.stream()
    }

    /// The grids, with the capacity for their counts, for work on `stream`.
    ///
    /// # Safety
    /// They may go only to operators that read the counts where the grids are, as those of this type's
    /// own methods do. Any other would take unwritten memory for leaves.
    #[doc(hidden)]
    pub unsafe fn padded(&self, stream: &Stream) -> &Grids {
        self.used_on(stream)
    }

    /// Waits on `stream` then report this batch's troubles.
    fn used_on(&self, stream: &Stream) -> &Grids {
        self.status.troubles.post(stream);
        &self.room.grids
    }

    /// As [`from_ijk`](crate::from_ijk). `ijk` must have as many members as the batch.
    ///
    /// On a GPU its scratch is 192 bytes for each leaf of the capacity, and under 2 KiB for each
    /// lower node.
    pub fn rebuild_from_ijk<'a, S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        ijk: impl Into<Ragged<'a, [i32; 3]>>,
    ) -> Result<()> {
        self.refill(&cx.erase(), |cx, target| voxelize::refill(cx, ijk.into(), target))
    }

    /// As [`from_points`](crate::from_points), at the cost of [`Self::rebuild_from_ijk`].
    pub fn rebuild_from_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
    ) -> Result<()> {
        self.refill(&cx.erase(), |cx, target| voxelize::refill(cx, points.into(), target))
    }

    /// The result of `pass` over `source`, whose transforms must agree with this batch's.
    ///
    /// If the source's last rebuild failed, so does this one, but only the source's flag says so.
    /// On a GPU its scratch is at most 400 KiB, or 14 KiB for each lower node of the larger
    /// capacity. A pass that [`chain`](crate::chain) would run in several steps also takes up to two
    /// batches of that capacity.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::{self as topology, Capacity, FixedBatch, Pass, Transform};
    /// # let cx = Context::new(Stream::host());
    /// let coarse = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
    /// let fine = topology::refine(&cx, &coarse, 2)?;
    /// let mut parents = FixedBatch::new(&cx, coarse.transforms(), Capacity::of(&coarse))?;
    /// let mut children = FixedBatch::new(&cx, fine.transforms(), Capacity::of(&fine))?;
    ///
    /// parents.rebuild_from_ijk(&cx, &[[5, 5, 5]])?;
    /// children.rebuild_by(&cx, &parents, Pass::refine(2))?;
    /// assert_eq!(children.lookup(&cx, &[[11, 11, 11]])?.to_vec()?, [7]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn rebuild_by<S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        source: &FixedGrids,
        pass: Pass,
    ) -> Result<()> {
        let grids = source.used_on(cx.stream());
        let _fence = grids.fence("source", cx.stream())?;
        let origin = Origin { grids, status: Some(&source.status) };
        self.refill(&cx.erase(), |cx, target| chain::refill(cx, origin, pass, target))
    }

    /// Does `work` with the two streams waiting for each other before and after, as under a fence.
    fn refill(
        &mut self,
        cx: &AnyContext,
        work: impl FnOnce(&AnyContext, Target<'_>) -> Result<()>,
    ) -> Result<()> {
        drop(self.used_on(cx.stream()).fence("self", cx.stream())?);
        let outcome = work(cx, Target { room: &mut self.room, status: &mut self.status });
        outcome.and(self.stream().wait_for(cx.stream()))
    }
}

impl<O: ScratchBuffer> Deref for FixedBatch<O> {
    type Target = FixedGrids;

    fn deref(&self) -> &FixedGrids {
        &self.grids
    }
}

impl<O: ScratchBuffer> DerefMut for FixedBatch<O> {
    fn deref_mut(&mut self) -> &mut FixedGrids {
        &mut self.grids
    }
}

impl fmt::Debug for FixedGrids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedGrids")
            .field("members", &self.transforms().len())
            .field("capacity", &self.capacity())
            .field("device", &self.device())
            .finish()
    }
}

impl<O: ScratchBuffer> fmt::Debug for FixedBatch<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grids.fmt(f)
    }
}
