//! New batches of existing members.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};

use crate::tree::{Layout, Member};
use crate::{AnyBatch, AnyGrids, GridBatch, Grids, Transform};

/// A batch of the given members, in that order. A member may be named more than once.
///
/// It is one copy, takes 1 KiB of scratch for each member, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let boxes = [1, 2, 3].map(|side| IndexBox::new([1; 3], [side; 3]));
/// let cubes = topology::from_dense(&cx, &boxes, Transform::IDENTITY)?;
/// assert_eq!(topology::select(&cx, &cubes, &[2, 0])?.offsets().as_slice(), [0, 27, 28]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn select<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    members: &[usize],
) -> Result<GridBatch<O>> {
    if let Some(entry) = members.iter().position(|&member| member >= grids.len()) {
        let reason = format!("entry {entry} is {}, in a batch of {}", members[entry], grids.len());
        return Err(Error::invalid("members", reason));
    }
    let _fence = grids.fence("grids", cx.stream())?;
    let picks: Vec<Pick> = members.iter().map(|&index| Pick::new(grids, index)).collect();
    assemble(&cx.erase(), &picks).map(GridBatch::new)
}

/// One batch of all the members of `batches`, in order. It costs what [`select`] does.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::concat(&cx, &[&grid, &grid])?.len(), 2);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn concat<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    batches: &[&Grids],
) -> Result<GridBatch<O>> {
    let fences = batches.iter().map(|grids| grids.fence("batches", cx.stream()));
    let _fences = fences.collect::<Result<Vec<_>>>()?;
    let picks = batches
        .iter()
        .flat_map(|&grids| (0..grids.len()).map(move |index| Pick::new(grids, index)));
    assemble(&cx.erase(), &Vec::from_iter(picks)).map(GridBatch::new)
}

/// An ordinary copy of grids of fixed capacity, which must be fenced. `members` is their directory.
pub(crate) fn unpadded(cx: &AnyContext, grids: &AnyGrids, members: &[Member]) -> Result<AnyBatch> {
    let picks = members.iter().zip(grids.transforms());
    assemble(
        cx,
        &Vec::from_iter(picks.map(|(member, transform)| Pick { grids, member, transform })),
    )
}

/// One member of a fenced batch.
struct Pick<'a> {
    grids: &'a AnyGrids,
    member: &'a Member,
    transform: &'a Transform,
}

impl<'a> Pick<'a> {
    fn new(grids: &'a AnyGrids, index: usize) -> Self {
        Self { grids, member: &grids.layout.members[index], transform: &grids.transforms()[index] }
    }
}

/// A grid holds only relative offsets, so all but its header can be copied as it is.
fn assemble(cx: &AnyContext, picks: &[Pick<'_>]) -> Result<AnyBatch> {
    let transforms = picks.iter().map(|pick| *pick.transform).collect();
    let layout = Layout::new(picks.iter().map(|pick| pick.member.census), transforms)?;
    let buffer = match cx.stream().queue() {
        None => cpu::assemble(cx, picks, &layout)?,
        Some(_) => cuda::assemble(cx, picks, &layout)?,
    };
    AnyBatch::from_parts(buffer, layout)
}
