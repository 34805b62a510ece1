//! The two calls that bring what the device knows to the host.

use cuscratch_alloc::internal::{Mailbox, copy};
use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};

use super::{Capacity, FixedGrids, Overflow};
use crate::engine::refill::Troubles;
use crate::grid::positions::Fault;
use crate::passes::select::unpadded;
use crate::tree::{Counts, Member};
use crate::{GridBatch, Grids};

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
    pub(super) fn into_error(self, counts: Counts) -> Error {
        let own = Capacity::from_counts(counts);
        match self.overflow(counts).map(|overflow| overflow?.needed) {
            Ok(Some(needed)) => Error::overflow(format!("it has {own:?}, and needs {needed:?}")),
            Ok(None) => Error::overflow(format!("it has {own:?}, and needs far more")),
            Err(fault) => fault,
        }
    }
}

impl FixedGrids {
    /// Waits for the host, says whether any rebuild since the last call did not fit, and lowers
    /// the flag. The flags of other batches do not make this wait fail.
    ///
    /// If one met a bad point, or left the range of coordinates, this fails with the error that the
    /// ordinary operator would have given.
    pub fn take_overflow(&mut self) -> Result<Option<Overflow>> {
        let grids = &self.room.grids;
        self.status.troubles.take(grids.stream())?.overflow(grids.layout.total)
    }

    /// An ordinary batch of the same voxels. It waits for the host once, and is then one copy.
    ///
    /// Fails if the last rebuild did, so that an empty result always means that there were none.
    pub fn resolve<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
    ) -> Result<GridBatch<O>> {
        self.resolve_erased(&cx.erase()).map(GridBatch::new)
    }

    fn resolve_erased(&self, cx: &AnyContext) -> Result<Grids> {
        let grids = self.used_on(self.stream());
        let _fence = grids.fence("self", cx.stream())?;
        let (is_void, members) = self.download()?;
        if is_void {
            return Err(Error::invalid("self", "its last rebuild failed, or that of its source"));
        }
        unpadded(cx, grids, &members)
    }

    /// Whether it is void, and its directory, in one wait.
    fn download(&self) -> Result<(bool, Vec<Member>)> {
        let (grids, is_void) = (&self.room.grids, &self.status.is_void);
        let Some(queue) = self.stream().queue() else {
            return Ok((is_void.to_vec()? != [0], grids.layout.members.clone()));
        };
        let (directory, bytes) =
            (grids.directory(0..grids.len()), grids.len() * size_of::<Member>());
        let mut mailbox = Mailbox::new(queue, bytes + size_of::<u32>())?;
        let to = mailbox.device_ptr();
        // SAFETY: the mailbox has room for both, and waits for the stream before it is freed.
        unsafe {
            copy(self.stream(), to, directory.members.address(), bytes)?;
            copy(self.stream(), to + bytes as u64, is_void.device_ptr(), size_of::<u32>())?;
        }
        let (members, is_void) = mailbox.wait::<u8>()?.split_at(bytes);
        Ok((is_void != [0; 4], bytemuck::cast_slice(members).to_vec()))
    }
}
