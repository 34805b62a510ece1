use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::{DeviceJob, source};
use crate::fps::{Job, Start};
use crate::tree::{DeviceTree, Tree};
use crate::{AnyArray, blank};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn find_starts(job: DeviceJob, tree: DeviceTree, starts: PtrMut<u64>);
        fn add_by_scan(
            job: DeviceJob,
            starts: Ptr<u64>,
            number: u32,
            distances: PtrMut<f32>,
            ranks: PtrMut<u64>,
            indices: PtrMut<i64>,
        );
    }
}

static SCAN: Program<Kernels> =
    Program::new("fps_scan", || source().code("scan.cu", include_str!("scan.cu")));

/// Empty if the job names its start.
pub(super) fn find_starts(cx: &AnyContext, job: &Job<'_>, tree: &Tree) -> Result<AnyArray<u64>> {
    if job.start != Start::Center {
        return cx.scratch().zeros(0);
    }
    let launch = Launch::over(cx.stream(), job.points.len(), THREADS);
    let (mut starts, (job, _offsets)) =
        (cx.scratch().zeros(job.anchors.members())?, job.upload(cx)?);
    // SAFETY: the points are fenced, the tree is theirs, and there is a start for each member.
    unsafe {
        SCAN.load(cx.stream())?.find_starts(launch, job, tree.on_device(), (&mut starts).into())?
    };
    Ok(starts)
}

/// One launch for each anchor.
pub(super) fn pick(
    cx: &AnyContext,
    job: &Job<'_>,
    starts: &AnyArray<u64>,
    indices: &mut AnyArray<i64>,
) -> Result<()> {
    let (kernels, (device, _offsets)) = (SCAN.load(cx.stream())?, job.upload(cx)?);
    let (mut distances, mut ranks) =
        (blank(cx.scratch(), job.points.len())?, cx.scratch().zeros(indices.len())?);
    let (distances, ranks) = ((&mut distances).into(), (&mut ranks).into());
    let launch = Launch::over(cx.stream(), job.points.len(), THREADS);
    for number in 0..job.anchors.ranges().map(|anchors| anchors.len() as u32).max().unwrap_or(0) {
        // SAFETY: a member that wants this anchor has a point left, whose rank the last launch
        // wrote.
        unsafe {
            kernels.add_by_scan(
                launch,
                device,
                starts.into(),
                number,
                distances,
                ranks,
                indices.into(),
            )?
        };
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan() {
    cuscratch_kernel::internal::assert_compiles(&SCAN);
}
