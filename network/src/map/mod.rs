//! A kernel map, with the tables that convolutions read.

mod cpu;
pub(crate) mod cuda;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cuscratch_alloc::internal::{Staged, branches};
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Context, Device, DeviceBuffer, Fenced, Result, ScratchBuffer, Stream,
};
use cuscratch_kernel::internal::Members;
use cuscratch_topology::internal::{Pairing, runner};
use cuscratch_topology::{AnyGrids, ConvGeometry, KernelPairs, Snapshot};
use once_cell::sync::OnceCell;

use crate::AnyArray;

pub(crate) const NO_NEIGHBOR: i32 = -1;
const FIRST_PAIRS: &str =
    "the gradient of a weight, unless the map's `pairs` were called for before,";

/// Which rows of a source and a target meet in a convolution, in buffers of the type `O`.
///
/// Clones share it. It keeps both batches, and a table of the target's neighbours: 4 bytes for each tap and row.
/// The source's table, a sorted one for a wide layer, and the [pairs](Self::pairs) are made when something first needs them, with the context that
/// made the map. A batch that is paired with itself needs only one table.
pub struct KernelMap<O: ScratchBuffer = DeviceBuffer> {
    pub(crate) map: Arc<Map>,
    buffer_type: PhantomData<O>,
}

pub(crate) struct Map {
    /// For what is made later.
    cx: AnyContext,
    source: Snapshot,
    target: Snapshot,
    /// Its padding is set.
    pub(crate) geometry: ConvGeometry,
    /// Whether the source's table would be the target's with the taps in reverse.
    is_symmetric: bool,
    /// By [`Side`], and by whether they are sorted.
    tables: [[OnceCell<Arc<NeighborTable>>; 2]; 2],
    pairs: OnceCell<Pairs>,
}

