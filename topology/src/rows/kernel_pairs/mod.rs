//! Which rows meet in a convolution.

mod cpu;
mod cuda;

use std::array;

pub use cuda::window_source;
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Offsets, Result, ScratchBuffer,
};

use crate::{AnyArray, AnyGrids, ConvGeometry, Grids, Pass};

const MAX_TAPS: u64 = 1 << 20;

/// For each tap of a convolution, the pairs of rows that it joins. Made by [`kernel_pairs`].
///
/// Tap (x, y, z) has the number `(x * kernel[1] + y) * kernel[2] + z`. Within a tap no row occurs
/// twice on either side, and the targets ascend. With the two sides swapped, the same pairs are the
/// map of the transposed convolution.
#[derive(Debug)]
#[non_exhaustive]
pub struct KernelPairs<O: ScratchBuffer = DeviceBuffer> {
    /// Where each tap's pairs start.
    pub taps: Offsets,
    /// Each pair's row in the source.
    pub sources: Buffer<i32, O>,
    /// Each pair's row in the target.
    pub targets: Buffer<i32, O>,
    /// Which voxels were paired. Its padding is set, to 0 for a coarsening.
    pub geometry: ConvGeometry,
}

/// Pairs each voxel of `target` with those of `source` that it [meets](ConvGeometry), tap by tap, for a
/// kernel of your own.
///
/// The batches may hold any voxels, fewer than 2^31 each, but `target` must have the transforms
/// that [`conv_grid_with`](crate::conv_grid_with) would give, or with a stride of 1 those of `source`. If the
/// kernel equals the stride, it may instead have those of [`coarsen`](crate::coarsen), and each block is then
/// paired with its parent.
///
/// It waits for the host once, and takes at most 12 bytes of scratch for each tap and 32 rows of
/// `target`, with the taps rounded up to a multiple of 32.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = topology::kernel_pairs(&cx, &grid, &grid, ConvGeometry::new([1, 1, 3], 1))?;
/// assert_eq!(map.taps.as_slice(), [0, 1, 3, 4]);
/// assert_eq!((map.sources.to_vec()?, map.targets.to_vec()?), (vec![0, 0, 1, 1], vec![1, 0, 1, 0]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn kernel_pairs<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    source: &Grids,
    target: &Grids,
    geometry: ConvGeometry,
) -> Result<KernelPairs<O>> {
    let KernelPairs { taps, sources, targets, geometry } =
        Pairing::new(source, target, geometry)?.pairs(&cx.erase())?;
    Ok(KernelPairs { taps, sources: sources.downcast()?, targets: targets.downcast()?, geometry })
}

/// Two batches that a geometry fits.
pub struct Pairing<'a> {
    /// What the taps read.
    pub source: &'a AnyGrids,
    /// Whose voxels have taps.
    pub target: &'a AnyGrids,
    /// Its padding is set.
    pub geometry: ConvGeometry,
}

type Pairs = (Offsets, [AnyArray<i32>; 2]);

impl<'a> Pairing<'a> {
    /// Fails as [`kernel_pairs`] does.
    pub fn new(source: &'a AnyGrids, target: &'a AnyGrids, geometry: ConvGeometry) -> Result<Self> {
        geometry.check()?;
        let kernel = geometry.kernel();
        if kernel.iter().fold(1, |taps: u64, &side| taps.saturating_mul(side as u64)) > MAX_TAPS {
            return Err(Error::invalid("kernel", format!("{kernel:?} has over {MAX_TAPS} taps")));
        }
        for (argument, grids) in [("source", source), ("target", target)] {
            if grids.rows() > i32::MAX as usize {
                return Err(Error::invalid(argument, "it has 2^31 voxels or more"));
            }
        }
        let fits = |pass: Pass| {
            let expected = source.transforms().iter().map(|transform| pass.transform(transform));
            let remedy = "make the target with `conv_grid`, or the source with \
                          `conv_transpose_grid`, and the same kernel, stride and padding; a grid \
                          from `coarsen` or `refine` needs a kernel that equals the stride";
            target.check_transforms_or(&expected.collect::<Result<Vec<_>>>()?, "target", remedy)
        };
        let is_coarsening = |blocks: &ConvGeometry| fits(Pass::coarsen(blocks.stride())).is_ok();
        let is_submanifold = || {
            geometry.is_centred() && target.check_transforms(source.transforms(), "target").is_ok()
        };
        let geometry = match fits(Pass::conv_with(geometry)) {
            Ok(()) => geometry,
            Err(_) if is_submanifold() => geometry,
            Err(error) => geometry.as_blocks().filter(is_coarsening).ok_or(error)?,
        };
        // Spares each voxel from working it out.
        Ok(Self { source, target, geometry: geometry.with_padding(geometry.padding()) })
    }

    /// How many the kernel has.
    pub fn taps(&self) -> usize {
        self.geometry.kernel().iter().product::<i64>() as usize
    }

    /// `None` past the range of coordinates.
    fn source_of(&self, voxel: [i32; 3], tap: usize) -> Option<[i32; 3]> {
        let [_, ny, nz] = self.geometry.kernel().map(|side| side as usize);
        let tap = [tap / nz / ny, tap / nz % ny, tap % nz];
        let (stride, dilation) = (self.geometry.stride(), self.geometry.dilation());
        let wide: [i64; 3] = array::from_fn(|i| {
            let step = dilation[i] * tap[i] as i64 - self.geometry.padding()[i];
            (stride[i] * i64::from(voxel[i])).saturating_add(step)
        });
        wide.iter().all(|&c| i32::try_from(c).is_ok()).then(|| wide.map(|c| c as i32))
    }

    /// On the host, for fenced batches: calls `visit` with each source row and target row of one tap.
    pub fn for_each_pair(&self, tap: usize, visit: impl FnMut(i32, i32)) {
        cpu::for_each_pair(self, tap, visit);
    }

    /// It waits for the host.
    pub fn pairs(&self, cx: &AnyContext) -> Result<KernelPairs<AnyBuffer>> {
        if self.source.is_fixed() || self.target.is_fixed() {
            let reason = "its pairs, which a weight's gradient needs too, are counted on the host, \
                          so it cannot have a fixed capacity; `resolve` its grids";
            return Err(Error::invalid("map", reason));
        }
        let _fences =
            [self.source.fence("source", cx.stream())?, self.target.fence("target", cx.stream())?];
        let (taps, [sources, targets]) = match cx.stream().queue() {
            None => cpu::pair(cx, self)?,
            Some(queue) => cuda::pair(cx, queue, self)?,
        };
        Ok(KernelPairs { taps, sources, targets, geometry: self.geometry })
    }
}
