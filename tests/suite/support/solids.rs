//! Batches of meshes on a device, and clouds from solids.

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

/// Points, and their outward normals.
pub(crate) type Cloud = (Vec<[f32; 3]>, Vec<[f32; 3]>);

/// About so many points on a body and on each of its four thin legs.
pub(crate) fn creature(random: &mut Random, len: usize) -> Vec<Cloud> {
    let legs = [[-0.4, -0.2], [-0.4, 0.2], [0.4, -0.2], [0.4, 0.2]]
        .map(|[x, y]| ([x, y, -0.55], [0.06, 0.06, 0.6]));
    let shapes = [([0.0; 3], [0.8, 0.4, 0.4])].into_iter().chain(legs);
    let shapes =
        Vec::from_iter(shapes.map(|(centre, radii)| (Vec3::from(centre), Vec3::from(radii))));
    let piece = |own: &(Vec3, Vec3)| {
        let solid = Solid::ball([0.0; 3], 1.0, 3).moved(|at| own.0 + own.1 * at);
        let (points, normals) = solid.drawn(random, (solid.area() / 4.5 * len as f64) as usize);
        let is_bare = |at: Vec3| {
            shapes.iter().all(|other| other == own || ((at - other.0) / other.1).length() > 1.0)
        };
        points.into_iter().zip(normals).filter(|(at, _)| is_bare((*at).into())).unzip()
    };
    shapes.iter().map(piece).collect()
}
