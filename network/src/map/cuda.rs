use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Members, blank, load_together, sort_program};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels, sort_pairs};
use cuscratch_topology::AnyGrids;
use cuscratch_topology::internal::tree::Directory;
use cuscratch_topology::internal::{Pairing, runner, window_source};

use super::{NO_NEIGHBOR, NeighborTable, Side};
use crate::AnyArray;

/// The number of places is a multiple of this, and so of the rows of every team of warps.
pub(crate) const PLACES_STEP: usize = 128;
pub(crate) const MASK_ROWS: usize = 32;
/// The warps that share the taps of 32 rows.
const FINDING_WARPS: u32 = 3;
const KEYING_THREADS: u32 = 512;
const PLACING_THREADS: u32 = PLACES_STEP as u32;

/// From so many runs of 32 rows on, a block takes one for each of its warps.
const RUNS_TO_SHARE: usize = 4096;

/// A table with so many rows, and more taps than a kernel of 2, is always worth sorting.
const MANY_ROWS: usize = 1 << 15;
const FEW_TAPS: usize = 8;
/// Otherwise only for a layer with so many rows times inputs times outputs. A runner's sorts go beside other work.
const WORK_TO_SORT: usize = 1_000_000_000;
const WORK_TO_SORT_IN_A_RUNNER: usize = 30_000_000;
/// Fewer rows make few tiles in any order, and the sort takes no more.
const ROWS_TO_SORT: std::ops::Range<usize> = 1 << 11..1 << 30;
/// A key has a bit for at most 32 taps, which would say little about more than these.
const MOST_TAPS_TO_SORT: usize = KEYING_THREADS as usize;
/// Where most taps are taken, rows are alike anyway, and short windows keep them in the L2 cache.
const FULL_WINDOW_LOG2: u32 = 15;
const SPARSE_WINDOW_LOG2: u32 = 19;
/// About so many runs of 32 rows count their taps, which is enough to rank those.
const SAMPLED_RUNS: u32 = 512;

device_struct! {
    /// [`NeighborTable`], whose buffer holds these arrays in this order.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Plan {
        neighbors: PtrMut<i32>,
        /// For every 32 taps and each run of places, the taps that any of them has.
        tap_masks: PtrMut<u32>,
        /// How many rows are no padding. The others come last among the places too. Null if all.
        live_rows: PtrMut<u32>,
        /// The row at each place. Null if each has the place of its number.
        order: PtrMut<u32>,
        rows: u32,
        places: u32,
        taps: u32,
        padding: u32,
    }

    /// A [`Pairing`], from one side.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Search {
        own: Directory,
        other: Directory,
        kernel: [u32; 3],
        stride: [u32; 3],
        dilation: [u32; 3],
        padding: [u32; 3],
        is_from_source: u32,
        runs_of_block: u32,
    }

    /// The neighbours of rows that are yet to be sorted. All are null if they keep their order.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Unsorted {
        /// For each row and tap.
        neighbors: PtrMut<i32>,
        /// For every 32 taps and each row.
        tap_masks: PtrMut<u32>,
        /// Among some of the rows: how many have each tap, and then how many they are.
        tap_counts: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn find_neighbors(search: Search, plan: Plan, unsorted: Unsorted);
        fn key_rows(plan: Plan, unsorted: Unsorted, bits: u32, keys: PtrMut<u32>, order: PtrMut<u32>);
        fn place_rows(plan: Plan, unsorted: Unsorted, order: Ptr<u32>);
    }
}

static PLAN: Program<Kernels> = Program::new("plan", || {
    with_plan(window_source())
        .declare::<Search>()
        .declare::<Unsorted>()
        .constant("FINDING_WARPS", FINDING_WARPS)
        .constant("SAMPLED_RUNS", SAMPLED_RUNS)
        .code("find.cu", include_str!("find.cu"))
        .constant("KEYING_THREADS", KEYING_THREADS)
        .constant("PLACING_THREADS", PLACING_THREADS)
        .constant("FULL_WINDOW_LOG2", FULL_WINDOW_LOG2)
        .constant("SPARSE_WINDOW_LOG2", SPARSE_WINDOW_LOG2)
        .code("order.cu", include_str!("order.cu"))
});

/// What a program that reads a [`Plan`] starts with.
pub(crate) fn source() -> Source {
    with_plan(Members::source(Source::new()))
}

fn with_plan(base: Source) -> Source {
    base.declare::<Plan>()
        .constant("NO_NEIGHBOR", NO_NEIGHBOR)
        .constant("MASK_ROWS", MASK_ROWS as u32)
        .code("plan.cuh", include_str!("plan.cuh"))
}

/// The lengths of a [`Plan`]'s arrays.
fn lengths(rows: usize, taps: usize, is_sorted: bool) -> [usize; 4] {
    let places = rows.next_multiple_of(PLACES_STEP);
    [taps * places, taps.div_ceil(32) * places / MASK_ROWS, 1, if is_sorted { rows } else { 0 }]
}

