//! The box that a sparse tensor keeps to, as spconv's `spatial_shape`.

use std::array;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::{ConvGeometry, Grids, IndexBox};

use crate::Direction;

/// The sides of a box from voxel (0, 0, 0).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape([i64; 3]);

impl Shape {
    /// Fails if a voxel of the box would have no coordinates.
    pub fn new(sides: [i64; 3]) -> Result<Self> {
        if sides.iter().all(|side| (1..=i32::MAX.into()).contains(side)) {
            return Ok(Self(sides));
        }
        Err(Error::invalid("shape", format!("{sides:?} is not from 1 to 2^31 - 1")))
    }

    /// Along x, y and z.
    pub fn sides(self) -> [i64; 3] {
        self.0
    }

    /// Its voxels.
    pub fn bounds(self) -> IndexBox {
        IndexBox::new([0; 3], self.0.map(|side| side as i32 - 1))
    }

    /// Whether all voxels of `grids` lie in it.
    pub(crate) fn holds(self, grids: &Grids) -> bool {
        let is_within =
            |own: IndexBox| (0..3).all(|i| own.min[i] >= 0 && i64::from(own.max[i]) < self.0[i]);
        grids.members().filter_map(|member| member.bounds).all(is_within)
    }

    /// What a dense layer of this checked geometry would make of it.
    pub(crate) fn after(self, geometry: ConvGeometry, direction: Direction) -> Result<Self> {
        Self::new(array::from_fn(|i| {
            let stride = geometry.stride()[i];
            // How far the taps reach beyond the padding on both sides.
            let overhang = geometry.span()[i] - 2 * geometry.padding()[i];
            match direction {
                Direction::Forward => (self.0[i] - 1 - overhang).div_euclid(stride) + 1,
                Direction::Transposed => ((self.0[i] - 1) * stride).saturating_add(overhang + 1),
            }
        }))
    }

    /// The least that holds both.
    pub(crate) fn union(self, other: Self) -> Self {
        Self(array::from_fn(|i| self.0[i].max(other.0[i])))
    }
}
