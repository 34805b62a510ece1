//! Where a grid's voxels lie in the world.

use std::{array, slice};

use cuscratch_alloc::{Error, Result};

use crate::{IndexBox, PerAxis};

const SIZE_TOLERANCE: f64 = 1e-9;
const ORIGIN_TOLERANCE_IN_VOXELS: f64 = 1e-6;

/// The most that rounding to f32 may move a position that an operator gives.
const MOST_ROUNDING_IN_VOXELS: f64 = 0.01;

const ALIGNED: [[f64; 3]; 3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];

/// The centre of voxel `ijk` is at `origin + voxel_size * ijk`.
///
/// A grid from a file may also be turned in the world; see [`Self::axes`].
///
/// Functions that take `impl AsRef<[Transform]>` accept one for each member, or one for all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transform {
    voxel_size: [f64; 3],
    origin: [f64; 3],
    axes: [[f64; 3]; 3],
}

/// `floor(index + 0.5)`, and whether that fits. On the baseline of x86-64, `floor` would be a call.
#[inline]
fn cell_of(index: f64) -> (i32, bool) {
    /// Adding this rounds a number to the nearest integer, and leaves that in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let at = index + 0.5;
    let (nearest, is_above) = ((at + ROUNDER).to_bits() as i32, at + ROUNDER - ROUNDER > at);
    let fits = (at >= f64::from(i32::MIN)) & (at < f64::from(i32::MAX) + 1.0);
    (nearest.wrapping_sub(is_above.into()), fits)
}

