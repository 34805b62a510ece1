//! Meshes with sharp edges, by extended marching cubes (Kobbelt and others, 2001).
//!
//! 1. Each vertex of marching cubes moves along its edge to the face that is there, and takes that one's normal.
//! 2. A triangle whose normals disagree lies across a crease. It gets a *tip* where their planes meet, and
//!    becomes a fan of three.
//! 3. An edge that crosses the crease between two such triangles is flipped, so that it joins their tips.
//!
//! ```text
//!        b                 b                 b
//!       /|\               /|\               / \
//!      / | \             P | Q             P---Q      the crease runs through P and Q
//!       \|/               \|/               \ /
//!        a                 a                 a
//! ```
//!
//! Neither step changes the topology, so a closed, manifold mesh stays one.

mod creases;
mod locate;
mod origin;

use cuscratch_alloc::{AnyContext, Context, Offsets, Result, ScratchBuffer};
use cuscratch_kernel::internal::{AnyProgram, load_together};
use cuscratch_topology::{Point, Transform};
use glam::DVec3;
pub(crate) use origin::Origin;

use crate::band::LEAST_FOR_MESHES;
use crate::faces::NUDGE;
use crate::field::{Field, Placement};
use crate::marching::{self, Cuts, Form};
use crate::{AnyArray, BandView, Isosurface};

/// A band's surface, with its edges and corners kept.
///
/// Where the band comes from meshes, through any booleans, its vertices lie on their faces, and where those meet at 15
/// degrees or more. Elsewhere, as across a hole or after an offset, the band's gradient stands in for the faces.
///
/// It is the mesh of [`marching_cubes`](crate::marching_cubes) with more triangles along the edges, so a closed band gives a closed,
/// manifold mesh. The vertices' type is chosen in the same way. No two vertices coincide. It waits for the host twice, and
/// takes about 80 bytes of scratch for each vertex.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_surface::{self as surface, Isosurface};
/// # use cuscratch_topology::{Mesh, MeshOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// let corners = [[0.0f32, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
/// let mesh = Mesh::new(&corners, &[[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])?;
/// let band = surface::signed_band(&cx, &mesh, Transform::new(0.07, 0.03)?, MeshOptions::default())?;
/// let sharp: Isosurface = surface::sharp_mesh(&cx, &band)?;
/// assert!(sharp.vertices.to_vec()?.iter().any(|vertex| vertex.iter().all(|c| c.abs() < 0.001)));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sharp_mesh<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
) -> Result<Isosurface<P, O>> {
    let (cx, band) = (&cx.erase(), band.into());
    let field = band.field(cx, "band", LEAST_FOR_MESHES)?;
    let form = Form::of(P::DTYPE, band.grids)?;
    let sharpening =
        Sharpening { origins: band.origins(), has_distances: true, uses_gradient: true };
    let (mesh, _) = sharpening.run(cx, &field, band.grids.transforms(), form)?;
    Ok(Isosurface {
        vertices: mesh.vertices.cast()?.downcast()?,
        triangles: mesh.triangles.downcast()?,
        vertex_offsets: mesh.vertex_offsets,
        triangle_offsets: mesh.triangle_offsets,
        crossings: None,
    })
}

/// Where normals come from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sharpening<'a> {
    pub(crate) origins: &'a [Origin],
    /// Whether the field can tell that a tip is off the surface.
    pub(crate) has_distances: bool,
    /// For the vertices that lie on no face.
    pub(crate) uses_gradient: bool,
}

/// Each member has the vertices of its cuts, and then its tips.
pub(crate) struct SharpMesh {
    pub(crate) vertices: AnyArray<u8>,
    pub(crate) triangles: AnyArray<[u32; 3]>,
    pub(crate) vertex_offsets: Offsets,
    pub(crate) triangle_offsets: Offsets,
}

pub(crate) fn programs() -> Vec<&'static dyn AnyProgram> {
    vec![marching::program(), locate::program(), creases::program()]
}

impl Sharpening<'_> {
    /// The mesh in the context's output, placed by `transforms`, and its cuts.
    pub(crate) fn run(
        self,
        cx: &AnyContext,
        field: &Field<'_>,
        transforms: &[Transform],
        form: Form,
    ) -> Result<(SharpMesh, Cuts)> {
        if cx.stream().queue().is_some() {
            load_together(cx.stream(), &programs())?;
        }
        let mut cuts = Cuts::of(cx, field)?;
        self.origins.iter().try_for_each(|origin| locate::on_faces(cx, origin, &mut cuts))?;
        if self.uses_gradient {
            locate::by_gradient(cx, field, &mut cuts)?;
        }
        // The faces were moved back by this much.
        let nudge = if self.origins.is_empty() { DVec3::ZERO } else { NUDGE.into() };
        let placements =
            Vec::from_iter(transforms.iter().map(|it| Placement::of(it).moved_by(nudge)));
        let distances = self.has_distances.then_some(field);
        Ok((creases::sharpen(cx, &cuts, distances, &placements, form)?, cuts))
    }
}
