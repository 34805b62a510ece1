//! The one engine behind every operator that makes grids.
//!
//! An operator is a [`Rule`]: how far an input voxel reaches, and how to *gather* the mask of one
//! output leaf from the input. A pass then has three phases:
//!
//! 1. **Mark.** Each input leaf marks the output leaves that it may reach, as bits in a *draft* of
//!    their lower node. Drafts are the only scratch, and only touched lower nodes have one.
//! 2. **Count.** Each marked leaf is gathered and counted, and unmarked if it is empty. The host
//!    waits here, and learns all there is to know about the result.
//! 3. **Write.** Each leaf is gathered again, straight into its place in the result.
//!
//! Gathering twice costs less than it seems, and spares holding any mask in scratch. In a chain,
//! every pass but the last *keeps* its leaves instead of writing a tree.
//!
//! A [`refill`] runs the same phases into a batch that exists. A kernel lays its members out, where
//! otherwise the host would, so nothing waits.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod reach;
pub(crate) mod refill;
mod step;
mod union;

use std::ops::Range;

use cuscratch_alloc::internal::host_memory;
use cuscratch_alloc::{AnyContext, Error, Result};
use cuscratch_kernel::{Program, Ptr};
pub(crate) use reach::{Axis, Reach};
pub(crate) use step::{Counted, Forecast, Input, Loose, Step};
pub(crate) use union::Union;

use crate::runner::{self, Origin};
use crate::tree::{Layout, Mask};
use crate::{AnyArray, AnyBatch, AnyGrids, Coord, IndexBox, Transform};

/// Which voxels an operator makes from which.
pub(crate) trait Rule: Sync {
    /// No output voxel lies outside the reach of every input voxel.
    fn reach(&self) -> Reach {
        Reach::IDENTITY
    }

    /// The engine leaves out any voxel that is gathered outside this box.
    fn bounds(&self) -> Option<IndexBox> {
        None
    }

    /// The output leaf `at` of `member`, on the host.
    fn gather(&self, inputs: &[Input<'_, cpu::Cpu>], member: usize, at: Coord) -> Mask;

    /// The engine's kernels, compiled with this rule's `Gather`.
    fn program(&self) -> &'static Program<cuda::Kernels>;

    /// Device memory for that `Gather` to read.
    fn data(&self) -> Ptr<u8> {
        Ptr::NULL
    }
}

/// The phases of a pass, on one kind of device.
pub(crate) trait Backend: Sized {
    type Drafts;

    /// Marks and counts. Waits for the host.
    fn count<'a>(cx: &AnyContext, step: Step<'a, Self>) -> Result<Counted<'a, Self>>;

    /// Stores the leaves, as the input of another pass.
    fn keep(cx: &AnyContext, counted: Counted<'_, Self>) -> Result<Loose<Self>>;

    /// Writes the counted members to their places in `buffer`.
    fn write(
        cx: &AnyContext,
        counted: Counted<'_, Self>,
        layout: &Layout,
        buffer: &mut AnyArray<u8>,
    ) -> Result<()>;
}

/// All the passes of one call, up to the last one's count.
pub(crate) trait Job {
    fn count<B: Backend>(&self, cx: &AnyContext, members: Range<usize>) -> Result<Counted<'_, B>>;
}

/// The size over which a result is refused before any of it is allocated.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: u64,
    pub(crate) hint: &'static str,
}

impl Limit {
    /// The host's memory counts on a GPU too, since managed memory can spill there.
    pub(crate) fn of_machine(cx: &AnyContext) -> Self {
        let card = cx.stream().queue().map_or(0, |queue| queue.gpu.info.total_bytes as u64);
        Self { bytes: host_memory().saturating_add(card), hint: "this machine has no more memory" }
    }

    pub(crate) fn admit(self, bytes: usize) -> Result<()> {
        match bytes as u64 {
            bytes if bytes > self.bytes => Err(Error::too_large(bytes, self.bytes, self.hint)),
            _ => Ok(()),
        }
    }
}

/// Runs `job` for as many members as there are `transforms`.
pub(crate) fn build(
    cx: &AnyContext,
    job: &impl Job,
    transforms: Vec<Transform>,
) -> Result<AnyBatch> {
    let limit = Limit::of_machine(cx);
    match cx.stream().queue() {
        None => build_with::<cpu::Cpu>(cx, |chunk| job.count(cx, chunk), limit, transforms),
        Some(_) => build_with::<cuda::Cuda>(cx, |chunk| job.count(cx, chunk), limit, transforms),
    }
}

/// Builds from `count`, which counts the members that it is given.
///
/// If the batch has to be split, each chunk is counted a second time when it is written, so that
/// the result is still allocated once, and no chunk's drafts outlive it.
pub(crate) fn build_with<'a, B: Backend>(
    cx: &AnyContext,
    count: impl Fn(Range<usize>) -> Result<Counted<'a, B>>,
    limit: Limit,
    transforms: Vec<Transform>,
) -> Result<AnyBatch> {
    if transforms.len() > Layout::MAX_MEMBERS {
        return Err(Error::invalid("offsets", "a batch has at most 2^31 - 1 members"));
    }
    let all = 0..transforms.len();
    let (mut censuses, mut whole) = (Vec::with_capacity(all.len()), None);
    let chunk = in_chunks(cx, all.len(), all.len(), |members| {
        let counted = count(members.clone())?;
        censuses.extend_from_slice(&counted.censuses);
        whole = (members == all).then_some(counted);
        Ok(())
    })?;

    let layout = Layout::new(censuses, transforms)?;
    limit.admit(layout.grid_bytes)?;
    // SAFETY: the chunks cover all members, and `write` writes every byte of its own.
    let mut buffer = unsafe { cx.output().uninit(layout.buffer_bytes())? };

    in_chunks(cx, all.len(), chunk, |members| {
        let counted = whole.take().map_or_else(|| count(members), Ok)?;
        B::write(cx, counted, &layout, &mut buffer)
    })?;
    AnyBatch::from_parts(buffer, layout)
}

/// Does `work` for all members, `chunk` at a time, and halves that whenever the scratch budget is
/// too small for it. Returns the last size.
fn in_chunks(
    cx: &AnyContext,
    members: usize,
    mut chunk: usize,
    mut work: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<usize> {
    let mut first = 0;
    while first < members {
        let len = chunk.min(members - first);
        match work(first..first + len) {
            Ok(()) => first += len,
            Err(Error::OutOfMemory { .. }) if len > 1 && cx.scratch_budget().is_some() => {
                chunk = len.div_ceil(2);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(chunk)
}

/// One pass over whole batches, which must be fenced. Its result has the first one's transforms.
pub(crate) fn single_pass(
    cx: &AnyContext,
    rule: &dyn Rule,
    batches: &[&AnyGrids],
    origin: Origin<'_>,
) -> Result<AnyBatch> {
    runner::build(
        cx,
        origin,
        batches[0].transforms().to_vec(),
        |transforms| build(cx, &SinglePass { rule, batches }, transforms),
        |cx, target| refill::by_rule(cx, rule, batches, target),
    )
}

struct SinglePass<'a> {
    rule: &'a dyn Rule,
    batches: &'a [&'a AnyGrids],
}

impl Job for SinglePass<'_> {
    fn count<B: Backend>(&self, cx: &AnyContext, members: Range<usize>) -> Result<Counted<'_, B>> {
        let inputs =
            self.batches.iter().map(|grids| Input::Trees(grids, members.clone())).collect();
        B::count(cx, Step { rule: self.rule, inputs, members })
    }
}
