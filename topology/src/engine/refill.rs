//! Passes whose result goes into a batch that exists, with counts that stay on its device.

use std::ops::Deref;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Notice, Watch};
use cuscratch_alloc::{Allocator, AnyBuffer, AnyContext, Result};
use cuscratch_kernel::device_struct;

use super::{Limit, Rule, cpu, cuda};
use crate::grid::any::{Fixed, Owned};
use crate::tree::{Census, Counts, Layout, Preamble};
use crate::{AnyArray, AnyGrids, Transform};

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

impl Troubles {
    pub(crate) const TOO_SMALL: u32 = 1;
    /// It outgrew even the scratch that counts it.
    pub(crate) const UNCOUNTED: u32 = 2;
    /// A pass left the range of coordinates.
    pub(crate) const ESCAPED: u32 = 4;

    pub(crate) fn are_none(&self) -> bool {
        self.kinds == 0 && self.non_finite == 0 && self.out_of_range == 0
    }
}

/// Grids of fixed capacity, and what a GPU writes at the start of each.
pub(crate) struct Room {
    pub(crate) grids: AnyGrids<Owned>,
    pub(super) preambles: AnyArray<Preamble>,
}

impl Deref for Room {
    type Target = AnyGrids;

    fn deref(&self) -> &AnyGrids {
        &self.grids
    }
}

impl Room {
    /// It must be refilled before it is read. Its headers are blank, which only users' kernels mind.
    pub(crate) fn new(
        cx: &AnyContext,
        allocator: &Allocator<AnyBuffer>,
        transforms: Vec<Transform>,
        room: Counts,
        watch: Option<Watch>,
    ) -> Result<Self> {
        let empty = vec![Census::EMPTY; transforms.len()];
        let layout = Layout::new(empty, transforms)?.padded_to(room);
        Limit::of_machine(cx).admit(layout.grid_bytes)?;
        let preambles = allocator.zeros(layout.members.len())?;
        let fixed = Fixed { is_void: allocator.zeros(1)?.into(), watch, planned: None };
        // SAFETY: a refill writes all that its directory then leads to.
        let buffer = unsafe { allocator.uninit(layout.buffer_bytes())? };
        Ok(Self { grids: AnyGrids::new(buffer, layout, Some(fixed))?, preambles })
    }

    /// Puts each member's transform in its header, from the next refill on. Waits for the host.
    pub(crate) fn upload_headers(&mut self) -> Result<()> {
        let preambles = Vec::from_iter((0..self.len()).map(|member| self.layout.preamble(member)));
        self.preambles.copy_from(&preambles)
    }
}

/// Where a refill goes. The room must be fenced, and the troubles posted on its stream.
pub(crate) struct Target<'a> {
    pub(crate) room: &'a mut Room,
    pub(crate) troubles: &'a mut Notice<Troubles>,
}

impl Target<'_> {
    pub(super) fn capacity(&self) -> Counts {
        self.room.layout.total
    }
}

/// One pass over fenced sources. If its result does not fit, or a source is void, the target becomes void.
pub(crate) fn by_rule(
    cx: &AnyContext,
    rule: &dyn Rule,
    sources: &[&AnyGrids],
    target: Target<'_>,
) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::refill_by_rule(cx, rule, sources, target),
        Some(_) => cuda::refill_by_rule(cx, rule, sources, target),
    }
}
