use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};

use super::{Reduction, Task};
use crate::AnyArray;
use crate::map;
use crate::map::cuda::Plan;
use crate::pieces::Piece;

const THREADS: u32 = 256;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        plan: Plan,
        values: Ptr<u8>,
        result: PtrMut<u8>,
        /// Of a row.
        pieces: u64,
    }
}

kernels! {
    struct Kernels {
        fn reduce_sources(job: Job, record: PtrMut<i32>);
        fn spread_targets(job: Job, record: Ptr<i32>);
    }
}

static POOL: Variants<(Piece, Reduction), Kernels> =
    Variants::new("pool_voxels", |(piece, reduction)| {
        (piece.source(map::cuda::source()))
            .constant("IS_MEAN", u32::from(reduction == Reduction::Mean))
            .constant("IS_MAX", u32::from(reduction == Reduction::Max))
            .code("pool.cu", include_str!("pool.cu"))
    });

fn prepare<'a>(
    cx: &'a AnyContext,
    task: Task<'_>,
    result: &mut AnyArray<u8>,
) -> Result<(&'static Kernels, Launch<'a>, Job)> {
    let piece = Piece::of(task.value, task.channels, [**task.values]);
    let pieces = task.channels / piece.len;
    let job = Job {
        plan: task.neighbors.plan(task.map.taps()),
        values: Ptr::at(task.values.device_ptr()),
        result: result.into(),
        pieces: pieces as u64,
    };
    let launch = Launch::over(cx.stream(), task.neighbors.rows * pieces, THREADS);
    Ok((POOL.get((piece, task.reduction)).load(cx.stream())?, launch, job))
}

pub(super) fn reduce(
    cx: &AnyContext,
    task: Task<'_>,
    result: &mut AnyArray<u8>,
    record: &mut AnyArray<i32>,
) -> Result<()> {
    let (kernels, launch, job) = prepare(cx, task, result)?;
    // SAFETY: it reads only rows that the map names, and the record has the reduction's shape.
    unsafe { kernels.reduce_sources(launch, job, record.into()) }
}

pub(super) fn spread(
    cx: &AnyContext,
    task: Task<'_>,
    record: Option<&Fenced<'_, i32>>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, launch, job) = prepare(cx, task, result)?;
    // SAFETY: it reads only rows that the map names, which the record has too.
    unsafe { kernels.spread_targets(launch, job, record.map_or(Ptr::NULL, Ptr::from)) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_pool() {
    POOL.assert_compile(Piece::some().into_iter().zip([
        Reduction::Max,
        Reduction::Mean,
        Reduction::Sum,
        Reduction::Max,
    ]));
}
