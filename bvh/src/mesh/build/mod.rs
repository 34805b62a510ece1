//! Building the tree, and fitting it to moved vertices.

pub(super) mod cpu;
pub(super) mod cuda;
mod fit;

use std::marker::PhantomData;

use cuscratch_alloc::{AnyContext, Context, Error, Fenced, Offsets, Ragged, Result, ScratchBuffer};
use cuscratch_kernel::Ptr;
use cuscratch_kernel::internal::Alarm;

use super::orient::Oriented;
use super::probes::check_within_reach;
use super::tree::{LEAF_FACES, MeshBvh, MeshTree};
use crate::members::Cloud;
use crate::period::Period;
use crate::tree::{MAX_POINTS, Tree};
use crate::{AnyArray, blank};

/// A tree over each member's faces: triangles of 3-D vertices, or segments of 2-D ones.
///
/// A face's indices count from the first vertex of its own member. Any faces will do, with holes,
/// overlaps and slivers, and a member may have none. A batch has fewer than 2^27.
///
/// An index past the vertices is an error that names its row, and so is a coordinate that is not finite
/// or lies beyond ±1e9, here and in every query. It takes about 115 bytes of scratch for each face.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, RayOptions};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build_mesh(&cx, &[[0.0, 0.0, 0.0], [4.0, 0.0, 0.0], [0.0, 4.0, 0.0]], &[[0, 1, 2]])?;
/// let hits = bvh::cast_rays(&cx, &tree, &[[1.0, 2.0, 6.0]], &[[0.0, 0.0, -2.0]], RayOptions::default())?;
/// assert_eq!((hits.t.to_vec()?, hits.barycentric.to_vec()?), (vec![3.0], vec![[0.25, 0.25, 0.5]]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn build_mesh<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    vertices: impl Into<Ragged<'a, [f32; D]>>,
    faces: impl Into<Ragged<'a, [u32; D]>>,
) -> Result<MeshBvh<D, O>> {
    let cx = &cx.erase();
    let (tree, ()) =
        MeshTree::build_with(cx, (vertices.into(), faces.into()), Use::Lasting, |tree| {
            tree.fit(cx)
        })?;
    Ok(MeshBvh { tree, oriented: Oriented::new(cx)?, buffer_type: PhantomData })
}

impl<const D: usize, B: ScratchBuffer> MeshBvh<D, B> {
    /// Moves the vertices, and fits the tree to them in its own memory.
    ///
    /// The tree keeps its shape. So this is faster than a build and queries stay right, but they slow
    /// down once faces that were neighbours lie far apart. If the vertices are bad, the tree refuses
    /// queries until a refit succeeds.
    pub fn refit<'a, S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        vertices: impl Into<Ragged<'a, [f32; D]>>,
    ) -> Result<()> {
        self.oriented.forget(cx.stream())?;
        self.tree.refit(&cx.erase(), &Cloud::new("vertices", vertices.into(), cx.stream())?)
    }
}

/// What a tree is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// One call's own queries.
    Passing,
    /// Any number of queries, rays too. That pays for better splits and for wide nodes on a GPU.
    Lasting,
}

/// Fenced faces.
struct Faces<'a> {
    indices: Fenced<'a, u32>,
    offsets: &'a Offsets,
}

impl Faces<'_> {
    fn check(&self, vertices: &Cloud<'_>) -> Result<()> {
        self.offsets.check_members("faces", "`vertices`", vertices.offsets.members())?;
        if self.offsets.total() > MAX_POINTS {
            return Err(Error::invalid("faces", format!("a batch has at most {MAX_POINTS}")));
        }
        let mut pairs = self.offsets.ranges().zip(vertices.offsets.ranges());
        let baseless = pairs.find(|(faces, vertices)| vertices.is_empty() && !faces.is_empty());
        baseless.map_or(Ok(()), |(faces, _)| Err(bad_index(faces.start)))
    }

    /// It copies them all, so it is for errors.
    fn find_bad_index(&self, vertices: &Cloud<'_>) -> Result<()> {
        let (indices, width) = (self.indices.to_vec()?, vertices.dimensions);
        let mut rows = self
            .offsets
            .ranges()
            .zip(vertices.offsets.ranges())
            .flat_map(|(rows, vertices)| rows.map(move |row| (row, vertices.len())));
        let bad = rows.find(|&(row, len)| {
            indices[width * row..][..width].iter().any(|&index| index as usize >= len)
        });
        bad.map_or(Ok(()), |(row, _)| Err(bad_index(row)))
    }
}

