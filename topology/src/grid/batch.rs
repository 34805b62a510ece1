//! An ordinary batch of grids, and what the host knows about it.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::{any, array, fmt};

use cuscratch_alloc::{
    Allocator, AnyBuffer, Context, DeviceBuffer, Error, Fenced, Offsets, Result, ScratchBuffer,
    Stream, View,
};

use super::any::Owned;
use crate::tree::Layout;
use crate::{AnyArray, AnyGrids, IndexBox, Transform, runner};

/// NanoVDB `ValueOnIndex` grids, back to back in one buffer of the type `O`.
///
/// It dereferences to [`Grids`], and from there to [`AnyGrids`]. Those have the methods, and are what
/// operators take.
pub struct GridBatch<O: ScratchBuffer = DeviceBuffer> {
    grids: Grids<Owned>,
    buffer_type: PhantomData<O>,
}

/// A batch whose buffer type is hidden.
pub(crate) type AnyBatch = GridBatch<AnyBuffer>;

/// A [`GridBatch`] of any buffer type, as a slice is to a `Vec`. It never changes.
///
/// Each active voxel has a *row*. Rows count from 0 through the whole batch, member by member, and
/// within a member in NanoVDB's order: a voxel's row is its member's first, plus its NanoVDB index,
/// minus 1. That order is root tiles by signed (x, y, z), and then x-major within each upper node,
/// lower node and leaf.
///
/// After the grids, the buffer holds 80 bytes for each member and 2 for each leaf, for our own
/// kernels. All counts are kept on the host, so asking for them never waits. Only in the closure of a
/// [`Runner`](crate::Runner) are they not, and there asking is an error.
pub struct Grids<Tail: ?Sized = [()]>(AnyGrids<Tail>);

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
    /// `batch` must have been allocated by an erased `O`.
    pub(crate) fn new(batch: AnyBatch) -> Self {
        Self { grids: batch.grids, buffer_type: PhantomData }
    }

    /// The inverse of [`Self::erase`], for an operator of another crate whose context has the output `O`.
    #[doc(hidden)]
    pub fn from_erased(batch: GridBatch<AnyBuffer>) -> Self {
        Self::new(batch)
    }

    /// The same batch with its buffer type hidden.
    pub fn erase(self) -> GridBatch<AnyBuffer> {
        AnyBatch::of(self.grids.0)
    }
}

impl AnyBatch {
    pub(crate) fn from_parts(buffer: AnyArray<u8>, layout: Layout) -> Result<Self> {
        AnyGrids::new(buffer, layout, None).map(Self::of)
    }

    pub(crate) fn of(grids: AnyGrids<Owned>) -> Self {
        Self { grids: Grids(grids), buffer_type: PhantomData }
    }
}

impl<O: ScratchBuffer> Deref for GridBatch<O> {
    type Target = Grids;

    fn deref(&self) -> &Grids {
        &self.grids
    }
}

impl Deref for Grids {
    type Target = AnyGrids;

    fn deref(&self) -> &AnyGrids {
        &self.0
    }
}

impl Grids {
    /// The number of active voxels, and so of rows, in all members.
    pub fn voxel_count(&self) -> usize {
        self.note_count(
            "`voxel_count`, or an operator that calls it, which would count padding rows (`rows` gives a length for arrays),",
        );
        self.rows()
    }

    /// The number of 8³ leaves in all members.
    pub fn leaf_count(&self) -> usize {
        self.note_count("`leaf_count`, which would count padding,");
        self.layout.total.leaves as usize
    }

    /// Where each member's rows start.
    pub fn offsets(&self) -> &Offsets {
        self.note_count("a grid's `offsets`, which would count padding rows,");
        self.host_offsets()
    }

    /// Describes each member.
    pub fn members(&self) -> impl ExactSizeIterator<Item = MemberInfo> + '_ {
        self.note_count("a grid's `members`, whose counts stay on the device,");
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

    /// The grids as NanoVDB lays them out, for its kernels to read in place.
    pub fn bytes(&self) -> View<'_, u8> {
        self.note_count("a grid's `bytes`, whose length stays on the device,");
        self.buffer
            .view()
            .slice(..self.layout.grid_bytes)
            .expect("the buffer starts with the grids")
    }

    /// Copies [`Self::bytes`] to the host, waiting for the stream. [`GridBatch::from_bytes`] reads
    /// them back.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.check_counts()?;
        self.bytes().to_vec()
    }

    /// A copy on the context's device, which may be any.
    pub fn copy_to<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
    ) -> Result<GridBatch<O>> {
        self.copy_with(&cx.output().erase()).map(GridBatch::new)
    }

    pub(crate) fn copy_with(&self, allocator: &Allocator<AnyBuffer>) -> Result<AnyBatch> {
        self.check_counts()?;
        AnyBatch::from_parts(allocator.upload(&*self.buffer)?, self.layout.clone())
    }

    fn note_count(&self, what: &'static str) {
        if self.is_planned() {
            runner::note_refusal(what);
        }
    }

    pub(crate) fn check_counts(&self) -> Result<()> {
        if self.is_planned() {
            return Err(Error::capture(
                "an operator that needs a grid's counts on the host (see \"Fixed\" in the table of operators)",
            ));
        }
        Ok(())
    }

    /// As [`AnyGrids::fence`], for an operator that goes on to use the counts.
    #[doc(hidden)]
    pub fn fence<'a>(
        &'a self,
        argument: &'static str,
        stream: &'a Stream,
    ) -> Result<Fenced<'a, u8>> {
        self.check_counts()?;
        self.0.fence(argument, stream)
    }

    /// The same voxels in the same memory, with their origins moved by so many of them. The headers are
    /// not, so it serves only to pair voxels with those of other grids.
    #[doc(hidden)]
    pub fn moved_by(&self, voxels: [f64; 3]) -> Result<GridBatch<AnyBuffer>> {
        let mut moved = self.shared();
        for transform in &mut moved.layout.transforms {
            let size = transform.voxel_size();
            *transform = transform.resized(size, array::from_fn(|i| voxels[i] * size[i]))?;
        }
        Ok(AnyBatch::of(moved))
    }
}

impl fmt::Debug for Grids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<O: ScratchBuffer> fmt::Debug for GridBatch<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GridBatch<{}>({:?})", any::type_name::<O>(), &**self)
    }
}