impl NeighborTable {
    pub(crate) fn plan(&self, taps: usize) -> Plan {
        let lengths = lengths(self.rows, taps, self.is_sorted);
        let start = |array: usize| {
            PtrMut::<u32>::at(self.table.device_ptr()).offset(lengths[..array].iter().sum())
        };
        Plan {
            neighbors: PtrMut::at(self.table.device_ptr()),
            tap_masks: start(1),
            live_rows: if self.is_padded { start(2) } else { PtrMut::NULL },
            order: if self.is_sorted { start(3) } else { PtrMut::NULL },
            rows: self.rows as u32,
            places: self.rows.next_multiple_of(PLACES_STEP) as u32,
            taps: taps as u32,
            padding: 0,
        }
    }
}

/// For a layer that does so many `products` for each pair.
pub(super) fn is_worth_sorting(own: &AnyGrids, taps: usize, products: usize) -> bool {
    let rows = own.usual_rows();
    let least_work =
        if runner::is_active(own.device()) { WORK_TO_SORT_IN_A_RUNNER } else { WORK_TO_SORT };
    [rows, own.rows()].iter().all(|rows| ROWS_TO_SORT.contains(rows))
        && (2..=MOST_TAPS_TO_SORT).contains(&taps)
        && ((rows >= MANY_ROWS && taps > FEW_TAPS) || rows.saturating_mul(products) >= least_work)
}

/// Both batches must be fenced.
pub(super) fn list_neighbors(
    cx: &AnyContext,
    pairing: &Pairing<'_>,
    side: Side,
    is_sorted: bool,
) -> Result<NeighborTable> {
    let &Pairing { source, target, geometry } = pairing;
    let (own, other) = side.pick((source, target), (target, source));
    let (stream, rows, taps) = (cx.stream(), own.rows(), pairing.taps());
    if is_sorted {
        load_together(stream, &[&PLAN, sort_program::<u32>()])?;
    }
    let table = blank(cx.output(), lengths(rows, taps, is_sorted).iter().sum())?;
    let neighbors = NeighborTable { rows, table, is_sorted, is_padded: own.is_fixed() };
    let (kernels, plan) = (PLAN.load(stream)?, neighbors.plan(taps));

    let runs = plan.places as usize / MASK_ROWS;
    let runs_of_block = if runs < RUNS_TO_SHARE { 1 } else { FINDING_WARPS };
    let narrow = |sizes: [i64; 3]| sizes.map(|size| size as u32);
    let search = Search {
        own: own.directory(0..own.len()),
        other: other.directory(0..other.len()),
        kernel: narrow(geometry.kernel()),
        stride: narrow(geometry.stride()),
        dilation: narrow(geometry.dilation()),
        padding: narrow(geometry.padding()),
        is_from_source: (side == Side::Source).into(),
        runs_of_block,
    };
    let finding = Launch::new(stream, runs.div_ceil(runs_of_block as usize), 32 * FINDING_WARPS);
    // SAFETY: the batches are fenced, and the arrays have the plan's sizes. The first kernel writes all that
    // the others read, and the order is a permutation of the rows.
    unsafe {
        if !is_sorted {
            return kernels
                .find_neighbors(finding, search, plan, Unsorted::zeroed())
                .map(|()| neighbors);
        }
        let mut by_row = blank(cx.scratch(), rows * taps)?;
        let mut tap_masks = blank(cx.scratch(), taps.div_ceil(32) * rows)?;
        let mut tap_counts = cx.scratch().zeros(taps + 1)?;
        let unsorted = Unsorted {
            neighbors: (&mut by_row).into(),
            tap_masks: (&mut tap_masks).into(),
            tap_counts: (&mut tap_counts).into(),
        };
        kernels.find_neighbors(finding, search, plan, unsorted)?;
        let order = sort_rows(cx, kernels, plan, unsorted)?;
        let placing = Launch::over(stream, plan.places as usize, PLACING_THREADS);
        kernels.place_rows(placing, plan, unsorted, (&order).into())?;
    }
    Ok(neighbors)
}

/// The row at each place.
///
/// # Safety
/// `unsorted` must have been written for `plan`.
unsafe fn sort_rows(
    cx: &AnyContext,
    kernels: &Kernels,
    plan: Plan,
    unsorted: Unsorted,
) -> Result<AnyArray<u32>> {
    let rows = plan.rows as usize;
    let most_window_bits = rows.div_ceil(1 << FULL_WINDOW_LOG2).next_power_of_two().ilog2();
    let bits = (most_window_bits + plan.taps).min(u32::BITS);
    let (mut keys, mut order) = (blank(cx.scratch(), rows)?, blank(cx.scratch(), rows)?);
    let launch = Launch::over(cx.stream(), rows, KEYING_THREADS);
    // SAFETY: the caller's promise, and each row writes its pair.
    unsafe {
        kernels.key_rows(launch, plan, unsorted, bits, (&mut keys).into(), (&mut order).into())?
    };
    sort_pairs(cx.scratch(), &mut keys, &mut order, bits).map(|()| order)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_plan() {
    cuscratch_kernel::internal::assert_compiles(&PLAN);
}
