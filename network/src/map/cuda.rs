use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{AnyBuffer, AnyContext, Offsets, Result};
use cuscratch_kernel::internal::{Members, blank, load_together, sort_program};
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};
use cuscratch_topology::KernelPairs;

use super::{NO_NEIGHBOR, NeighborTable, Side};
use crate::AnyArray;

/// The number of places is a multiple of this, and so of the height of every tile.
pub(crate) const PLACES_STEP: usize = 128;
const MASK_ROWS: usize = 32;
const THREADS: u32 = PLACES_STEP as u32;
const PAIRS_PER_THREAD: usize = 8;

/// Fewer rows do not fill a GPU, so their order hardly matters. The sort takes no more.
const ROWS_TO_SORT: std::ops::Range<usize> = 1 << 15..1 << 30;
/// Where most taps are taken, rows are alike anyway, and short windows keep them in the L2 cache.
const FULL_WINDOW_LOG2: u32 = 15;
const SPARSE_WINDOW_LOG2: u32 = 19;

device_struct! {
    /// [`NeighborTable`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Plan {
        neighbors: Ptr<i32>,
        /// For every 32 taps and each run of places, the taps that none of them has.
        absent_taps: Ptr<u32>,
        /// Null if each row has the place of its number.
        order: Ptr<u32>,
        rows: u32,
        places: u32,
        taps: u32,
        padding: u32,
    }

    /// A kernel map, from one side.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Pairs {
        taps: Members,
        rows: Ptr<i32>,
        others: Ptr<i32>,
        len: u64,
    }

    /// A key is a row's window, and then a bit for each of these taps.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct KeyLayout {
        taps: [u32; 32],
        len: u32,
        window_log2: u32,
    }
}

kernels! {
    struct Kernels {
        fn mark_taps(pairs: Pairs, rows: u32, row_masks: PtrMut<u32>);
        fn key_rows(
            layout: KeyLayout,
            rows: u32,
            row_masks: Ptr<u32>,
            keys: PtrMut<u32>,
            order: PtrMut<u32>,
        );
        fn place_rows(
            plan: Plan,
            row_masks: Ptr<u32>,
            places: PtrMut<u32>,
            absent_taps: PtrMut<u32>,
            neighbors: PtrMut<i32>,
        );
        fn place_pairs(plan: Plan, pairs: Pairs, places: Ptr<u32>, absent_taps: PtrMut<u32>, neighbors: PtrMut<i32>);
    }
}

static PLAN: Program<Kernels> = Program::new("plan", || {
    source()
        .constant("PAIRS_PER_THREAD", PAIRS_PER_THREAD as u32)
        .code("plan.cu", include_str!("plan.cu"))
});

/// What a program that reads a [`Plan`] starts with.
pub(crate) fn source() -> Source {
    Members::source(Source::new())
        .declare::<Plan>()
        .constant("NO_NEIGHBOR", NO_NEIGHBOR)
        .constant("MASK_ROWS", MASK_ROWS as u32)
        .code("plan.cuh", include_str!("plan.cuh"))
}

impl NeighborTable {
    pub(crate) fn plan(&self, taps: usize) -> Plan {
        let (neighbors, places) = (Ptr::from(&self.table), self.rows.next_multiple_of(PLACES_STEP));
        Plan {
            neighbors,
            absent_taps: Ptr::at(neighbors.offset(taps * places).address()),
            order: if self.order.is_empty() { Ptr::NULL } else { (&self.order).into() },
            rows: self.rows as u32,
            places: places as u32,
            taps: taps as u32,
            padding: 0,
        }
    }
}

