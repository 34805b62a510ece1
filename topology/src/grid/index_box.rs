//! Boxes of voxels.

use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::device_struct;

use crate::Coord;

device_struct! {
    /// The voxels from `min` to `max`, both included. It is empty if `min` exceeds `max` on any
    /// axis.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
    pub struct IndexBox {
        /// The lowest corner.
        pub min: [i32; 3],
        /// The highest corner.
        pub max: [i32; 3],
    }
}

impl IndexBox {
    /// What NanoVDB stores for an empty grid, and the identity of [`Self::union`].
    pub(crate) const EMPTY: Self = Self { min: [i32::MAX; 3], max: [i32::MIN; 3] };

    /// The box with these corners.
    pub const fn new(min: [i32; 3], max: [i32; 3]) -> Self {
        Self { min, max }
    }

    /// Whether it holds no voxel.
    pub fn is_empty(&self) -> bool {
        (0..3).any(|axis| self.min[axis] > self.max[axis])
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            min: array::from_fn(|axis| self.min[axis].min(other.min[axis])),
            max: array::from_fn(|axis| self.max[axis].max(other.max[axis])),
        }
    }

    pub(crate) fn intersection(self, other: Self) -> Self {
        Self {
            min: array::from_fn(|axis| self.min[axis].max(other.min[axis])),
            max: array::from_fn(|axis| self.max[axis].min(other.max[axis])),
        }
    }

    /// The cell `at` of a lattice whose cells are 2^`log2` wide.
    pub(crate) fn cell(at: Coord, log2: u32) -> Self {
        let min = at.map(|c| c << log2);
        Self { min, max: min.map(|c| c | ((1 << log2) - 1)) }
    }

    /// The cells, 2^`log2` wide, that a box touches if it is not empty.
    pub(crate) fn cells(self, log2: u32) -> Self {
        Self { min: self.min.map(|c| c >> log2), max: self.max.map(|c| c >> log2) }
    }

    /// The number of voxels along each axis.
    pub fn extent(self) -> [u64; 3] {
        array::from_fn(|axis| {
            (i64::from(self.max[axis]) - i64::from(self.min[axis]) + 1).max(0) as u64
        })
    }

    /// The number of voxels, saturating.
    pub(crate) fn volume(self) -> u64 {
        self.extent().into_iter().fold(1, u64::saturating_mul)
    }

    /// Each voxel, x-major.
    pub(crate) fn iter(self) -> impl Iterator<Item = Coord> {
        let Self { min, max } = if self.is_empty() { Self::EMPTY } else { self };
        (min[0]..=max[0]).flat_map(move |x| {
            (min[1]..=max[1]).flat_map(move |y| (min[2]..=max[2]).map(move |z| [x, y, z]))
        })
    }
}
