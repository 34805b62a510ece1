//! A map's memory: a hash table of leaves, and slabs that hold their values and never move.
//!
//! A leaf's values are planes of 512 numbers: the weights, the distances, and one for each channel.

mod table;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{Allocator, AnyBuffer, Device, Error, Result, Stream};
use cuscratch_kernel::internal::{ItemTable, Parts};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};
pub(super) use table::{
    Entry, KEY_REACH, MOST_MEMBERS, NO_KEY, find, key_of, leaf_of, member_of, probe,
};

use crate::{AnyArray, blank};

pub(super) const LEAF_VOXELS: usize = 512;
/// The planes before the features.
pub(super) const WEIGHTS: usize = 0;
pub(super) const DISTANCES: usize = 1;
pub(super) const FEATURES: usize = 2;

const LEAST_ENTRIES: usize = 1 << 14;
/// The first eight slabs hold 64 leaves each. From there on, every four double what there is, so at most a fifth lies idle.
const FIRST_SLAB_LOG2: u32 = 6;
const SLABS: usize = 84;
pub(super) const MOST_LEAVES: usize = slots_of(SLABS).start;

const fn slots_of(slab: usize) -> Range<usize> {
    let doublings = (slab / 4).saturating_sub(1);
    let (log2, place) = (FIRST_SLAB_LOG2 as usize + doublings, slab - 4 * doublings);
    place << log2..(place + 1) << log2
}

/// A slot's slab, and its place there.
fn place_of(slot: u32) -> [usize; 2] {
    let log2 = (slot | 4 << FIRST_SLAB_LOG2).ilog2() - 2;
    [4 * (log2 - FIRST_SLAB_LOG2) + (slot >> log2), slot % (1 << log2)].map(|it| it as usize)
}

device_struct! {
    /// A [`Store`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct DeviceStore {
        table: PtrMut<Entry>,
        slabs: [PtrMut<f32>; SLABS],
        entries: u32,
        leaves: u32,
        planes: u32,
        stamp: u32,
    }
}

kernels! {
    struct Kernels {
        fn move_entries(old: Ptr<Entry>, len: u32, store: DeviceStore);
    }
}

static STORE: Program<Kernels> = Program::new("map_store", || {
    source(cuscratch_topology::internal::tree::source()).code("store.cu", include_str!("store.cu"))
});

/// Adds the kernels' side to a program that has the grids'.
pub(super) fn source(base: Source) -> Source {
    table::constants(ItemTable::source(base))
        .declare::<DeviceStore>()
        .constant("FIRST_SLAB_LOG2", FIRST_SLAB_LOG2)
        .constant("WEIGHTS", WEIGHTS as u32)
        .constant("DISTANCES", DISTANCES as u32)
        .constant("FEATURES", FEATURES as u32)
        .code("store.cuh", include_str!("store.cuh"))
}

/// Its memory is taken and released in the order of one stream, and worked on by that of each call.
pub(super) struct Store {
    allocator: Allocator<AnyBuffer>,
    /// Its length is a power of two.
    pub(super) table: AnyArray<Entry>,
    slabs: Vec<AnyArray<f32>>,
    planes: usize,
    /// The slots that have been given out for good.
    leaves: usize,
    /// That of the entries which the current round has listed.
    stamp: u32,
    /// Whether the table has entries of a round that has not been committed.
    is_pending: bool,
}

impl Store {
    pub(super) fn new(allocator: &Allocator<AnyBuffer>, channels: usize) -> Result<Self> {
        Ok(Self {
            allocator: allocator.clone(),
            table: allocator.zeros(LEAST_ENTRIES)?,
            slabs: Vec::new(),
            planes: FEATURES + channels,
            leaves: 0,
            stamp: 0,
            is_pending: false,
        })
    }

    pub(super) fn device(&self) -> Device {
        self.table.stream().device()
    }

