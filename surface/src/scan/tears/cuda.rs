use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::Grids;

use super::{AT_TEAR, BY_SHEET, Border, CHANGED, LOOSE, STEPS, Voxels};
use crate::AnyArray;
use crate::field::{DeviceField, Field};
use crate::scan::voxels::{self, THREADS, by_leaf};

device_struct! {
    /// As [`Voxels`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        rows: Ptr<i64>,
        borders: Ptr<i64>,
        traits: Ptr<u8>,
        marks: PtrMut<u8>,
        pieces: Ptr<i64>,
        len: u64,
    }
}

kernels! {
    pub(in crate::scan) struct Kernels {
        fn mark_borders(field: DeviceField, marks: PtrMut<u8>, alarm: PtrMut<u32>);
        fn count_borders(job: Job, distances: Ptr<f32>, borders: PtrMut<Border>);
        fn settle_borders(job: Job, signs: Ptr<f32>, distances: PtrMut<f32>);
        fn step_inward(job: Job, field: DeviceField, step: u32, distances: PtrMut<f32>);
    }
}

pub(in crate::scan) static TEARS: Program<Kernels> = Program::new("scan_tears", || {
    let bytes =
        [("BY_SHEET", BY_SHEET), ("LOOSE", LOOSE), ("AT_TEAR", AT_TEAR), ("CHANGED", CHANGED)];
    bytes
        .into_iter()
        .fold(Alarm::source(voxels::source()), |source, (name, byte)| {
            source.constant(name, u32::from(byte))
        })
        .code("tears.cu", include_str!("tears.cu"))
});

/// It waits for the host, and says whether there is any tear.
pub(super) fn mark(cx: &AnyContext, field: &Field<'_>, marks: &mut AnyArray<u8>) -> Result<bool> {
    let (kernels, launch) = (TEARS.load(cx.stream())?, by_leaf(cx.stream(), field));
    let checked = cx.with_value_checks(true);
    let mut alarm = Alarm::new(&checked)?;
    // SAFETY: each voxel has a mark.
    unsafe { kernels.mark_borders(launch, field.on_device(), marks.into(), alarm.flag())? };
    alarm.is_raised()
}

fn job_of(Voxels { rows, borders, traits, marks, pieces }: &mut Voxels) -> Job {
    Job {
        rows: (&*rows).into(),
        borders: (&*borders).into(),
        traits: (&*traits).into(),
        marks: marks.into(),
        pieces: (&*pieces).into(),
        len: rows.len() as u64,
    }
}

pub(super) fn count(
    cx: &AnyContext,
    voxels: &mut Voxels,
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
    grids: &Grids,
    voxels: &mut Voxels,
    signs: &AnyArray<f32>,
    distances: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, launch) =
        (TEARS.load(cx.stream())?, Launch::over(cx.stream(), voxels.rows.len(), THREADS));
    let (job, changed) = (job_of(voxels), PtrMut::from(&mut *distances));
    let field = Field::new("distances", grids, distances.view(), cx.stream())?;
    // SAFETY: each voxel names a row of the band and one of the signs. No kernel reads the distances through the field.
    unsafe {
        kernels.settle_borders(launch, job, signs.into(), changed)?;
        (CHANGED..CHANGED + STEPS).try_for_each(|step| {
            kernels.step_inward(
                by_leaf(cx.stream(), &field),
                job,
                field.on_device(),
                step.into(),
                changed,
            )
        })
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_tears() {
    cuscratch_kernel::internal::assert_compiles(&TEARS);
}
