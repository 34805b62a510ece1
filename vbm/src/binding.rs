//! A batch and its blocks together, as kernels and the CPU back end read them.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::cudarc::driver::DeviceRepr;
use cuscratch_alloc::{Error, Fenced, Result, Stream};
use cuscratch_kernel::{Ptr, Source, device_struct};
use cuscratch_topology::AnyGrids;
use cuscratch_topology::internal::tree::{
    self, LEAF_LOG2, Leaf, Tree, child_at, set_bits, slot_of,
};
use rayon::prelude::*;

use crate::Blocks;
use crate::manager::Tiling;

device_struct! {
    /// The kernel argument that `vbm::decode` reads. Its fields are not public API.
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    pub struct BlockView {
        grid_bytes: Ptr<u8>,
        members: Ptr<u8>,
        leaf_sizes: Ptr<u16>,
        member_count: u64,
        first_leaf_ids: Ptr<u32>,
        jump_map: Ptr<u64>,
        first_row: u64,
        end_row: u64,
        log2_width: u32,
        is_fixed: u32,
    }
}

// SAFETY: it is plain data, with the layout that `source` declares.
unsafe impl DeviceRepr for BlockView {}

/// The start of a program whose kernels decode rows. It defines:
///
/// ```cpp
/// namespace vbm {
/// u64 first_row(const BlockView&);               // the rows that the blocks cover
/// u64 end_row(const BlockView&);
/// Voxel decode(const BlockView&, u64 row);       // any thread may decode any of them
///
/// class Voxel {
///     u32 member() const;
///     u32 leaf() const;                          // counted through the batch
///     u32 offset() const;                        // in the leaf: 64 x + 8 y + z
///     Array<i32, 3> ijk() const;
///     i64 neighbor(i32 dx, i32 dy, i32 dz) const;   // its row, or -1 if it is not active
/// };
/// }
/// ```
///
/// A kernel takes a [`BlockView`], from [`Blocks::bind`]. For a batch of fixed capacity, `end_row` is the number
/// of voxels that there are then. `examples/smooth.rs` is a whole program.
pub fn source() -> Source {
    tree::source()
        .into_namespace("vbm::detail")
        .declare::<BlockView>()
        .code("vbm.cuh", include_str!("vbm.cuh"))
}

/// Keeps a batch and its blocks safe to read on one stream. Made by [`Blocks::bind`].
#[must_use]
pub struct Binding<'a> {
    pub(crate) grids: &'a AnyGrids,
    pub(crate) blocks: &'a Blocks,
    _fences: (Fenced<'a, u8>, Fenced<'a, u32>),
}

impl Blocks {
    /// Readies the blocks for kernels on `stream`. Fails unless they were last built for `grids`.
    pub fn bind<'a>(&'a self, grids: &'a AnyGrids, stream: &'a Stream) -> Result<Binding<'a>> {
        if !self.is_bound_to(grids) {
            return Err(Error::invalid(
                "blocks",
                "they were built for other grids; `rebuild` them",
            ));
        }
        Binding::new(self, grids, stream)
    }
}

impl<'a> Binding<'a> {
    pub(crate) fn new(blocks: &'a Blocks, grids: &'a AnyGrids, stream: &'a Stream) -> Result<Self> {
        // The two arrays share a stream, so one fence serves both.
        let fences =
            (grids.fence("grids", stream)?, blocks.first_leaf_ids().fence("blocks", stream)?);
        Ok(Self { grids, blocks, _fences: fences })
    }

    /// The kernel argument. It is good for launches on the stream while this binding lives.
    pub fn view(&self) -> BlockView {
        let directory = self.grids.directory(0..self.grids.len());
        let Tiling { rows, log2_width } = &self.blocks.tiling;
        BlockView {
            grid_bytes: directory.bytes,
            members: Ptr::at(directory.members.address()),
            leaf_sizes: directory.leaf_sizes,
            member_count: directory.len,
            first_leaf_ids: (&self.blocks.first_leaf_ids).into(),
            jump_map: (&self.blocks.jump_map).into(),
            first_row: rows.start as u64,
            end_row: rows.end as u64,
            log2_width: *log2_width,
            is_fixed: self.grids.is_fixed().into(),
        }
    }
}