    /// Lets work on `stream` read and write all of it, until the result drops.
    pub(super) fn fence<'a>(&self, stream: &'a Stream) -> Result<Fence<'a>> {
        if stream.device() != self.device() {
            return Err(Error::device_mismatch("map", stream.device(), self.device()));
        }
        if let Some(queue) = stream.queue() {
            queue.refuse_capture("a map, which waits for the host")?;
        }
        let home = self.allocator.stream().clone();
        stream.wait_for(&home).map(|()| Fence { stream, home })
    }

    /// More memory, for a stream that has its fence.
    fn blank<T: Pod>(&self, stream: &Stream, len: usize) -> Result<AnyArray<T>> {
        let memory = blank(&self.allocator, len)?;
        stream.wait_for(memory.stream()).map(|()| memory)
    }

    pub(super) fn leaves(&self) -> usize {
        self.leaves
    }

    pub(super) fn stamp(&self) -> u32 {
        self.stamp
    }

    /// The numbers in a leaf.
    pub(super) fn leaf_len(&self) -> usize {
        self.planes * LEAF_VOXELS
    }

    /// Starts a round, in a table with room for at least `room` more leaves. It forgets any that was not committed.
    pub(super) fn begin(&mut self, stream: &Stream, room: usize) -> Result<()> {
        if self.is_pending || self.stamp == u32::MAX || 2 * (self.leaves + room) > self.table.len()
        {
            let len = (4 * self.leaves + 2 * room)
                .next_power_of_two()
                .clamp(LEAST_ENTRIES, 4 * MOST_LEAVES);
            self.rebuild(stream, len)?;
        }
        (self.stamp, self.is_pending) = (self.stamp + 1, true);
        Ok(())
    }

    fn rebuild(&mut self, stream: &Stream, len: usize) -> Result<()> {
        let mut table = self.blank::<Entry>(stream, len)?;
        // Either table may be released before the store's own fence ends.
        let fence = self.fence(stream)?;
        // SAFETY: that is the whole table.
        unsafe { fill(stream, table.device_ptr(), 0, len * size_of::<Entry>())? };
        if let Some(table) = table.as_host_slice_mut() {
            for old in self
                .table
                .host()
                .iter()
                .filter(|old| old.key != NO_KEY && (old.slot as usize) < self.leaves)
            {
                let at = probe(table, old.key, len).expect("the table has room");
                table[at] = Entry { stamp: 0, ..*old };
            }
        } else {
            let old = &self.table;
            let new =
                DeviceStore { table: (&mut table).into(), entries: len as u32, ..self.on_device() };
            // SAFETY: the new table is empty, and has room for all leaves.
            unsafe {
                STORE.load(stream)?.move_entries(
                    Launch::over(stream, old.len(), 256),
                    old.into(),
                    old.len() as u32,
                    new,
                )?
            };
        }
        drop(fence);
        (self.table, self.stamp, self.is_pending) = (table, 0, false);
        Ok(())
    }

    /// Keeps the leaves that the round has added, and gives them memory.
    pub(super) fn commit(&mut self, stream: &Stream, added: usize) -> Result<()> {
        while slots_of(self.slabs.len()).start < self.leaves + added {
            self.slabs
                .push(self.blank(stream, slots_of(self.slabs.len()).len() * self.leaf_len())?);
        }
        (self.leaves, self.is_pending) = (self.leaves + added, false);
        Ok(())
    }

    /// A kernel may write through it only while the store is borrowed mutably.
    pub(super) fn on_device(&self) -> DeviceStore {
        DeviceStore {
            table: PtrMut::at(self.table.device_ptr()),
            slabs: std::array::from_fn(|at| {
                PtrMut::at(self.slabs.get(at).map_or(0, AnyArray::device_ptr))
            }),
            entries: self.table.len() as u32,
            leaves: self.leaves as u32,
            planes: self.planes as u32,
            stamp: self.stamp,
        }
    }

    /// On the host: the values of a leaf that has been seen.
    pub(super) fn values_of(&self, key: u64) -> Option<&[f32]> {
        let [slab, place] =
            place_of(find(self.table.host(), key).filter(|entry| entry.is_seen())?.slot);
        Some(&self.slabs[slab].host()[place * self.leaf_len()..][..self.leaf_len()])
    }

    /// On the host: the table, and the values for threads to share.
    pub(super) fn split(&mut self) -> (&mut [Entry], Slabs<'_>) {
        let (leaf_len, slabs) =
            (self.leaf_len(), self.slabs.iter_mut().map(|slab| Parts::new(slab.host_mut())));
        (self.table.host_mut(), Slabs { slabs: slabs.collect(), leaf_len })
    }

    /// The same store, in the memory of `allocator`.
    pub(super) fn moved_to(self, allocator: &Allocator<AnyBuffer>) -> Result<Self> {
        let slabs =
            self.slabs.into_iter().map(|slab| allocator.upload(&slab)).collect::<Result<_>>()?;
        Ok(Self {
            table: allocator.upload(&self.table)?,
            slabs,
            allocator: allocator.clone(),
            ..self
        })
    }
}

/// When it drops, the stream of a store's memory waits for the one that has used it.
#[must_use]
pub(super) struct Fence<'a> {
    stream: &'a Stream,
    home: Stream,
}

impl Drop for Fence<'_> {
    fn drop(&mut self) {
        // A wait fails only with the device, which the stream's next call reports.
        let _ = self.home.wait_for(self.stream);
    }
}

pub(super) struct Slabs<'a> {
    slabs: Vec<Parts<'a, f32>>,
    leaf_len: usize,
}

impl<'a> Slabs<'a> {
    /// # Safety
    /// No slot may be taken twice.
    pub(super) unsafe fn take(&self, slot: u32) -> &'a mut [f32] {
        let [slab, place] = place_of(slot);
        // SAFETY: slots do not overlap.
        unsafe { self.slabs[slab].take(place * self.leaf_len..(place + 1) * self.leaf_len) }
    }
}

#[test]
fn slabs_follow_each_other_and_hold_their_slots() {
    assert_eq!((slots_of(0), MOST_LEAVES), (0..64, 1 << 28));
    for (slab, slots) in (0..SLABS).map(slots_of).enumerate() {
        assert_eq!(slots.end, slots_of(slab + 1).start);
        assert_eq!(
            [slots.start, slots.end - 1].map(|slot| place_of(slot as u32)),
            [[slab, 0], [slab, slots.len() - 1]]
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_store() {
    cuscratch_kernel::internal::assert_compiles(&STORE);
}
