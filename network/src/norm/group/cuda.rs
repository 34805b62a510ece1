use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::MemberStarts;

use super::Task;
use crate::AnyArray;
use crate::norm::cuda::{Columns, ForAffine, Job, THREADS, Types, sweep_source};
use crate::norm::{Gradients, Saved};

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Grouped {
        starts: MemberStarts,
        /// A member has a part of its own, and one more for each multiple of this among its rows' numbers.
        part_rows: u64,
        groups: u32,
        /// Of a group.
        channels: u32,
    }
}

kernels! {
    struct Kernels {
        fn sum_values(job: Job, grouped: Grouped, partials: PtrMut<f64>);
        fn settle_moments(job: Job, grouped: Grouped, partials: Ptr<f64>, moments: PtrMut<f64>);
        fn normalize_rows(job: Job, grouped: Grouped, moments: Ptr<f64>, result: PtrMut<u8>);
        fn sum_gradients(job: Job, grouped: Grouped, moments: Ptr<f64>, partials: PtrMut<f64>);
        fn add_partials(job: Job, partials: Ptr<f64>, totals: PtrMut<f64>, for_affine: ForAffine);
        fn settle_means(job: Job, grouped: Grouped, partials: Ptr<f64>, means: PtrMut<[f64; 2]>);
        fn spread_gradients(
            job: Job,
            grouped: Grouped,
            moments: Ptr<f64>,
            means: Ptr<[f64; 2]>,
            for_features: PtrMut<u8>,
            for_residual: PtrMut<u8>,
        );
    }
}

static GROUP_NORM: Variants<Types, Kernels> = Variants::new("group_norm", |types| {
    MemberStarts::source(sweep_source(types)).code("group.cu", include_str!("group.cu"))
});

/// The launches of one direction. All their memory is fenced, and has the task's shape.
struct Sweep<'a> {
    kernels: &'static Kernels,
    job: Job,
    grouped: Grouped,
    over_rows: Launch<'a>,
    over_groups: Launch<'a>,
    /// Two sums for each channel and part.
    partials: AnyArray<f64>,
    _table: Option<Staged<u64>>,
}

impl<'a> Sweep<'a> {
    fn new(
        cx: &'a AnyContext,
        task: Task<'_>,
        values: View<'_, u8>,
        upstream: Option<View<'_, u8>>,
    ) -> Result<Self> {
        let (norm, members) = (task.norm, task.members());
        let Columns { types, tiles, most_parts, least_rows, mut job } =
            Columns::new(cx, norm, values, upstream, false);
        let shared_parts = most_parts.saturating_sub(members).max(most_parts.div_ceil(2));
        let part_rows = norm.rows.div_ceil(shared_parts).max(least_rows);
        let parts = norm.rows / part_rows + members;
        job.parts = parts as u32;
        let (starts, _table) = task.offsets.on_gpu(cx)?;
        let (groups, channels) = (task.groups as u32, task.group_channels() as u32);
        Ok(Self {
            kernels: GROUP_NORM.get(types).load(cx.stream())?,
            job,
            grouped: Grouped { starts, part_rows: part_rows as u64, groups, channels },
            over_rows: Launch::new(cx.stream(), tiles * parts, THREADS),
            over_groups: Launch::new(cx.stream(), members * task.groups, THREADS),
            partials: blank(cx.scratch(), 2 * norm.channels * parts)?,
            _table,
        })
    }
}

pub(super) fn normalize(
    cx: &AnyContext,
    task: Task<'_>,
    values: View<'_, u8>,
    moments: &mut AnyArray<[f64; 2]>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let mut sweep = Sweep::new(cx, task, values, None)?;
    let (partials, moments) = (PtrMut::from(&mut sweep.partials), PtrMut::at(moments.device_ptr()));
    let Sweep { kernels, job, grouped, over_rows, over_groups, .. } = sweep;
    // SAFETY: each kernel writes all that the next one reads.
    unsafe {
        kernels.sum_values(over_rows, job, grouped, partials)?;
        kernels.settle_moments(over_groups, job, grouped, partials.into(), moments)?;
        kernels.normalize_rows(over_rows, job, grouped, moments.into(), result.into())
    }
}

pub(super) fn find_gradients(
    cx: &AnyContext,
    task: Task<'_>,
    saved: Saved<'_>,
    found: &mut Gradients,
) -> Result<()> {
    let mut sweep = Sweep::new(cx, task, **saved.values, Some(**saved.upstream))?;
    let (partials, moments) =
        (PtrMut::from(&mut sweep.partials), Ptr::at(saved.moments.device_ptr()));
    let Sweep { kernels, job, grouped, over_rows, over_groups, .. } = sweep;
    let mut totals = blank(cx.scratch(), task.norm.totals_len())?;
    let mut means = blank(cx.scratch(), saved.moments.len())?;
    let (for_affine, for_features, for_residual) = found.places();
    let over_sums = Launch::over(cx.stream(), 32 * 2 * task.norm.channels, THREADS);
    // SAFETY: each kernel writes all that later ones read, and there are moments for each member's groups.
    unsafe {
        kernels.sum_gradients(over_rows, job, grouped, moments, partials)?;
        kernels.settle_means(over_groups, job, grouped, partials.into(), (&mut means).into())?;
        kernels.spread_gradients(
            over_rows,
            job,
            grouped,
            moments,
            (&means).into(),
            for_features,
            for_residual,
        )?;
        kernels.add_partials(over_sums, job, partials.into(), (&mut totals).into(), for_affine)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_group_norm() {
    use crate::DType::{F32, F64};
    let [half, _, _, double] = crate::pieces::Piece::some();
    GROUP_NORM.assert_compile([(half, F32), (double, F64)]);
}
