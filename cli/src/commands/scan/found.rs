//! The surface that a cloud has given, and the points that gave none.

use cuscratch::bvh::KnnOptions;
use cuscratch::prelude::*;
use cuscratch::surface::Isosurface;
use cuscratch::{AnyBuffer, Result};

use crate::runner::CliContext;

/// A point is left out if no vertex is within so many voxels.
const CARRIED: f64 = 3.0;
/// Up to this share of the points are taken for strays.
const MOST_STRAYS: f64 = 0.005;

pub(super) struct Found {
    pub(super) surface: Isosurface<[f64; 3], AnyBuffer>,
    pub(super) voxel_sizes: Vec<f64>,
}

impl Found {
    /// The number of points that gave no surface, if they are more than strays.
    pub(super) fn left_out(
        &self,
        cx: &CliContext,
        positions: &[[f64; 3]],
        members: &Offsets,
    ) -> Result<Option<usize>> {
        let tree = bvh::build(cx, (&self.surface.vertices, &self.surface.vertex_offsets))?;
        let options = KnnOptions::default().with_radius(f32::INFINITY);
        let squares = bvh::knn(cx, &tree, (&cx.upload(positions)?, members), 1, options)?
            .squared_distances
            .to_vec()?;
        let far = members.ranges().zip(&self.voxel_sizes).map(|(rows, size)| {
            squares[rows].iter().filter(|&&square| square > (CARRIED * size).powi(2)).count()
        });
        Ok(Some(far.sum()).filter(|&far| far as f64 > MOST_STRAYS * positions.len() as f64))
    }
}
