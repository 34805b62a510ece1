//! The nearest point of a mesh.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, DeviceBuffer, Ragged, Result, ScratchBuffer};

use super::probes::Probes;
use super::probes::cuda::Schedule;
use super::tree::{MeshBvh, MeshTree};
use super::winding::{self, Use};
use crate::members::Cloud;
use crate::{AnyArray, blank};

/// The result of [`closest_points`] and [`signed_distances`].
///
/// A query whose member has no faces gets an infinite distance, the face -1, and zeros.
#[derive(Debug)]
#[non_exhaustive]
pub struct Closest<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// Not squared.
    pub distances: Buffer<f32, O>,
    /// They count from the first face of the query's member. Among faces that share the point,
    /// rounding decides.
    pub faces: Buffer<i64, O>,
    /// The weight of each of the face's corners in the point.
    pub barycentric: Buffer<[f32; D], O>,
    /// The points themselves.
    pub points: Buffer<[f32; D], O>,
}

/// For each query, the nearest point on any face of its own member.
///
/// On a GPU, sorting takes about 17 bytes of scratch for each query.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh as bvh;
/// # let cx = Context::new(Stream::host());
/// let corners = [[0.0, 0.0], [4.0, 0.0], [4.0, 4.0], [0.0, 4.0]];
/// let square = bvh::build_mesh(&cx, &corners, &[[0, 1], [1, 2], [2, 3], [3, 0]])?;
/// let queries = [[7.0, 8.0], [2.0, 1.0]];
/// assert_eq!(bvh::closest_points(&cx, &square, &queries)?.points.to_vec()?, [[4.0, 4.0], [2.0, 0.0]]);
/// assert_eq!(bvh::signed_distances(&cx, &square, &queries)?.distances.to_vec()?, [5.0, -1.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn closest_points<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    queries: impl Into<Ragged<'a, [f32; D]>>,
) -> Result<Closest<D, O>> {
    find(&cx.erase(), &tree.tree, &Cloud::new("queries", queries.into(), cx.stream())?, None)?
        .typed()
}

/// [`closest_points`], with distances that are negative inside.
///
/// Inside is where the [winding number](crate::winding_numbers) `w` has `|w| > 0.5`, once triangles are oriented as
/// for a signed band. So overlapping parts give their union, and reversed, repeated and missing faces do no harm.
/// Segments are taken as given. A distance is to the nearest face, also if that is buried.
///
/// The first call orients the mesh, with about 290 bytes of scratch for each face. The tree keeps that copy, in its
/// own kind of memory, until it is refitted. Under a graph's capture, each call makes its own.
pub fn signed_distances<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    queries: impl Into<Ragged<'a, [f32; D]>>,
) -> Result<Closest<D, O>> {
    let (cx, queries) = (&cx.erase(), Cloud::new("queries", queries.into(), cx.stream())?);
    let oriented = (D == 3).then(|| tree.oriented.of(cx, &tree.tree)).transpose()?;
    find(cx, &tree.tree, &queries, Some(oriented.as_deref().unwrap_or(&tree.tree)))?.typed()
}

/// The buffers of a [`Closest`].
struct Found {
    distances: AnyArray<f32>,
    faces: AnyArray<i64>,
    barycentric: AnyArray<f32>,
    points: AnyArray<f32>,
}

impl Found {
    fn typed<const D: usize, O: ScratchBuffer>(self) -> Result<Closest<D, O>> {
        Ok(Closest {
            distances: self.distances.downcast()?,
            faces: self.faces.downcast()?,
            barycentric: self.barycentric.cast()?.downcast()?,
            points: self.points.cast()?.downcast()?,
        })
    }
}

/// With `solid`, a tree of the same members, it negates the distances inside that.
fn find(
    cx: &AnyContext,
    tree: &MeshTree,
    queries: &Cloud<'_>,
    solid: Option<&MeshTree>,
) -> Result<Found> {
    Probes::with(cx, tree, queries, None, |probes, alarm| {
        let (output, len) = (cx.output(), probes.len());
        let mut found = Found {
            distances: blank(output, len)?,
            faces: blank(output, len)?,
            barycentric: blank(output, len * tree.dimensions)?,
            points: blank(output, len * tree.dimensions)?,
        };
        let schedule =
            cx.stream().queue().map(|_| Schedule::sorted(cx, probes, alarm)).transpose()?;
        match &schedule {
            None => cpu::find(probes, &mut found),
            Some(schedule) => cuda::find(cx, tree, schedule, &mut found)?,
        }
        if let Some(solid) = solid {
            let _fence = solid.fence(cx.stream())?;
            let probes = &Probes { tree: solid, points: queries, directions: None };
            winding::apply(cx, probes, schedule.as_ref(), Use::Sign, &mut found.distances)?;
        }
        Ok(found)
    })
}
