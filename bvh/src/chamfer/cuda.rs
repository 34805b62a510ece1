use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::Backward;
use crate::AnyArray;
use crate::DType;
use crate::members::{self, Points};

const THREADS: u32 = 256;
const AVERAGING_THREADS: u32 = 1024;

kernels! {
    struct Kernels {
        fn average(members: Members, distances: Ptr<f32>, side: u32, means: PtrMut<[f32; 2]>);
        fn pair_gradients(
            own: Points,
            other: Ptr<f32>,
            nearest: Ptr<u32>,
            upstream: Ptr<[f32; 2]>,
            side: u32,
            for_own: PtrMut<f32>,
            for_other: PtrMut<f32>,
        );
    }
}

static CHAMFER: Program<Kernels> = Program::new("chamfer", || {
    members::source(DType::F32).code("chamfer.cu", include_str!("chamfer.cu"))
});

pub(super) fn average(
    cx: &AnyContext,
    offsets: &Offsets,
    distances: &AnyArray<f32>,
    side: usize,
    means: &mut AnyArray<[f32; 2]>,
) -> Result<()> {
    let (members, _table) = Members::upload(cx, offsets.as_slice())?;
    let launch = Launch::new(cx.stream(), offsets.members(), AVERAGING_THREADS);
    // SAFETY: there is a distance for each row, and a pair of means for each member.
    unsafe {
        CHAMFER.load(cx.stream())?.average(
            launch,
            members,
            distances.into(),
            side as u32,
            means.into(),
        )
    }
}

pub(super) fn backward(
    cx: &AnyContext,
    pass: &Backward<'_>,
    for_own: &mut AnyArray<f32>,
    for_other: &mut AnyArray<f32>,
) -> Result<()> {
    cx.permit_atomics("the gradient of the chamfer distance")?;
    let (own, _offsets) = pass.own.upload(cx)?;
    // SAFETY: each of the rows is one of the other cloud's, and each gradient has its cloud's shape.
    unsafe {
        CHAMFER.load(cx.stream())?.pair_gradients(
            Launch::over(cx.stream(), pass.own.len(), THREADS),
            own,
            (&pass.other.coordinates).into(),
            (&pass.rows).into(),
            pass.upstream.into(),
            pass.side as u32,
            for_own.into(),
            for_other.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_chamfer() {
    cuscratch_kernel::internal::assert_compiles(&CHAMFER);
}
