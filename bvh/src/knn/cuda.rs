use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Members, Variants, load_together};
use cuscratch_kernel::{Launch, PtrMut, Source, device_struct, kernels};

use super::extremes::scale_log2;
use super::{Found, Search};
use crate::DType;
use crate::members::{self, Points};
use crate::queries::cuda::{self as queries, Asking, Schedule, or_null};
use crate::queries::hard::Hard;
use crate::radius;
use crate::real::{AnyReal, Coordinate};
use crate::tree::{LEAF_POINTS, SCAN_WIDTH};

const EXTREME_THREADS: u32 = 128;
/// The blocks of `by_warp.cu` that a multiprocessor holds.
const HARD_BLOCKS: usize = 8;

/// Where a query's best candidates are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum List {
    /// This many in its thread's registers, inserted one by one.
    Inserted(usize),
    /// The same, merged in batches.
    Merged(usize),
    /// This many in the registers of each lane of its warp.
    Warp(usize),
}

impl List {
    pub(crate) fn of(k: usize, dtype: DType) -> Self {
        match (k, dtype) {
            (1, _) => Self::Inserted(1),
            (..=12, _) => Self::Inserted(k.next_multiple_of(4)),
            (13..=32, _) => Self::Merged(k.next_multiple_of(4)),
            (33..=64, DType::F32) => Self::Merged(k.next_multiple_of(16)),
            _ => Self::in_warp(k),
        }
    }

    fn in_warp(k: usize) -> Self {
        Self::Warp(k.div_ceil(32).next_power_of_two())
    }

    pub(crate) fn threads(self) -> u32 {
        if matches!(self, Self::Merged(_)) { 32 } else { 128 }
    }

    /// Adds the kernel `find_nearest`.
    pub(crate) fn source(self, base: Source) -> Source {
        let by_lane = |base: Source, places: usize| {
            base.constant("PLACES", places as u32).code("by_lane.cuh", include_str!("by_lane.cuh"))
        };
        match self {
            Self::Inserted(places) => by_lane(base, places)
                .constant("SCAN_WIDTH", SCAN_WIDTH as u32)
                .code("inserting.cu", include_str!("inserting.cu")),
            Self::Merged(places) => {
                by_lane(base, places).code("merging.cu", include_str!("merging.cu"))
            }
            Self::Warp(rounds) => base
                .constant("ROUNDS", rounds as u32)
                .code("by_warp.cu", include_str!("by_warp.cu")),
        }
    }
}

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Request {
        /// The greatest squared distance that counts.
        farthest: f64,
        indices: PtrMut<i64>,
        squared_distances: PtrMut<AnyReal>,
        hard: Hard,
        k: u32,
        /// Whether warps are to answer only the hard queries.
        takes_hard: u32,
    }
}

kernels! {
    struct Kernels {
        fn find_nearest(asking: Asking, request: Request);
    }
}

kernels! {
    struct ExtremeKernels {
        fn mend_extremes(asking: Asking, points: Points, request: Request);
    }
}

kernels! {
    struct ExtraKernels {
        fn add_extras(
            points: Points,
            queries: Members,
            places: u64,
            k: u32,
            indices: PtrMut<i64>,
            packs: u32,
            positions: PtrMut<AnyReal>,
            counts: PtrMut<u32>,
        );
    }
}

fn source(dtype: DType, threads: u32) -> Source {
    queries::source(dtype)
        .declare::<Request>()
        .constant("THREADS", threads)
        .code("request.cuh", include_str!("request.cuh"))
}

static KNN: Variants<(DType, List), Kernels> =
    Variants::new("knn", |(dtype, list)| list.source(source(dtype, list.threads())));

static EXTREMES: Variants<DType, ExtremeKernels> = Variants::new("knn_extremes", |dtype| {
    fn with_limits<T: Coordinate>(base: Source) -> Source {
        base.constant("LEAST_NORMAL", T::min_positive_value())
            .constant("LARGEST", T::max_value())
            .constant("SCALE", T::nearest(2f64.powi(scale_log2(T::DTYPE))))
    }
    let base = source(dtype, EXTREME_THREADS);
    let base = match dtype {
        DType::F32 => with_limits::<f32>(base),
        _ => with_limits::<f64>(base),
    };
    base.code("extremes.cu", include_str!("extremes.cu"))
});

