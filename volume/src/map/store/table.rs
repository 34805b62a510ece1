//! The hash table of a map's leaves, with linear probing. The twin of `store.cuh`.

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::internal::scrambled;
use cuscratch_kernel::{Source, device_struct};

use crate::Coord;

/// A key is a member's number, and then x, y and z of a leaf, counted from the member's home, in so many bits each.
const KEY_BITS: u32 = 18;
/// No coordinate in a key is this far from 0. So no key is [`NO_KEY`].
pub(crate) const KEY_REACH: i32 = 1 << (KEY_BITS - 1);
pub(crate) const MOST_MEMBERS: usize = 1 << (u64::BITS - 3 * KEY_BITS);
pub(crate) const NO_KEY: u64 = 0;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Entry {
        pub(crate) key: u64,
        /// The map's version when the leaf last changed. While it is 0 the leaf is *unseen*: its memory is undefined, and it
        /// counts as absent.
        pub(crate) changed: u64,
        /// Where its values are.
        pub(crate) slot: u32,
        /// That of the last round which listed it.
        pub(crate) stamp: u32,
        /// Its place in that round's list.
        pub(crate) turn: u32,
        /// The list itself, which can be no longer than the table: the entry whose turn is this one's index.
        pub(crate) listed: u32,
    }
}

impl Entry {
    pub(crate) fn is_seen(&self) -> bool {
        self.changed != 0
    }
}

pub(super) fn constants(base: Source) -> Source {
    base.constant("KEY_BITS", KEY_BITS).constant("KEY_REACH", KEY_REACH).constant("NO_KEY", NO_KEY)
}

/// It is [`NO_KEY`] out of reach.
pub(crate) fn key_of(member: usize, leaf: Coord) -> u64 {
    match leaf.iter().all(|c| c.unsigned_abs() < KEY_REACH as u32) {
        true => leaf.iter().fold(member as u64, |key, c| key << KEY_BITS | (c + KEY_REACH) as u64),
        false => NO_KEY,
    }
}

pub(crate) fn member_of(key: u64) -> usize {
    (key >> (3 * KEY_BITS)) as usize
}

pub(crate) fn leaf_of(key: u64) -> Coord {
    [2, 1, 0].map(|field| ((key >> (field * KEY_BITS)) % (1 << KEY_BITS)) as i32 - KEY_REACH)
}

/// The entry that has `key`, or else the empty one that it would get. It gives up after so many `probes`.
pub(crate) fn probe(table: &[Entry], key: u64, probes: usize) -> Option<usize> {
    let first = scrambled(key) as u32 as usize;
    (first..first + probes)
        .map(|at| at & (table.len() - 1))
        .find(|&at| [key, NO_KEY].contains(&table[at].key))
}

pub(crate) fn find(table: &[Entry], key: u64) -> Option<&Entry> {
    probe(table, key, table.len()).map(|at| &table[at]).filter(|entry| entry.key != NO_KEY)
}
