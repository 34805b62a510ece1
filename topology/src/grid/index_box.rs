//! Boxes of voxels.

use std::{array, iter};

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
    #[doc(hidden)]
    #[inline]
    pub fn cells(self, log2: u32) -> Self {
        let cell = |[x, y, z]: Coord| [x >> log2, y >> log2, z >> log2];
        Self { min: cell(self.min), max: cell(self.max) }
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
    #[doc(hidden)]
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Coord> {
        let Self { min, max } = self;
        iter::successors((!self.is_empty()).then_some(min), move |&[x, y, z]| match () {
            _ if z < max[2] => Some([x, y, z + 1]),
            _ if y < max[1] => Some([x, y + 1, min[2]]),
            _ => (x < max[0]).then(|| [x + 1, min[1], min[2]]),
        })
    }
}