static EXTRAS: Variants<DType, ExtraKernels> = Variants::new("knn_extras", |dtype| {
    members::source(dtype).code("extras.cu", include_str!("extras.cu"))
});

pub(super) fn search<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    found: &mut Found<T>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (stream, k, list) = (cx.stream(), search.k, List::of(search.k, T::DTYPE));
    let (dtype, shared) = (T::DTYPE, List::in_warp(k));
    let (hard, _turns) = match list == shared {
        true => (Hard::zeroed(), None),
        false => Hard::new(cx, search.queries.cloud.len(), &search.tree.offsets, LEAF_POINTS)?,
    };
    // With no list of hard queries the second launch is empty, so it needs no program of its own.
    let (first, second) =
        (KNN.get((dtype, list)), KNN.get((dtype, if hard.capacity > 0 { shared } else { list })));
    match search.queries.ranks_extremes {
        true => load_together(stream, &[first, second, EXTREMES.get(dtype)])?,
        false => load_together(stream, &[first, second])?,
    }
    let schedule = Schedule::new(cx, search.tree, search.queries, alarm)?;
    let request = Request {
        farthest: search.farthest().into(),
        indices: (&mut found.indices).into(),
        squared_distances: or_null(&mut found.squared_distances),
        hard,
        k: k as u32,
        takes_hard: 0,
    };
    let launch =
        Launch::over(stream, if list == shared { 32 } else { 1 } * schedule.len, list.threads());
    let of_hard = Launch::over(stream, 32 * hard.capacity as usize, shared.threads())
        .at_most_per_multiprocessor(HARD_BLOCKS);
    // SAFETY: the tree and the queries are fenced, and each query writes all its places.
    unsafe {
        first.load(stream)?.find_nearest(launch, schedule.asking, request)?;
        second.load(stream)?.find_nearest(
            of_hard,
            schedule.asking,
            Request { takes_hard: 1, ..request },
        )?;
    }
    if search.queries.ranks_extremes {
        let (asking, points) = (schedule.by_row(), schedule.points_of(search.tree));
        let launch = Launch::over(stream, schedule.len, EXTREME_THREADS);
        let kernels = EXTREMES.get(dtype).load(stream)?;
        // SAFETY: as above, and each index that the search has left is -1 or within its member.
        unsafe { kernels.mend_extremes(launch, asking, points, request)? };
    }
    if !found.truncated.is_empty() {
        radius::cuda::flag_crowded(
            cx,
            search.tree,
            &schedule,
            search.farthest(),
            k,
            &mut found.truncated,
        )?;
    }
    add_extras(cx, search, found)
}

fn add_extras<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    found: &mut Found<T>,
) -> Result<()> {
    let (packs, places) = (search.options.packed_indices, found.indices.len());
    if !packs && found.positions.is_empty() && found.counts.is_empty() {
        return Ok(());
    }
    let (points, _offsets) = search.points.upload(cx)?;
    let (queries, _offsets) = Members::upload(cx, search.queries.cloud.offsets.as_slice())?;
    // SAFETY: each index is -1 or within its member, and an array that is there has the search's shape.
    unsafe {
        EXTRAS.get(T::DTYPE).load(cx.stream())?.add_extras(
            Launch::over(cx.stream(), places, 256),
            points,
            queries,
            places as u64,
            search.k as u32,
            (&mut found.indices).into(),
            packs.into(),
            or_null(&mut found.positions),
            or_null(&mut found.counts),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_knn() {
    let variant = |dtype| move |k| (dtype, List::of(k, dtype));
    KNN.assert_compile((1..=super::MAX_K).map(variant(DType::F32)));
    KNN.assert_compile([8, 32, 200].map(variant(DType::F64)));
    EXTREMES.assert_compile(crate::real::DTYPES);
    EXTRAS.assert_compile(crate::real::DTYPES);
}
