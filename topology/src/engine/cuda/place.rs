//! Placing many drafts in their grids, with the shared sort and scan.

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch_kernel::{exclusive_sum, sort_pairs};

use super::table::{self, Drafts, Table};
use crate::AnyArray;
use crate::tree::Counts;

/// Up to here, each block of `write` finds its own place.
const MOST_COMPARISONS: usize = 4096 * 4096;
const THREADS: u32 = 256;
/// A draft sorts by member, a 62-bit tile and a 15-bit slot. This many bits of the tile spill from
/// the low key into the high one.
const SPILLED_BITS: u32 = 13;

kernels! {
    struct Kernels {
        fn low_keys(table: Table, drafts: u32, keys: PtrMut<u64>, ids: PtrMut<u32>);
        fn high_keys(table: Table, drafts: u32, ids: Ptr<u32>, keys: PtrMut<u64>);
        fn list_sizes(table: Table, drafts: u32, ids: Ptr<u32>, sizes: PtrMut<u64>);
        fn place(
            table: Table,
            drafts: u32,
            ids: Ptr<u32>,
            keys: Ptr<u64>,
            sums: Ptr<u64>,
            placements: PtrMut<Counts>,
        );
    }
}

static PLACE: Program<Kernels> = Program::new("place", || {
    table::source()
        .constant("SPILLED_BITS", SPILLED_BITS)
        .code("place.cu", include_str!("place.cu"))
});

/// What precedes each draft in its grid, or `None` if there are too few for a sort to pay. At most
/// `lowers` of them have leaves.
pub(super) fn by_sorting(
    cx: &AnyContext,
    drafts: &Drafts,
    lowers: usize,
) -> Result<Option<AnyArray<Counts>>> {
    let Drafts { table, len, .. } = *drafts;
    if len * lowers <= MOST_COMPARISONS {
        return Ok(None);
    }
    let (scratch, kernels) = (cx.scratch(), PLACE.load(cx.stream())?);
    let (launch, drafts) = (Launch::over(cx.stream(), len, THREADS), len as u32);
    // SAFETY: each array has its elements for every draft, and one kernel writes them all before
    // the next reads them. `write` reads only the placements of drafts with leaves, which `place`
    // writes.
    unsafe {
        let (mut keys, mut ids) = (scratch.uninit(len)?, scratch.uninit(len)?);
        kernels.low_keys(launch, table, drafts, (&mut keys).into(), (&mut ids).into())?;
        sort_pairs(scratch, &mut keys, &mut ids, u64::BITS)?;
        kernels.high_keys(launch, table, drafts, (&ids).into(), (&mut keys).into())?;
        sort_pairs(scratch, &mut keys, &mut ids, SPILLED_BITS + table.members.ilog2() + 1)?;

        let (mut sums, mut placements) = (scratch.uninit(3 * len)?, scratch.uninit(len)?);
        kernels.list_sizes(launch, table, drafts, (&ids).into(), (&mut sums).into())?;
        exclusive_sum(scratch, &mut sums)?;
        let (ids, keys, sums) = (Ptr::from(&ids), Ptr::from(&keys), Ptr::from(&sums));
        kernels.place(launch, table, drafts, ids, keys, sums, (&mut placements).into())?;
        Ok(Some(placements))
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_place() {
    cuscratch_kernel::internal::assert_compiles(&PLACE);
}
