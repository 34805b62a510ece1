//! Building the blocks, anew or in place.

mod cpu;
mod cuda;

use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};

use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};
use cuscratch_topology::AnyGrids;
use derive_setters::Setters;

use crate::manager::Tiling;
use crate::{Binding, BlockManager, Blocks};

const LOG2_WIDTHS: RangeInclusive<u32> = 6..=12;
const ALL_ROWS: Range<usize> = 0..usize::MAX;

/// Settings of [`build`].
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct BlockOptions {
    /// A block has 2 to this power of voxels, from 6 to 12. The default is 7. Wider blocks take
    /// less memory, and narrower ones decode faster.
    pub log2_width: u32,
    /// Cover only these rows of an ordinary batch, instead of all.
    pub rows: Option<Range<usize>>,
    /// Leave room to rebuild for this many rows, in as many members.
    pub reserved_rows: usize,
}

impl Default for BlockOptions {
    fn default() -> Self {
        Self { log2_width: 7, rows: None, reserved_rows: 0 }
    }
}

/// The blocks of a batch, bound to it. They take a bit for each row and 4 bytes for each block.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # use cuscratch_vbm::{self as vbm, BlockOptions};
/// # let cx = Context::new(Stream::host());
/// let leaves = topology::from_dense(&cx, &[IndexBox::new([0; 3], [7, 7, 8])], Transform::IDENTITY)?;
/// let blocks = vbm::build(&cx, &leaves, BlockOptions::default().with_log2_width(8))?;
/// assert_eq!(blocks.first_leaf_ids().to_vec()?, [0, 0, 1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn build<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    options: BlockOptions,
) -> Result<BlockManager<O>> {
    let blocks = allocate(&cx.erase(), grids, options)?;
    let mut manager = BlockManager { blocks, buffer_type: PhantomData };
    manager.rebuild(cx, grids).map(|()| manager)
}

/// Blocks that are not built yet.
fn allocate(cx: &AnyContext, grids: &AnyGrids, options: BlockOptions) -> Result<Blocks<[(); 0]>> {
    let BlockOptions { log2_width, rows, reserved_rows } = options;
    if !LOG2_WIDTHS.contains(&log2_width) {
        return Err(Error::invalid(
            "log2_width",
            format!("{log2_width} is not in {LOG2_WIDTHS:?}"),
        ));
    }
    if let Some(rows) = rows.as_ref().filter(|r| r.start > r.end || r.end > grids.rows()) {
        return Err(Error::invalid(
            "rows",
            format!("{rows:?} is not within {} rows", grids.rows()),
        ));
    }
    let wanted_rows = rows.unwrap_or(ALL_ROWS);
    let tiling = Tiling { rows: cut(&wanted_rows, grids), log2_width };
    let capacity = tiling.block_count(grids).max(tiling.most_blocks(reserved_rows, grids.len()));
    let words = capacity.saturating_mul(tiling.words_per_block());
    // SAFETY: a rebuild writes every entry that decoding reads, and for an ordinary batch all others.
    let (first_leaf_ids, jump_map) = unsafe {
        (grids.blank_rows(cx.output(), capacity, 0)?, grids.blank_rows(cx.output(), words, 0)?)
    };
    Ok(Blocks {
        first_leaf_ids,
        jump_map,
        wanted_rows,
        tiling,
        block_count: capacity,
        bound_to: None,
        _tail: [],
    })
}

fn cut(rows: &Range<usize>, grids: &AnyGrids) -> Range<usize> {
    rows.start.min(grids.rows())..rows.end.min(grids.rows())
}

impl<B: ScratchBuffer> BlockManager<B> {
    /// Builds the blocks again in place, for any batch, and binds them to it. It allocates nothing.
    ///
    /// A range of rows is kept, and cut to the new batch. A batch that needs more blocks than the
    /// [capacity](Blocks::capacity) is an [`Error::TooLarge`], and leaves everything as it was.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::{self as topology, Neighbors, Transform};
    /// # use cuscratch_vbm::{self as vbm, BlockOptions};
    /// # let cx = Context::new(Stream::host());
    /// let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
    /// let mut blocks = vbm::build(&cx, &voxel, BlockOptions::default().with_reserved_rows(1000))?;
    /// let grown = topology::dilate_by(&cx, &voxel, Neighbors::Vertex, 4)?;
    /// blocks.rebuild(&cx, &grown)?;
    /// assert!(blocks.is_bound_to(&grown) && !blocks.is_bound_to(&voxel));
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn rebuild<S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        grids: &AnyGrids,
    ) -> Result<()> {
        let stream = cx.stream();
        if grids.is_fixed() && self.wanted_rows != ALL_ROWS {
            return Err(Error::invalid("rows", "the blocks of a fixed capacity cover all rows"));
        }
        let tiling = Tiling { rows: cut(&self.wanted_rows, grids), ..self.tiling };
        let block_count = tiling.block_count(grids);
        if block_count > self.capacity() {
            let bytes = |blocks: usize| (blocks * (4 + 8 * tiling.words_per_block())) as u64;
            let hint = "these blocks have too few rows; build new ones, or reserve more rows";
            return Err(Error::too_large(bytes(block_count), bytes(self.capacity()), hint));
        }
        // A batch on the wrong device must fail before anything changes.
        drop(Binding::new(self, grids, stream)?);
        self.blocks.tiling = tiling;
        self.blocks.block_count = block_count;
        self.blocks.bound_to = None;
        match stream.queue() {
            None => cpu::write(&mut self.blocks, grids)?,
            Some(_) => cuda::write(stream, &Binding::new(self, grids, stream)?)?,
        }
        self.blocks.bound_to = Some(grids.id());
        Ok(())
    }
}
