use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, sort_pairs};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};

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

/// For lists of 4, 8, 16, 32 and 64 places.
static KNN: [Program<Kernels>; 5] = [
    Program::new("knn_4", source::<4>),
    Program::new("knn_8", source::<8>),
    Program::new("knn_16", source::<16>),
    Program::new("knn_32", source::<32>),
    Program::new("knn_64", source::<64>),
];

fn source<const PLACES: u32>() -> Source {
    tree::source()
        .constant("PLACES", PLACES)
        .constant("THREADS", THREADS)
        .code("knn.cu", include_str!("knn.cu"))
}

pub(super) fn search(
    cx: &AnyContext,
    search: &Search<'_>,
    found: &mut Found,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (stream, scratch, tree) = (cx.stream(), cx.scratch(), search.tree.on_device());
    let kernels =
        KNN[search.k.next_power_of_two().ilog2().saturating_sub(2) as usize].load(stream)?;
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
    KNN.iter().for_each(cuscratch_kernel::internal::assert_compiles);
}
