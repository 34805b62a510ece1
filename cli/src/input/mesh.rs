//! A mesh for a tree, which computes in f32.

use std::path::Path;

use anyhow::{Result, ensure};
use cuscratch::bvh::distance_to_triangle;
use cuscratch::formats::Geometry;
use glam::DVec3;

use super::PointFlags;
use super::centred::{centre_if_far, largest, median, rounding_of};

/// Rounding by this share of a distance, or of the faces' size, may make a tree find a wrong face.
const NOTABLE_ROUNDING: f64 = 1e-3;

/// It is moved to the origin if it lies far away.
pub(crate) struct CentredMesh {
    pub(crate) vertices: Vec<[f32; 3]>,
    pub(crate) triangles: Vec<[u32; 3]>,
    /// The vertices before they were rounded.
    exact: Vec<DVec3>,
    centre: DVec3,
}

impl CentredMesh {
    pub(crate) fn read(path: &Path, max_bytes: Option<usize>) -> Result<Self> {
        let Geometry { positions, triangles, .. } =
            PointFlags::default().read_mesh(path, max_bytes)?;
        Ok(Self::new(positions, triangles))
    }

    pub(crate) fn new(positions: Vec<[f64; 3]>, triangles: Vec<[u32; 3]>) -> Self {
        let centre = DVec3::from(centre_if_far(&positions));
        let exact = Vec::from_iter(positions.into_iter().map(|at| DVec3::from(at) - centre));
        let vertices = exact.iter().map(|at| at.as_vec3().into()).collect();
        Self { vertices, triangles, exact, centre }
    }

    /// Positions that are moved and rounded as the mesh was.
    pub(crate) fn beside(&self, positions: &[[f64; 3]]) -> Vec<[f32; 3]> {
        positions.iter().map(|&at| (DVec3::from(at) - self.centre).as_vec3().into()).collect()
    }

    fn corners(&self, triangle: &[u32; 3]) -> [DVec3; 3] {
        triangle.map(|vertex| self.exact[vertex as usize])
    }

    /// Measures each query's distance to the face that a tree has found again, from the positions as they
    /// were given. It keeps the sign. Fails if rounding may have led the tree to a wrong face.
    pub(crate) fn refine(
        &self,
        queries: &[[f64; 3]],
        faces: &[i64],
        distances: &mut [f32],
    ) -> Result<()> {
        let size_of =
            |[a, b, c]: [DVec3; 3]| largest([a.distance(b), b.distance(c), c.distance(a)]);
        let usual_size = median(&self.triangles, |triangle| size_of(self.corners(triangle)));
        for (row, ((&query, &face), distance)) in
            queries.iter().zip(faces).zip(distances).enumerate()
        {
            let query = DVec3::from(query) - self.centre;
            let corners = self.corners(&self.triangles[face as usize]);
            let exact = distance_to_triangle(query.into(), corners.map(Into::into));
            let rounding =
                largest(corners.iter().chain([&query]).map(|at| rounding_of(&at.to_array())));
            ensure!(
                rounding <= NOTABLE_ROUNDING * largest([exact, size_of(corners), usual_size]),
                "query {row} lies too far from the mesh's middle for float32, which would move it or \
                 its face by {rounding:.1e}; give each site a file of its own"
            );
            *distance = (exact as f32).copysign(*distance);
        }
        Ok(())
    }
}
