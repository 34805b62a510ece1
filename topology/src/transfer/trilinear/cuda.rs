use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, NO_ROW};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::{CORNERS, Pull};
use crate::grid::positions::{self, Positions, Rows};
use crate::tree::{self, Directory};
use crate::{AnyArray, Grids};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn weigh_corners(
            batch: Directory,
            points: Rows,
            rows: PtrMut<u32>,
            weights: PtrMut<f32>,
            alarm: PtrMut<u32>,
        );
        fn pull_points(
            batch: Directory,
            points: Rows,
            features: Ptr<f32>,
            upstream: Ptr<f32>,
            channels: u64,
            gradients: PtrMut<[f32; 3]>,
            alarm: PtrMut<u32>,
        );
    }
}

static TRILINEAR: Program<Kernels> = Program::new("trilinear", || {
    Alarm::source(positions::source(tree::source()))
        .constant("CORNERS", CORNERS as u32)
        .constant("NO_ROW", NO_ROW)
        .code("trilinear.cu", include_str!("trilinear.cu"))
});

pub(super) fn weigh(
    cx: &AnyContext,
    grids: &Grids,
    cloud: &Positions<'_>,
    rows: &mut AnyArray<u32>,
    weights: &mut AnyArray<f32>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (batch, (points, _tables)) =
        (grids.directory(0..grids.len()), cloud.upload(cx, 0..grids.len())?);
    let launch = Launch::over(cx.stream(), rows.len(), THREADS);
    // SAFETY: the inputs are fenced, and there is a row and a weight for each corner.
    unsafe {
        TRILINEAR.load(cx.stream())?.weigh_corners(
            launch,
            batch,
            points,
            rows.into(),
            weights.into(),
            alarm.flag(),
        )
    }
}

pub(super) fn pull(
    cx: &AnyContext,
    pull: &Pull<'_>,
    cloud: &Positions<'_>,
    gradients: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (kernels, all) = (TRILINEAR.load(cx.stream())?, 0..pull.grids.len());
    let (batch, (points, _tables)) = (pull.grids.directory(all.clone()), cloud.upload(cx, all)?);
    let (features, upstream, channels) =
        ((&pull.features).into(), (&pull.upstream).into(), pull.channels as u64);
    let launch = Launch::over(cx.stream(), CORNERS * cloud.len(), THREADS);
    // SAFETY: the inputs are fenced and their shapes checked, and there is a gradient for each
    // point.
    unsafe {
        kernels.pull_points(
            launch,
            batch,
            points,
            features,
            upstream,
            channels,
            gradients.into(),
            alarm.flag(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_trilinear() {
    cuscratch_kernel::internal::assert_compiles(&TRILINEAR);
}
