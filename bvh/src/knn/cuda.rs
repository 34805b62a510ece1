use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants, sort_pairs};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};

use super::{Found, Search};
use crate::samples::Points;
use crate::tree::{self, DeviceTree};
use crate::{AnyArray, blank};

const THREADS: u32 = 128;
/// Fewer queries than this do not fill a GPU, so sorting them takes longer than it saves.
const LEAST_TO_SORT: usize = 1 << 14;
/// Queries in 2 to this power of neighbouring leaves need no order among themselves.
const UNSORTED_LEAVES_LOG2: u32 = 1;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Request {
        queries: Points,
        /// The order to answer in, or null.
        order: Ptr<u32>,
        bound: u64,
        k: u32,
        of_own_points: u16,
        exclude_self: u16,
        indices: PtrMut<i64>,
        squared_distances: PtrMut<f32>,
        /// These two may be null.
        positions: PtrMut<f32>,
        counts: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn locate_queries(
            tree: DeviceTree,
            points: Points,
            queries: Points,
            shift: u32,
            leaves: PtrMut<u32>,
            rows: PtrMut<u32>,
            alarm: PtrMut<u32>,
        );
        fn find_nearest(tree: DeviceTree, points: Points, request: Request, alarm: PtrMut<u32>);
    }
}

static KNN: Variants<u32, Kernels> = Variants::new("knn", |places| {
    tree::source()
        .constant("PLACES", places)
        .constant("THREADS", THREADS)
        .code("knn.cu", include_str!("knn.cu"))
});

/// The length of the list that holds `k` candidates.
fn places(k: usize) -> u32 {
    k.next_power_of_two().max(4) as u32
}

pub(super) fn search(
    cx: &AnyContext,
    search: &Search<'_>,
    found: &mut Found,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (stream, scratch, tree) = (cx.stream(), cx.scratch(), search.tree.on_device());
    let kernels = KNN.get(places(search.k)).load(stream)?;
    let (points, _offsets) = search.points.upload(cx)?;
    let uploaded = search.queries.map(|queries| queries.upload(cx)).transpose()?;
    let queries = uploaded.as_ref().map_or(points, |uploaded| uploaded.0);
    let (rows, of_own_points) = (queries.rows as usize, search.queries.is_none());
    let launch = Launch::over(stream, rows, THREADS);

    let sorts = search.options.sort_queries && !of_own_points && rows >= LEAST_TO_SORT;
    let mut order = blank(scratch, if sorts { rows } else { 0 })?;
    if sorts {
        // Whole digits are sorted anyway, so as few bits as that allows are dropped.
        let bits = search.tree.nodes.len().next_power_of_two().ilog2();
        let sorted_bits = bits.saturating_sub(UNSORTED_LEAVES_LOG2).next_multiple_of(8);
        let (shift, mut leaves) = (bits.saturating_sub(sorted_bits), blank::<u32>(scratch, rows)?);
        // SAFETY: the tree and the queries are fenced, and each query writes its pair.
        unsafe {
            kernels.locate_queries(
                launch,
                tree,
                points,
                queries,
                shift,
                (&mut leaves).into(),
                (&mut order).into(),
                alarm.flag(),
            )?
        };
        alarm.seal()?;
        sort_pairs(scratch, &mut leaves, &mut order, sorted_bits)?;
    }

    let request = Request {
        queries,
        order: or_null(&mut order).into(),
        bound: search.bound(),
        k: search.k as u32,
        of_own_points: of_own_points.into(),
        exclude_self: search.options.exclude_self.into(),
        indices: (&mut found.indices).into(),
        squared_distances: (&mut found.squared_distances).into(),
        positions: or_null(&mut found.positions),
        counts: or_null(&mut found.counts),
    };
    let alarm = if sorts { PtrMut::NULL } else { alarm.flag() };
    // SAFETY: the tree and the queries are fenced, and each query writes all its results.
    unsafe { kernels.find_nearest(launch, tree, points, request, alarm) }
}

fn or_null<T: Pod>(buffer: &mut AnyArray<T>) -> PtrMut<T> {
    if buffer.is_empty() { PtrMut::NULL } else { buffer.into() }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_knn() {
    KNN.assert_compile((1..=super::MAX_K).map(places));
}
