//! Where a grid's voxels lie in the world.

use std::{array, slice};

use cuscratch_alloc::{Error, Result};

const SIZE_TOLERANCE: f64 = 1e-9;
const ORIGIN_TOLERANCE_IN_VOXELS: f64 = 1e-6;

/// One value for all three axes, or `[x, y, z]`.
pub trait PerAxis<T> {
    /// The value of each axis.
    fn per_axis(self) -> [T; 3];
}

macro_rules! per_axis {
    ($($scalar:ty)*) => {$(
        impl PerAxis<$scalar> for $scalar {
            fn per_axis(self) -> [$scalar; 3] {
                [self; 3]
            }
        }

        impl PerAxis<$scalar> for [$scalar; 3] {
            fn per_axis(self) -> [$scalar; 3] {
                self
            }
        }
    )*};
}

per_axis!(u32 i32 f64);

/// The centre of voxel `ijk` is at `origin + voxel_size * ijk`.
///
/// Functions that take `impl AsRef<[Transform]>` accept one for each member, or one for all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transform {
    voxel_size: [f64; 3],
    origin: [f64; 3],
}

impl Transform {
    /// Voxels of size 1, with voxel (0, 0, 0) centred on the world's origin.
    pub const IDENTITY: Self = Self { voxel_size: [1.0; 3], origin: [0.0; 3] };

    /// Fails unless each size is positive and everything is finite.
    pub fn new(voxel_size: impl PerAxis<f64>, origin: impl PerAxis<f64>) -> Result<Self> {
        let (voxel_size, origin) = (voxel_size.per_axis(), origin.per_axis());
        if !voxel_size.iter().all(|size| size.is_normal() && *size > 0.0) {
            let reason = format!("{voxel_size:?} is not positive and finite");
            return Err(Error::invalid("voxel_size", reason));
        }
        if !origin.iter().all(|c| c.is_finite()) {
            return Err(Error::invalid("origin", format!("{origin:?} is not finite")));
        }
        Ok(Self { voxel_size, origin })
    }

    /// The width of a voxel along each axis.
    pub fn voxel_size(&self) -> [f64; 3] {
        self.voxel_size
    }

    /// The centre of voxel (0, 0, 0).
    pub fn origin(&self) -> [f64; 3] {
        self.origin
    }

    /// The centre of a voxel.
    pub fn to_world(&self, ijk: [i32; 3]) -> [f64; 3] {
        self.at(ijk.map(f64::from))
    }

    /// The voxel that holds `point`: `floor((point - origin) / voxel_size + 0.5)`. `None` if that
    /// is not a number or does not fit an `i32`.
    pub fn to_voxel(&self, point: [f64; 3]) -> Option<[i32; 3]> {
        let cell = self.to_index(point).map(|c| (c + 0.5).floor());
        let range = f64::from(i32::MIN)..=f64::from(i32::MAX);
        cell.iter().all(|c| range.contains(c)).then(|| cell.map(|c| c as i32))
    }

    /// Whether the sizes match to 1e-9, relatively, and the origins to 1e-6 voxel.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (0..3).all(|axis| {
            let size = self.voxel_size[axis].max(other.voxel_size[axis]);
            (self.voxel_size[axis] - other.voxel_size[axis]).abs() <= SIZE_TOLERANCE * size
                && (self.origin[axis] - other.origin[axis]).abs()
                    <= ORIGIN_TOLERANCE_IN_VOXELS * size
        })
    }

    /// The inverse of [`Self::at`].
    pub(crate) fn to_index(self, point: [f64; 3]) -> [f64; 3] {
        array::from_fn(|axis| (point[axis] - self.origin[axis]) / self.voxel_size[axis])
    }

    /// The world position of fractional voxel coordinates.
    pub(crate) fn at(&self, index: [f64; 3]) -> [f64; 3] {
        array::from_fn(|axis| self.origin[axis] + self.voxel_size[axis] * index[axis])
    }

    /// One transform for each of `members` members, from as many or from one.
    pub(crate) fn broadcast(given: &[Self], members: usize) -> Result<Vec<Self>> {
        match given {
            _ if given.len() == members => Ok(given.to_vec()),
            [shared] => Ok(vec![*shared; members]),
            _ => {
                let reason = format!("there are {} for {members} members", given.len());
                Err(Error::invalid("transforms", reason))
            }
        }
    }
}

impl Default for Transform {
    fn default() -> Self {
        Self::IDENTITY
    }
}

impl AsRef<[Transform]> for Transform {
    fn as_ref(&self) -> &[Transform] {
        slice::from_ref(self)
    }
}
