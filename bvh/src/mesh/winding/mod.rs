//! How many times a mesh winds around a point.

mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Ragged, Result, ScratchBuffer};
use rayon::prelude::*;

use super::probes::Probes;
use super::probes::cuda::Schedule;
use super::tree::{FAR_RADII, MeshBvh, MeshTree};
use crate::members::Cloud;
use crate::{AnyArray, blank};

/// The generalized winding number of its own member at each query, to within about 0.005.
///
/// It is 1 inside a closed mesh whose triangles run anticlockwise seen from outside, or whose segments
/// run anticlockwise, and 0 outside. Near a hole it passes smoothly from one to the other. On a GPU,
/// sorting takes about 17 bytes of scratch for each query.
pub fn winding_numbers<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    queries: impl Into<Ragged<'a, [f32; D]>>,
) -> Result<Buffer<f32, O>> {
    run(&cx.erase(), &tree.tree, &Cloud::new("queries", queries.into(), cx.stream())?)?.downcast()
}

/// What becomes of a query's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// It is set to the winding number.
    Number,
    /// It is negated inside.
    Sign,
}

impl Use {
    /// In the place of [`FAR_RADII`]. The error falls with its square, and the time grows with that.
    fn radii(self) -> f32 {
        if self == Self::Sign { FAR_RADII } else { 8.0 }
    }
}

fn run(cx: &AnyContext, tree: &MeshTree, queries: &Cloud<'_>) -> Result<AnyArray<f32>> {
    Probes::with(cx, tree, queries, None, |probes, alarm| {
        let mut numbers = blank(cx.output(), probes.len())?;
        let schedule =
            cx.stream().queue().map(|_| Schedule::sorted(cx, probes, alarm)).transpose()?;
        apply(cx, probes, schedule.as_ref(), Use::Number, &mut numbers).map(|()| numbers)
    })
}

/// There is a `schedule` on a GPU.
pub(super) fn apply(
    cx: &AnyContext,
    probes: &Probes<'_>,
    schedule: Option<&Schedule<'_>>,
    how: Use,
    values: &mut AnyArray<f32>,
) -> Result<()> {
    if let Some(schedule) = schedule {
        return cuda::apply(cx, probes.tree, schedule, how, values);
    }
    probes.par_iter().zip(values.host_mut()).for_each(|(probe, value)| {
        let number =
            probe.map_or(0.0, |probe| probe.walker.winding_number_with(probe.point, how.radii()));
        match how {
            Use::Number => *value = number,
            Use::Sign if number.abs() > 0.5 => *value = -*value,
            Use::Sign => {}
        }
    });
    Ok(())
}
