//! Space cut into equal windows.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::Result;
use cuscratch_kernel::{Source, device_struct};

use crate::Coord;
use crate::grid::per_axis::check_sizes;

device_struct! {
    /// A voxel lies in the window `floor((voxel + shift) / sides)`.
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    pub struct Windows {
        sides: [u32; 3],
        /// Less than the sides.
        shift: [u32; 3],
    }
}

impl Windows {
    /// Each voxel is its own.
    pub const VOXELS: Self = Self { sides: [1; 3], shift: [0; 3] };

    /// Fails if a side is out of range.
    pub fn new(sides: [i64; 3], shift: [i64; 3]) -> Result<Self> {
        check_sizes("sides", sides, 1)?;
        let shift = [0, 1, 2].map(|axis| shift[axis].rem_euclid(sides[axis]) as u32);
        Ok(Self { sides: sides.map(|side| side as u32), shift })
    }

    /// Adds the kernels' side: `window_of`.
    pub fn source(base: Source) -> Source {
        base.declare::<Self>().code("windows.cuh", include_str!("windows.cuh"))
    }

    /// The window that holds `voxel`.
    pub fn of(&self, voxel: Coord) -> [i64; 3] {
        let shifted = |axis: usize| i64::from(voxel[axis]) + i64::from(self.shift[axis]);
        [0, 1, 2].map(|axis| shifted(axis).div_euclid(self.sides[axis].into()))
    }
}
