//! A batch of either kind, as the operators see it that need no count on the host.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use cuscratch_alloc::internal::{Watch, fill};
use cuscratch_alloc::{
    Allocator, AnyBuffer, Context, Device, Error, Fenced, Offsets, Result, ScratchBuffer, Stream,
};
use cuscratch_kernel::Ptr;
use rayon::prelude::*;

use crate::grid::runs::runs_of;
use crate::runner::Planned;
use crate::tree::{Census, Counts, Directory, Layout, Leaf, Member, Tree};
use crate::{AnyArray, Transform};

/// An ordinary batch, or one [of fixed capacity](crate::FixedBatch). Both dereference to it.
///
/// An operator that takes `&AnyGrids` reads the counts where the grids are. One that needs them on the
/// host takes [`&Grids`](crate::Grids).
///
/// Like `str`, it has no size of its own, which lets Rust take `&make()?` for it. `Tail` only serves that.
pub struct AnyGrids<Tail: ?Sized = [()]> {
    /// Only a batch that never changes is shared.
    pub(crate) buffer: Arc<AnyArray<u8>>,
    /// In a batch of fixed capacity, the totals are that capacity. On a GPU, its members are all empty
    /// here, and only the directory knows them.
    pub(crate) layout: Layout,
    offsets: Offsets,
    id: u64,
    pub(crate) fixed: Option<Fixed>,
    _tail: Tail,
}

/// The `Tail` of what an owner holds.
pub(crate) type Owned = [(); 0];

/// What only a batch of fixed capacity has.
#[derive(Clone)]
pub(crate) struct Fixed {
    /// One element: whether the last rebuild left it empty for a trouble, its own or its source's.
    pub(crate) is_void: Arc<AnyArray<u32>>,
    /// `None` for a copy, and for a step within one pass.
    pub(crate) watch: Option<Watch>,
    /// Set if it stands in for an ordinary batch in a runner. Like that, it is shared, and never rebuilt.
    pub(crate) planned: Option<Planned>,
}

/// The voxels that a batch had, for a backward pass. Made by [`AnyGrids::snapshot`].
pub struct Snapshot(AnyGrids<Owned>);

impl Deref for Snapshot {
    type Target = AnyGrids;

    fn deref(&self) -> &AnyGrids {
        &self.0
    }
}

fn offsets_of(layout: &Layout) -> Result<Offsets> {
    Offsets::from_counts(layout.members.iter().map(|member| member.row_range().len()))
}

fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl AnyGrids<Owned> {
    pub(crate) fn new(buffer: AnyArray<u8>, layout: Layout, fixed: Option<Fixed>) -> Result<Self> {
        let offsets = offsets_of(&layout)?;
        Ok(Self { buffer: buffer.into(), layout, offsets, id: fresh_id(), fixed, _tail: [] })
    }

    /// Makes a batch of fixed capacity another one, and gives what is to be written.
    pub(crate) fn renew(&mut self, censuses: Vec<Census>) -> Result<Renewed<'_>> {
        let layout = Layout::new(censuses, self.layout.transforms.clone())?;
        (self.offsets, self.id) = (offsets_of(&layout)?, fresh_id());
        self.layout = layout.padded_to(self.layout.total);
        let is_watched = self.fixed.as_ref().is_some_and(|fixed| fixed.watch.is_some());
        let is_void = self.fixed.as_mut().and_then(|fixed| Arc::get_mut(&mut fixed.is_void));
        match (Arc::get_mut(&mut self.buffer), is_void) {
            (Some(buffer), Some(is_void)) => {
                Ok(Renewed { layout: &self.layout, buffer, is_void, is_watched })
            }
            _ => Err(Error::invalid("self", "an ordinary batch cannot be rebuilt")),
        }
    }
}

/// The result of [`AnyGrids::renew`].
pub(crate) struct Renewed<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) buffer: &'a mut AnyArray<u8>,
    pub(crate) is_void: &'a mut AnyArray<u32>,
    pub(crate) is_watched: bool,
}

impl AnyGrids {
    /// The number of members.
    pub fn len(&self) -> usize {
        self.layout.members.len()
    }

