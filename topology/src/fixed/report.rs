//! The two calls that bring what the device knows to the host.

use cuscratch_alloc::internal::{Mailbox, copy, fill};
use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};

use super::{Capacity, FixedGrids, Overflow};
use crate::engine::refill::Status;
use crate::grid::positions::Fault;
use crate::passes::select::unpadded;
use crate::tree::Member;
use crate::{GridBatch, Grids};

impl FixedGrids {
    /// Waits for the host, says whether any rebuild since the last call did not fit, and lowers
    /// the flag.
    ///
    /// If one met a bad point, or left the range of coordinates, this fails with the error that the
    /// ordinary operator would have given.
    pub fn take_overflow(&mut self) -> Result<Option<Overflow>> {
        let (status, _) = self.download(0)?;
        let flags = std::mem::offset_of!(Status, is_void);
        // SAFETY: the fill covers the start of the status, on its own stream.
        unsafe { fill(self.stream(), self.status.device_ptr(), 0, flags)? };

        Fault::first(status.non_finite, status.out_of_range).map_or(Ok(()), Err)?;
        if status.troubles & Status::ESCAPED != 0 {
            return Err(Error::out_of_range("the result of a pass"));
        }
        let needed = Capacity::from_counts(status.needed.max(self.padded().layout.total));
        let needed = (status.troubles & Status::UNCOUNTED == 0).then_some(needed);
        Ok((status.troubles != 0).then_some(Overflow { needed }))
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
        let _fence = self.padded().fence("self", cx.stream())?;
        let (status, members) = self.download(self.padded().len())?;
        if status.is_void != 0 {
            let reason =
                "its last rebuild failed; `take_overflow`, on it or on its source, says why";
            return Err(Error::invalid("self", reason));
        }
        unpadded(cx, self.padded(), &members)
    }

    /// The status and the first `members` of the directory, in one wait.
    fn download(&self, members: usize) -> Result<(Status, Vec<Member>)> {
        let Some(queue) = self.stream().queue() else {
            return Ok((self.status.host()[0], self.padded().layout.members[..members].to_vec()));
        };
        let (directory, bytes) =
            (self.padded().directory(0..members), members * size_of::<Member>());
        let mut mailbox = Mailbox::new(queue, bytes + size_of::<Status>())?;
        let to = mailbox.device_ptr();
        // SAFETY: the mailbox has room for both, and waits for the stream before it is freed.
        unsafe {
            copy(self.stream(), to, directory.members.address(), bytes)?;
            copy(self.stream(), to + bytes as u64, self.status.device_ptr(), size_of::<Status>())?;
        }
        let (members, status) = mailbox.wait::<u8>()?.split_at(bytes);
        Ok((*bytemuck::from_bytes(status), bytemuck::cast_slice(members).to_vec()))
    }
}
