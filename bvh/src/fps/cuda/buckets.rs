use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{DeviceJob, source};
use crate::fps::{Job, LEAST_APPROXIMATED, SMALL_MEMBER};
use crate::tree::{Packed, Tree};
use crate::{AnyArray, blank};

/// Points in a bucket, buckets in a group, and groups in a region.
const FAN: usize = 32;
const THREADS: u32 = 256;
const EXACT_THREADS: u32 = 1024;
/// The anchors that a group can be sent in one round. With more, it reads all of its member's.
const INBOX: usize = 512;
/// A bin is a distance's exponent, and the first bits of its mantissa.
const BIN_BITS: u32 = 11;
/// A large member has more groups than this, so no two share a tally.
const GROUPS_PER_TALLY: usize = SMALL_MEMBER / (FAN * FAN);

device_struct! {
    /// Only a bucket's has rows.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Bounds {
        min: [f32; 3],
        first_row: u32,
        max: [f32; 3],
        rows: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Champion {
        position: [f32; 3],
        distance: f32,
        index: u32,
        member: u32,
        lane: u32,
        is_picked: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct GroupState {
        /// A round, above the bits of a distance that none in the group exceeds.
        farthest: u64,
        /// The number of anchors sent to it, in even and odd rounds.
        mail: [u32; 2],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Control {
        arrivals: u32,
        last_busy_round: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Bucketed {
        points: Ptr<Packed>,
        distances: PtrMut<f32>,
        champions: PtrMut<Champion>,
        bucket_bounds: PtrMut<Bounds>,
        group_bounds: PtrMut<Bounds>,
        region_bounds: PtrMut<Bounds>,
        group_states: PtrMut<GroupState>,
        fresh: PtrMut<[f32; 4]>,
        control: PtrMut<Control>,
        /// A small member has none.
        groups: Members,
        buckets: u64,
    }

    /// A member's settled anchors, but for the start.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Tally {
        histogram: [u32; 1 << BIN_BITS],
        /// Those of this round, in even and odd ones.
        fresh: [u32; 2],
        settled: u32,
        floor: u32,
        /// Its groups whose points lie as on a lattice.
        regular: u32,
        padding: [u32; 3],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Rounds {
        tallies: PtrMut<Tally>,
        inboxes: PtrMut<[f32; 4]>,
        /// That of `Method::Buckets`.
        share: f32,
        padding: u32,
    }
}

kernels! {
    struct Kernels {
        fn fill_buckets(job: DeviceJob, field: Bucketed, starts: Ptr<u64>);
        fn join_bounds(parts: Ptr<Bounds>, len: u32, wholes: PtrMut<Bounds>);
        fn count_regular(job: DeviceJob, field: Bucketed, rounds: Rounds);
        fn settle_anchors(job: DeviceJob, field: Bucketed, rounds: Rounds);
        fn key_by_rank(job: DeviceJob, field: Bucketed, keys: PtrMut<u64>, indices: PtrMut<u32>);
        fn take_highest(job: DeviceJob, sorted: Ptr<u32>, indices: PtrMut<i64>);
    }
}

static BUCKETS: Program<Kernels> = Program::new("fps_buckets", || {
    source()
        .in_parts()
        .constant("FAN", FAN as u32)
        .constant("EXACT_THREADS", EXACT_THREADS)
        .constant("INBOX", INBOX as u32)
        .constant("BIN_BITS", BIN_BITS)
        .constant("GROUPS_PER_TALLY", GROUPS_PER_TALLY as u32)
        .constant("LEAST_APPROXIMATED", LEAST_APPROXIMATED as u32)
        .code("buckets.cuh", include_str!("buckets.cuh"))
        .code("exact.cu", include_str!("exact.cu"))
});

/// Does `work` with a field that holds each member's start.
fn with_field<T>(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    starts: &AnyArray<u64>,
    work: impl FnOnce(&Kernels, DeviceJob, Bucketed) -> Result<T>,
) -> Result<T> {
    let (scratch, kernels) = (cx.scratch(), BUCKETS.load(cx.stream())?);
    let groups_in = |len: usize| if len > SMALL_MEMBER { len.div_ceil(FAN * FAN) } else { 0 };
    let offsets = Offsets::from_counts(job.sizes().map(groups_in))?;
    let (groups, buckets) = (offsets.total(), FAN * offsets.total());
    let ((device, _offsets), (members, _groups)) =
        (job.upload(cx)?, Members::upload(cx, offsets.as_slice())?);
    let mut distances = blank(scratch, job.points.len())?;
    let (mut champions, mut fresh) = (blank(scratch, buckets)?, blank(scratch, buckets)?);
    let mut bounds = blank(scratch, buckets + groups + groups.div_ceil(FAN))?;
    let (mut group_states, mut control) = (scratch.zeros(groups)?, scratch.zeros(1)?);
    let bucket_bounds = PtrMut::from(&mut bounds);
    let field = Bucketed {
        points: (&tree.packed).into(),
        distances: (&mut distances).into(),
        champions: (&mut champions).into(),
        bucket_bounds,
        group_bounds: bucket_bounds.offset(buckets),
        region_bounds: bucket_bounds.offset(buckets + groups),
        group_states: (&mut group_states).into(),
        fresh: (&mut fresh).into(),
        control: (&mut control).into(),
        groups: members,
        buckets: buckets as u64,
    };
    let over = |items| Launch::over(cx.stream(), items, THREADS);
    // SAFETY: the field is sized for these groups, and each kernel writes what the next reads.
    unsafe {
        kernels.fill_buckets(over(FAN * buckets), device, field, starts.into())?;
        kernels.join_bounds(
            over(buckets),
            bucket_bounds.into(),
            buckets as u32,
            field.group_bounds,
        )?;
        kernels.join_bounds(
            over(groups),
            field.group_bounds.into(),
            groups as u32,
            field.region_bounds,
        )?;
    }
    work(kernels, device, field)
}

pub(super) fn pick(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    starts: &AnyArray<u64>,
    share: f32,
    indices: &mut AnyArray<i64>,
) -> Result<()> {
    let (stream, scratch, rows) = (cx.stream(), cx.scratch(), job.points.len());
    let (mut keys, mut order) = (blank(scratch, rows)?, blank(scratch, rows)?);
    with_field(cx, job, tree, starts, |kernels, job, field| {
        let groups = field.buckets as usize / FAN;
        let (mut tallies, mut inboxes) =
            (scratch.zeros(groups / GROUPS_PER_TALLY)?, blank(scratch, groups * INBOX)?);
        let rounds = Rounds {
            tallies: (&mut tallies).into(),
            inboxes: (&mut inboxes).into(),
            share,
            padding: 0,
        };
        let launch = Launch::over(stream, groups * FAN * FAN, EXACT_THREADS).cooperative();
        // SAFETY: the field is filled, the tallies are zero, and an inbox is read only as far as it
        // was written.
        unsafe {
            if share < 1.0 {
                kernels.count_regular(
                    Launch::over(stream, groups * FAN, THREADS),
                    job,
                    field,
                    rounds,
                )?;
            }
            kernels.settle_anchors(launch, job, field, rounds)?;
            kernels.key_by_rank(
                Launch::over(stream, rows, THREADS),
                job,
                field,
                (&mut keys).into(),
                (&mut order).into(),
            )
        }
    })?;
    sort_pairs(scratch, &mut keys, &mut order, 31 + tree.member_bits())?;
    let (launch, (job, _offsets)) = (Launch::over(stream, indices.len(), THREADS), job.upload(cx)?);
    // SAFETY: no member wants more anchors than it has points.
    unsafe { BUCKETS.load(stream)?.take_highest(launch, job, (&order).into(), indices.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_buckets() {
    cuscratch_kernel::internal::assert_compiles(&BUCKETS);
}
