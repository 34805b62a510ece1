//! Building from what is not a grid, by scattering voxels into loose leaves.

use std::ops::Range;

use cuscratch_alloc::{AnyContext, Error, Result, Stream};
use cuscratch_kernel::internal::{Kernels, load_together};
use cuscratch_kernel::{Launch, Program, PtrMut};

use super::table::{Drafts, Progress, Report, Table};
use super::{Cuda, SHARED, State, count, upload_rule};
use crate::AnyArray;
use crate::engine::{Counted, Forecast, Input, Limit, Loose, Rule, Step, Union};
use crate::tree::{Leaf, LowerNode};

pub(super) const DRAFTS_PER_BLOCK: u32 = 8;

/// Two sweeps over some input.
pub(crate) trait Scatter {
    /// Whether every marked leaf gets a voxel.
    const EXACT: bool;

    /// Marks every leaf that may get a voxel.
    ///
    /// # Safety
    /// The table must be alive and fresh.
    unsafe fn mark(&self, table: Table) -> Result<()>;

    /// What marking found wrong with the input.
    fn fault(&self, _: &Progress) -> Option<Error> {
        None
    }

    /// Sets the voxels' bits.
    ///
    /// # Safety
    /// The table must hold all the marks, each allotted one of `leaves`. An `EXACT` scatter must also
    /// take a table that has no `usable_drafts`, and then do nothing.
    unsafe fn fill(&self, table: Table, leaves: PtrMut<Leaf>) -> Result<()>;
}

/// Loads a scatter's program, and beside it those that [`bin`] goes on to need.
pub(crate) fn load_scatter<K: Kernels + Send + Sync>(
    stream: &Stream,
    program: &'static Program<K>,
) -> Result<&'static K> {
    load_together(stream, &[program, &SHARED, Union.program()])?;
    program.load(stream)
}

/// Scatters and counts. Waits for the host twice, and again each time that the table overflows.
pub(crate) fn bin<'a, S: Scatter>(
    cx: &AnyContext,
    scatter: &S,
    members: Range<usize>,
    forecast: &Forecast,
    limit: Limit,
) -> Result<Counted<'a, Cuda>> {
    let (stream, kernels) = (cx.stream(), SHARED.load(cx.stream())?);
    let mut capacity = Drafts::first_capacity(cx, forecast);
    let (marked, leaf_count) = loop {
        let mut drafts = Drafts::new(cx, capacity, members.len())?;
        let per_draft = warp_per_draft(stream, &drafts);
        // SAFETY: the table is fresh, and the report has room for the table's.
        let Report { progress, overflowed, .. } =
            drafts.wait_for_report(stream, |table, report| unsafe {
                scatter.mark(table)?;
                kernels.allot_leaves(per_draft, table, PtrMut::NULL, report)
            })?;
        scatter.fault(&progress).map_or(Ok(()), Err)?;
        limit.admit(drafts.len * size_of::<LowerNode>())?;
        if !overflowed {
            break (drafts, progress.leaves as usize);
        }
        capacity = Drafts::grown(capacity, forecast.most_drafts);
    };

    let mut leaves = cx.scratch().zeros::<Leaf>(leaf_count)?;
    // SAFETY: the table did not overflow, and this many leaves were allotted.
    unsafe { scatter.fill(marked.table, (&mut leaves).into())? };

    // Counting unmarks empty leaves, which would lose the places of the others.
    let mut drafts = if S::EXACT { marked.clone() } else { marked.duplicate(cx)? };
    let step = union_of(marked, leaves, members);
    let (rule, ..) = upload_rule(cx, &step)?;
    let censuses = count(stream, &mut drafts, rule, Union.program())?.unwrap_or_default();
    Ok(Counted { step, drafts: State { rule, ..State::bare(drafts) }, censuses })
}

pub(super) fn warp_per_draft<'a>(stream: &'a Stream, drafts: &Drafts) -> Launch<'a> {
    Launch::over(stream, 32 * drafts.len, 32 * DRAFTS_PER_BLOCK)
}

/// The step that makes trees of scattered leaves.
pub(super) fn union_of<'a>(
    marked: Drafts,
    leaves: AnyArray<Leaf>,
    members: Range<usize>,
) -> Step<'a, Cuda> {
    let loose = Loose { drafts: State::bare(marked), leaves, censuses: Vec::new() };
    Step { rule: &Union, inputs: vec![Input::Loose(loose)], members }
}
