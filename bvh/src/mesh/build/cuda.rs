use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, AnyProgram, Members, Variants};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};

use super::{Faces, Use};
use crate::DType;
use crate::members::Cloud;
use crate::mesh::tree::{DeviceMesh, LEAF_FACES, MeshTree, layout};
use crate::queries::cuda::or_null;
use crate::tree::{self, DeviceTree, Tree};
use crate::{AnyArray, blank};

const THREADS: u32 = 128;
/// The most faces of a subtree that is split anew. It is a power of two. Twice as many cost twice as much, and gain 1% more.
const SUBTREE_FACES: u32 = 128;

device_struct! {
    /// What the tree keeps of a part only with slack, which must not add up from level to level.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Waiting {
        low: [f32; 3],
        radius: f32,
        high: [f32; 3],
        thickness: f32,
    }
}

kernels! {
    struct Kernels {
        fn take_vertices(given: Ptr<f32>, len: u32, vertices: PtrMut<[f32; 3]>, alarm: PtrMut<u32>);
        fn take_faces(
            mesh: DeviceMesh,
            vertices: Members,
            indices: Ptr<u32>,
            centres: PtrMut<[f32; 3]>,
            alarm: PtrMut<u32>,
        );
        fn take_shape(mesh: DeviceMesh, shape: DeviceTree, subtrees: PtrMut<u32>);
        fn split_subtrees(mesh: DeviceMesh, shape: DeviceTree, subtrees: Ptr<u32>);
        fn fit_parts(mesh: DeviceMesh, rims: Ptr<u8>, is_wanted: Ptr<u32>, slots: u32, waiting: PtrMut<Waiting>, arrivals: PtrMut<u32>);
        fn widen_nodes(mesh: DeviceMesh, slots: u32);
    }
}

/// By the dimensions.
static BUILD: Variants<usize, Kernels> = Variants::new("mesh_build", |dimensions| {
    layout(tree::source(DType::F32, LEAF_FACES), dimensions)
        .constant("SUBTREE_FACES", SUBTREE_FACES)
        .code("build.cu", include_str!("build.cu"))
        .code("split.cu", include_str!("split.cu"))
        .code("widen.cu", include_str!("widen.cu"))
});

impl MeshTree {
    /// Those that a build loads, for a caller that compiles its own beside them.
    pub fn programs(dimensions: usize) -> Vec<&'static dyn AnyProgram> {
        let mut programs = Vec::from(crate::build::programs(DType::F32, LEAF_FACES));
        programs.push(BUILD.get(dimensions));
        programs
    }
}

pub(super) fn take_vertices(
    cx: &AnyContext,
    tree: &mut MeshTree,
    vertices: &Cloud<'_>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (kernels, len) = (BUILD.get(tree.dimensions).load(cx.stream())?, vertices.len());
    let (launch, given) = (Launch::over(cx.stream(), len, THREADS), (&vertices.coordinates).into());
    // SAFETY: the vertices are fenced, and the tree has room for as many.
    unsafe {
        kernels.take_vertices(launch, given, len as u32, (&mut tree.vertices).into(), alarm.flag())
    }
}

pub(super) fn take_faces(
    cx: &AnyContext,
    tree: &MeshTree,
    faces: &Faces<'_>,
    centres: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let ((mesh, _faces), (vertices, _vertices)) =
        (tree.upload(cx)?, Members::upload(cx, tree.vertex_offsets.as_slice())?);
    // SAFETY: the faces are fenced, a member that has some has vertices, and the kernel clamps each index.
    unsafe {
        BUILD.get(tree.dimensions).load(cx.stream())?.take_faces(
            Launch::over(cx.stream(), centres.len(), THREADS),
            mesh,
            vertices,
            (&faces.indices).into(),
            centres.into(),
            alarm.flag(),
        )
    }
}

pub(super) fn take_shape(
    cx: &AnyContext,
    tree: &MeshTree,
    shape: &Tree,
    purpose: Use,
) -> Result<()> {
    let ((mesh, _faces), threads) = (tree.upload(cx)?, shape.packed.len().max(shape.nodes.len()));
    let launch = Launch::over(cx.stream(), threads, THREADS);
    let (kernels, slots) = (BUILD.get(tree.dimensions).load(cx.stream())?, shape.nodes.len());
    let mut subtrees =
        cx.scratch().zeros::<u32>(if purpose == Use::Lasting { 1 + slots / 2 } else { 0 })?;
    // That is about a block for each. Where they are smaller, a block takes several.
    let by_subtree = Launch::over(cx.stream(), 2 * shape.packed.len(), SUBTREE_FACES);
    // SAFETY: both trees have the same slots, and a point for each facet. A subtree has two leaves or more.
    unsafe {
        kernels.take_shape(launch, mesh, shape.on_device(), or_null(&mut subtrees))?;
        if purpose == Use::Lasting {
            kernels.split_subtrees(by_subtree, mesh, shape.on_device(), (&subtrees).into())?;
        }
    }
    Ok(())
}

/// Either pointer may be null.
///
/// # Safety
/// Those that are not must be valid on the stream, and `rims` must have a byte for each face.
pub(in crate::mesh) unsafe fn fit(
    cx: &AnyContext,
    tree: &MeshTree,
    rims: Ptr<u8>,
    is_wanted: Ptr<u32>,
) -> Result<()> {
    let ((mesh, _faces), slots) = (tree.upload(cx)?, tree.bounds.len() / 2);
    let (mut waiting, mut arrivals) = (blank(cx.scratch(), 2 * slots)?, cx.scratch().zeros(slots)?);
    // SAFETY: the tree has its shape, its corners are rows of its vertices, and the arrivals start at zero.
    unsafe {
        BUILD.get(tree.dimensions).load(cx.stream())?.fit_parts(
            Launch::over(cx.stream(), slots, THREADS),
            mesh,
            rims,
            is_wanted,
            slots as u32,
            (&mut waiting).into(),
            (&mut arrivals).into(),
        )
    }
}

/// Fills the wide nodes of a tree that has been fitted, if it has any.
pub(super) fn widen(cx: &AnyContext, tree: &MeshTree) -> Result<()> {
    let slots = tree.wide_nodes.len();
    if slots == 0 {
        return Ok(());
    }
    let ((mesh, _faces), launch) = (tree.upload(cx)?, Launch::over(cx.stream(), slots, THREADS));
    // SAFETY: there is a wide node for each slot.
    unsafe { BUILD.get(tree.dimensions).load(cx.stream())?.widen_nodes(launch, mesh, slots as u32) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mesh_build() {
    BUILD.assert_compile([2, 3]);
}
