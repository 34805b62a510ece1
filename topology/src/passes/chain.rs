//! Running several passes in a row.

use std::array;
use std::ops::Range;

use cuscratch_alloc::{AnyContext, Context, Result, ScratchBuffer};
use cuscratch_kernel::internal::{AnyProgram, load_together};

use super::pass::{Kind, Pass};
use super::rules::{Bounded, Dilate, Window};
use crate::engine::refill::{Room, Target, by_rule};
use crate::engine::{self, Axis, Backend, Counted, Input, Job, Limit, Reach, Rule, Step, Union};
use crate::runner::{self, Origin};
use crate::tree::LEAF_LOG2;
use crate::{AnyBatch, AnyGrids, GridBatch, Grids, Neighbors};

/// A window that gathers a leaf from more input leaves than this runs as one pass for each axis.
const MOST_SOURCE_LEAVES: u64 = 216;

/// Runs `passes` in order, with the result of calling their functions one after the other.
///
/// Only the last pass writes trees. The others hand on bare leaves, 96 bytes each, in scratch. Each
/// waits for the host once. With no passes, the result is a copy.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Pass, Transform};
/// # let cx = Context::new(Stream::host());
/// # let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// let grid = topology::chain(&cx, &voxel, &[Pass::refine(2), Pass::dilate(Neighbors::Vertex)])?;
/// assert_eq!(grid.voxel_count(), 64);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn chain<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    passes: &[Pass],
) -> Result<GridBatch<O>> {
    run(&cx.erase(), grids, passes).map(GridBatch::new)
}

fn run(cx: &AnyContext, grids: &AnyGrids, passes: &[Pass]) -> Result<AnyBatch> {
    if runner::is_active(cx.device()) {
        // A runner sizes each result by itself.
        let (&first, others) = passes.split_first().unwrap_or((&Pass::COPY, &[]));
        let first = in_runner(cx, grids, first)?;
        return others.iter().try_fold(first, |grids, &pass| in_runner(cx, &grids, pass));
    }
    exact(cx, grids, passes)
}

fn in_runner(cx: &AnyContext, grids: &AnyGrids, pass: Pass) -> Result<AnyBatch> {
    pass.reach()?;
    let transforms = grids.transforms().iter().map(|from| pass.transform(from));
    let refill = |cx: &AnyContext, target: Target<'_>| {
        let _fence = grids.fence("grids", cx.stream())?;
        refill(cx, grids, pass, target)
    };
    let transforms = transforms.collect::<Result<_>>()?;
    runner::build(cx, Origin::Pass(grids), transforms, |_| exact(cx, grids, &[pass]), refill)
}

fn exact(cx: &AnyContext, grids: &AnyGrids, passes: &[Pass]) -> Result<AnyBatch> {
    let (mut stages, mut transforms) = (Vec::new(), grids.transforms().to_vec());
    for pass in passes {
        plan(*pass, &mut stages)?;
        for transform in &mut transforms {
            *transform = pass.transform(transform)?;
        }
    }
    let _fence = grids.fence("grids", cx.stream())?;
    if stages.len() > 1 && cx.stream().queue().is_some() {
        let programs = stages.iter().map(|stage| stage.rule.program() as &dyn AnyProgram);
        load_together(cx.stream(), &Vec::from_iter(programs))?;
    }
    engine::build(cx, &Chain { grids, stages }, transforms)
}

/// Runs one pass into a batch of fixed capacity, which must be fenced, as must the source.
///
/// Where that takes several steps, two batches in scratch take turns to hold what lies between.
pub(crate) fn refill(
    cx: &AnyContext,
    source: &AnyGrids,
    pass: Pass,
    Target { room, troubles }: Target<'_>,
) -> Result<()> {
    let mut stages = Vec::new();
    plan(pass, &mut stages)?;
    let transforms = source.transforms().iter().map(|from| pass.transform(from));
    let remedy = "make it with the transforms that the pass gives an ordinary batch";
    room.check_transforms_or(&transforms.collect::<Result<Vec<_>>>()?, "source", remedy)?;
    for covers in stages.iter().filter_map(|stage| stage.covers) {
        Limit::of_machine(cx).admit(covers.least_result(1).grid_bytes())?;
    }

    let steps = stages.iter().flat_map(|stage| (0..stage.repeats).map(|_| &*stage.rule));
    let mut steps = Vec::from_iter(steps);
    let last = steps.pop().unwrap_or(&Union);
    let (mut latest, mut spare) = (None::<Room>, None);
    for rule in steps {
        let (transforms, counts) = (room.transforms(), room.layout.total);
        let counts = counts.max(source.layout.total);
        let fresh = || Room::new(cx, cx.scratch(), transforms.to_vec(), counts, None);
        let mut next = spare.take().map_or_else(fresh, Ok)?;
        let from = latest.as_deref().unwrap_or(source);
        by_rule(cx, rule, &[from], Target { room: &mut next, troubles })?;
        spare = latest.replace(next);
    }
    let from = latest.as_deref().unwrap_or(source);
    by_rule(cx, last, &[from], Target { room, troubles })
}

