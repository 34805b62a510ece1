use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::internal::{Alarm, NO_ROW};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::Pooling;
use crate::grid::positions::{self, Positions, Rows};
use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn assign_points(
            batch: Directory,
            points: Rows,
            rows: PtrMut<u32>,
            counts: PtrMut<u32>,
            alarm: PtrMut<u32>,
        );
        fn share_out(len: u64, rows: Ptr<u32>, counts: Ptr<u32>, shares: PtrMut<f32>);
        fn compete(len: u64, channels: u64, rows: Ptr<u32>, features: Ptr<f32>, ranks: PtrMut<u64>);
        fn name_winners(
            len: u64,
            channels: u64,
            ranks: Ptr<u64>,
            features: Ptr<f32>,
            winners: PtrMut<u32>,
            values: PtrMut<f32>,
        );
        fn reward_winners(
            len: u64,
            channels: u64,
            winners: Ptr<u32>,
            upstream: Ptr<f32>,
            gradient: PtrMut<f32>,
        );
    }
}

static POOL: Program<Kernels> = Program::new("pool", || {
    Alarm::source(positions::source(tree::source()))
        .constant("NO_ROW", NO_ROW)
        .code("pool.cu", include_str!("pool.cu"))
});

fn over(cx: &AnyContext, len: usize) -> (Launch<'_>, u64) {
    (Launch::over(cx.stream(), len, THREADS), len as u64)
}

pub(super) fn assign(
    cx: &AnyContext,
    grids: &AnyGrids,
    cloud: &Positions<'_>,
    rows: &mut AnyArray<u32>,
    counts: &mut AnyArray<u32>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (batch, (points, _tables)) =
        (grids.directory(0..grids.len()), cloud.upload(cx, 0..grids.len())?);
    let (kernels, (launch, _)) = (POOL.load(cx.stream())?, over(cx, cloud.len()));
    // SAFETY: the inputs are fenced, and there is a row for each point and a count for each voxel.
    unsafe {
        kernels.assign_points(launch, batch, points, rows.into(), counts.into(), alarm.flag())
    }
}

pub(super) fn share_out(
    cx: &AnyContext,
    pooling: &mut Pooling,
    counts: &AnyArray<u32>,
) -> Result<()> {
    let (kernels, (launch, len)) = (POOL.load(cx.stream())?, over(cx, pooling.shares.len()));
    let (rows, shares) = ((&pooling.rows).into(), (&mut pooling.shares).into());
    // SAFETY: each share has its row, and each row its count.
    unsafe { kernels.share_out(launch, len, rows, counts.into(), shares) }
}

pub(super) fn maximize(
    cx: &AnyContext,
    pooling: &mut Pooling,
    features: &Fenced<'_, f32>,
    ranks: &mut AnyArray<u64>,
    values: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, channels, ranks) =
        (POOL.load(cx.stream())?, pooling.channels as u64, PtrMut::from(ranks));
    let [(per_feature, given), (per_value, len)] =
        [features.len(), values.len()].map(|len| over(cx, len));
    // SAFETY: the features' shape is checked, and there is a zeroed rank for each value.
    unsafe {
        kernels.compete(
            per_feature,
            given,
            channels,
            (&pooling.rows).into(),
            features.into(),
            ranks,
        )?;
        kernels.name_winners(
            per_value,
            len,
            channels,
            ranks.into(),
            features.into(),
            (&mut pooling.winners).into(),
            values.into(),
        )
    }
}

pub(super) fn reward_winners(
    cx: &AnyContext,
    pooling: &Pooling,
    upstream: &Fenced<'_, f32>,
    gradient: &mut AnyArray<f32>,
) -> Result<()> {
    let ((launch, len), winners) = (over(cx, upstream.len()), (&pooling.winners).into());
    // SAFETY: there is a winner for each of `upstream`, and a row of the gradient for each point.
    unsafe {
        POOL.load(cx.stream())?.reward_winners(
            launch,
            len,
            pooling.channels as u64,
            winners,
            upstream.into(),
            gradient.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_pool() {
    cuscratch_kernel::internal::assert_compiles(&POOL);
}
