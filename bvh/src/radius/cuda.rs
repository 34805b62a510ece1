use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Launch, PtrMut, device_struct, kernels};

use super::{Lists, PAIRS_PER_REPORT, Search};
use crate::DType;
use crate::queries::cuda::{self as queries, Asking, Schedule, or_null};
use crate::real::{AnyReal, Coordinate};
use crate::tree::Tree;
use crate::{AnyArray, blank};

const THREADS: u32 = 128;
/// The most hits that a query notes while it counts, and then sorts in its thread's registers.
const MOST_NOTED: usize = 64;
/// A warp sorts the long lists of several queries, once there are this many warps.
const ENOUGH_WARPS: usize = 1 << 14;
const DIGIT_BITS: u32 = 8;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Request {
        farthest: f64,
        /// Each row's count, and later its start. The last entry holds the total so far.
        starts: PtrMut<u64>,
        /// `noted` places for each turn.
        notes: PtrMut<u32>,
        noted: u32,
        cap: u32,
    }

    /// [`Lists`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Listing {
        offsets: PtrMut<i64>,
        indices: PtrMut<i64>,
        /// May be null.
        squared_distances: PtrMut<AnyReal>,
        needed: PtrMut<i64>,
        capacity: u64,
        /// Of the radix sort.
        passes: u32,
        packs: u32,
    }
}

kernels! {
    struct Kernels {
        fn flag_crowded(asking: Asking, farthest: f64, most: u32, flags: PtrMut<u8>);
        fn count_hits(asking: Asking, request: Request, most_pairs: u64);
        fn close_lists(rows: u32, request: Request, listing: Listing);
        fn gather_long_lists(asking: Asking, request: Request, listing: Listing);
        fn gather_cut_lists(asking: Asking, request: Request, listing: Listing);
        fn sort_short_lists(asking: Asking, request: Request, listing: Listing);
        fn sort_long_lists(asking: Asking, request: Request, listing: Listing, turns_each: u32);
    }
}

/// By whether the tree is periodic, too.
static RADIUS: Variants<(DType, bool), Kernels> =
    Variants::new("radius", |(dtype, is_periodic)| {
        crate::fitting::source(queries::source(dtype))
            .constant("IS_PERIODIC", u32::from(is_periodic))
            .constant("THREADS", THREADS)
            .constant("MOST_NOTED", MOST_NOTED as u32)
            .constant("DIGIT_BITS", DIGIT_BITS)
            .constant("PAIRS_PER_REPORT", PAIRS_PER_REPORT)
            .code("hits.cu", include_str!("hits.cu"))
            .code("lists.cu", include_str!("lists.cu"))
    });

fn kernels_for<T: Coordinate>(cx: &AnyContext, tree: &Tree<T>) -> Result<&'static Kernels> {
    RADIUS.get((T::DTYPE, tree.period.shortest().is_some())).load(cx.stream())
}

/// Flags each query that has more than `most` points within the squared distance `farthest`.
pub(crate) fn flag_crowded<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    schedule: &Schedule,
    farthest: T,
    most: usize,
    flags: &mut AnyArray<u8>,
) -> Result<()> {
    let launch = Launch::over(cx.stream(), schedule.len, THREADS);
    // SAFETY: the tree and the queries are fenced, and there is a flag for each query.
    unsafe {
        kernels_for(cx, tree)?.flag_crowded(
            launch,
            schedule.asking,
            farthest.into(),
            most as u32,
            flags.into(),
        )
    }
}

/// `allocate` turns the counts, which start at zero, into starts.
pub(super) fn search<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    mut counts: AnyArray<u64>,
    alarm: &mut Alarm<'_>,
    allocate: impl FnOnce(&mut AnyArray<u64>) -> Result<Lists<T>>,
) -> Result<Lists<T>> {
    let (stream, kernels) = (cx.stream(), kernels_for(cx, search.tree)?);
    let schedule = Schedule::new(cx, search.tree, search.queries, alarm)?;
    let (asking, rows) = (schedule.asking, schedule.len);
    let lanes = rows.next_multiple_of(32);
    let noted =
        (crate::fitting::room_for_notes(cx) / size_of::<u32>() / lanes.max(1)).min(MOST_NOTED) / 4
            * 4;
    let mut notes = blank(cx.scratch(), lanes * noted)?;
    let request = Request {
        farthest: search.farthest.into(),
        starts: (&mut counts).into(),
        notes: (&mut notes).into(),
        noted: noted as u32,
        cap: search.cap,
    };
    let over = |threads| Launch::over(stream, threads, THREADS);
    // SAFETY: the tree and the queries are fenced, and each query has a count and room for its notes.
    unsafe { kernels.count_hits(over(rows), asking, request, search.most_pairs)? };
    alarm.seal()?;

    let mut lists = allocate(&mut counts)?;
    let largest = search.tree.offsets.ranges().map(|rows| rows.len()).max().unwrap_or(0);
    let listing = Listing {
        offsets: (&mut lists.offsets).into(),
        indices: (&mut lists.indices).into(),
        squared_distances: or_null(&mut lists.squared_distances),
        needed: (&mut lists.needed).into(),
        capacity: lists.indices.len() as u64,
        passes: largest.next_power_of_two().ilog2().div_ceil(DIGIT_BITS),
        packs: search.options.packed_indices.into(),
    };
    let turns_each = (rows / ENOUGH_WARPS).clamp(1, 32);
    // SAFETY: the offsets are within the capacity, and a second walk finds what the first counted.
    unsafe {
        let places = (rows + 1).max(search.options.capacity.unwrap_or(0));
        kernels.close_lists(
            over(places).at_most_per_multiprocessor(16),
            rows as u32,
            request,
            listing,
        )?;
        kernels.sort_short_lists(over(rows), asking, request, listing)?;
        kernels.gather_long_lists(over(rows), asking, request, listing)?;
        if search.options.max_neighbors.is_some() {
            kernels.gather_cut_lists(over(rows), asking, request, listing)?;
        }
        kernels.sort_long_lists(
            over(32 * rows.div_ceil(turns_each)),
            asking,
            request,
            listing,
            turns_each as u32,
        )?;
    }
    Ok(lists)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_radius() {
    RADIUS.assert_compile([(DType::F32, false), (DType::F32, true), (DType::F64, true)]);
}
