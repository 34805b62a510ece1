use cuscratch_alloc::{AnyContext, Fenced, Offsets, Result};
use cuscratch_bvh::internal::{DeviceMesh, MeshTree, mesh_source};
use cuscratch_kernel::DType;
use cuscratch_kernel::internal::{AnyProgram, Members, load_together};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{self, Directory};

use super::{ALLOWED_DOUBT, LEAF_REACH, MOST_FACES, SEED, SEED_REACH};
use crate::field::{self, Placement};
use crate::{AnyArray, blank};

const THREADS: u32 = 64;

kernels! {
    struct Kernels {
        fn localize(
            batch: Directory,
            placements: Ptr<Placement>,
            members: Members,
            given: Ptr<u8>,
            is_double: u32,
            local: PtrMut<[f32; 3]>,
        );
        fn sign_leaves(mesh: DeviceMesh, batch: Directory, leaves: u64, distances: PtrMut<f32>, put_off: PtrMut<u32>, put_off_len: PtrMut<u32>);
        fn sign_voxels(mesh: DeviceMesh, batch: Directory, distances: PtrMut<f32>, put_off: Ptr<u32>, put_off_len: Ptr<u32>);
    }
}

static SIGN: Program<Kernels> = Program::new("sign", || {
    field::source(mesh_source(tree::source(), 3))
        .constant("THREADS", THREADS)
        .constant("SEED_X", SEED[0])
        .constant("SEED_Y", SEED[1])
        .constant("SEED_Z", SEED[2])
        .constant("SEED_REACH", SEED_REACH)
        .constant("LEAF_REACH", LEAF_REACH)
        .constant("ALLOWED_DOUBT", ALLOWED_DOUBT)
        .constant("MOST_FACES", MOST_FACES as u32)
        .code("local.cu", include_str!("local.cu"))
        .code("abreast.cuh", include_str!("abreast.cuh"))
        .code("leaves.cu", include_str!("leaves.cu"))
        .code("voxels.cu", include_str!("voxels.cu"))
});

/// All that finding signs takes.
pub(crate) fn programs() -> Vec<&'static dyn AnyProgram> {
    let mut programs = MeshTree::programs(3);
    programs.push(&SIGN);
    programs
}

pub(super) fn localize(
    cx: &AnyContext,
    grids: &Grids,
    given: &Fenced<'_, u8>,
    dtype: DType,
    offsets: &Offsets,
    local: &mut AnyArray<[f32; 3]>,
) -> Result<()> {
    load_together(cx.stream(), &programs())?;
    let ((placements, _placements), (members, _offsets)) =
        (Placement::upload(cx, grids.transforms())?, Members::upload(cx, offsets.as_slice())?);
    let (launch, batch) =
        (Launch::over(cx.stream(), local.len(), THREADS), grids.directory(0..grids.len()));
    // SAFETY: the vertices are fenced, and each of their members has a grid and a placement.
    unsafe {
        SIGN.load(cx.stream())?.localize(
            launch,
            batch,
            placements,
            members,
            given.into(),
            (dtype == DType::F64).into(),
            local.into(),
        )
    }
}

pub(super) fn negate_inside(
    cx: &AnyContext,
    tree: &MeshTree,
    grids: &Grids,
    distances: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, (mesh, _offsets), leaves) =
        (SIGN.load(cx.stream())?, tree.upload(cx)?, grids.leaf_count());
    let (mut put_off, mut put_off_len) = (blank(cx.scratch(), leaves)?, cx.scratch().zeros(1)?);
    let (batch, distances) = (grids.directory(0..grids.len()), PtrMut::from(distances));
    let by_voxel = Launch::over(cx.stream(), 512 * leaves, THREADS).at_most_per_multiprocessor(32);
    // SAFETY: all was made on this stream, each member has a mesh, and a leaf is put off at most once.
    unsafe {
        let by_leaf = Launch::over(cx.stream(), 32 * leaves, THREADS);
        kernels.sign_leaves(
            by_leaf,
            mesh,
            batch,
            leaves as u64,
            distances,
            (&mut put_off).into(),
            (&mut put_off_len).into(),
        )?;
        kernels.sign_voxels(
            by_voxel,
            mesh,
            batch,
            distances,
            (&put_off).into(),
            (&put_off_len).into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sign() {
    cuscratch_kernel::internal::assert_compiles(&SIGN);
}
