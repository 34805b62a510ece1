//! The calls that bring what the device knows to the host.

use cuscratch_alloc::{Context, Error, Result, ScratchBuffer};

use super::{Capacity, FixedBatch, Overflow};
use crate::engine::refill::Troubles;
use crate::grid::positions::Fault;
use crate::passes::select::unpadded;
use crate::tree::Counts;
use crate::{AnyGrids, GridBatch};

/// In percent: what a batch grows by beyond its need, and if that was too large to count.
const HEADROOM: u32 = 50;
const BLIND_HEADROOM: u32 = 200;

impl Troubles {
    /// For a batch that has room for `counts`.
    fn overflow(self, counts: Counts) -> Result<Option<Overflow>> {
        Fault::first(self.non_finite, self.out_of_range).map_or(Ok(()), Err)?;
        if self.kinds & Self::ESCAPED != 0 {
            return Err(Error::out_of_range("the result of a pass"));
        }
        let needed = Capacity::from_counts(self.needed.max(counts));
        let needed = (self.kinds & Self::UNCOUNTED == 0).then_some(needed);
        Ok((self.kinds != 0).then_some(Overflow { needed }))
    }

    /// What a wait fails with.
    pub(super) fn into_error(self, counts: Counts, can_grow: bool) -> Error {
        let needed = match self.overflow(counts).map(|overflow| overflow?.needed) {
            Ok(Some(needed)) => format!("{needed:?}"),
            Ok(None) => "far more".to_owned(),
            Err(fault) => return fault,
        };
        let remedy = match can_grow {
            true => "`grow` it, and take the step again",
            false => "it has been dropped since, and what was computed from it is wrong",
        };
        let own = Capacity::from_counts(counts);
        Error::overflow(format!("it has {own:?}, and needs {needed}; {remedy}"))
    }
}

impl<O: ScratchBuffer> FixedBatch<O> {
    /// Waits for the host, and says whether any rebuild since the last call did not fit. That then no
    /// longer makes waits fail, so discard what was computed from it. Other batches do not make this wait fail.
    ///
    /// If one met a bad point, or left the range of coordinates, this fails with the error that the
    /// ordinary operator would have given. A batch whose last rebuild failed is refused until the next.
    pub fn take_overflow(&mut self) -> Result<Option<Overflow>> {
        let overflow = self.troubles.take(self.room.stream())?.overflow(self.layout.total)?;
        self.unmet = overflow.or(self.unmet);
        Ok(overflow)
    }

    /// [Takes](Self::take_overflow) any overflow, unless you have, and then becomes an empty batch with
    /// half as much room again as was needed. Returns whether it grew, and so moved in memory.
    ///
    /// Call it on each batch of a step that has failed, and take the step again.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Error, Stream};
    /// # use cuscratch_topology::{Capacity, FixedBatch, Transform};
    /// # let cx = Context::new(Stream::host());
    /// let mut grid = FixedBatch::new(&cx, Transform::IDENTITY, Capacity::default())?;
    /// grid.rebuild_from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]])?;
    /// assert!(matches!(cx.stream().synchronize(), Err(Error::Overflow { .. })));
    /// assert!(grid.grow(&cx)? && grid.rows() == 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn grow<S: ScratchBuffer>(&mut self, cx: &Context<S, O>) -> Result<bool> {
        let Some(Overflow { needed }) = self.take_overflow()?.or(self.unmet) else {
            if self.troubles.watch().is_spoilt() {
                self.clear(&cx.erase())?;
            }
            return Ok(false);
        };
        let capacity = match needed {
            Some(needed) => needed.with_headroom(HEADROOM),
            None => self.capacity().with_headroom(BLIND_HEADROOM),
        };
        *self = Self::new(cx, self.transforms(), capacity)?;
        Ok(true)
    }

    /// An ordinary batch of the same voxels. It waits for the host once, and is then one copy.
    ///
    /// Fails if the last rebuild did, so that an empty result always means that there were none.
    pub fn resolve<S: ScratchBuffer, R: ScratchBuffer>(
        &self,
        cx: &Context<S, R>,
    ) -> Result<GridBatch<R>> {
        let _fence = self.fence("self", cx.stream())?;
        let members = self.download_members()?;
        if self.troubles.watch().is_spoilt() {
            return Err(AnyGrids::void_error());
        }
        unpadded(&cx.erase(), self, &members).map(GridBatch::new)
    }
}
