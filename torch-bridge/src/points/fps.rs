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
    /// The same tensor as `indices`.
    pub selection_order_indices: Tensor,
}

impl Ops {
    /// As [`bvh::fps`]. Only points with offsets can have counts that differ.
    pub fn fps<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        counts: impl Into<Counts<'a>>,
        options: FpsOptions<'_>,
    ) -> Result<Sampled> {
        let (points, counts) = (points.into(), counts.into());
        let call = self.beside("points", points.tensor)?;
        let points = call.cloud("points", points)?;
        match points.width {
            2 => sample::<2>(&call, &points, counts, options),
            _ => sample::<3>(&call, &points, counts, options),
        }
    }
}

fn sample<const D: usize>(
    call: &Call,
    points: &Rows<'_>,
    counts: Counts<'_>,
    options: FpsOptions<'_>,
) -> Result<Sampled> {
    let found = bvh::fps::<D, _, _>(&call.cx, points.ragged()?, counts, options)?;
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
    let indices = tensor(found.indices, anchors, &[])?;
    Ok(Sampled {
        offsets: found.offsets,
        selection_order_indices: indices.shallow_clone(),
        indices,
        points: tensor::<f32>(found.points.cast()?, anchors, &[D])?,
        nearest_anchor: tensor(found.nearest_anchor, rows, &[])?,
        nearest_anchor_dist_sq: tensor(found.nearest_anchor_dist_sq, rows, &[])?,
        anchor_radius: tensor(found.anchor_radius, anchors, &[])?,
        anchor_counts: tensor(found.anchor_counts, anchors, &[])?,
        coarse_order: tensor(found.coarse_order, anchors, &[])?,
    })
}
