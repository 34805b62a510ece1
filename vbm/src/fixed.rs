//! The blocks of a batch of fixed capacity.

use std::fmt;
use std::marker::PhantomData;

use cuscratch_alloc::{Buffer, Context, DeviceBuffer, Error, Result, ScratchBuffer, Stream, View};
use cuscratch_topology::{FixedGrids, Grids};

use crate::build::allocate;
use crate::{Binding, BlockOptions, Blocks};

/// A [`BlockManager`](crate::BlockManager) for [`FixedGrids`], in buffers of the type `O`.
///
/// Rebuild it after each rebuild of the grids. None of its methods waits for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Capacity, FixedBatch, Transform};
/// # use cuscratch_vbm::{BlockOptions, FixedBlocks};
/// # let cx = Context::new(Stream::host());
/// # let first = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]], Transform::IDENTITY)?;
/// let mut grid = FixedBatch::new(&cx, Transform::IDENTITY, Capacity::of(&first))?;
/// let mut blocks = FixedBlocks::new(&cx, &grid, BlockOptions::default())?;
///
/// grid.rebuild_from_ijk(&cx, &[[4, 4, 4], [5, 5, 5]])?;
/// blocks.rebuild(&cx, &grid)?;
/// let sums = blocks.stencil(&cx, &grid, &[1.0, 2.0, 9.0], &[[[1.0; 3]; 3]; 3], 0.0)?;
/// assert_eq!(sums.to_vec()?, [3.0, 3.0, 0.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub struct FixedBlocks<O: ScratchBuffer = DeviceBuffer> {
    blocks: Blocks,
    /// The rows and the members that there is room for.
    room: (usize, usize),
    buffer_type: PhantomData<O>,
}

fn padded<'a>(grids: &'a FixedGrids, stream: &Stream) -> &'a Grids {
    // SAFETY: they go only to blocks that are fixed, whose kernels read the counts on the device.
    unsafe { grids.padded(stream) }
}

impl<O: ScratchBuffer> FixedBlocks<O> {
    /// The blocks of `grids`, with room for its capacity. Fails if [`BlockOptions::rows`] is set.
    pub fn new<S: ScratchBuffer>(
        cx: &Context<S, O>,
        grids: &FixedGrids,
        options: BlockOptions,
    ) -> Result<Self> {
        if options.rows.is_some() {
            return Err(Error::invalid("rows", "fixed blocks cover all rows"));
        }
        let rows = options.reserved_rows.max(grids.capacity().rows);
        let blocks =
            allocate(&cx.erase(), padded(grids, cx.stream()), options.with_reserved_rows(rows))?;
        let (blocks, room) =
            (Blocks { is_fixed: true, ..blocks }, (rows, grids.transforms().len()));
        let mut blocks = Self { blocks, room, buffer_type: PhantomData };
        blocks.rebuild(cx, grids).map(|()| blocks)
    }

    /// Builds them again in place, for any batch of no more rows and members. It is one launch.
    pub fn rebuild<S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        grids: &FixedGrids,
    ) -> Result<()> {
        let (rows, members) = self.room;
        if grids.capacity().rows > rows || grids.transforms().len() > members {
            let reason = format!("the blocks have room for {rows} rows in {members} members");
            return Err(Error::invalid("grids", reason));
        }
        self.blocks.rebuild(cx, padded(grids, cx.stream()))
    }

    /// As [`stencil`](crate::stencil). `values` and the result have the rows of the capacity.
    pub fn stencil<'a, S: ScratchBuffer, R: ScratchBuffer>(
        &self,
        cx: &Context<S, R>,
        grids: &FixedGrids,
        values: impl Into<View<'a, f32>>,
        weights: &[[[f32; 3]; 3]; 3],
        background: f32,
    ) -> Result<Buffer<f32, R>> {
        let grids = padded(grids, cx.stream());
        crate::stencil(cx, grids, self.built_for(grids)?, values, weights, background)
    }

    /// As [`Blocks::bind`]. In a kernel, `vbm::end_row` is the number of voxels that there are then.
    pub fn bind<'a>(&'a self, grids: &'a FixedGrids, stream: &'a Stream) -> Result<Binding<'a>> {
        let grids = padded(grids, stream);
        self.built_for(grids)?.bind(grids, stream)
    }

    fn built_for(&self, grids: &Grids) -> Result<&Blocks> {
        let stale = || Error::invalid("blocks", "they were not rebuilt after these grids");
        self.blocks.is_bound_to(grids).then_some(&self.blocks).ok_or_else(stale)
    }
}

impl<O: ScratchBuffer> fmt::Debug for FixedBlocks<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedBlocks")
            .field("log2_width", &self.blocks.log2_width())
            .field("rows", &self.room.0)
            .finish()
    }
}
