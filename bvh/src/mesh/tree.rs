//! The tree's layout.
//!
//! It has the shape of a point tree over the faces' centres. Node n has the *parts* 2n and 2n + 1, and
//! each part is described three times: by a box, by a disc, and by its moments.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{
    AnyContext, Device, DeviceBuffer, Error, Fenced, Offsets, Result, ScratchBuffer, Stream,
};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::{PtrMut, Source, device_struct};
use glam::Vec3;

use super::orient::Oriented;
use super::spot::ON_FACE;
use crate::queries::hard::Hard;
use crate::tree::{first_slot, links};
use crate::{AnyArray, blank};

/// The mean number of faces in a leaf. None has twice as many.
pub(crate) const LEAF_FACES: usize = 2;
/// The largest coordinate. Squared areas must fit an f32.
pub(super) const REACH: f32 = 1e9;
/// What bounds are widened by, as a share of their size and place, so that rounding hides no face.
pub(super) const SLACK: f32 = 1.0 / (1 << 19) as f32;
/// In f32, a length to a face is off by some roundings of the lengths to its corners. So one that is
/// below this share of those is found again in f64.
pub(super) const CLOSE_SHARE: f32 = 1.0 / 2048.0;
/// A part counts as a whole towards a winding number from this many of its radii away. The number is then
/// right to about 0.05, which is enough for a sign.
pub(super) const FAR_RADII: f32 = 2.5;

device_struct! {
    /// A face with its corners' positions.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Facet {
        pub(super) a: [f32; 3],
        /// In its member.
        pub index: u32,
        pub(super) b: [f32; 3],
        /// Bit i is set if the edge from corner i to the next is on the mesh's rim.
        pub(super) rims: u32,
        pub(super) c: [f32; 3],
        pub(super) padding: u32,
    }

    /// A part's box.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Bounds {
        /// The middle of the box.
        pub centre: [f32; 3],
        /// A node's number, or a leaf.
        pub(super) link: u32,
        /// From the centre to each side.
        pub half: [f32; 3],
        /// The part that follows all of this one, from left to right. After the root's comes its number plus 1.
        pub(super) after: u32,
    }

    /// A ball around a part, cut by two planes. A smooth patch fills it far better than a box.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Disc {
        /// The ball's centre.
        pub centre: [f32; 3],
        /// The ball's radius.
        pub radius: f32,
        /// The direction of the sum of the faces' areas times their normals.
        pub(super) normal: [f32; 3],
        /// How far each of the two planes lies from the centre, along the normal.
        pub(super) thickness: f32,
    }

    /// What a part adds to the winding number far away (Barill and others, 2018).
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Moments {
        /// The length of that sum.
        pub(super) flux: f32,
        /// The length of its edges on the rim.
        pub rim: f32,
        /// With p from the disc's centre, the sums of `area * p[i] * normal[j]` for i = j.
        pub(super) straight: [f32; 3],
        /// The same for yz + zy, zx + xz and xy + yx.
        pub(super) mixed: [f32; 3],
    }

    /// A node with up to four parts in place of its two, for rays that have little in common. Those wait for every
    /// step's loads on their own, so they gain by fewer steps and fewer bytes.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct WideNode {
        /// A side of a part's box lies at `origin + (WIDE_BIAS + byte) * step`.
        origin: [f32; 3],
        step: [f32; 3],
        /// For each axis, a byte for each part.
        low: [u32; 3],
        high: [u32; 3],
        links: [u32; 4],
    }

    /// A [`MeshTree`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct DeviceMesh {
        bounds: PtrMut<Bounds>,
        discs: PtrMut<Disc>,
        moments: PtrMut<Moments>,
        wide_nodes: PtrMut<WideNode>,
        facets: PtrMut<Facet>,
        homes: PtrMut<Homes>,
        corners: PtrMut<[u32; 3]>,
        vertices: PtrMut<[f32; 3]>,
        /// Of the faces.
        members: Members,
    }

    /// The parts that a slot's node and its leaf are.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Homes {
        node: u32,
        leaf: u32,
    }
}

impl Facet {
    /// In the order given.
    pub fn corners(&self) -> [Vec3; 3] {
        [self.a, self.b, self.c].map(Vec3::from)
    }

    /// The ends of its edges that are on the rim.
    pub fn rim_edges(&self) -> impl Iterator<Item = [Vec3; 2]> {
        let corners = self.corners();
        (0..3).filter(|i| self.rims >> i & 1 == 1).map(move |i| [corners[i], corners[(i + 1) % 3]])
    }
}

/// The face's normal times its area, or a segment's times its length.
pub(super) fn flux_of([a, b, c]: [Vec3; 3], dimensions: usize) -> Vec3 {
    if dimensions == 2 { (b - a).cross(Vec3::Z) } else { (b - a).cross(c - a) / 2.0 }
}

/// A tree over the faces of one or more meshes, in buffers of the type `O`. They are triangles if `D` is 3,
/// and segments if it is 2. Made by [`build_mesh`](crate::build_mesh).
///
/// It holds its own copy of the meshes, about 165 bytes for each face and 200 on a GPU, and serves any number of queries. The first
/// call of [`signed_distances`](crate::signed_distances) adds an oriented copy.
pub struct MeshBvh<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    pub(super) tree: MeshTree,
    pub(super) oriented: Oriented,
    pub(super) buffer_type: PhantomData<O>,
}