/// An active voxel, on the host.
#[derive(Clone, Copy)]
pub(crate) struct Voxel<'a> {
    tree: Tree<'a>,
    leaf: &'a Leaf,
    /// Counted through the batch.
    pub(crate) leaf_index: u32,
    pub(crate) offset: usize,
}

/// On the host, in parallel: calls `work` with each of the blocks' voxels, and its `width` results.
pub(crate) fn for_each_voxel<T: Send>(
    grids: &AnyGrids,
    blocks: &Blocks,
    results: &mut [T],
    width: usize,
    work: impl Fn(Voxel<'_>, &mut [T]) + Sync,
) {
    for_each_leaf(grids, blocks, results, width, |tree, index, skipped, results| {
        let (leaf, leaf_index) =
            (&tree.leaves[index], (tree.member.before.leaves + index as u64) as u32);
        let offsets = set_bits(&leaf.mask.planes).skip(skipped);
        for (results, offset) in results.chunks_mut(width).zip(offsets) {
            work(Voxel { tree, leaf, leaf_index, offset }, results);
        }
    });
}

/// The same for runs of voxels. `work` gets a tree, the index of a leaf in it, the number of that
/// leaf's voxels before the run, and the run's results.
pub(crate) fn for_each_leaf<T: Send>(
    grids: &AnyGrids,
    blocks: &Blocks,
    results: &mut [T],
    width: usize,
    work: impl Fn(Tree<'_>, usize, usize, &mut [T]) + Sync,
) {
    const ROWS_PER_TASK: usize = 16_000;
    let rows = blocks.rows().end.min(grids.host_offsets().total()) - blocks.rows().start;
    let parts = results[..rows * width].par_chunks_mut(ROWS_PER_TASK * width);
    parts.enumerate().for_each(|(task, mut rest)| {
        let first = blocks.rows().start + task * ROWS_PER_TASK;
        for (tree, index) in leaves_from(grids, blocks, first) {
            let leaf = &tree.leaves[index];
            let skipped = first.saturating_sub(tree.first_row(leaf));
            let len = rest.len().min((leaf.mask.count() as usize - skipped) * width);
            let Some(run) = rest.split_off_mut(..len).filter(|_| len > 0) else { break };
            work(tree, index, skipped, run);
        }
    });
}

/// The leaves from that of `row` to the end of the batch.
fn leaves_from<'a>(
    grids: &'a AnyGrids,
    blocks: &Blocks,
    row: usize,
) -> impl Iterator<Item = (Tree<'a>, usize)> {
    let member = grids.host_offsets().as_slice().partition_point(|&first| first <= row) - 1;
    let tiling = &blocks.tiling;
    let share = tiling.share(grids, member);
    let position = row - share.rows.start;
    let block = share.blocks.start + (position >> tiling.log2_width);
    let jumps =
        &blocks.jump_map.host()[block * tiling.words_per_block()..][..tiling.words_per_block()];
    let jumped =
        set_bits(jumps).take_while(|&at| at <= position % (1 << tiling.log2_width)).count();
    let first_leaf = blocks.first_leaf_ids.host()[block] as usize + jumped;

    (member..grids.len()).flat_map(move |next| {
        let tree = grids.tree(next);
        let indices = (if next == member { first_leaf } else { 0 })..tree.leaves.len();
        indices.map(move |index| (tree, index))
    })
}

impl Voxel<'_> {
    pub(crate) fn ijk(&self) -> [i32; 3] {
        child_at(self.leaf.at(), self.offset, LEAF_LOG2)
    }

    pub(crate) fn neighbor(&self, step: [i32; 3]) -> Option<usize> {
        let [i, j, k] = self.ijk();
        let voxel = [i.checked_add(step[0])?, j.checked_add(step[1])?, k.checked_add(step[2])?];
        if voxel.map(|c| c >> LEAF_LOG2) != self.leaf.at() {
            return self.tree.find_row(voxel);
        }
        Some(self.tree.first_row(self.leaf) + self.leaf.rank_of(slot_of(voxel, LEAF_LOG2))?)
    }
}