fn bad_index(row: usize) -> Error {
    Error::invalid("faces", format!("row {row} has an index past its member's vertices"))
}

impl MeshTree {
    /// Builds the tree in memory from the context's output.
    pub fn build<const D: usize>(
        cx: &AnyContext,
        vertices: Ragged<'_, [f32; D]>,
        faces: Ragged<'_, [u32; D]>,
    ) -> Result<Self> {
        Ok(Self::build_with(cx, (vertices, faces), Use::Passing, |tree| tree.fit(cx))?.0)
    }

    /// `fit` gets a tree that has its shape and its corners, and must fit it.
    pub(super) fn build_with<const D: usize, T>(
        cx: &AnyContext,
        (vertices, faces): (Ragged<'_, [f32; D]>, Ragged<'_, [u32; D]>),
        purpose: Use,
        fit: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        let (indices, offsets) = faces.split()?;
        let faces =
            &Faces { indices: indices.cast()?.fence("faces", cx.stream())?, offsets: &offsets };
        let (vertices, mut alarm) =
            (&Cloud::new("vertices", vertices, cx.stream())?, Alarm::new(cx)?);
        let mut tree = Self::shaped(cx, vertices, faces, purpose, &mut alarm)?;
        let fitted = fit(&mut tree)?;
        alarm
            .wait(|| check_within_reach(vertices).and_then(|()| faces.find_bad_index(vertices)))?;
        Ok((Self { is_fitted: true, ..tree }, fitted))
    }

    fn shaped(
        cx: &AnyContext,
        vertices: &Cloud<'_>,
        faces: &Faces<'_>,
        purpose: Use,
        alarm: &mut Alarm<'_>,
    ) -> Result<Self> {
        faces.check(vertices)?;
        let (on_gpu, len) = (cx.stream().queue().is_some(), faces.offsets.total());
        let mut tree = Self::allocate(cx, &vertices.offsets, faces.offsets, vertices.dimensions)?;
        if purpose == Use::Lasting {
            tree.wide_nodes = blank(cx.output(), tree.homes.len())?;
        }
        let mut centres: AnyArray<[f32; 3]> = blank(cx.scratch(), len)?;
        tree.take_vertices(cx, vertices, alarm)?;
        match on_gpu {
            false => cpu::take_faces(&mut tree, faces, centres.host_mut()),
            true => cuda::take_faces(cx, &tree, faces, &mut centres, alarm)?,
        }
        alarm.seal()?;

        let in_scratch = cx.with_output_in_scratch().with_value_checks(false);
        let cloud = Cloud::new("faces", (&centres, faces.offsets).into(), cx.stream())?;
        let shape = Tree::build_in(&in_scratch, &cloud, Period::none(), LEAF_FACES)?;
        match on_gpu {
            false => cpu::take_shape(&mut tree, &shape),
            true => cuda::take_shape(cx, &tree, &shape, purpose)?,
        }
        Ok(tree)
    }

    fn refit(&mut self, cx: &AnyContext, vertices: &Cloud<'_>) -> Result<()> {
        if *vertices.offsets != self.vertex_offsets {
            return Err(Error::invalid("vertices", "their offsets are not the tree's"));
        }
        let (home, mut alarm) = (self.facets.stream().clone(), Alarm::new(cx)?);
        drop(self.facets.view().fence("tree", cx.stream())?);
        self.is_fitted = false;
        let fitted = self.take_vertices(cx, vertices, &mut alarm).and_then(|()| self.fit(cx));
        home.wait_for(cx.stream()).and(fitted)?;
        alarm.wait(|| check_within_reach(vertices))?;
        self.is_fitted = true;
        Ok(())
    }

    /// A bad vertex becomes the origin.
    fn take_vertices(
        &mut self,
        cx: &AnyContext,
        vertices: &Cloud<'_>,
        alarm: &mut Alarm<'_>,
    ) -> Result<()> {
        match cx.stream().queue() {
            None => cpu::take_vertices(self, vertices),
            Some(_) => cuda::take_vertices(cx, self, vertices, alarm)?,
        }
        Ok(())
    }

    fn fit(&mut self, cx: &AnyContext) -> Result<()> {
        match cx.stream().queue() {
            None => cpu::fit(self, &[]),
            // SAFETY: both are null.
            Some(_) => unsafe { cuda::fit(cx, self, Ptr::NULL, Ptr::NULL) }
                .and_then(|()| cuda::widen(cx, self))?,
        }
        Ok(())
    }
}
