//! The voxels of one leaf.

use std::ops::{BitAnd, BitOr};
use std::{array, iter};

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::device_struct;

use crate::IndexBox;

device_struct! {
    /// Voxel (x, y, z) is bit `8 * y + z` of `planes[x]`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Mask {
        pub planes: [u64; 8],
    }
}

impl Mask {
    /// The voxels of a plane with z = 0.
    pub const FIRST_COLUMN: u64 = 0x0101_0101_0101_0101;

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.planes.iter().fold(0, |all, plane| all | plane) == 0
    }

    /// Whether the voxel at `offset` is set.
    pub fn has(&self, offset: usize) -> bool {
        self.planes[offset / 64] >> (offset % 64) & 1 == 1
    }

    pub fn count(&self) -> u32 {
        self.planes.iter().map(|plane| plane.count_ones()).sum()
    }

    /// The box around the voxels, within the leaf. The mask must not be empty.
    pub fn bounds(&self) -> IndexBox {
        let occupied = |bits: [bool; 8]| (0..8).map(|i| u8::from(bits[i]) << i).sum::<u8>();
        let rows = self.planes.iter().fold(0, |all, plane| all | plane).to_le_bytes();
        let axes = [
            occupied(self.planes.map(|plane| plane != 0)),
            occupied(rows.map(|row| row != 0)),
            rows.iter().fold(0, |all, row| all | row),
        ];
        IndexBox {
            min: axes.map(|bits| bits.trailing_zeros() as i32),
            max: axes.map(|bits| 7 - bits.leading_zeros() as i32),
        }
    }

    /// The voxels of the leaf `at` that lie in `bounds`.
    pub fn within(bounds: IndexBox, at: [i32; 3]) -> Self {
        let [xs, ys, zs] = array::from_fn(|axis| {
            let origin = 8 * i64::from(at[axis]);
            byte_range(i64::from(bounds.min[axis]) - origin, i64::from(bounds.max[axis]) - origin)
        });
        let plane = u64::from_le_bytes(array::from_fn(|y| zs * (ys >> y & 1)));
        Self { planes: array::from_fn(|x| plane * u64::from(xs >> x & 1)) }
    }
}

impl BitOr for Mask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { planes: array::from_fn(|x| self.planes[x] | other.planes[x]) }
    }
}

impl BitAnd for Mask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self { planes: array::from_fn(|x| self.planes[x] & other.planes[x]) }
    }
}

/// The position of each set bit, in ascending order.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> + '_ {
    words.iter().enumerate().flat_map(|(index, &word)| {
        iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| 64 * index + rest.trailing_zeros() as usize)
    })
}

/// Bits `first` to `last` of a byte, both included. Either may lie outside it.
pub fn byte_range(first: i64, last: i64) -> u8 {
    let below = |bit: i64| (1u32 << bit.clamp(0, 8)) - 1;
    (below(last.saturating_add(1)) & !below(first)) as u8
}
