//! What a voxelizer is set to, and the voxels that follow from it.

use std::array;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::{PerAxis, Transform};
use derive_setters::Setters;

use crate::{DType, Shape};

/// Settings of [`voxelize`](crate::voxelize), which checks them. Corners and sizes are always x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct Voxelizer {
    /// The lowest corner of the box, which belongs to it.
    #[setters(skip)]
    pub low: [f64; 3],
    /// Its highest corner. As in spconv, each side is rounded to a whole number of voxels.
    #[setters(skip)]
    pub high: [f64; 3],
    /// The width of a voxel along each axis.
    #[setters(skip)]
    pub voxel_size: [f64; 3],
    /// With a cap, a voxel's mean is of its first points only, in their order.
    pub max_points: Option<usize>,
    /// With a cap, each member keeps only the voxels that its points reach first.
    pub max_voxels: Option<usize>,
    /// Whether the grid's axes are z, y and x, as in spconv's detectors. So then are those of its shape and its transform,
    /// but not the features' columns.
    #[setters(bool)]
    pub zyx: bool,
}

/// A checked [`Voxelizer`].
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    /// These are along the grid's axes, and rounded to the points' type.
    pub(super) low: [f64; 3],
    pub(super) voxel_size: [f64; 3],
    /// The column of a point that each axis reads.
    pub(super) columns: [usize; 3],
    pub(super) shape: Shape,
    pub(super) transform: Transform,
}

impl Voxelizer {
    /// With no caps, and axes in the order x, y and z.
    pub fn new(low: [f64; 3], high: [f64; 3], voxel_size: impl PerAxis<f64>) -> Self {
        Self {
            low,
            high,
            voxel_size: voxel_size.per_axis(),
            max_points: None,
            max_voxels: None,
            zyx: false,
        }
    }

    pub(super) fn lattice(&self, points: DType) -> Result<Lattice> {
        for (name, cap) in [("max_points", self.max_points), ("max_voxels", self.max_voxels)] {
            if cap == Some(0) {
                return Err(Error::invalid(
                    name,
                    "0 would keep nothing; leave it unset for no cap",
                ));
            }
        }
        let columns = if self.zyx { [2, 1, 0] } else { [0, 1, 2] };
        let [low, high, size] =
            [self.low, self.high, self.voxel_size].map(|xyz| columns.map(|at| xyz[at]));
        Transform::new(self.voxel_size, 0.0)?;
        let sides = array::from_fn(|axis| ((high[axis] - low[axis]) / size[axis]).round() as i64);
        let shape = Shape::new(sides).map_err(|_| {
            let Self { low, high, voxel_size, .. } = self;
            let reason = format!("the box from {low:?} to {high:?} does not have from 1 to 2^31 - 1 voxels of {voxel_size:?} along each axis");
            Error::invalid("voxelizer", reason)
        })?;
        let transform =
            Transform::new(size, array::from_fn::<_, 3, _>(|axis| low[axis] + size[axis] / 2.0))?;
        let [low, voxel_size] =
            [low, size].map(|numbers| numbers.map(|number| points.round(number)));
        Ok(Lattice { low, voxel_size, columns, shape, transform })
    }
}