pub(super) fn list_neighbors(
    cx: &AnyContext,
    map: &KernelPairs<AnyBuffer>,
    starts: Members,
    side: Side,
    rows: usize,
) -> Result<NeighborTable> {
    let (stream, taps, sorts) = (cx.stream(), map.taps.members(), ROWS_TO_SORT.contains(&rows));
    if sorts {
        load_together(stream, &[&PLAN, sort_program::<u32>()])?;
    }
    let kernels = PLAN.load(stream)?;
    let pairs = Pairs {
        taps: starts,
        rows: side.rows_of(map).into(),
        others: side.other().rows_of(map).into(),
        len: map.taps.total() as u64,
    };
    let over_pairs = Launch::over(stream, map.taps.total().div_ceil(PAIRS_PER_THREAD), THREADS);
    let (words, places) = (taps.div_ceil(32), rows.next_multiple_of(PLACES_STEP));

    let table = blank(cx.output(), taps * places + words * places / MASK_ROWS)?;
    let mut neighbors = NeighborTable { rows, table, order: cx.output().zeros(0)? };
    let to_table = PtrMut::from(&mut neighbors.table);
    let to_absent = PtrMut::at(to_table.offset(taps * places).address());

    // SAFETY: the pairs' rows on this side are below `rows`, and the order is a permutation of those. The
    // table is filled, or written by `place_rows`, before its pairs are placed.
    unsafe {
        let place_of_row = if sorts {
            let mut row_masks = cx.scratch().zeros(words * rows)?;
            kernels.mark_taps(over_pairs, pairs, rows as u32, (&mut row_masks).into())?;
            neighbors.order = sort_rows(cx, kernels, &map.taps, &row_masks, rows)?;
            let mut place_of_row = blank(cx.scratch(), rows)?;
            kernels.place_rows(
                Launch::over(stream, places, THREADS),
                neighbors.plan(taps),
                (&row_masks).into(),
                (&mut place_of_row).into(),
                to_absent,
                to_table,
            )?;
            Some(place_of_row)
        } else {
            // With all bits set, no place has a neighbour and every tap is absent.
            const { assert!(NO_NEIGHBOR == !0) };
            fill(stream, to_table.address(), u8::MAX, neighbors.table.len() * size_of::<i32>())?;
            None
        };
        let places = place_of_row.as_ref().map_or(Ptr::NULL, Ptr::from);
        kernels.place_pairs(
            over_pairs,
            neighbors.plan(taps),
            pairs,
            places,
            to_absent,
            to_table,
        )?;
    }
    Ok(neighbors)
}

/// The row at each place, as a result.
fn sort_rows(
    cx: &AnyContext,
    kernels: &Kernels,
    taps: &Offsets,
    row_masks: &AnyArray<u32>,
    rows: usize,
) -> Result<AnyArray<u32>> {
    let is_full = 2 * taps.total() > taps.members() * rows;
    let window_log2 = if is_full { FULL_WINDOW_LOG2 } else { SPARSE_WINDOW_LOG2 };
    let window_bits = rows.div_ceil(1 << window_log2).next_power_of_two().ilog2();
    // A tap that every row has, or none, tells no rows apart.
    let counts = taps.ranges().map(|pairs| pairs.len()).zip(0u32..);
    let mut rarest = Vec::from_iter(counts.filter(|(count, _)| (1..rows).contains(count)));
    rarest.sort_unstable();
    rarest.truncate((u32::BITS - window_bits) as usize);
    let (taps, len) =
        (array::from_fn(|i| rarest.get(i).map_or(0, |tap| tap.1)), rarest.len() as u32);

    let (mut keys, mut order) = (blank(cx.scratch(), rows)?, blank(cx.scratch(), rows)?);
    // SAFETY: each row has its masks, and writes its pair.
    unsafe {
        kernels.key_rows(
            Launch::over(cx.stream(), rows, THREADS),
            KeyLayout { taps, len, window_log2 },
            rows as u32,
            row_masks.into(),
            (&mut keys).into(),
            (&mut order).into(),
        )?
    };
    sort_pairs(cx.scratch(), &mut keys, &mut order, window_bits + len)?;
    cx.output().upload(&order)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_plan() {
    cuscratch_kernel::internal::assert_compiles(&PLAN);
}
