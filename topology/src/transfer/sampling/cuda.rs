use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Blend, Variants};
use cuscratch_kernel::{Launch, Ptr, PtrMut, kernels};

use super::{Backward, Basis, FRACTIONS, SampleOptions, Taps};
use crate::grid::positions::{self, Positions, Rows};
use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn weigh_taps(
            batch: Directory,
            points: Rows,
            normalizes: u32,
            rows: PtrMut<u32>,
            weights: PtrMut<f32>,
            alarm: PtrMut<u32>,
        );
        fn add_background(rows: Ptr<u32>, weights: Ptr<f32>, background: f32, channels: u64, len: u64, sampled: PtrMut<f32>);
        fn point_gradients(
            batch: Directory,
            points: Rows,
            normalizes: u32,
            features: Ptr<f32>,
            background: f32,
            upstream: Ptr<f32>,
            channels: u64,
            gradients: PtrMut<[f32; 3]>,
            alarm: PtrMut<u32>,
        );
    }
}

/// By the number of parts, too.
static SAMPLING: Variants<(Basis, usize), Kernels> = Variants::new("sampling", |(basis, parts)| {
    Blend::source(Alarm::source(positions::source(tree::source())))
        .constant("WIDTH", basis.width() as u32)
        .constant("THREADS", THREADS)
        .constant("PARTS", parts as u32)
        .constant("FRACTIONS", FRACTIONS)
        .code("sampling.cu", include_str!("sampling.cu"))
});

fn kernels_for(cx: &AnyContext, options: SampleOptions) -> Result<&'static Kernels> {
    SAMPLING.get((options.basis, options.parts())).load(cx.stream())
}

pub(super) fn weigh(
    cx: &AnyContext,
    grids: &AnyGrids,
    cloud: &Positions<'_>,
    Taps { rows, weights, options }: &mut Taps,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (batch, (points, _tables)) =
        (grids.directory(0..grids.len()), cloud.upload(cx, 0..grids.len())?);
    let launch = Launch::over(cx.stream(), cloud.len(), THREADS);
    // SAFETY: the inputs are fenced, and there is a row and its weights for each tap.
    unsafe {
        kernels_for(cx, *options)?.weigh_taps(
            launch,
            batch,
            points,
            options.background.is_none().into(),
            rows.into(),
            weights.into(),
            alarm.flag(),
        )
    }
}

pub(super) fn add_background(
    cx: &AnyContext,
    Taps { rows, weights, options }: &Taps,
    channels: usize,
    sampled: &mut AnyArray<f32>,
) -> Result<()> {
    let (launch, len) = (Launch::over(cx.stream(), sampled.len(), THREADS), sampled.len() as u64);
    // SAFETY: the result has `channels` numbers for each part of each point.
    unsafe {
        kernels_for(cx, *options)?.add_background(
            launch,
            rows.into(),
            weights.into(),
            options.fill(),
            channels as u64,
            len,
            sampled.into(),
        )
    }
}

pub(super) fn backward(
    cx: &AnyContext,
    pass: &Backward<'_>,
    cloud: &Positions<'_>,
    gradients: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (kernels, all) = (kernels_for(cx, pass.options)?, 0..pass.grids.len());
    let (batch, (points, _tables)) = (pass.grids.directory(all.clone()), cloud.upload(cx, all)?);
    let (features, upstream, channels) =
        ((&pass.features).into(), (&pass.upstream).into(), pass.channels as u64);
    let launch = Launch::over(cx.stream(), cloud.len(), THREADS);
    // SAFETY: the inputs are fenced and their shapes checked, and there is a gradient for each
    // point.
    unsafe {
        kernels.point_gradients(
            launch,
            batch,
            points,
            pass.options.background.is_none().into(),
            features,
            pass.options.fill(),
            upstream,
            channels,
            gradients.into(),
            alarm.flag(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sampling() {
    SAMPLING.assert_compile([
        (Basis::Linear, 1),
        (Basis::Linear, 4),
        (Basis::Quadratic, 1),
        (Basis::Quadratic, 4),
    ]);
}
