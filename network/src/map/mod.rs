//! A kernel map, with the tables that convolutions read.

mod cpu;
pub(crate) mod cuda;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Context, Device, DeviceBuffer, Fenced, Offsets, Result, ScratchBuffer,
    Stream, View,
};
use cuscratch_kernel::internal::Members;
use cuscratch_topology::{self as topology, ConvGeometry, Grids, KernelPairs};

use crate::AnyArray;

pub(crate) const NO_NEIGHBOR: i32 = -1;

/// Which rows of a source and a target meet in a convolution, in buffers of the type `O`.
///
/// Clones share it. It holds the [`KernelPairs`], and a table of each row's neighbours: 4 bytes for each tap
/// and row, on both sides. A batch that is paired with itself needs only one table.
pub struct KernelMap<O: ScratchBuffer = DeviceBuffer> {
    pub(crate) map: Arc<Map>,
    buffer_type: PhantomData<O>,
}

/// All buffers share one stream.
pub(crate) struct Map {
    pub(crate) pairs: KernelPairs<AnyBuffer>,
    /// On a GPU: where each tap's pairs start, and the table that says so.
    starts: Option<(Members, Staged<u64>)>,
    of_target: NeighborTable,
    /// `None` if it would be the target's with the taps in reverse.
    of_source: Option<NeighborTable>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Source,
    Target,
}

/// For the rows of one side, the row of the other that each tap pairs them with.
pub(crate) struct NeighborTable {
    pub(crate) rows: usize,
    /// For each tap and place: a row, or [`NO_NEIGHBOR`]. A GPU has spare places at the end,
    /// and after all taps, which of them each run of places lacks.
    pub(crate) table: AnyArray<i32>,
    /// The row at each place. It is empty if they are the same, as they always are on the host.
    order: AnyArray<u32>,
}

/// Pairs two batches as [`topology::kernel_pairs`] does, and prepares all that convolutions
/// between them and their gradients need.
///
/// It waits for the host once. Scratch is about 20 bytes for each row, and 4 more for every further
/// 32 taps.
pub fn kernel_map<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    source: &Grids,
    target: &Grids,
    geometry: ConvGeometry,
) -> Result<KernelMap<O>> {
    Ok(KernelMap {
        map: Map::new(&cx.erase(), source, target, geometry)?.into(),
        buffer_type: PhantomData,
    })
}

impl Side {
    pub(crate) fn other(self) -> Self {
        self.pick(Self::Target, Self::Source)
    }

    pub(crate) fn pick<T>(self, of_source: T, of_target: T) -> T {
        if self == Self::Source { of_source } else { of_target }
    }

    /// This side's row of each pair.
    pub(crate) fn rows_of(self, pairs: &KernelPairs<AnyBuffer>) -> &AnyArray<i32> {
        self.pick(&pairs.sources, &pairs.targets)
    }
}

impl Map {
    fn new(
        cx: &AnyContext,
        source: &Grids,
        target: &Grids,
        geometry: ConvGeometry,
    ) -> Result<Self> {
        let pairs = topology::kernel_pairs(cx, source, target, geometry)?;
        let (padding, span) = (pairs.geometry.padding(), pairs.geometry.span());
        let is_symmetric = source.id() == target.id()
            && geometry.stride() == [1; 3]
            && (0..3).all(|axis| 2 * padding[axis] == span[axis]);
        let as_result = cx.with_scratch_in::<AnyBuffer>(cx.output().pool().clone());
        let starts =
            cx.stream().queue().map(|_| Members::upload(&as_result, pairs.taps.as_slice()));
        let starts = starts.transpose()?;
        let list = |side: Side| {
            let rows = side.pick(source, target).voxel_count();
            match starts {
                None => cpu::list_neighbors(cx, &pairs, side, rows),
                Some((starts, _)) => cuda::list_neighbors(cx, &pairs, starts, side, rows),
            }
        };
        let of_target = list(Side::Target)?;
        let of_source = (!is_symmetric).then(|| list(Side::Source)).transpose()?;
        Ok(Self { pairs, starts, of_target, of_source })
    }

    pub(crate) fn taps(&self) -> usize {
        self.pairs.taps.members()
    }

    pub(crate) fn starts_on_gpu(&self) -> Members {
        self.starts.as_ref().expect("the map is on a GPU").0
    }

    pub(crate) fn neighbors(&self, side: Side) -> &NeighborTable {
        side.pick(self.of_source.as_ref(), None).unwrap_or(&self.of_target)
    }

    /// Whether that side's table counts the taps from the last.
    pub(crate) fn is_mirrored(&self, side: Side) -> bool {
        side == Side::Source && self.of_source.is_none()
    }

    pub(crate) fn rows(&self, side: Side) -> usize {
        self.neighbors(side).rows
    }

    /// Makes the whole map safe to read on `stream` for as long as the guard lives.
    pub(crate) fn fence<'a>(&'a self, stream: &'a Stream) -> Result<Fenced<'a, i32>> {
        self.pairs.sources.view().fence("map", stream)
    }
}

impl<O: ScratchBuffer> Clone for KernelMap<O> {
    fn clone(&self) -> Self {
        Self { map: self.map.clone(), buffer_type: PhantomData }
    }
}

impl<O: ScratchBuffer> KernelMap<O> {
    /// A clone with its buffer type hidden.
    pub fn erase(&self) -> KernelMap<AnyBuffer> {
        KernelMap { map: self.map.clone(), buffer_type: PhantomData }
    }

    /// Which voxels are paired.
    pub fn geometry(&self) -> ConvGeometry {
        self.map.pairs.geometry
    }

    /// The number of rows of the source.
    pub fn source_rows(&self) -> usize {
        self.map.rows(Side::Source)
    }

    /// The number of rows of the target.
    pub fn target_rows(&self) -> usize {
        self.map.rows(Side::Target)
    }

    /// As [`KernelPairs::taps`].
    pub fn taps(&self) -> &Offsets {
        &self.map.pairs.taps
    }

    /// As [`KernelPairs::sources`].
    pub fn sources(&self) -> View<'_, i32> {
        self.map.pairs.sources.view()
    }

    /// As [`KernelPairs::targets`].
    pub fn targets(&self) -> View<'_, i32> {
        self.map.pairs.targets.view()
    }

    /// Where the map is.
    pub fn device(&self) -> Device {
        self.sources().device()
    }
}

impl<O: ScratchBuffer> fmt::Debug for KernelMap<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernel, pairs) = (self.geometry().kernel(), self.taps().total());
        let (source, target) = (self.source_rows(), self.target_rows());
        write!(f, "KernelMap({kernel:?}: {pairs} pairs from {source} rows to {target})")
    }
}
