//! The hash table of drafts, and what it reports to the host. `table.cuh` is its device side.

use std::mem::offset_of;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Mailbox;
use cuscratch_alloc::{AnyContext, Error, Result, Stream};
use cuscratch_kernel::{PtrMut, Source, device_struct};

use crate::engine::step::Forecast;
use crate::tree::{self, CHILD_WORDS, Census, Counts};
use crate::{AnyArray, Coord, IndexBox};

/// Two tables of 32-bit slots, which are at most half full, and at least a quarter.
const BYTES_PER_DRAFT: usize = size_of::<Key>() + size_of::<Draft>() + size_of::<Summary>() + 32;
/// Over 2 TiB of lower nodes.
const MAX_CAPACITY: u64 = 1 << 26;
const GROWTH: u64 = 4;
/// What a first table may take, with a share of the input's size. It keeps a pass within its limit.
const BASE_BYTES: usize = 384 << 10;
const INPUT_SHARE: usize = 3;
/// Few drafts are cut along x into up to so many slices, each for a block of its own.
pub(super) const MOST_SLICES: usize = 8;

device_struct! {
    /// Which lower node a draft is.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Key {
        at: Coord,
        /// The member plus one, so that zeroed memory matches no key.
        tag: u32,
    }

    /// An [`IndexBox`] in a form that starts at zero and grows by atomics.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Extent {
        /// `i32::MAX - min` and `max - i32::MIN`.
        from_top: [u32; 3],
        from_bottom: [u32; 3],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Draft {
        children: [u64; CHILD_WORDS],
        /// For loose leaves: the number of children before each word, and where the first one is.
        ranks: [u16; CHILD_WORDS],
        first_leaf: u64,
        extent: Extent,
        slice_voxels: [u32; MOST_SLICES],
    }

    /// What it takes to place a counted draft among the others.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Summary {
        tile: u64,
        member: u32,
        slot: u32,
        voxels: u32,
        leaves: u32,
        /// 1 for just one of the drafts under each upper node.
        opens_upper: u32,
        padding: u32,
    }

    /// A member's [`Census`] so far.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Tally {
        counts: Counts,
        extent: Extent,
    }

    /// The head of a report. The tallies follow it.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Progress {
        /// May exceed the capacity, which means that marks were lost.
        pub(super) drafts: u32,
        finished_blocks: u32,
        pub(super) leaves: u64,
        /// The complement of the first row with that fault, or 0.
        pub(crate) non_finite: u64,
        pub(crate) out_of_range: u64,
        padding: [u64; 2],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Table {
        progress: PtrMut<Progress>,
        tallies: PtrMut<Tally>,
        keys: PtrMut<Key>,
        drafts: PtrMut<Draft>,
        summaries: PtrMut<Summary>,
        slots: PtrMut<u32>,
        upper_slots: PtrMut<u32>,
        capacity: u32,
        slot_mask: u32,
        pub(super) members: u64,
        /// The number of loose leaves that there is room for, where that was fixed beforehand.
        pub(super) leaf_room: u64,
    }
}

// Kernels read a key as an `int4`, a summary as two, and copy a report in pieces of that size.
const _: () = assert!(
    offset_of!(Key, tag) == 12
        && size_of::<Key>() == 16
        && size_of::<Summary>() == 32
        && size_of::<Progress>() == size_of::<Tally>()
        && size_of::<Tally>().is_multiple_of(16)
);

pub(crate) fn source() -> Source {
    tree::source()
        .declare::<Table>()
        .code("table.cuh", include_str!("table.cuh"))
        .code("marks.cuh", include_str!("marks.cuh"))
}

/// A [`Table`] and its memory. Clones share it.
#[derive(Clone)]
pub(super) struct Drafts {
    pub(super) table: Table,
    /// The number of drafts once a report has told it, and the capacity until then.
    pub(super) len: usize,
    memory: Rc<AnyArray<u8>>,
}

pub(super) struct Report {
    pub(super) progress: Progress,
    pub(super) overflowed: bool,
    pub(super) censuses: Vec<Census>,
}

