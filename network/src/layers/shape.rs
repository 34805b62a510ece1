//! The box that a sparse tensor keeps to, as spconv's `spatial_shape`.

use std::array;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::{ConvGeometry, IndexBox, Pass};

use crate::Direction;

/// The sides of a box from voxel (0, 0, 0), which a network's grids keep to, as spconv's `spatial_shape`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// The shape that a dense layer would make of it, and the pass that gives the sparse layer's voxels within that.
    ///
    /// ```
    /// # use cuscratch_network::{Direction, Shape};
    /// # use cuscratch_topology::ConvGeometry;
    /// let (coarse, _pass) = Shape::new([41, 1440, 1440])?.after(ConvGeometry::new(3, 2), Direction::Forward)?;
    /// assert_eq!(coarse.sides(), [21, 720, 720]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn after(self, geometry: ConvGeometry, direction: Direction) -> Result<(Self, Pass)> {
        geometry.check()?;
        let shape = Self::new(array::from_fn(|i| {
            let stride = geometry.stride()[i];
            // How far the taps reach beyond the padding on both sides.
            let overhang = geometry.span()[i] - 2 * geometry.padding()[i];
            match direction {
                Direction::Forward => (self.0[i] - 1 - overhang).div_euclid(stride) + 1,
                Direction::Transposed => ((self.0[i] - 1) * stride).saturating_add(overhang + 1),
            }
        }))?;
        Ok((shape, direction.pass(geometry).with_bounds(shape.bounds())))
    }

    /// The least that holds both.
    pub(crate) fn union(self, other: Self) -> Self {
        Self(array::from_fn(|i| self.0[i].max(other.0[i])))
    }
}
