//! Sorting rows of coordinates or points into loose leaves.

use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use super::table::{self, Drafts, Report, Table};
use super::{Cuda, State, count, upload_rule};
use crate::cloud::{self, Cloud, Fault, Rows};
use crate::engine::step::Forecast;
use crate::engine::{Counted, Input, Limit, Loose, Rule, Step};
use crate::merge::Union;
use crate::tree::{self, Leaf, LowerNode};

const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
const DRAFTS_PER_BLOCK: u32 = 8;
/// The first table expects a lower node for every so many rows, and a few for each member.
const ROWS_PER_DRAFT: u64 = 4096;
const DRAFTS_PER_MEMBER: u64 = 4;

kernels! {
    struct Kernels {
        fn mark_rows(table: Table, rows: Rows);
        fn allot_leaves(table: Table, report: PtrMut<u32>);
        fn fill_leaves(table: Table, rows: Rows, leaves: PtrMut<Leaf>);
    }
}

static BIN: Program<Kernels> = Program::new("bin", || {
    cloud::source(table::source(tree::source()))
        .constant("DRAFTS_PER_BLOCK", DRAFTS_PER_BLOCK)
        .code("bin.cu", include_str!("bin.cu"))
});

pub(super) fn bin<'a>(
    cx: &AnyContext,
    cloud: &Cloud<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cuda>> {
    let (stream, kernels) = (cx.stream(), BIN.load(cx.stream())?);
    let (rows, _spans) = cloud.upload(cx, members.clone())?;
    let per_row = Launch::over(stream, rows.len(), THREADS)
        .at_most_per_multiprocessor(BLOCKS_PER_MULTIPROCESSOR);

    let most_drafts = rows.len() as u64;
    let least_drafts =
        (most_drafts / ROWS_PER_DRAFT + DRAFTS_PER_MEMBER * members.len() as u64) / 2;
    let mut capacity =
        Drafts::first_capacity(cx, &Forecast { least_drafts, most_drafts, input_bytes: 0 });
    let (mut drafts, leaf_count) = loop {
        let mut drafts = Drafts::new(cx, capacity, members.len())?;
        let per_draft = Launch::new(
            stream,
            drafts.len.div_ceil(DRAFTS_PER_BLOCK as usize),
            32 * DRAFTS_PER_BLOCK,
        );
        // SAFETY: the table is fresh, the rows are fenced, and the report has room for the table's.
        let Report { progress, overflowed, .. } =
            drafts.wait_for_report(stream, |table, report| unsafe {
                kernels.mark_rows(per_row, table, rows)?;
                kernels.allot_leaves(per_draft, table, report)
            })?;
        let faults =
            [(progress.non_finite, Fault::NonFinite), (progress.out_of_range, Fault::OutOfRange)];
        if let Some((row, fault)) = faults.into_iter().filter(|f| f.0 != 0).max_by_key(|f| f.0) {
            return Err(fault.at(!row as usize));
        }
        limit.admit(drafts.len * size_of::<LowerNode>())?;
        if !overflowed {
            break (drafts, progress.leaves as usize);
        }
        capacity = Drafts::grown(capacity, most_drafts);
    };

    let mut leaves = cx.scratch().zeros::<Leaf>(leaf_count)?;
    // SAFETY: every row's leaf has been allotted one of these.
    unsafe { kernels.fill_leaves(per_row, drafts.table, rows, (&mut leaves).into())? };

    // The marks are exact, so the same drafts serve to find the leaves and to count the result.
    let loose = Loose { drafts: State::bare(drafts.clone()), leaves, censuses: Vec::new() };
    let step = Step { rule: &Union, inputs: vec![Input::Loose(loose)], members };
    let (rule, ..) = upload_rule(cx, &step)?;
    let censuses = count(stream, &mut drafts, rule, Union.program())?.unwrap_or_default();
    Ok(Counted { step, drafts: State { rule, ..State::bare(drafts) }, censuses })
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_bin() {
    cuscratch_kernel::internal::assert_compiles(&BIN);
}