    /// Whether there are no members. Members may be there and have no voxels.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows of an array of values: one for each voxel, or for each that a fixed capacity has room for.
    pub fn rows(&self) -> usize {
        self.layout.total.voxels as usize
    }

    /// Whether it has a fixed capacity.
    pub fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    /// Each member's transform.
    pub fn transforms(&self) -> &[Transform] {
        &self.layout.transforms
    }

    /// Where the grids are.
    pub fn device(&self) -> Device {
        self.stream().device()
    }

    /// The stream that they were built on, and will be released on.
    pub fn stream(&self) -> &Stream {
        self.buffer.stream()
    }

    /// The voxels as they are now, whatever becomes of the batch. It shares an ordinary batch, and copies
    /// one of fixed capacity, without a wait.
    pub fn snapshot<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
    ) -> Result<Snapshot> {
        let Some(fixed) = self.fixed.as_ref().filter(|fixed| fixed.planned.is_none()) else {
            return Ok(Snapshot(self.shared()));
        };
        let output = cx.output().erase();
        let _fence = self.fence("self", cx.stream())?;
        let fixed =
            Fixed { is_void: output.upload(&*fixed.is_void)?.into(), watch: None, planned: None };
        AnyGrids::new(output.upload(&*self.buffer)?, self.layout.clone(), Some(fixed)).map(Snapshot)
    }

    pub(crate) fn planned(&self) -> Option<Planned> {
        self.fixed.as_ref()?.planned
    }

    /// Another owner of a batch that never changes.
    pub(crate) fn shared(&self) -> AnyGrids<Owned> {
        AnyGrids {
            buffer: self.buffer.clone(),
            layout: self.layout.clone(),
            offsets: self.offsets.clone(),
            id: self.id,
            fixed: self.fixed.clone(),
            _tail: [],
        }
    }

    /// Each member's true counts. For a fixed capacity on a GPU, it waits.
    pub(crate) fn download_members(&self) -> Result<Cow<'_, [Member]>> {
        if !self.is_fixed() {
            return Ok(self.layout.members.as_slice().into());
        }
        let directory = self.layout.grid_bytes..self.layout.leaf_sizes_offset();
        Ok(self.buffer.view().slice(directory)?.cast()?.to_vec()?.into())
    }

    pub(crate) fn void_error() -> Error {
        Error::overflow(
            "its last rebuild failed, or that of its source, for want of room or for a bad point; `grow` it, and rebuild it",
        )
    }

    /// Fails unless `offsets` make as many members.
    pub(crate) fn check_members(&self, offsets: &Offsets) -> Result<()> {
        offsets.check_members("offsets", "the batch of grids", self.len())
    }

    /// [`Self::check_transforms`], with what to do about transforms that differ.
    pub(crate) fn check_transforms_or(
        &self,
        expected: &[Transform],
        argument: &'static str,
        remedy: &str,
    ) -> Result<()> {
        if self.len() != expected.len() {
            let reason = format!("a batch of {} meets one of {}", self.len(), expected.len());
            return Err(Error::invalid(argument, reason));
        }
        let mut pairs = expected.iter().zip(self.transforms()).enumerate();
        pairs.find(|(_, (a, b))| !a.agrees_with(b)).map_or(Ok(()), |(member, (a, b))| {
            let (a, b) = (a.described(), b.described());
            let reason =
                format!("the transforms of member {member} differ: {b}, not {a}; {remedy}");
            Err(Error::invalid(argument, reason))
        })
    }
}

/// For the other cuscratch crates.
#[doc(hidden)]
impl AnyGrids {
    /// A number that no other voxels have had, wherever they lay in memory.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Where each member's rows start, unless it has a fixed capacity and is on a GPU.
    pub fn host_offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Whether a runner has given it a fixed capacity in place of exact counts.
    pub fn is_planned(&self) -> bool {
        self.planned().is_some()
    }

    /// How many rows it is likely to have, for choosing kernels.
    pub fn usual_rows(&self) -> usize {
        self.planned().map_or(self.rows(), |planned| planned.usual_rows)
    }

