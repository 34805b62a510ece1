//! A hash table that finds equal items. The twin of `table.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::{AnyArray, PtrMut, Source, device_struct};

device_struct! {
    /// It starts as zeros. A table has more of these than unequal items, and fewer than 2^32.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct ItemSlot {
        /// The complement of the least item that has claimed it.
        not_owner: u32,
        /// How many have.
        pub count: u32,
        /// For the caller.
        pub bits: u32,
        /// For the caller.
        pub sum: i32,
    }

    /// Slots on a GPU.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct ItemTable {
        slots: PtrMut<ItemSlot>,
        len: u64,
    }
}

/// Spreads each bit over all, as the last step of SplitMix64 does.
pub fn scrambled(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl ItemTable {
    /// Adds the kernels' side: `claim` and `find_owner`.
    pub fn source(base: Source) -> Source {
        base.declare::<Self>().code("table.cuh", include_str!("table.cuh"))
    }

    /// It borrows nothing.
    pub fn of(slots: &AnyArray<ItemSlot>) -> Self {
        Self { slots: PtrMut::at(slots.device_ptr()), len: slots.len() as u64 }
    }
}

impl ItemSlot {
    /// The least item that has claimed it.
    pub fn owner(&self) -> Option<usize> {
        (self.not_owner != 0).then_some(!self.not_owner as usize)
    }

    /// The place of the slot of the items that `is_equal`, or of the empty one that they would get.
    pub fn find(slots: &[Self], key: u64, is_equal: impl Fn(usize) -> bool) -> usize {
        let mut at = (((scrambled(key) >> 32) * slots.len() as u64) >> 32) as usize;
        while slots[at].owner().is_some_and(|owner| !is_equal(owner)) {
            at = if at + 1 == slots.len() { 0 } else { at + 1 };
        }
        at
    }

    /// Counts `item` in that slot, and gives its place.
    pub fn claim(
        slots: &mut [Self],
        key: u64,
        item: usize,
        is_equal: impl Fn(usize) -> bool,
    ) -> usize {
        let at = Self::find(slots, key, is_equal);
        slots[at].not_owner = slots[at].not_owner.max(!(item as u32));
        slots[at].count += 1;
        at
    }
}