/// What a weight's gradient goes over.
pub(crate) struct Pairs {
    pub(crate) lists: KernelPairs<AnyBuffer>,
    /// On a GPU: where each tap's pairs start, and the table that says so.
    starts: Option<(Members, Staged<u64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Source,
    Target,
}

/// For the rows of one side, the row of the other that each tap pairs them with.
pub(crate) struct NeighborTable {
    pub(crate) rows: usize,
    /// For each tap and place: a row, or [`NO_NEIGHBOR`]. On the host each row has the place of its number.
    /// A GPU has more after that, which [`cuda::Plan`] points into.
    pub(crate) table: AnyArray<i32>,
    is_sorted: bool,
    is_padded: bool,
}

/// Finds the neighbours of each voxel of `target` in `source`, for all convolutions and poolings between them.
///
/// The two must fit each other as for [`kernel_pairs`](cuscratch_topology::kernel_pairs). It does not wait for the host. On a GPU, a large
/// table is sorted by its rows' taps, in scratch of its table's size and 20 bytes for each row. A batch of
/// fixed capacity is [copied](AnyGrids::snapshot), so it may then be rebuilt.
pub fn kernel_map<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    source: &AnyGrids,
    target: &AnyGrids,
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
        source: &AnyGrids,
        target: &AnyGrids,
        geometry: ConvGeometry,
    ) -> Result<Self> {
        let geometry = Pairing::new(source, target, geometry)?.geometry;
        let (padding, span) = (geometry.padding(), geometry.span());
        let is_symmetric = source.id() == target.id()
            && geometry.stride() == [1; 3]
            && (0..3).all(|axis| 2 * padding[axis] == span[axis]);
        let (source, target) = (source.snapshot(cx)?, target.snapshot(cx)?);
        let (tables, pairs) = Default::default();
        let map = Self { cx: cx.clone(), source, target, geometry, is_symmetric, tables, pairs };
        map.kept(Side::Target, map.sorts(Side::Target, 0))?;
        Ok(map)
    }

    fn pairing(&self) -> Pairing<'_> {
        Pairing { source: &self.source, target: &self.target, geometry: self.geometry }
    }

    pub(crate) fn grids(&self, side: Side) -> &AnyGrids {
        side.pick(&self.source, &self.target)
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.source.is_fixed() || self.target.is_fixed()
    }

    pub(crate) fn taps(&self) -> usize {
        self.pairing().taps()
    }

    pub(crate) fn rows(&self, side: Side) -> usize {
        self.grids(side).rows()
    }

    /// Whether that side's table counts the taps from the last.
    pub(crate) fn is_mirrored(&self, side: Side) -> bool {
        side == Side::Source && self.is_symmetric
    }

    /// For work in `cx` that does so many `products` for each pair. It must be [fenced](NeighborTable::fence)
    /// before it is read.
    pub(crate) fn neighbors(
        &self,
        cx: &AnyContext,
        side: Side,
        products: usize,
    ) -> Result<Arc<NeighborTable>> {
        [&self.source, &self.target].iter().try_for_each(|grids| grids.check_plan("map"))?;
        let side = if self.is_symmetric { Side::Target } else { side };
        let is_sorted = self.sorts(side, products);
        // A map may be older than the graph, and outlast it. So only a runner's keeps what a capture makes.
        if self.tables[side as usize][usize::from(is_sorted)].get().is_none()
            && !runner::is_active(cx.device())
            && cx.stream().queue().map_or(Ok(false), |queue| queue.is_capturing())?
        {
            return self.list(&cx.with_output_in_scratch(), side, is_sorted);
        }
        self.kept(side, is_sorted).cloned()
    }

    fn sorts(&self, side: Side, products: usize) -> bool {
        self.cx.stream().queue().is_some()
            && cuda::is_worth_sorting(self.grids(side), self.taps(), products)
    }

    fn kept(&self, side: Side, is_sorted: bool) -> Result<&Arc<NeighborTable>> {
        self.tables[side as usize][usize::from(is_sorted)].get_or_try_init(|| {
            runner::fork(&self.cx, &[&self.source, &self.target], |cx| {
                self.list(cx, side, is_sorted)
            })
        })
    }

    fn list(&self, cx: &AnyContext, side: Side, is_sorted: bool) -> Result<Arc<NeighborTable>> {
        let stream = cx.stream();
        let _fences = [self.source.fence("source", stream)?, self.target.fence("target", stream)?];
        let found = match stream.queue() {
            None => cpu::list_neighbors(cx, &self.pairing(), side)?,
            Some(_) => cuda::list_neighbors(cx, &self.pairing(), side, is_sorted)?,
        };
        branches::mark_ready(stream, found.table.device_ptr()).map(|()| found.into())
    }

    /// They must be [fenced](Pairs::fence) before they are read. The first call waits for the host.
    pub(crate) fn pairs(&self) -> Result<&Pairs> {
        self.pairs.get_or_try_init(|| {
            self.cx.stream().queue().map_or(Ok(()), |queue| queue.refuse_capture(FIRST_PAIRS))?;
            let lists = self.pairing().pairs(&self.cx)?;
            let as_result = self.cx.with_scratch_in::<AnyBuffer>(self.cx.output().pool().clone());
            let upload = |_| Members::upload(&as_result, lists.taps.as_slice());
            Ok(Pairs { starts: self.cx.stream().queue().map(upload).transpose()?, lists })
        })
    }
}

impl NeighborTable {
    /// Makes it safe to read on `stream` for as long as the guard lives.
    pub(crate) fn fence<'a>(&'a self, stream: &'a Stream) -> Result<Fenced<'a, i32>> {
        self.table.view().fence("map", stream)
    }
}

impl Pairs {
    /// As [`NeighborTable::fence`]. All their buffers share one stream.
    pub(crate) fn fence<'a>(&'a self, stream: &'a Stream) -> Result<Fenced<'a, i32>> {
        self.lists.sources.view().fence("map", stream)
    }

    pub(crate) fn starts_on_gpu(&self) -> Members {
        self.starts.as_ref().expect("the map is on a GPU").0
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
        self.map.geometry
    }

    /// The number of rows of the source.
    pub fn source_rows(&self) -> usize {
        self.map.rows(Side::Source)
    }

    /// The number of rows of the target.
    pub fn target_rows(&self) -> usize {
        self.map.rows(Side::Target)
    }

    /// The pairs of rows for each tap. The first call makes them, as the first gradient of a weight may, and
    /// waits for the host. Fails if either batch has a fixed capacity.
    pub fn pairs(&self) -> Result<&KernelPairs<AnyBuffer>> {
        Ok(&self.map.pairs()?.lists)
    }

    /// Where the map is.
    pub fn device(&self) -> Device {
        self.map.cx.device()
    }
}

impl<O: ScratchBuffer> fmt::Debug for KernelMap<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernel, source, target) =
            (self.geometry().kernel(), self.source_rows(), self.target_rows());
        write!(f, "KernelMap({kernel:?} from {source} rows to {target})")
    }
}