/// A rule and how often it runs.
struct Stage {
    rule: Box<dyn Rule>,
    repeats: u32,
    /// If a [`Pass`] takes several steps from here on: a box that each voxel is sure to make.
    covers: Option<Reach>,
}

fn plan(pass: Pass, stages: &mut Vec<Stage>) -> Result<()> {
    fn once(rule: impl Rule + 'static) -> Stage {
        Stage { rule: Box::new(rule), repeats: 1, covers: None }
    }

    let (reach, earlier) = (pass.reach()?, stages.len());
    match pass.kind {
        _ if reach == Reach::IDENTITY => {}
        Kind::Dilate { neighbors, radius } if neighbors != Neighbors::Vertex => {
            let covers = Some(Reach::cube(radius / 3));
            stages.push(Stage { repeats: radius, covers, ..once(Dilate(neighbors)) });
        }
        _ if reach == Reach::cube(1) => stages.push(once(Dilate(Neighbors::Vertex))),
        _ if reach.inverse().span(LEAF_LOG2, LEAF_LOG2) <= MOST_SOURCE_LEAVES => {
            stages.push(once(Window(reach)));
        }
        _ => {
            // The axes that shrink most go first, to keep the leaves in between few.
            let growth = |axis: Axis| axis.taps() as f64 / axis.divisor as f64;
            let (mut order, mut covers) = ([0, 1, 2], Some(reach));
            order.sort_by(|&a, &b| growth(reach.axes[a]).total_cmp(&growth(reach.axes[b])));
            for along in order.into_iter().filter(|&i| reach.axes[i] != Axis::IDENTITY) {
                let axes =
                    array::from_fn(|i| if i == along { reach.axes[i] } else { Axis::IDENTITY });
                stages.push(Stage { covers: covers.take(), ..once(Window(Reach { axes })) });
            }
        }
    }
    if let Some(bounds) = pass.bounds {
        // Only the last step may clip, since a voxel outside can lead back in.
        let is_own = stages.len() > earlier;
        let last = stages.pop_if(|last| is_own && last.repeats == 1).unwrap_or(once(Union));
        stages.push(Stage { rule: Box::new(Bounded { rule: last.rule, bounds }), ..last });
    }
    Ok(())
}

struct Chain<'a> {
    grids: &'a AnyGrids,
    stages: Vec<Stage>,
}

impl Job for Chain<'_> {
    fn count<B: Backend>(&self, cx: &AnyContext, members: Range<usize>) -> Result<Counted<'_, B>> {
        let mut input = Input::Trees(self.grids, members.clone());
        let step = |rule, input| Step { rule, inputs: vec![input], members: members.clone() };
        for (index, Stage { rule, repeats, covers }) in self.stages.iter().enumerate() {
            if let Some(covers) = covers {
                // Refuses now what would otherwise run out of memory many steps from here.
                let voxels = (0..members.len()).map(|member| input.census(member).counts.voxels);
                let sizes = voxels.map(|voxels| covers.least_result(voxels).grid_bytes());
                Limit::of_machine(cx).admit(sizes.fold(0, usize::saturating_add))?;
            }
            for left in (0..*repeats).rev() {
                let counted = B::count(cx, step(&**rule, input))?;
                let is_last = left == 0 && index + 1 == self.stages.len();
                if is_last || counted.censuses.iter().all(|census| census.counts.voxels == 0) {
                    return Ok(counted);
                }
                input = Input::Loose(B::keep(cx, counted)?);
            }
        }
        B::count(cx, step(&Union, input))
    }
}