impl Transform {
    /// Voxels of size 1, with voxel (0, 0, 0) centred on the world's origin.
    pub const IDENTITY: Self = Self { voxel_size: [1.0; 3], origin: [0.0; 3], axes: ALIGNED };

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
        Ok(Self { voxel_size, origin, axes: ALIGNED })
    }

    /// The width of a voxel along each axis.
    pub fn voxel_size(&self) -> [f64; 3] {
        self.voxel_size
    }

    /// The centre of voxel (0, 0, 0).
    pub fn origin(&self) -> [f64; 3] {
        self.origin
    }

    /// The unit vectors along which i, j and k run in the world. They are x, y and z unless a file
    /// said otherwise.
    ///
    /// Other axes are kept by every pass and by saving, and [`Self::to_world`] and
    /// [`Self::to_voxel`] follow them. Operators that take positions refuse them.
    pub fn axes(&self) -> [[f64; 3]; 3] {
        self.axes
    }

    /// The centre of a voxel.
    pub fn to_world(&self, ijk: [i32; 3]) -> [f64; 3] {
        self.at(ijk.map(f64::from))
    }

    /// The voxel that holds `point`: `floor((point - origin) / voxel_size + 0.5)`. `None` if that
    /// is not a number or does not fit an `i32`.
    #[inline]
    pub fn to_voxel(&self, point: [f64; 3]) -> Option<[i32; 3]> {
        let [i, j, k] = self.to_index(point).map(cell_of);
        (i.1 && j.1 && k.1).then_some([i.0, j.0, k.0])
    }

    /// [`Self::to_voxel`] of each point, several times as fast. The axes must be x, y and z.
    pub(crate) fn to_voxels<T: Into<f64> + Copy>(self, points: &[[T; 3]]) -> Option<Vec<[i32; 3]>> {
        debug_assert_eq!(self.axes, ALIGNED);
        let (mut voxels, mut all_fit) = (vec![[0; 3]; points.len()], true);
        for (voxel, point) in voxels.iter_mut().zip(points) {
            for i in 0..3 {
                let (cell, fits) = cell_of((point[i].into() - self.origin[i]) / self.voxel_size[i]);
                (voxel[i], all_fit) = (cell, all_fit & fits);
            }
        }
        all_fit.then_some(voxels)
    }

    /// Whether the sizes and axes match to 1e-9, relatively, and the origins to 1e-6 voxel.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (0..3).all(|axis| {
            let size = self.voxel_size[axis].max(other.voxel_size[axis]);
            (self.voxel_size[axis] - other.voxel_size[axis]).abs() <= SIZE_TOLERANCE * size
                && (self.origin[axis] - other.origin[axis]).abs()
                    <= ORIGIN_TOLERANCE_IN_VOXELS * size
                && (0..3)
                    .all(|i| (self.axes[axis][i] - other.axes[axis][i]).abs() <= SIZE_TOLERANCE)
        })
    }

    /// Whether f32 holds every position among these voxels closely enough.
    pub(crate) fn fits_f32(&self, IndexBox { min, max }: IndexBox) -> bool {
        let inverse = self.inverse_matrix();
        (0..8).all(|corner| {
            let voxel = array::from_fn(|i| if corner >> i & 1 == 0 { min[i] } else { max[i] });
            let rounding = self.to_world(voxel).map(|c| match (c as f32).is_finite() {
                true => c.abs().max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON) / 2.0,
                false => f64::MAX,
            });
            inverse.chunks(3).all(|row| {
                (0..3).map(|c| row[c].abs() * rounding[c]).sum::<f64>() <= MOST_ROUNDING_IN_VOXELS
            })
        })
    }

    /// For a message.
    pub(crate) fn described(&self) -> String {
        let axes =
            if self.axes == ALIGNED { String::new() } else { format!(" along {:?}", self.axes) };
        format!("voxels of {:?} from {:?}{axes}", self.voxel_size, self.origin)
    }

    /// From NanoVDB's row-major matrix, whose columns are one voxel's steps along i, j and k.
    pub(crate) fn from_matrix(matrix: [f64; 9], origin: [f64; 3]) -> Result<Self> {
        let steps = [0, 1, 2].map(|i| [matrix[i], matrix[3 + i], matrix[6 + i]]);
        let sizes = steps.map(|[x, y, z]| x.hypot(y).hypot(z));
        let axes = array::from_fn(|i| steps[i].map(|c| c / sizes[i]));
        let transform = Self { axes, ..Self::new(sizes, origin)? };
        let is_invertible = transform.inverse_matrix().iter().all(|entry| entry.is_finite());
        is_invertible.then_some(transform).ok_or_else(|| Error::invalid("transform", "it is flat"))
    }

    /// The inverse of [`Self::from_matrix`].
    pub(crate) fn matrix(&self) -> [f64; 9] {
        array::from_fn(|at| self.axes[at % 3][at / 3] * self.voxel_size[at % 3])
    }

    /// From world to index, row-major.
    #[doc(hidden)]
    pub fn inverse_matrix(&self) -> [f64; 9] {
        let cross = |i: usize, c: usize| {
            let (a, b) = (self.axes[(i + 1) % 3], self.axes[(i + 2) % 3]);
            a[(c + 1) % 3] * b[(c + 2) % 3] - a[(c + 2) % 3] * b[(c + 1) % 3]
        };
        let volume: f64 = (0..3).map(|c| self.axes[0][c] * cross(0, c)).sum();
        array::from_fn(|at| cross(at / 3, at % 3) / volume / self.voxel_size[at / 3])
    }

    /// The same axes with other voxels, and the origin moved along them by `shift`.
    pub(crate) fn resized(&self, voxel_size: [f64; 3], shift: [f64; 3]) -> Result<Self> {
        Ok(Self { axes: self.axes, ..Self::new(voxel_size, self.along_axes(shift))? })
    }

    fn along_axes(&self, lengths: [f64; 3]) -> [f64; 3] {
        array::from_fn(|c| match self.axes == ALIGNED {
            true => self.origin[c] + lengths[c],
            false => self.origin[c] + (0..3).map(|i| self.axes[i][c] * lengths[i]).sum::<f64>(),
        })
    }

    /// The inverse of [`Self::at`].
    #[inline]
    pub(crate) fn to_index(self, point: [f64; 3]) -> [f64; 3] {
        let gap: [f64; 3] = array::from_fn(|c| point[c] - self.origin[c]);
        match self.axes == ALIGNED {
            true => array::from_fn(|i| gap[i] / self.voxel_size[i]),
            false => self.turned(gap),
        }
    }

    #[cold]
    fn turned(&self, gap: [f64; 3]) -> [f64; 3] {
        let inverse = self.inverse_matrix();
        array::from_fn(|i| (0..3).map(|c| inverse[3 * i + c] * gap[c]).sum())
    }

    /// The world position of fractional voxel coordinates.
    pub(crate) fn at(&self, index: [f64; 3]) -> [f64; 3] {
        self.along_axes(array::from_fn(|i| self.voxel_size[i] * index[i]))
    }

    /// Fails if one of `transforms` is turned.
    pub(crate) fn check_aligned(transforms: &[Self], argument: &'static str) -> Result<()> {
        transforms.iter().position(|transform| transform.axes != ALIGNED).map_or(Ok(()), |member| {
            Err(Error::invalid(argument, format!("the axes of member {member} are not x, y and z")))
        })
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