impl Drafts {
    /// Room for all that the step can touch, if that is within reason.
    pub(super) fn first_capacity(cx: &AnyContext, forecast: &Forecast) -> u64 {
        let bytes = BASE_BYTES + forecast.input_bytes / INPUT_SHARE;
        let bytes = cx.scratch_budget().map_or(bytes, |budget| bytes.min(budget / 4));
        let affordable = (bytes / BYTES_PER_DRAFT) as u64;
        affordable.max(2 * forecast.least_drafts).min(forecast.most_drafts).max(1)
    }

    /// The capacity to try after `capacity` has overflowed.
    pub(super) fn grown(capacity: u64, most_drafts: u64) -> u64 {
        (capacity * GROWTH).min(most_drafts).max(capacity + 1)
    }

    /// An empty table.
    pub(super) fn new(cx: &AnyContext, capacity: u64, members: usize) -> Result<Self> {
        if capacity > MAX_CAPACITY {
            return Err(Error::out_of_memory((capacity as usize).saturating_mul(BYTES_PER_DRAFT)));
        }
        Self::in_memory(capacity, members, |bytes| cx.scratch().zeros(bytes))
    }

    /// A copy that shares nothing.
    pub(super) fn duplicate(&self, cx: &AnyContext) -> Result<Self> {
        let Table { capacity, members, .. } = self.table;
        let copy = Self::in_memory(capacity.into(), members as usize, |_| {
            cx.scratch().upload(&*self.memory)
        })?;
        Ok(Self { len: self.len, ..copy })
    }

    fn in_memory(
        capacity: u64,
        members: usize,
        allocate: impl FnOnce(usize) -> Result<AnyArray<u8>>,
    ) -> Result<Self> {
        let len = capacity as usize;
        let slots = (2 * len).next_power_of_two();
        let sizes = [
            size_of::<Progress>(),
            members * size_of::<Tally>(),
            len * size_of::<Key>(),
            len * size_of::<Draft>(),
            len * size_of::<Summary>(),
            slots * size_of::<u32>(),
            slots * size_of::<u32>(),
        ];
        let memory = allocate(sizes.iter().sum())?;
        let part = |index: usize| memory.device_ptr() + sizes[..index].iter().sum::<usize>() as u64;
        let table = Table {
            progress: PtrMut::at(part(0)),
            tallies: PtrMut::at(part(1)),
            keys: PtrMut::at(part(2)),
            drafts: PtrMut::at(part(3)),
            summaries: PtrMut::at(part(4)),
            slots: PtrMut::at(part(5)),
            upper_slots: PtrMut::at(part(6)),
            capacity: capacity as u32,
            slot_mask: slots as u32 - 1,
            members: members as u64,
            leaf_room: u64::MAX,
        };
        Ok(Self { table, len, memory: Rc::new(memory) })
    }

    /// Has `launch` queue a kernel that ends with `send_report`, and waits for the host.
    pub(super) fn wait_for_report(
        &mut self,
        stream: &Stream,
        launch: impl FnOnce(Table, PtrMut<u32>) -> Result<()>,
    ) -> Result<Report> {
        let queue = stream.gpu_queue()?;
        let bytes = (1 + self.table.members as usize) * size_of::<Tally>();
        let mut mailbox = Mailbox::new(queue, bytes)?;
        launch(self.table, PtrMut::at(mailbox.device_ptr()))?;
        let words = mailbox.wait::<Tally>()?;
        let progress: Progress = bytemuck::cast(words[0]);
        self.len = progress.drafts.min(self.table.capacity) as usize;
        Ok(Report {
            progress,
            overflowed: progress.drafts > self.table.capacity,
            censuses: words[1..].iter().map(Tally::census).collect(),
        })
    }
}

impl Tally {
    fn census(&self) -> Census {
        let min = self.extent.from_top.map(|by| i32::MAX.wrapping_sub_unsigned(by));
        let max = self.extent.from_bottom.map(|by| i32::MIN.wrapping_add_unsigned(by));
        Census { counts: self.counts, bounds: IndexBox::new(min, max) }
    }
}
