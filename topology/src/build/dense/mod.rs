//! Grids that fill a box.

mod cuda;

use std::ops::Range;

use cuscratch_alloc::{AnyContext, Context, Result, ScratchBuffer};
use cuscratch_kernel::Program;

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{self, Backend, Counted, Input, Job, Limit, Rule, Step};
use crate::tree::{Census, Mask};
use crate::{Coord, GridBatch, IndexBox, Transform};

/// One grid for each box, with all of its voxels active. An empty box gives an empty grid.
///
/// **Its rows are not in the order of a dense array.** They go leaf by leaf, as any grid's do, so
/// reshaping an array into rows scrambles it. `network::features_from_dense` and `network::to_dense`
/// move values between the two.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let cube = topology::from_dense(&cx, &[IndexBox::new([-1; 3], [1; 3])], Transform::IDENTITY)?;
/// assert_eq!(cube.voxel_count(), 27);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_dense<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    boxes: &[IndexBox],
    transforms: impl AsRef<[Transform]>,
) -> Result<GridBatch<O>> {
    let (cx, job) = (cx.erase(), Dense(boxes));
    let sizes = boxes.iter().map(|&bounds| Census::of_box(bounds).counts.grid_bytes());
    Limit::of_machine(&cx).admit(sizes.fold(0, usize::saturating_add))?;
    engine::build(&cx, &job, Transform::broadcast(transforms.as_ref(), boxes.len())?)
        .map(GridBatch::new)
}

struct Dense<'a>(&'a [IndexBox]);

impl Job for Dense<'_> {
    fn count<B: Backend>(&self, cx: &AnyContext, members: Range<usize>) -> Result<Counted<'_, B>> {
        let inputs = vec![Input::Boxes(&self.0[members.clone()])];
        B::count(cx, Step { rule: self, inputs, members })
    }
}

impl Rule for Dense<'_> {
    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        Mask::within(inputs[0].census(member).bounds, at)
    }

    fn program(&self) -> &'static Program<Kernels> {
        &cuda::DENSE
    }
}
