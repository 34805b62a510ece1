//! A batch of grids, and what the host knows about it.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{any, fmt};

use bytemuck::Pod;
use cuscratch_alloc::{
    Allocator, AnyBuffer, Context, Device, DeviceBuffer, Error, Fenced, Offsets, Result,
    ScratchBuffer, Stream, View,
};
use cuscratch_kernel::Ptr;
use rayon::prelude::*;

use crate::grid::runs::runs_of;
use crate::tree::{Census, Directory, Layout, Leaf, Tree};
use crate::{AnyArray, IndexBox, Transform};

/// NanoVDB `ValueOnIndex` grids, back to back in one buffer of the type `O`.
///
/// It dereferences to [`Grids`], which has the methods, and is what operators take.
pub struct GridBatch<O: ScratchBuffer = DeviceBuffer> {
    grids: Grids,
    buffer_type: PhantomData<O>,
}

/// A [`GridBatch`] of any buffer type, as a slice is to a `Vec`. It never changes.
///
/// Each active voxel has a *row*. Rows count from 0 through the whole batch, member by member, and
/// within a member in NanoVDB's order: a voxel's row is its member's first, plus its NanoVDB index,
/// minus 1. That order is root tiles by signed (x, y, z), and then x-major within each upper node,
/// lower node and leaf.
///
/// After the grids, the buffer holds 80 bytes for each member and 2 for each leaf, for our own
/// kernels. All counts are kept on the host, so asking for them never waits.
pub struct Grids {
    pub(crate) buffer: AnyArray<u8>,
    pub(crate) layout: Layout,
    offsets: Offsets,
    id: u64,
    /// Whether it is the inside of a batch of fixed capacity, which users never see. Its totals
    /// are then that capacity, and on a GPU only the directory knows its members.
    pub(crate) is_padded: bool,
}

/// One grid of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its voxels' rows.
    pub rows: Range<usize>,
    /// Its leaves, counted through the batch.
    pub leaves: Range<usize>,
    /// Its place in [`Grids::bytes`].
    pub bytes: Range<usize>,
    /// The box around its voxels, if it has any.
    pub bounds: Option<IndexBox>,
    /// Where its voxels lie in the world.
    pub transform: Transform,
}

impl<O: ScratchBuffer> GridBatch<O> {
    /// `grids` must have been allocated by an erased `O`.
    pub(crate) fn new(grids: Grids) -> Self {
        Self { grids, buffer_type: PhantomData }
    }

    pub(crate) fn into_grids(self) -> Grids {
        self.grids
    }
}

impl<O: ScratchBuffer> Deref for GridBatch<O> {
    type Target = Grids;

    fn deref(&self) -> &Grids {
        &self.grids
    }
}

impl<O: ScratchBuffer> AsRef<Grids> for GridBatch<O> {
    fn as_ref(&self) -> &Grids {
        self
    }
}

/// [`Grids`], or whatever dereferences to them.
///
/// A parameter of the type `&impl AsGrids` takes all that `&Grids` would, and also `&make()?`, which
/// Rust does not dereference.
pub trait AsGrids: sealed::Sealed {
    /// The grids.
    fn as_grids(&self) -> &Grids;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Grids {}
    impl<T: std::ops::Deref<Target: Sealed>> Sealed for T {}
}

impl AsGrids for Grids {
    fn as_grids(&self) -> &Grids {
        self
    }
}

impl<T: Deref<Target: AsGrids>> AsGrids for T {
    fn as_grids(&self) -> &Grids {
        (**self).as_grids()
    }
}

fn offsets_of(layout: &Layout) -> Result<Offsets> {
    Offsets::from_counts(layout.members.iter().map(|member| member.row_range().len()))
}

fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Grids {
    pub(crate) fn new(buffer: AnyArray<u8>, layout: Layout) -> Result<Self> {
        let (offsets, id) = (offsets_of(&layout)?, fresh_id());
        Ok(Self { buffer, layout, offsets, id, is_padded: false })
    }

    /// Makes a padded batch another one, before it is written again.
    pub(crate) fn renew(&mut self, censuses: Vec<Census>) -> Result<()> {
        let layout = Layout::new(censuses, self.transforms().to_vec())?;
        (self.offsets, self.id) = (offsets_of(&layout)?, fresh_id());
        self.layout = layout.padded_to(self.layout.total);
        Ok(())
    }

    /// Room for `len` values that belong to the rows. In a padded batch, all start as zeros.
    ///
    /// # Safety
    /// The values of each voxel's row must be written before they are read.
    #[doc(hidden)]
    pub unsafe fn blank_rows<T: Pod>(
        &self,
        allocator: &Allocator<AnyBuffer>,
        len: usize,
    ) -> Result<AnyArray<T>> {
        // SAFETY: the caller's promise.
        if self.is_padded { allocator.zeros(len) } else { unsafe { allocator.uninit(len) } }
    }

    /// A number that no other batch has had, wherever it lay in memory.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.layout.members.len()
    }

    /// Whether there are no members. Members may be there and have no voxels.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of active voxels, and so of rows, in all members.
    pub fn voxel_count(&self) -> usize {
        self.layout.total.voxels as usize
    }

    /// The number of 8³ leaves in all members.
    pub fn leaf_count(&self) -> usize {
        self.layout.total.leaves as usize
    }

    /// The number of 128³ nodes in all members.
    #[doc(hidden)]
    pub fn lower_count(&self) -> usize {
        self.layout.total.lowers as usize
    }

    /// Where each member's rows start.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Each member's transform.
    pub fn transforms(&self) -> &[Transform] {
        &self.layout.transforms
    }

    /// Describes each member.
    pub fn members(&self) -> impl ExactSizeIterator<Item = MemberInfo> + '_ {
        self.layout.members.iter().zip(self.transforms()).map(|(member, &transform)| {
            let first_leaf = member.before.leaves as usize;
            MemberInfo {
                rows: member.row_range(),
                leaves: first_leaf..first_leaf + member.counts().leaves as usize,
                bytes: member.byte_range(),
                bounds: Some(member.census.bounds).filter(|bounds| !bounds.is_empty()),
                transform,
            }
        })
    }

    /// Where the grids are.
    pub fn device(&self) -> Device {
        self.stream().device()
    }

    /// The stream that they were built on, and will be released on.
    pub fn stream(&self) -> &Stream {
        self.buffer.stream()
    }

    /// The grids as NanoVDB lays them out, for its kernels to read in place.
    pub fn bytes(&self) -> View<'_, u8> {
        self.buffer
            .view()
            .slice(..self.layout.grid_bytes)
            .expect("the buffer starts with the grids")
    }

    /// Copies [`Self::bytes`] to the host, waiting for the stream. [`GridBatch::from_bytes`] reads
    /// them back.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.bytes().to_vec()
    }

    /// A copy on the context's device, which may be any.
    pub fn copy_to<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
    ) -> Result<GridBatch<O>> {
        self.copy_with(&cx.output().erase()).map(GridBatch::new)
    }

    pub(crate) fn copy_with(&self, allocator: &Allocator<AnyBuffer>) -> Result<Self> {
        Self::new(allocator.upload(&self.buffer)?, self.layout.clone())
    }

    /// Makes the grids safe to read on `stream` for as long as the guard lives.
    #[doc(hidden)]
    pub fn fence<'a>(
        &'a self,
        argument: &'static str,
        stream: &'a Stream,
    ) -> Result<Fenced<'a, u8>> {
        self.buffer.view().fence(argument, stream)
    }

    /// [`Self::fence`] for each of `batches`.
    pub(crate) fn fence_all<'a>(
        batches: &[&'a Self],
        stream: &'a Stream,
    ) -> Result<Vec<Fenced<'a, u8>>> {
        batches.iter().map(|grids| grids.fence("batches", stream)).collect()
    }

    #[doc(hidden)]
    pub fn directory(&self, members: Range<usize>) -> Directory {
        let bytes = Ptr::from(&self.buffer);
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
    #[doc(hidden)]
    pub fn tree(&self, member: usize) -> Tree<'_> {
        Tree::new(self.buffer.host(), &self.layout.members[member])
    }

    /// On the host, in parallel: calls `work` with each leaf's member, the leaf, and its part of
    /// `rows`, which has `width` items for each voxel.
    #[doc(hidden)]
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

    /// Fails unless `offsets` make as many members.
    pub(crate) fn check_members(&self, offsets: &Offsets) -> Result<()> {
        if offsets.members() == self.len() {
            return Ok(());
        }
        let reason = format!("they make {} members for {} grids", offsets.members(), self.len());
        Err(Error::invalid("offsets", reason))
    }

    /// Fails unless there is a member for each of `expected`, with a transform that agrees.
    #[doc(hidden)]
    pub fn check_transforms(&self, expected: &[Transform], argument: &'static str) -> Result<()> {
        let remedy = "build both with the same transforms, or bring one to the other's voxels by \
                      the passes that made the other";
        self.check_transforms_or(expected, argument, remedy)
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

impl fmt::Debug for Grids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grids")
            .field("members", &self.len())
            .field("voxels", &self.voxel_count())
            .field("device", &self.device())
            .finish()
    }
}

impl<O: ScratchBuffer> fmt::Debug for GridBatch<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GridBatch<{}>({:?})", any::type_name::<O>(), self.grids)
    }
}
