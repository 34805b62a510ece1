//! Batches of meshes on a device, and what a closed mesh must satisfy.

use std::collections::HashMap;

use cuscratch::surface::{Band, IsoOptions, Isosurface};
use cuscratch::{AnyBuffer, Ragged};

use super::*;

pub(crate) struct Solids {
    vertices: (Buffer<[f32; 3], AnyBuffer>, Offsets),
    triangles: (Buffer<[u32; 3], AnyBuffer>, Offsets),
}

impl Solids {
    pub(crate) fn upload(cx: &AnyContext, members: &[Solid]) -> Result<Self> {
        let (vertices, triangles): (Vec<_>, Vec<_>) =
            members.iter().map(|it| (&it.vertices[..], &it.triangles[..])).unzip();
        Ok(Self {
            vertices: (
                cx.upload(&vertices.concat())?,
                Offsets::from_counts(vertices.iter().map(|rows| rows.len()))?,
            ),
            triangles: (
                cx.upload(&triangles.concat())?,
                Offsets::from_counts(triangles.iter().map(|rows| rows.len()))?,
            ),
        })
    }

    pub(crate) fn vertices(&self) -> Ragged<'_, [f32; 3]> {
        (&self.vertices.0, &self.vertices.1).into()
    }

    pub(crate) fn tree(&self, cx: &AnyContext) -> cuscratch::Result<bvh::MeshBvh<3, AnyBuffer>> {
        bvh::build_mesh(cx, self.vertices(), (&self.triangles.0, &self.triangles.1))
    }

    pub(crate) fn mesh(&self) -> cuscratch::Result<Mesh<'_>> {
        Mesh::new(self.vertices(), (&self.triangles.0, &self.triangles.1))
    }

    pub(crate) fn band(
        &self,
        cx: &AnyContext,
        voxel_size: f64,
    ) -> cuscratch::Result<Band<AnyBuffer>> {
        cuscratch::surface::signed_band(
            cx,
            &self.mesh()?,
            Transform::new(voxel_size, 0.0)?,
            MeshOptions::default(),
        )
    }
}

impl Solid {
    /// Each member's surface at the level 0.
    pub(crate) fn marched(
        cx: &AnyContext,
        grids: &Grids,
        values: &Buffer<f32, AnyBuffer>,
    ) -> Result<Vec<Self>> {
        let found: Isosurface<[f32; 3], _> =
            cuscratch::surface::marching_cubes(cx, grids, values, IsoOptions::default())?;
        let (vertices, triangles) = (found.vertices.to_vec()?, found.triangles.to_vec()?);
        let members = found.vertex_offsets.ranges().zip(found.triangle_offsets.ranges());
        Ok(members
            .map(|(own, faces)| (vertices[own].to_vec(), triangles[faces].to_vec()).into())
            .collect())
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.triangles.extend(
            other.triangles.iter().map(|face| face.map(|row| row + self.vertices.len() as u32)),
        );
        self.vertices.extend(other.vertices);
        self
    }

    pub(crate) fn inside_out(mut self) -> Self {
        self.triangles.iter_mut().for_each(|face| face.reverse());
        self
    }

    /// Without the triangles that reach above `z`.
    pub(crate) fn opened(mut self, z: f32) -> Self {
        self.triangles.retain(|face| face.iter().all(|&row| self.vertices[row as usize][2] <= z));
        self
    }

    /// It is positive if the mesh winds outward. Panics unless each edge has one triangle on either side,
    /// and each vertex is used.
    #[track_caller]
    pub(crate) fn closed_volume(&self) -> f64 {
        let (mut edges, mut is_used) = (HashMap::new(), vec![false; self.vertices.len()]);
        for edge in self.triangles.iter().flat_map(|&[a, b, c]| [[a, b], [b, c], [c, a]]) {
            *edges.entry(edge).or_insert(0) += 1;
            is_used[edge[0] as usize] = true;
        }
        assert!(
            edges.iter().all(|(&[a, b], &count)| count == 1 && edges.contains_key(&[b, a])),
            "it is not closed"
        );
        assert!(is_used.into_iter().all(|is_used| is_used));
        self.faces().map(|[a, b, c]| a.dot(b.cross(c))).sum::<f64>() / 6.0
    }
}
