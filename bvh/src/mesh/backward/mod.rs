//! The gradients of rays' lengths and of distances.
//!
//! Either length changes only as the probe and its point on the face move apart along one vector. So the
//! probe gets a multiple of that, and the face's corners share its opposite by their weights.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Ragged, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::{Alarm, check_len};

use super::closest::Closest;
use super::probes::Probes;
use super::rays::Hits;
use super::tree::{MeshBvh, MeshTree};
use crate::members::{Cloud, member_holding};
use crate::{AnyArray, blank};

/// What a forward call found. `&hits` and `&closest` turn into it.
#[derive(Clone, Copy, Debug)]
pub struct Contacts<'a, const D: usize> {
    lengths: View<'a, f32>,
    faces: View<'a, i64>,
    barycentric: View<'a, [f32; D]>,
}

impl<'a, const D: usize> Contacts<'a, D> {
    /// `lengths` are [`Hits::t`] or [`Closest::distances`].
    pub fn new(
        lengths: View<'a, f32>,
        faces: View<'a, i64>,
        barycentric: View<'a, [f32; D]>,
    ) -> Self {
        Self { lengths, faces, barycentric }
    }

    fn fence(
        self,
        cx: &'a AnyContext,
        rows: usize,
        upstream: View<'a, f32>,
    ) -> Result<Touching<'a>> {
        check_len("upstream", upstream.len(), &[rows])?;
        for len in [self.lengths.len(), self.faces.len(), self.barycentric.len()] {
            check_len("contacts", len, &[rows])?;
        }
        Ok(Touching {
            lengths: self.lengths.fence("contacts", cx.stream())?,
            faces: self.faces.fence("contacts", cx.stream())?,
            barycentric: self.barycentric.cast()?.fence("contacts", cx.stream())?,
            upstream: upstream.fence("upstream", cx.stream())?,
        })
    }
}

impl<'a, const D: usize, O: ScratchBuffer> From<&'a Hits<D, O>> for Contacts<'a, D> {
    fn from(hits: &'a Hits<D, O>) -> Self {
        Self::new(hits.t.view(), hits.faces.view(), hits.barycentric.view())
    }
}

impl<'a, const D: usize, O: ScratchBuffer> From<&'a Closest<D, O>> for Contacts<'a, D> {
    fn from(closest: &'a Closest<D, O>) -> Self {
        Self::new(closest.distances.view(), closest.faces.view(), closest.barycentric.view())
    }
}

/// The result of [`cast_rays_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RayGradients<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// One for each ray.
    pub origins: Buffer<[f32; D], O>,
    /// One for each ray.
    pub directions: Buffer<[f32; D], O>,
    /// A GPU sums them by atomics, so their rounding differs from run to run.
    pub vertices: Buffer<[f32; D], O>,
}

/// The result of [`distances_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct DistanceGradients<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// One for each query.
    pub queries: Buffer<[f32; D], O>,
    /// A GPU sums them by atomics, so their rounding differs from run to run.
    pub vertices: Buffer<[f32; D], O>,
}

/// The gradients of [`cast_rays`](crate::cast_rays), given `upstream`, that of [`Hits::t`]. Each ray keeps
/// its face, and a miss gets zeros. The other arguments must be those of the forward call.
pub fn cast_rays_backward<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    origins: impl Into<Ragged<'a, [f32; D]>>,
    directions: impl Into<View<'a, [f32; D]>>,
    contacts: impl Into<Contacts<'a, D>>,
    upstream: impl Into<View<'a, f32>>,
) -> Result<RayGradients<D, O>> {
    let (origins, cx) = (Cloud::new("origins", origins.into(), cx.stream())?, &cx.erase());
    let touching = contacts.into().fence(cx, origins.len(), upstream.into())?;
    let gradients = run(cx, &tree.tree, &origins, Some(directions.into().cast()?), &touching)?;
    Ok(RayGradients {
        origins: gradients.probes.cast()?.downcast()?,
        directions: gradients.directions.cast()?.downcast()?,
        vertices: gradients.vertices.cast()?.downcast()?,
    })
}

/// The gradients of [`closest_points`](crate::closest_points) or [`signed_distances`](crate::signed_distances),
/// given `upstream`, that of [`Closest::distances`]. A query that lies on the mesh gets zeros.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh as bvh;
/// # let cx = Context::new(Stream::host());
/// let (tree, queries) = (bvh::build_mesh(&cx, &[[0.0, 0.0], [4.0, 0.0]], &[[0, 1]])?, [[1.0, 2.0]]);
/// let closest = bvh::closest_points(&cx, &tree, &queries)?;
/// let gradients = bvh::distances_backward(&cx, &tree, &queries, &closest, &[1.0])?;
/// assert_eq!(gradients.vertices.to_vec()?, [[0.0, -0.75], [0.0, -0.25]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn distances_backward<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    queries: impl Into<Ragged<'a, [f32; D]>>,
    contacts: impl Into<Contacts<'a, D>>,
    upstream: impl Into<View<'a, f32>>,
) -> Result<DistanceGradients<D, O>> {
    let (queries, cx) = (Cloud::new("queries", queries.into(), cx.stream())?, &cx.erase());
    let touching = contacts.into().fence(cx, queries.len(), upstream.into())?;
    let gradients = run(cx, &tree.tree, &queries, None, &touching)?;
    Ok(DistanceGradients {
        queries: gradients.probes.cast()?.downcast()?,
        vertices: gradients.vertices.cast()?.downcast()?,
    })
}

/// Fenced [`Contacts`], and the gradient of their lengths.
struct Touching<'a> {
    lengths: Fenced<'a, f32>,
    faces: Fenced<'a, i64>,
    barycentric: Fenced<'a, f32>,
    upstream: Fenced<'a, f32>,
}

struct Gradients {
    probes: AnyArray<f32>,
    /// Empty for points.
    directions: AnyArray<f32>,
    vertices: AnyArray<f32>,
}

fn run(
    cx: &AnyContext,
    tree: &MeshTree,
    points: &Cloud<'_>,
    directions: Option<View<'_, f32>>,
    touching: &Touching<'_>,
) -> Result<Gradients> {
    let mut of_faces = Alarm::new(cx)?;
    let gradients = Probes::with(cx, tree, points, directions, |probes, alarm| {
        let mut gradients = Gradients {
            probes: blank(cx.output(), points.coordinates.len())?,
            directions: blank(cx.output(), directions.map_or(0, |all| all.len()))?,
            vertices: cx.output().zeros(tree.vertices.len() * tree.dimensions)?,
        };
        match cx.stream().queue() {
            None => cpu::backward(probes, touching, &mut gradients),
            Some(_) => {
                cuda::backward(cx, probes, touching, &mut gradients, alarm, of_faces.flag())?
            }
        }
        Ok(gradients)
    })?;
    of_faces.wait(|| {
        let is_bad = |(row, face): &(usize, i64)| {
            let ends = &tree.face_offsets.as_slice()[member_holding(&points.offsets, *row)..];
            !(-1..(ends[1] - ends[0]) as i64).contains(face)
        };
        let bad = touching.faces.to_vec()?.into_iter().enumerate().find(is_bad);
        bad.map_or(Ok(()), |(row, face)| {
            Err(Error::invalid(
                "contacts",
                format!("row {row} has {face}, which is no face of its member"),
            ))
        })
    })?;
    Ok(gradients)
}
