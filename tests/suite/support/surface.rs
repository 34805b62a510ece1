//! Meshes on the host, and distances to them by a scan of every triangle in f64.

use super::triangle::{Vector, minus, squared_distance};
use super::*;

#[derive(Clone, Debug, Default)]
pub(crate) struct Surface {
    pub(crate) vertices: Vec<Vector>,
    pub(crate) triangles: Vec<[u32; 3]>,
}

/// In voxels, both for distances and for who may be on either side of the band's edge.
pub(crate) const TOLERANCE: f64 = 1e-3;

impl Surface {
    pub(crate) fn of(triangles: &[[Vector; 3]]) -> Self {
        let indices = (0..triangles.len() as u32).map(|t| [3 * t, 3 * t + 1, 3 * t + 2]);
        Self { vertices: triangles.concat(), triangles: indices.collect() }
    }

    pub(crate) fn unit_tetrahedron() -> Self {
        let vertices = vec![[0.0; 3], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        Self { vertices, triangles: vec![[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]] }
    }

    /// The corners in voxel coordinates.
    fn corners(&self, transform: &Transform) -> Vec<[Vector; 3]> {
        let local = |index: u32| {
            minus(self.vertices[index as usize], transform.origin())
                .map(|c| c / transform.voxel_size()[0])
        };
        self.triangles.iter().map(|triangle| triangle.map(local)).collect()
    }

    /// Checks one member, at about `samples` voxels and their neighbours, and at every corner. With
    /// all voxels sampled, that finds any that is missing from a band wide enough to be connected.
    pub(crate) fn assert_band(
        &self,
        transform: &Transform,
        band: f64,
        voxels: &[Coord],
        distances: &[f32],
        samples: usize,
    ) {
        let corners = self.corners(transform);
        let distance = |voxel: Coord| {
            corners
                .iter()
                .map(|&t| squared_distance(voxel.map(f64::from), t))
                .fold(f64::MAX, f64::min)
                .sqrt()
        };
        let active = std::collections::HashSet::<&Coord>::from_iter(voxels);
        let mut suspects = Voxels::from_iter(
            corners.iter().flatten().map(|corner| corner.map(|c| c.round() as i32)),
        );
        for (&voxel, &found) in voxels.iter().zip(distances).step_by(voxels.len() / samples + 1) {
            let (found, expected) = (f64::from(found) / transform.voxel_size()[0], distance(voxel));
            assert!(
                (found - expected).abs() < TOLERANCE && expected < band + TOLERANCE,
                "{voxel:?}: {found} for {expected}"
            );
            suspects.extend(
                oracle::neighborhood(Neighbors::Vertex).map(|step| oracle::add(voxel, step)),
            );
        }
        for voxel in suspects.into_iter().filter(|voxel| !active.contains(voxel)) {
            assert!(distance(voxel) > band - TOLERANCE, "{voxel:?} is missing");
        }
    }
}

/// The grids and their distances. Also checks that the grids are the same without distances.
pub(crate) fn rasterize<S: ScratchBuffer, O: ScratchBuffer, D: ScratchBuffer>(
    cx: &Context<S, O>,
    members: &[Surface],
    transforms: &[Transform],
    band: f64,
    sidecar: &cuscratch::Allocator<D>,
) -> cuscratch::Result<(GridBatch<O>, Vec<f32>)> {
    let vertices = cx.upload(&Vec::from_iter(members.iter().flat_map(|m| m.vertices.clone())))?;
    let triangles = cx.upload(&Vec::from_iter(members.iter().flat_map(|m| m.triangles.clone())))?;
    let vertex_offsets = Offsets::from_counts(members.iter().map(|m| m.vertices.len()))?;
    let triangle_offsets = Offsets::from_counts(members.iter().map(|m| m.triangles.len()))?;
    let mesh = Mesh::new((&vertices, &vertex_offsets), (&triangles, &triangle_offsets))?;
    let options = MeshOptions::default().with_band(band);
    let band = topology::from_mesh_with_distances(cx, &mesh, transforms, options, sidecar)?;
    assert!(
        topology::from_mesh(cx, &mesh, transforms, options)?.to_bytes()?
            == band.grids.to_bytes()?
    );
    Ok((band.grids, band.distances.to_vec()?))
}

/// Rasterizes, and checks every voxel of every member.
pub(crate) fn assert_rasterizes<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    members: &[Surface],
    transforms: &[Transform],
    band: f64,
) -> Result<GridBatch<O>> {
    let (grids, distances) = rasterize(cx, members, transforms, band, cx.output())?;
    let voxels = voxels_of(&grids)?;
    for (surface, topology::MemberInfo { rows, transform, .. }) in
        members.iter().zip(grids.members())
    {
        surface.assert_band(&transform, band, &voxels[rows.clone()], &distances[rows], usize::MAX);
    }
    assert_holds(
        &grids,
        &Vec::from_iter(
            grids.offsets().ranges().map(|rows| voxels[rows].iter().copied().collect()),
        ),
    );
    Ok(grids)
}
