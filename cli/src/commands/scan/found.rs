//! The surface that a cloud has given, and how near the two lie.

use cuscratch::bvh::KnnOptions;
use cuscratch::prelude::*;
use cuscratch::surface::Isosurface;
use cuscratch::{AnyBuffer, Error, Ragged, Result};
use glam::DVec3;

use crate::runner::CliContext;
use crate::solid::{Joined, Measures};

/// In voxels: a point is left out if no vertex is this near, and a cover is made up if it lies further from the surface.
const CARRIED: f64 = 3.0;
const SUPPORTED: f64 = 6.0;
/// Up to this share of the points are taken for strays.
const MOST_STRAYS: f64 = 0.005;
/// A mesh is nearly closed if the mean of its normals is shorter than this.
const MOST_LEAK: f64 = 0.05;

pub(super) struct Found {
    pub(super) surface: Isosurface<[f64; 3], AnyBuffer>,
    pub(super) transforms: Vec<Transform>,
}

impl Found {
    fn vertices(&self) -> Ragged<'_, [f64; 3]> {
        (&self.surface.vertices, &self.surface.vertex_offsets).into()
    }

    /// How many of `queries` are over so many voxels from all of `others`.
    fn count_far(
        &self,
        cx: &CliContext,
        [queries, others]: [Ragged<'_, [f64; 3]>; 2],
        voxels: f64,
    ) -> Result<usize> {
        let (queries, members) = queries.split()?;
        let options = KnnOptions::default().with_radius(f32::INFINITY);
        let squares =
            bvh::knn(cx, &bvh::build(cx, others)?, (queries, members.as_ref()), 1, options)?
                .squared_distances
                .to_vec()?;
        let far = members.ranges().zip(&self.transforms).map(|(rows, transform)| {
            let limit = (voxels * transform.voxel_size()[0]).powi(2);
            squares[rows].iter().filter(|&&square| square > limit).count()
        });
        Ok(far.sum())
    }

    /// The number of points that gave no surface, if they are more than strays.
    pub(super) fn left_out(
        &self,
        cx: &CliContext,
        points: (&Buffer<[f64; 3], AnyBuffer>, &Offsets),
    ) -> Result<Option<usize>> {
        let far = self.count_far(cx, [points.into(), self.vertices()], CARRIED)?;
        Ok((far as f64 > MOST_STRAYS * points.0.len() as f64).then_some(far))
    }

    /// Normals go astray at a knife's edge or in a thin wall, which tears the surface there. This covers the tears of a closed
    /// object, unless that would make up a surface far from what was seen, or lose one, or is past a limit.
    pub(super) fn closed(
        &self,
        cx: &CliContext,
        points: (&Buffer<[f64; 3], AnyBuffer>, &Offsets),
    ) -> Result<Option<Self>> {
        let mesh = Joined::new(&self.surface)?;
        let fluxes = mesh.view().corners().map(|[a, b, c]| (b - a).cross(c - a));
        let leak = fluxes.clone().sum::<DVec3>().length() / fluxes.map(DVec3::length).sum::<f64>();
        let is_object = leak < MOST_LEAK && mesh.view().volume() > 0.0;
        if !is_object || Measures::of(mesh.view()).open_edges == 0 {
            return Ok(None);
        }
        let torn =
            Mesh::new(self.vertices(), (&self.surface.triangles, &self.surface.triangle_offsets))?;
        let band = match surface::signed_band(cx, &torn, &self.transforms, MeshOptions::default()) {
            Err(
                Error::TooLarge { .. } | Error::OutOfMemory { .. } | Error::InvalidArgument { .. },
            ) => return Ok(None),
            band => band?,
        };
        let closed = Self {
            surface: surface::marching_cubes(cx, &band.grids, &band.distances, Default::default())?,
            transforms: self.transforms.clone(),
        };
        let is_true = closed.count_far(cx, [closed.vertices(), self.vertices()], SUPPORTED)? == 0
            && closed.left_out(cx, points)? <= self.left_out(cx, points)?;
        Ok(is_true.then_some(closed))
    }
}
