//! Batches that are allocated once, and rebuilt in place with no wait for the host.

mod capacity;
mod status;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

pub use capacity::{Capacity, Overflow};
use cuscratch_alloc::internal::Notice;
use cuscratch_alloc::{
    AnyContext, Context, DeviceBuffer, Error, Offsets, Ragged, Result, ScratchBuffer, View,
};

use crate::build::voxelize;
use crate::engine::Union;
use crate::engine::refill::{Room, Target, Troubles, by_rule};
use crate::passes::{chain, prune, region};
use crate::{AnyGrids, Coord, IndexBox, Pass, Point, Transform};

/// Grids of fixed capacity, in a buffer of the type `O`. It dereferences to [`AnyGrids`].
///
/// Its counts stay on its device, so a rebuild does not wait for the host, and can be captured in a
/// [`Graph`](cuscratch_alloc::Graph). Its voxels have the rows that they would have in an ordinary batch.
/// An array of values has [`Capacity::rows`] rows. Those past the last voxel are never read. In a result
/// they are zeros, or -1 where they would name a row or a member.
///
/// A rebuild that does not fit, or meets a bad point, leaves every member empty, as it does any batch that
/// is then rebuilt from this one. All batches of a step share the status of its stream: from then on,
/// a wait for results there fails, with [`Error::Overflow`] or the point's error, until [`Self::grow`] or
/// [`Self::take_overflow`] has taken that. On the host, each thread counts as a stream.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Capacity, FixedBatch, Transform};
/// # let cx = Context::new(Stream::host());
/// let first = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let mut grid = FixedBatch::new(&cx, first.transforms(), Capacity::of(&first))?;
///
/// grid.rebuild_from_ijk(&cx, &[[50, 2, 1]])?;
/// assert_eq!(topology::lookup(&cx, &grid, &[[50, 2, 1], [0, 0, 0]])?.to_vec()?, [0, -1]);
///
/// grid.rebuild_from_ijk(&cx, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]])?;
/// assert_eq!(grid.take_overflow()?.unwrap().needed.unwrap().rows, 3);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
///
/// An operator that needs the counts on the host takes only its [`Self::resolve`]:
///
/// ```compile_fail,E0308
/// # use cuscratch_topology::{FixedBatch, Grids};
/// fn ordinary(fixed: &FixedBatch) -> &Grids {
///     fixed
/// }
/// ```
pub struct FixedBatch<O: ScratchBuffer = DeviceBuffer> {
    room: Room,
    troubles: Notice<Troubles>,
    /// The last overflow that was taken, until the batch has grown.
    unmet: Option<Overflow>,
    buffer_type: PhantomData<O>,
}

/// What [`FixedBatch::rebuild_by`] does to its source. A [`Pass`] converts to one.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a, Flags = View<'a, u8>> {
    /// As [`chain`](crate::chain) with this pass alone.
    Pass(Pass),
    /// As [`prune`](crate::prune), with a flag for each of the source's rows.
    Prune(Flags),
    /// As [`clip`](crate::clip).
    Clip(IndexBox),
    /// As [`merge`](crate::merge) with this batch.
    Merge(&'a AnyGrids),
}

impl<Flags> From<Pass> for Change<'_, Flags> {
    fn from(pass: Pass) -> Self {
        Self::Pass(pass)
    }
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
        let (transforms, counts) = (transforms.as_ref().to_vec(), capacity.counts()?);
        if transforms.is_empty() {
            return Err(Error::invalid("transforms", "there must be at least one member"));
        }
        let cx = cx.erase();
        let explain = move |found: Troubles, can_grow| found.into_error(counts, can_grow);
        let troubles = Notice::new(cx.stream(), explain)?;
        let mut room = Room::new(&cx, cx.output(), transforms, counts, Some(troubles.watch()))?;
        room.upload_headers()?;
        let mut batch = Self { room, troubles, unmet: None, buffer_type: PhantomData };
        batch.clear(&cx).map(|()| batch)
    }

    fn clear(&mut self, cx: &AnyContext) -> Result<()> {
        let no_voxels = cx.scratch().zeros::<Coord>(0)?;
        self.rebuild_from_ijk(cx, (&no_voxels, &Offsets::uniform(self.len(), 0)?))
    }

    /// As [`from_ijk`](crate::from_ijk). `ijk` must have as many members as the batch.
    ///
    /// On a GPU its scratch is 192 bytes for each leaf of the capacity, and under 2 KiB for each
    /// lower node.
    pub fn rebuild_from_ijk<'a, S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        ijk: impl Into<Ragged<'a, [i32; 3]>>,
    ) -> Result<()> {
        self.refill(&cx.erase(), |cx, target| voxelize::refill(cx, ijk.into(), target))
    }

    /// As [`from_points`](crate::from_points), at the cost of [`Self::rebuild_from_ijk`].
    pub fn rebuild_from_points<'a, P: Point, S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        points: impl Into<Ragged<'a, P>>,
    ) -> Result<()> {
        self.refill(&cx.erase(), |cx, target| voxelize::refill(cx, points.into(), target))
    }

    /// The result of `change` to `source`, which may be of either kind. This batch must have the
    /// transforms of that result.
    ///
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
    /// assert_eq!(topology::lookup(&cx, &children, &[[11, 11, 11]])?.to_vec()?, [7]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn rebuild_by<'a, S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        source: &AnyGrids,
        change: impl Into<Change<'a>>,
    ) -> Result<()> {
        let change = change.into();
        let _fence = source.fence("source", cx.stream())?;
        if !matches!(change, Change::Pass(_)) {
            source.check_transforms(self.transforms(), "source")?;
        }
        self.refill(&cx.erase(), |cx, target| match change {
            Change::Pass(pass) => chain::refill(cx, source, pass, target),
            Change::Prune(keep) => prune::refill(cx, source, keep, target),
            Change::Clip(bounds) => region::refill(cx, source, bounds, target),
            Change::Merge(other) => {
                other.check_transforms(source.transforms(), "change")?;
                let _fence = other.fence("change", cx.stream())?;
                by_rule(cx, &Union, &[source, other], target)
            }
        })
    }

    /// Does `work` with the two streams waiting for each other before and after, as under a fence.
    fn refill(
        &mut self,
        cx: &AnyContext,
        work: impl FnOnce(&AnyContext, Target<'_>) -> Result<()>,
    ) -> Result<()> {
        drop(self.buffer.view().fence("self", cx.stream())?);
        self.troubles.post(cx.stream());
        let outcome = work(cx, Target { room: &mut self.room, troubles: &mut self.troubles });
        outcome.and(self.stream().wait_for(cx.stream()))
    }
}

impl<O: ScratchBuffer> Deref for FixedBatch<O> {
    type Target = AnyGrids;

    fn deref(&self) -> &AnyGrids {
        &self.room
    }
}

impl<O: ScratchBuffer> fmt::Debug for FixedBatch<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FixedBatch({} members, {:?}, on {})", self.len(), self.capacity(), self.device())
    }
}
