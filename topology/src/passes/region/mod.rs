//! Keeping the voxels that lie in a box, in another batch, or outside another batch.

mod cuda;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Context, Result, ScratchBuffer};
use cuscratch_kernel::internal::upload_words;
use cuscratch_kernel::{Program, Ptr, device_struct};

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::refill::{Target, by_rule};
use crate::engine::{self, Input, Rule};
use crate::runner::Origin;
use crate::tree::Mask;
use crate::{AnyBatch, AnyGrids, Coord, GridBatch, Grids, IndexBox};

const EVERYWHERE: IndexBox = IndexBox::new([i32::MIN; 3], [i32::MAX; 3]);

/// The voxels that lie in `bounds`. One pass. [`inject`](crate::inject) carries their values along.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[-1, 0, 0], [9, 0, 0]], Transform::IDENTITY)?;
/// let clipped = topology::clip(&cx, &grid, IndexBox::new([0; 3], [9; 3]))?;
/// assert_eq!(topology::coordinates(&cx, &clipped)?.to_vec()?, [[9, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn clip<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    bounds: IndexBox,
) -> Result<GridBatch<O>> {
    run(&cx.erase(), &[grids], Region { bounds, flips: 0 }).map(GridBatch::new)
}

/// The voxels of `grids` that `other` has too, member by member. One pass.
///
/// The batches must have as many members, with transforms that
/// [agree](crate::Transform::agrees_with).
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let a = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]], Transform::IDENTITY)?;
/// let b = topology::from_ijk(&cx, &[[2, 0, 0], [3, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::intersect(&cx, &a, &b)?.voxel_count(), 1);
/// assert_eq!(topology::subtract(&cx, &a, &b)?.voxel_count(), 2);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn intersect<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    other: &Grids,
) -> Result<GridBatch<O>> {
    run(&cx.erase(), &[grids, other], Region { bounds: EVERYWHERE, flips: 0 }).map(GridBatch::new)
}

/// The voxels of `grids` that `other` lacks. Otherwise it is as [`intersect`].
pub fn subtract<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    other: &Grids,
) -> Result<GridBatch<O>> {
    run(&cx.erase(), &[grids, other], Region { bounds: EVERYWHERE, flips: !0 }).map(GridBatch::new)
}

device_struct! {
    /// Where the first input's voxels are kept: within a box, and within any second input.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Region {
        bounds: IndexBox,
        /// Flips each plane of the second input's masks.
        flips: u64,
    }
}

fn run(cx: &AnyContext, batches: &[&AnyGrids], region: Region) -> Result<AnyBatch> {
    let (stream, transforms) = (cx.stream(), batches[0].transforms());
    let mut fences = vec![batches[0].fence("grids", stream)?];
    if let Some(other) = batches.get(1) {
        other.check_transforms(transforms, "other")?;
        fences.push(other.fence("other", stream)?);
    }
    let rule = &KeepWithin::new(cx, region)?;
    engine::single_pass(cx, rule, batches, Origin::Grids(batches))
}

/// [`clip`] into a batch of fixed capacity, which must be fenced, as must the source.
pub(crate) fn refill(
    cx: &AnyContext,
    source: &AnyGrids,
    bounds: IndexBox,
    target: Target<'_>,
) -> Result<()> {
    by_rule(cx, &KeepWithin::new(cx, Region { bounds, flips: 0 })?, &[source], target)
}

struct KeepWithin {
    region: Region,
    /// The same, if the pass runs on a GPU.
    on_gpu: Option<Staged<u64>>,
}

impl KeepWithin {
    fn new(cx: &AnyContext, region: Region) -> Result<Self> {
        let upload = |_| upload_words(cx, bytemuck::cast_slice(&[region]).to_vec());
        Ok(Self { region, on_gpu: cx.stream().queue().map(upload).transpose()? })
    }
}

impl Rule for KeepWithin {
    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        let mask_in = |input: &Input<'_, Cpu>| {
            let leaf = input.tree(member).and_then(|tree| tree.find_leaf(at));
            leaf.map_or(Mask::default(), |leaf| leaf.mask)
        };
        let kept = mask_in(&inputs[0]) & Mask::within(self.region.bounds, at);
        inputs.get(1).map_or(kept, |other| {
            kept & Mask { planes: mask_in(other).planes.map(|plane| plane ^ self.region.flips) }
        })
    }

    fn program(&self) -> &'static Program<Kernels> {
        &cuda::KEEP_WITHIN
    }

    fn data(&self) -> Ptr<u8> {
        self.on_gpu.as_ref().map_or(Ptr::NULL, |words| Ptr::at(words.device_ptr()))
    }
}
