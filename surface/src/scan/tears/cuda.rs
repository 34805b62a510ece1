use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{AT_TEAR, Border, Voxels};
use crate::AnyArray;
use crate::field::{DeviceField, Field};
use crate::scan::voxels;

const THREADS: u32 = 128;

device_struct! {
    /// As [`Voxels`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        rows: Ptr<i64>,
        borders: Ptr<i64>,
        marks: Ptr<u8>,
        pieces: Ptr<i64>,
        len: u64,
    }
}

kernels! {
    struct Kernels {
        fn mark_borders(field: DeviceField, marks: PtrMut<u8>, alarm: PtrMut<u32>);
        fn count_borders(job: Job, distances: Ptr<f32>, borders: PtrMut<Border>);
        fn settle_signs(job: Job, signs: Ptr<f32>, distances: PtrMut<f32>);
    }
}

static TEARS: Program<Kernels> = Program::new("scan_tears", || {
    Alarm::source(voxels::source())
        .constant("AT_TEAR", u32::from(AT_TEAR))
        .code("tears.cu", include_str!("tears.cu"))
});

/// It waits for the host, and says whether there is any tear.
pub(super) fn mark(cx: &AnyContext, field: &Field<'_>, marks: &mut AnyArray<u8>) -> Result<bool> {
    let (kernels, launch) = (TEARS.load(cx.stream())?, field.by_leaf(cx.stream(), THREADS));
    let checked = cx.with_value_checks(true);
    let mut alarm = Alarm::new(&checked)?;
    // SAFETY: each voxel has a mark.
    unsafe { kernels.mark_borders(launch, field.on_device(), marks.into(), alarm.flag())? };
    alarm.is_raised()
}

fn job_of(Voxels { rows, borders, marks, pieces }: &Voxels) -> Job {
    Job {
        rows: rows.into(),
        borders: borders.into(),
        marks: marks.into(),
        pieces: pieces.into(),
        len: rows.len() as u64,
    }
}

pub(super) fn count(
    cx: &AnyContext,
    voxels: &Voxels,
    distances: &AnyArray<f32>,
    borders: &mut AnyArray<Border>,
) -> Result<()> {
    let (kernels, launch) =
        (TEARS.load(cx.stream())?, Launch::over(cx.stream(), voxels.rows.len(), THREADS));
    // SAFETY: each voxel names a row of the band and one of the borders.
    unsafe { kernels.count_borders(launch, job_of(voxels), distances.into(), borders.into()) }
}

pub(super) fn settle(
    cx: &AnyContext,
    voxels: &Voxels,
    signs: &AnyArray<f32>,
    distances: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, launch) =
        (TEARS.load(cx.stream())?, Launch::over(cx.stream(), voxels.rows.len(), THREADS));
    // SAFETY: each voxel names a row of the band and one of the signs.
    unsafe { kernels.settle_signs(launch, job_of(voxels), signs.into(), distances.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_tears() {
    cuscratch_kernel::internal::assert_compiles(&TEARS);
}
