//! Which rows meet in a convolution.

mod cpu;
mod cuda;

use std::array;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Offsets, Result, ScratchBuffer,
};

use crate::{AnyArray, ConvGeometry, Grids, Pass, PerAxis};

const MAX_TAPS: u64 = 1 << 20;

/// For each tap of a convolution, the pairs of rows that it joins. Made by [`kernel_map`].
///
/// Tap (x, y, z) has the number `(x * kernel[1] + y) * kernel[2] + z`. Within a tap no row occurs
/// twice on either side, and the targets ascend. With the two sides swapped, the same pairs are the
/// map of the transposed convolution.
#[derive(Debug)]
#[non_exhaustive]
pub struct KernelMap<O: ScratchBuffer = DeviceBuffer> {
    /// Where each tap's pairs start.
    pub taps: Offsets,
    /// Each pair's row in the source.
    pub sources: Buffer<i32, O>,
    /// Each pair's row in the target.
    pub targets: Buffer<i32, O>,
    /// Which voxels were paired. Its padding is set, to 0 for a coarsening.
    pub geometry: ConvGeometry,
}

/// Pairs voxel `c` of `target` with voxel `stride * c + t - (kernel - 1) / 2` of `source`, for each
/// tap `0 <= t < kernel` at which both are active.
///
/// The batches may hold any voxels, fewer than 2^31 each, but `target` must have the transforms
/// that [`conv_grid`](crate::conv_grid) would give, or with a stride of 1 those of `source`. If `kernel`
/// equals `stride`, it may instead have those of [`coarsen`](crate::coarsen), and each block is then
/// paired with its parent.
///
/// It waits for the host once, and takes at most 12 bytes of scratch for each tap and 32 rows of
/// `target`, with the taps rounded up to a multiple of 32.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = topology::kernel_map(&cx, &grid, &grid, [1, 1, 3], 1)?;
/// assert_eq!(map.taps.as_slice(), [0, 1, 3, 4]);
/// assert_eq!((map.sources.to_vec()?, map.targets.to_vec()?), (vec![0, 0, 1, 1], vec![1, 0, 1, 0]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn kernel_map<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    source: &Grids,
    target: &Grids,
    kernel: impl PerAxis<u32>,
    stride: impl PerAxis<u32>,
) -> Result<KernelMap<O>> {
    kernel_map_with(cx, source, target, ConvGeometry::new(kernel, stride))
}

/// [`kernel_map`] with a dilation or a padding. `target` must have the transforms that
/// [`conv_grid_with`](crate::conv_grid_with) would give.
pub fn kernel_map_with<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    source: &Grids,
    target: &Grids,
    geometry: ConvGeometry,
) -> Result<KernelMap<O>> {
    let pairing = Pairing::new(source, target, geometry)?;
    let (taps, [sources, targets]) = pairing.run(&cx.erase())?;
    let (sources, targets) = (sources.downcast()?, targets.downcast()?);
    Ok(KernelMap { taps, sources, targets, geometry: pairing.geometry })
}

/// Checked arguments.
struct Pairing<'a> {
    source: &'a Grids,
    target: &'a Grids,
    geometry: ConvGeometry,
}

type Pairs = (Offsets, [AnyArray<i32>; 2]);

impl<'a> Pairing<'a> {
    fn new(source: &'a Grids, target: &'a Grids, geometry: ConvGeometry) -> Result<Self> {
        geometry.check()?;
        let kernel = geometry.kernel();
        if kernel.iter().fold(1, |taps: u64, &side| taps.saturating_mul(side.into())) > MAX_TAPS {
            return Err(Error::invalid("kernel", format!("{kernel:?} has over {MAX_TAPS} taps")));
        }
        for (argument, grids) in [("source", source), ("target", target)] {
            if grids.voxel_count() > i32::MAX as usize {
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
        let is_off_centre = || {
            let mut pairs = source.transforms().iter().zip(target.transforms());
            source.len() == target.len()
                && pairs.all(|(from, to)| geometry.allows_off_centre(from, to))
        };
        let geometry = match fits(Pass::conv_with(geometry)) {
            Ok(()) => geometry,
            Err(error) => {
                let blocks = geometry.as_blocks().filter(is_coarsening);
                blocks.or_else(|| is_off_centre().then_some(geometry)).ok_or(error)?
            }
        };
        // Spares each voxel from working it out.
        Ok(Self { source, target, geometry: geometry.with_padding(geometry.padding()) })
    }

    fn taps(&self) -> usize {
        self.geometry.kernel().iter().product::<u32>() as usize
    }

    /// `None` past the range of coordinates.
    fn source_of(&self, voxel: [i32; 3], tap: usize) -> Option<[i32; 3]> {
        let [_, ny, nz] = self.geometry.kernel().map(|side| side as usize);
        let tap = [tap / nz / ny, tap / nz % ny, tap % nz];
        let (stride, dilation) = (self.geometry.stride(), self.geometry.dilation());
        let wide: [i64; 3] = array::from_fn(|i| {
            let step =
                i64::from(dilation[i]) * tap[i] as i64 - i64::from(self.geometry.padding()[i]);
            (i64::from(stride[i]) * i64::from(voxel[i])).saturating_add(step)
        });
        wide.iter().all(|&c| i32::try_from(c).is_ok()).then(|| wide.map(|c| c as i32))
    }

    fn run(&self, cx: &AnyContext) -> Result<Pairs> {
        let _fences =
            [self.source.fence("source", cx.stream())?, self.target.fence("target", cx.stream())?];
        match cx.stream().queue() {
            None => cpu::pair(cx, self),
            Some(queue) => cuda::pair(cx, queue, self),
        }
    }
}
