//! Batches of meshes on a device.

use cuscratch::surface::Band;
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
