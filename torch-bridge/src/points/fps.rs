//! Farthest point sampling.

use cuscratch_alloc::{Error, Offsets, Result};
use cuscratch_bvh::{self as bvh, Counts, FpsOptions};
use tch::Tensor;

use crate::batch::Rows;
use crate::call::{Call, tensor};
use crate::{Batch, Ops};

/// A [`bvh::Sampled`] as tensors. For `(B, N, D)` points, each has a leading B. None has a
/// gradient.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sampled {
    /// Where each member's anchors start.
    pub offsets: Offsets,
    /// `(M,)` int64.
    pub indices: Tensor,
    /// `(M, D)` f32.
    pub points: Tensor,
    /// `(N,)` int32.
    pub nearest_anchor: Tensor,
    /// `(N,)` f32.
    pub nearest_anchor_dist_sq: Tensor,
    /// `(M,)` f32.
    pub anchor_radius: Tensor,
    /// `(M,)` int32.
    pub anchor_counts: Tensor,
    /// `(M,)` int64.
    pub coarse_order: Tensor,
    /// `(M,)` int64.
    pub selection_order_indices: Tensor,
}

impl Ops {
    /// As [`bvh::fps`]. Only points with offsets can have counts that differ.
    pub fn fps<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        counts: impl Into<Counts<'a>>,
        options: FpsOptions,
    ) -> Result<Sampled> {
        self.sample_points(points.into(), counts.into(), None, options)
    }

    /// As [`bvh::fps_from`].
    pub fn fps_from<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        counts: impl Into<Counts<'a>>,
        starts: &[usize],
        options: FpsOptions,
    ) -> Result<Sampled> {
        self.sample_points(points.into(), counts.into(), Some(starts), options)
    }

    fn sample_points(
        &self,
        points: Batch<'_>,
        counts: Counts<'_>,
        starts: Option<&[usize]>,
        options: FpsOptions,
    ) -> Result<Sampled> {
        let call = self.beside("points", points.tensor)?;
        let points = call.cloud("points", points)?;
        match points.width {
            2 => sample::<2>(&call, &points, counts, starts, options),
            _ => sample::<3>(&call, &points, counts, starts, options),
        }
    }
}

fn sample<const D: usize>(
    call: &Call,
    points: &Rows<'_>,
    counts: Counts<'_>,
    starts: Option<&[usize]>,
    options: FpsOptions,
) -> Result<Sampled> {
    let found = match starts {
        None => bvh::fps::<D, _, _>(&call.cx, points.ragged()?, counts, options),
        Some(starts) => bvh::fps_from(&call.cx, points.ragged()?, counts, starts, options),
    }?;
    let (rows, total) = (&points.leading, found.offsets.total());
    let anchors = &match rows[..] {
        [members, _] if found.offsets.ranges().all(|each| each.len() * members == total) => {
            vec![members, total / members.max(1)]
        }
        [_, _] => {
            return Err(Error::invalid("counts", "they differ, and the points have no offsets"));
        }
        _ => vec![total],
    };
    Ok(Sampled {
        offsets: found.offsets,
        indices: tensor(found.indices, anchors, &[])?,
        points: tensor::<f32>(found.points.cast()?, anchors, &[D])?,
        nearest_anchor: tensor(found.nearest_anchor, rows, &[])?,
        nearest_anchor_dist_sq: tensor(found.nearest_anchor_dist_sq, rows, &[])?,
        anchor_radius: tensor(found.anchor_radius, anchors, &[])?,
        anchor_counts: tensor(found.anchor_counts, anchors, &[])?,
        coarse_order: tensor(found.coarse_order, anchors, &[])?,
        selection_order_indices: tensor(found.selection_order_indices, anchors, &[])?,
    })
}
