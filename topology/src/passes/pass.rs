//! Passes as values.

use std::array;

use cuscratch_alloc::{Error, Result};

use crate::engine::{Axis, Reach};
use crate::grid::per_axis::check_sizes;
use crate::{ConvGeometry, IndexBox, Neighbors, PerAxis, Transform};

/// One operator of a [`chain`](crate::chain). Its arguments are checked when the chain runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub(super) kind: Kind,
    pub(super) bounds: Option<IndexBox>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Refine { factor: [i64; 3] },
    Coarsen { factor: [i64; 3] },
    Dilate { neighbors: Neighbors, radius: u32 },
    BoxDilate { low: [i32; 3], high: [i32; 3] },
    Conv(ConvGeometry),
    ConvTranspose(ConvGeometry),
}

impl Pass {
    pub(super) const COPY: Self = Self::of(Kind::Refine { factor: [1; 3] });

    const fn of(kind: Kind) -> Self {
        Self { kind, bounds: None }
    }

    /// As [`refine`](crate::refine).
    pub fn refine(factor: impl PerAxis<i64>) -> Self {
        Self::of(Kind::Refine { factor: factor.per_axis() })
    }

    /// As [`coarsen`](crate::coarsen).
    pub fn coarsen(factor: impl PerAxis<i64>) -> Self {
        Self::of(Kind::Coarsen { factor: factor.per_axis() })
    }

    /// As [`dilate`](crate::dilate).
    pub fn dilate(neighbors: Neighbors) -> Self {
        Self::dilate_by(neighbors, 1)
    }

    /// As [`dilate_by`](crate::dilate_by).
    pub fn dilate_by(neighbors: Neighbors, radius: u32) -> Self {
        Self::of(Kind::Dilate { neighbors, radius })
    }

    /// As [`box_dilate`](crate::box_dilate).
    pub fn box_dilate(low: impl PerAxis<i32>, high: impl PerAxis<i32>) -> Self {
        Self::of(Kind::BoxDilate { low: low.per_axis(), high: high.per_axis() })
    }

    /// As [`conv_grid`](crate::conv_grid).
    pub fn conv(kernel: impl PerAxis<i64>, stride: impl PerAxis<i64>) -> Self {
        Self::conv_with(ConvGeometry::new(kernel, stride))
    }

    /// As [`conv_grid_with`](crate::conv_grid_with).
    pub fn conv_with(geometry: ConvGeometry) -> Self {
        Self::of(Kind::Conv(geometry))
    }

    /// As [`conv_transpose_grid`](crate::conv_transpose_grid).
    pub fn conv_transpose(kernel: impl PerAxis<i64>, stride: impl PerAxis<i64>) -> Self {
        Self::conv_transpose_with(ConvGeometry::new(kernel, stride))
    }

    /// [`Self::conv_transpose`] with a dilation or a padding: every source voxel that an active one meets.
    pub fn conv_transpose_with(geometry: ConvGeometry) -> Self {
        Self::of(Kind::ConvTranspose(geometry))
    }

    /// The same with only the voxels of its result that lie in `bounds`. Unlike a [`clip`](crate::clip)
    /// after it, that costs nothing.
    #[must_use]
    pub fn with_bounds(self, bounds: IndexBox) -> Self {
        Self { bounds: Some(bounds), ..self }
    }

    /// The box that one voxel makes, or that bounds what it makes.
    pub(crate) fn reach(self) -> Result<Reach> {
        let blocks = |factor| {
            check_sizes("factor", factor, 1)?;
            Ok(Reach { axes: factor.map(|f| Axis::expand(f, 0, f - 1)) })
        };
        let taps = |geometry: ConvGeometry| {
            geometry.check()?;
            let axis = |i: usize| {
                let (span, low) = (geometry.span()[i], -geometry.padding()[i]);
                let spacing = if span == 0 { 1 } else { geometry.dilation()[i] };
                Axis { spacing, ..Axis::expand(geometry.stride()[i], low, low + span) }
            };
            Ok(Reach { axes: array::from_fn(axis) })
        };
        match self.kind {
            Kind::Refine { factor } => blocks(factor),
            Kind::Coarsen { factor } => blocks(factor).map(Reach::inverse),
            Kind::ConvTranspose(geometry) => taps(geometry),
            Kind::Conv(geometry) => taps(geometry).map(Reach::inverse),
            Kind::Dilate { radius, .. } => Ok(Reach::cube(radius)),
            Kind::BoxDilate { low, high } if (0..3).any(|i| low[i] > high[i]) => {
                Err(Error::invalid("low", format!("{low:?} exceeds {high:?}")))
            }
            Kind::BoxDilate { low, high } => Ok(Reach {
                axes: array::from_fn(|i| Axis::expand(1, low[i].into(), high[i].into())),
            }),
        }
    }

    pub(crate) fn transform(self, from: &Transform) -> Result<Transform> {
        let scaled = |by: [i64; 3], scale: fn(f64, f64) -> f64| -> [f64; 3] {
            array::from_fn(|i| scale(from.voxel_size()[i], by[i] as f64))
        };
        // A block of voxels and the voxel that it equals have their lowest corner in common.
        let tiling = |size: [f64; 3]| {
            from.resized(size, array::from_fn(|i| (size[i] - from.voxel_size()[i]) / 2.0))
        };
        match self.kind {
            Kind::Refine { factor } => tiling(scaled(factor, |size, by| size / by)),
            Kind::Coarsen { factor } => tiling(scaled(factor, |size, by| size * by)),
            // The same origin as below, but to the last bit.
            Kind::Conv(of) if of.is_blocks() => Self::coarsen(of.stride()).transform(from),
            Kind::ConvTranspose(of) if of.is_blocks() => Self::refine(of.stride()).transform(from),
            Kind::Conv(geometry) => geometry.target_transform(from),
            Kind::ConvTranspose(geometry) => geometry.source_transform(from),
            Kind::Dilate { .. } | Kind::BoxDilate { .. } => Ok(*from),
        }
    }
}
