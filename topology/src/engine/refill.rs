//! Passes whose result goes into a batch that exists, with counts that stay on its device.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Notice;
use cuscratch_alloc::{Allocator, AnyBuffer, AnyContext, Result};
use cuscratch_kernel::device_struct;

use super::{Limit, Rule, cpu, cuda};
use crate::tree::{Census, Counts, Layout, Preamble};
use crate::{AnyArray, Grids, Transform};

device_struct! {
    /// What refills have run into. It adds up until the host takes it.
    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    pub(crate) struct Troubles {
        /// The most that was asked for by those that did not fit, and could be counted.
        pub(crate) needed: Counts,
        /// The complement of the first row with that fault, or 0.
        pub(crate) non_finite: u64,
        pub(crate) out_of_range: u64,
        /// Any of the constants below.
        pub(crate) kinds: u32,
        padding: u32,
    }
}

/// What became of a batch's refills.
pub(crate) struct Status {
    pub(crate) troubles: Notice<Troubles>,
    /// One element: whether the last one left the batch empty for a trouble, its own or its source's.
    pub(crate) is_void: AnyArray<u32>,
}

impl Troubles {
    pub(crate) const TOO_SMALL: u32 = 1;
    /// It outgrew even the scratch that counts it.
    pub(crate) const UNCOUNTED: u32 = 2;
    /// A pass left the range of coordinates.
    pub(crate) const ESCAPED: u32 = 4;
}

/// Padded grids, and what a GPU writes at the start of each.
pub(crate) struct Room {
    pub(crate) grids: Grids,
    pub(super) preambles: AnyArray<Preamble>,
}

impl Room {
    /// It must be refilled before it is read. Its headers are blank, which only users' kernels mind.
    pub(crate) fn new(
        cx: &AnyContext,
        allocator: &Allocator<AnyBuffer>,
        transforms: Vec<Transform>,
        room: Counts,
    ) -> Result<Self> {
        let empty = vec![Census::EMPTY; transforms.len()];
        let layout = Layout::new(empty, transforms)?.padded_to(room);
        Limit::of_machine(cx).admit(layout.grid_bytes)?;
        let preambles = allocator.zeros(layout.members.len())?;
        // SAFETY: a refill writes all that its directory then leads to.
        let mut grids = Grids::new(unsafe { allocator.uninit(layout.buffer_bytes())? }, layout)?;
        grids.is_padded = true;
        Ok(Self { grids, preambles })
    }

    /// Puts each member's transform in its header, from the next refill on. Waits for the host.
    pub(crate) fn upload_headers(&mut self) -> Result<()> {
        let preambles = (0..self.grids.len()).map(|member| self.grids.layout.preamble(member));
        self.preambles.copy_from(&Vec::from_iter(preambles))
    }
}

/// Where a refill goes. Both parts must be fenced, and the troubles posted on its stream.
pub(crate) struct Target<'a> {
    pub(crate) room: &'a mut Room,
    pub(crate) status: &'a mut Status,
}

impl Target<'_> {
    pub(super) fn capacity(&self) -> Counts {
        self.room.grids.layout.total
    }
}

/// What a refill by a rule reads. Both parts must be fenced.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) grids: &'a Grids,
    /// `None` if it is the target's own, as after an earlier step of one pass.
    pub(crate) status: Option<&'a Status>,
}

impl<'a> Origin<'a> {
    pub(crate) fn earlier_step(room: &'a Room) -> Self {
        Self { grids: &room.grids, status: None }
    }
}

/// One pass. If its result does not fit, or its origin is void, the target becomes void.
pub(crate) fn by_rule(
    cx: &AnyContext,
    rule: &dyn Rule,
    origin: Origin<'_>,
    target: Target<'_>,
) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::refill_by_rule(cx, rule, origin, target),
        Some(_) => cuda::refill_by_rule(cx, rule, origin, target),
    }
}