/// All buffers share one stream.
pub struct MeshTree {
    pub(super) bounds: AnyArray<Bounds>,
    pub(super) discs: AnyArray<Disc>,
    pub(super) moments: AnyArray<Moments>,
    /// Only on a GPU, in a tree that takes rays.
    pub(super) wide_nodes: AnyArray<WideNode>,
    /// In the order of the leaves.
    pub(super) facets: AnyArray<Facet>,
    /// Only on a GPU.
    pub(super) homes: AnyArray<Homes>,
    /// For each face as it was given, three rows of `vertices`.
    pub(super) corners: AnyArray<[u32; 3]>,
    pub(super) vertices: AnyArray<[f32; 3]>,
    pub(super) face_offsets: Offsets,
    pub(super) vertex_offsets: Offsets,
    pub(super) dimensions: usize,
    /// False after a refit has failed.
    pub(super) is_fitted: bool,
}

/// Adds arithmetic on `float3` and `double3`.
pub fn vectors_source(base: Source) -> Source {
    base.code("vectors.cuh", include_str!("vectors.cuh"))
}

/// Adds the layout to a source that has ragged rows and links.
pub(super) fn layout(base: Source, dimensions: usize) -> Source {
    vectors_source(base)
        .declare::<DeviceMesh>()
        .constant("DIMENSIONS", dimensions as u32)
        .constant("LEAF_FACES", LEAF_FACES as u32)
        .constant("REACH", REACH)
        .constant("SLACK", SLACK)
        .constant("CLOSE_SHARE", CLOSE_SHARE)
        .constant("FAR_RADII", FAR_RADII)
        .code("tree.cuh", include_str!("tree.cuh"))
}

/// Adds the layout, the walks, the nearest face and the winding number.
pub fn source(base: Source, dimensions: usize) -> Source {
    Hard::source(layout(links(Members::source(base)), dimensions))
        .code("walk.cuh", include_str!("walk.cuh"))
        .constant("ON_FACE", ON_FACE)
        .code("spot.cuh", include_str!("spot.cuh"))
        .code("nearest.cuh", include_str!("nearest.cuh"))
        .code("winding.cuh", include_str!("winding.cuh"))
}

impl MeshTree {
    pub(super) fn allocate(
        cx: &AnyContext,
        vertices: &Offsets,
        faces: &Offsets,
        dimensions: usize,
    ) -> Result<Self> {
        let (output, slots) = (cx.output(), first_slot(faces, faces.members(), LEAF_FACES));
        Ok(Self {
            bounds: blank(output, 2 * slots)?,
            discs: blank(output, 2 * slots)?,
            moments: blank(output, 2 * slots)?,
            wide_nodes: blank(output, 0)?,
            facets: blank(output, faces.total())?,
            homes: blank(output, if cx.stream().queue().is_some() { slots } else { 0 })?,
            corners: blank(output, faces.total())?,
            vertices: blank(output, vertices.total())?,
            face_offsets: faces.clone(),
            vertex_offsets: vertices.clone(),
            dimensions,
            is_fitted: false,
        })
    }

    /// The part that holds a whole member. It is in the slot of the last leaf, which has no node.
    pub(super) fn root(offsets: &Offsets, member: usize) -> usize {
        let faces = offsets.as_slice()[member + 1] - offsets.as_slice()[member];
        2 * (first_slot(offsets, member, LEAF_FACES) + faces.saturating_sub(1) / LEAF_FACES)
    }

    /// Makes the whole tree safe to read on `stream` for as long as the guard lives.
    pub fn fence<'a>(&'a self, stream: &'a Stream) -> Result<Fenced<'a, Facet>> {
        if !self.is_fitted {
            return Err(Error::invalid("tree", "its last refit failed"));
        }
        self.facets.view().fence("tree", stream)
    }

    /// The table must outlive the launches.
    pub fn upload(&self, cx: &AnyContext) -> Result<(DeviceMesh, Staged<u64>)> {
        let (members, table) = Members::upload(cx, self.face_offsets.as_slice())?;
        let mesh = DeviceMesh {
            bounds: PtrMut::at(self.bounds.device_ptr()),
            discs: PtrMut::at(self.discs.device_ptr()),
            moments: PtrMut::at(self.moments.device_ptr()),
            wide_nodes: PtrMut::at(self.wide_nodes.device_ptr()),
            facets: PtrMut::at(self.facets.device_ptr()),
            homes: PtrMut::at(self.homes.device_ptr()),
            corners: PtrMut::at(self.corners.device_ptr()),
            vertices: PtrMut::at(self.vertices.device_ptr()),
            members,
        };
        Ok((mesh, table))
    }
}

impl<const D: usize, O: ScratchBuffer> MeshBvh<D, O> {
    /// Where each member's vertices start.
    pub fn vertex_offsets(&self) -> &Offsets {
        &self.tree.vertex_offsets
    }

    /// Where each member's faces start.
    pub fn face_offsets(&self) -> &Offsets {
        &self.tree.face_offsets
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        self.tree.facets.stream().device()
    }
}

impl<const D: usize, O: ScratchBuffer> fmt::Debug for MeshBvh<D, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (faces, members) = (self.face_offsets().total(), self.face_offsets().members());
        write!(f, "MeshBvh({faces} {D}-D faces in {members} members on {})", self.device())
    }
}