    /// Fails for a runner's batch outside the call that made it, where it may never have been written.
    pub fn check_plan(&self, argument: &'static str) -> Result<()> {
        if self.planned().is_some_and(|planned| !planned.is_current()) {
            return Err(Error::invalid(
                argument,
                "it was made in a runner, and serves only that call",
            ));
        }
        Ok(())
    }

    /// Makes the grids safe to read on `stream` for as long as the guard lives. From then on, waits on
    /// that stream report an overflow of theirs.
    pub fn fence<'a>(
        &'a self,
        argument: &'static str,
        stream: &'a Stream,
    ) -> Result<Fenced<'a, u8>> {
        self.check_plan(argument)?;
        let fence = self.buffer.view().fence(argument, stream)?;
        match self.fixed.as_ref().and_then(|fixed| fixed.watch.as_ref()) {
            Some(watch) if watch.is_spoilt_unnoticed(stream)? => Err(Self::void_error()),
            _ => Ok(fence),
        }
    }

    /// Room for `len` values that belong to the rows. In those past the last voxel, each byte is `spare`.
    ///
    /// # Safety
    /// The values of each voxel's row must be written before a kernel reads them.
    pub unsafe fn blank_rows<T: Pod>(
        &self,
        allocator: &Allocator<AnyBuffer>,
        len: usize,
        spare: u8,
    ) -> Result<AnyArray<T>> {
        // SAFETY: the caller's promise. The host, where safe code could read them, gets them filled.
        unsafe {
            let rows = allocator.uninit::<T>(len)?;
            if self.is_fixed() || self.device() == Device::Cpu {
                fill(rows.stream(), rows.device_ptr(), spare, len * size_of::<T>())?;
            }
            Ok(rows)
        }
    }

    /// The nodes of all members.
    pub fn counts(&self) -> Counts {
        self.layout.total
    }

    pub fn directory(&self, members: Range<usize>) -> Directory {
        let bytes = Ptr::from(&*self.buffer);
        let first = Ptr::at(bytes.offset(self.layout.grid_bytes).address());
        let leaf_sizes = Ptr::at(bytes.offset(self.layout.leaf_sizes_offset()).address());
        Directory {
            bytes,
            members: first.offset(members.start),
            leaf_sizes,
            len: members.len() as u64,
        }
    }

    /// One member, for the CPU back end.
    pub fn tree(&self, member: usize) -> Tree<'_> {
        Tree::new(self.buffer.host(), &self.layout.members[member])
    }

    /// On the host, in parallel: calls `work` with each leaf's member, the leaf, and its part of
    /// `rows`, which has `width` items for each voxel.
    pub fn for_each_leaf<T: Send>(
        &self,
        rows: &mut [T],
        width: usize,
        work: impl Fn(usize, &Leaf, &mut [T]) + Sync,
    ) {
        const LEAVES_PER_TASK: usize = 256;
        let items = |leaf: &Leaf| leaf.mask.count() as usize * width;
        let tasks = (0..self.len()).flat_map(|member| {
            self.tree(member).leaves.chunks(LEAVES_PER_TASK).map(move |leaves| (member, leaves))
        });
        let runs = runs_of(rows, tasks.clone().map(|(_, leaves)| leaves.iter().map(items).sum()));
        Vec::from_iter(tasks).into_par_iter().zip(runs).for_each(|((member, leaves), rows)| {
            let runs = runs_of(rows, leaves.iter().map(items));
            leaves.iter().zip(runs).for_each(|(leaf, rows)| work(member, leaf, rows));
        });
    }

    /// Fails unless there is a member for each of `expected`, with a transform that agrees.
    pub fn check_transforms(&self, expected: &[Transform], argument: &'static str) -> Result<()> {
        let remedy = "build both with the same transforms, or bring one to the other's voxels by \
                      the passes that made the other";
        self.check_transforms_or(expected, argument, remedy)
    }
}

impl fmt::Debug for AnyGrids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.is_fixed() { "rows of capacity" } else { "voxels" };
        write!(f, "Grids({} members, {} {unit}, on {})", self.len(), self.rows(), self.device())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
