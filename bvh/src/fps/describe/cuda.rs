use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use crate::blank;
use crate::fps::cuda::{DeviceFields, DeviceJob, source};
use crate::fps::{Fields, Job, MORTON_BITS};
use crate::knn::Found;
use crate::tree::{DeviceTree, Tree};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn list_anchors(
            job: DeviceJob,
            fields: DeviceFields,
            keys: PtrMut<u64>,
            order: PtrMut<u32>,
        );
        fn key_anchors(
            job: DeviceJob,
            tree: DeviceTree,
            fields: DeviceFields,
            keys: PtrMut<u64>,
            order: Ptr<u32>,
        );
        fn number_anchors(job: DeviceJob, fields: DeviceFields, order: Ptr<u32>);
        fn pack_indices(job: DeviceJob, fields: DeviceFields);
        fn claim_anchors(job: DeviceJob, fields: DeviceFields, numbers: PtrMut<i64>);
        fn assign_points(
            job: DeviceJob,
            tree: DeviceTree,
            fields: DeviceFields,
            numbers: Ptr<i64>,
            distances: Ptr<f32>,
            alarm: PtrMut<u32>,
        );
    }
}

static DESCRIBE: Program<Kernels> =
    Program::new("fps_describe", || source().code("describe.cu", include_str!("describe.cu")));

pub(super) fn list_anchors(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    fields: &mut Fields,
) -> Result<()> {
    let (scratch, kernels, anchors) =
        (cx.scratch(), DESCRIBE.load(cx.stream())?, job.anchors.total());
    let index_bits = job.sizes().max().unwrap_or(0).next_power_of_two().ilog2();
    let ((job, _offsets), fields) = (job.upload(cx)?, fields.on_device());
    let (mut keys, mut order) = (blank(scratch, anchors)?, blank(scratch, anchors)?);
    let launch = Launch::over(cx.stream(), anchors, THREADS);
    // SAFETY: every index is within its member, and `order` stays a permutation of the anchors.
    unsafe {
        kernels.list_anchors(launch, job, fields, (&mut keys).into(), (&mut order).into())?;
        sort_pairs(scratch, &mut keys, &mut order, index_bits)?;
        kernels.key_anchors(
            launch,
            job,
            tree.on_device(),
            fields,
            (&mut keys).into(),
            (&order).into(),
        )?;
        sort_pairs(scratch, &mut keys, &mut order, MORTON_BITS + tree.member_bits())?;
        kernels.number_anchors(launch, job, fields, (&order).into())
    }
}

pub(super) fn assign_points(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    nearest: &mut Found,
    fields: &mut Fields,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let [per_anchor, per_point] =
        [job.anchors.total(), job.points.len()].map(|len| Launch::over(cx.stream(), len, THREADS));
    let (kernels, (job, _offsets), fields) =
        (DESCRIBE.load(cx.stream())?, job.upload(cx)?, fields.on_device());
    let (numbers, distances) =
        (PtrMut::from(&mut nearest.indices), (&nearest.squared_distances).into());
    // SAFETY: each point has one neighbour, which is -1 or an anchor of its member.
    unsafe {
        kernels.claim_anchors(per_anchor, job, fields, numbers)?;
        let (tree, alarm) = (tree.on_device(), alarm.flag());
        kernels.assign_points(per_point, job, tree, fields, numbers.into(), distances, alarm)
    }
}

pub(super) fn pack(cx: &AnyContext, job: &Job<'_>, fields: &mut Fields) -> Result<()> {
    let (launch, (job, _offsets)) =
        (Launch::over(cx.stream(), job.points.len(), THREADS), job.upload(cx)?);
    // SAFETY: the fields fit the job, which has no more anchors than points.
    unsafe { DESCRIBE.load(cx.stream())?.pack_indices(launch, job, fields.on_device()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_describe() {
    cuscratch_kernel::internal::assert_compiles(&DESCRIBE);
}
