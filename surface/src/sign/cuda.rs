use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_bvh::internal::{DeviceRim, Rim};
use cuscratch_kernel::internal::AnyProgram;
use cuscratch_kernel::{Launch, Program, PtrMut, device_struct, kernels};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::Directory;

use super::{
    ACROSS, ERROR, LEAF_REACH, MOST_FACES, SEED, SEED_REACH, SMOOTH_DRIFT, Signing, THRESHOLD, TIE,
    Winding,
};
use crate::faces::{self, DeviceFaces};
use crate::{AnyArray, blank};

const THREADS: u32 = 64;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Signs {
        faces: DeviceFaces,
        rim: DeviceRim,
        batch: Directory,
        values: PtrMut<f32>,
        /// The leaves that go voxel by voxel, and their number.
        put_off: PtrMut<u32>,
        put_off_len: PtrMut<u32>,
        leaves: u32,
        /// [`Signing::FillIn`].
        fills_in: u32,
    }
}

kernels! {
    struct Kernels {
        fn sign_leaves(signs: Signs);
        fn sign_voxels(signs: Signs);
    }
}

static SIGN: Program<Kernels> = Program::new("sign", || {
    Rim::source(faces::source())
        .constant("THREADS", THREADS)
        .constant("SEED_X", SEED[0])
        .constant("SEED_Y", SEED[1])
        .constant("SEED_Z", SEED[2])
        .constant("SEED_REACH", SEED_REACH)
        .constant("LEAF_REACH", LEAF_REACH)
        .constant("ERROR", ERROR)
        .constant("SMOOTH_DRIFT", SMOOTH_DRIFT)
        .constant("TIE", TIE)
        .constant("ACROSS_X", ACROSS[0])
        .constant("ACROSS_Y", ACROSS[1])
        .constant("ACROSS_Z", ACROSS[2])
        .constant("THRESHOLD", THRESHOLD)
        .constant("MOST_FACES", MOST_FACES as u32)
        .code("abreast.cuh", include_str!("../faces/abreast.cuh"))
        .code("leaves.cu", include_str!("leaves.cu"))
        .code("voxels.cu", include_str!("voxels.cu"))
});

pub(crate) fn program() -> &'static dyn AnyProgram {
    &SIGN
}

pub(super) fn sign(
    cx: &AnyContext,
    winding: Winding<'_>,
    grids: &Grids,
    how: Signing,
    values: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, leaves) = (SIGN.load(cx.stream())?, grids.leaf_count());
    let (faces, _tables) = winding.faces.upload(cx)?;
    let (mut put_off, mut put_off_len) = (blank(cx.scratch(), leaves)?, cx.scratch().zeros(1)?);
    let signs = Signs {
        faces,
        rim: winding.rim.on_device(),
        batch: grids.directory(0..grids.len()),
        values: values.into(),
        put_off: (&mut put_off).into(),
        put_off_len: (&mut put_off_len).into(),
        leaves: leaves as u32,
        fills_in: (how == Signing::FillIn).into(),
    };
    let by_leaf = Launch::over(cx.stream(), 32 * leaves, THREADS);
    let by_voxel = Launch::over(cx.stream(), 512 * leaves, THREADS).at_most_per_multiprocessor(32);
    // SAFETY: all was made on this stream, each member has a mesh, and a leaf is put off at most once.
    unsafe {
        kernels.sign_leaves(by_leaf, signs)?;
        kernels.sign_voxels(by_voxel, signs)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sign() {
    cuscratch_kernel::internal::assert_compiles(&SIGN);
}
