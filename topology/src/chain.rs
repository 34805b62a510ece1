//! Passes as values, and running several in a row.

use std::array;
use std::ops::Range;

use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer};

use crate::dilate::Dilate;
use crate::engine::{self, Axis, Backend, Counted, Input, Job, Limit, Reach, Rule, Step};
use crate::merge::Union;
use crate::tree::LEAF_LOG2;
use crate::window::Window;
use crate::{GridBatch, Grids, Neighbors, PerAxis, Transform};

/// A window that gathers a leaf from more input leaves than this runs as one pass for each axis.
const MOST_SOURCE_LEAVES: u64 = 216;

/// One operator of a [`chain`]. Its arguments are checked when the chain runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Refine { factor: [u32; 3] },
    Coarsen { factor: [u32; 3] },
    Dilate { neighbors: Neighbors, radius: u32 },
    BoxDilate { low: [i32; 3], high: [i32; 3] },
    Conv { kernel: [u32; 3], stride: [u32; 3] },
    ConvTranspose { kernel: [u32; 3], stride: [u32; 3] },
}

impl Pass {
    /// As [`refine`](crate::refine).
    pub fn refine(factor: impl PerAxis<u32>) -> Self {
        Self(Kind::Refine { factor: factor.per_axis() })
    }

    /// As [`coarsen`](crate::coarsen).
    pub fn coarsen(factor: impl PerAxis<u32>) -> Self {
        Self(Kind::Coarsen { factor: factor.per_axis() })
    }

    /// As [`dilate`](crate::dilate).
    pub fn dilate(neighbors: Neighbors) -> Self {
        Self::dilate_by(neighbors, 1)
    }

    /// As [`dilate_by`](crate::dilate_by).
    pub fn dilate_by(neighbors: Neighbors, radius: u32) -> Self {
        Self(Kind::Dilate { neighbors, radius })
    }

    /// As [`box_dilate`](crate::box_dilate).
    pub fn box_dilate(low: impl PerAxis<i32>, high: impl PerAxis<i32>) -> Self {
        Self(Kind::BoxDilate { low: low.per_axis(), high: high.per_axis() })
    }

    /// As [`conv_grid`](crate::conv_grid).
    pub fn conv(kernel: impl PerAxis<u32>, stride: impl PerAxis<u32>) -> Self {
        Self(Kind::Conv { kernel: kernel.per_axis(), stride: stride.per_axis() })
    }

    /// As [`conv_transpose_grid`](crate::conv_transpose_grid).
    pub fn conv_transpose(kernel: impl PerAxis<u32>, stride: impl PerAxis<u32>) -> Self {
        Self(Kind::ConvTranspose { kernel: kernel.per_axis(), stride: stride.per_axis() })
    }

    /// The box that one voxel makes, or that bounds what it makes.
    pub(crate) fn reach(self) -> Result<Reach> {
        let positive = |argument, values: [u32; 3]| match values.contains(&0) {
            true => Err(Error::invalid(argument, format!("{values:?} is not positive"))),
            false => Ok(values.map(i64::from)),
        };
        let blocks = |factor| {
            Ok(Reach { axes: positive("factor", factor)?.map(|f| Axis::expand(f, 0, f - 1)) })
        };
        let taps = |kernel, stride| {
            let (kernel, stride) = (positive("kernel", kernel)?, positive("stride", stride)?);
            let axis = |i: usize| Axis::expand(stride[i], -((kernel[i] - 1) / 2), kernel[i] / 2);
            Ok(Reach { axes: array::from_fn(axis) })
        };
        match self.0 {
            Kind::Refine { factor } => blocks(factor),
            Kind::Coarsen { factor } => blocks(factor).map(Reach::inverse),
            Kind::ConvTranspose { kernel, stride } => taps(kernel, stride),
            Kind::Conv { kernel, stride } => taps(kernel, stride).map(Reach::inverse),
            Kind::Dilate { radius, .. } => Ok(Reach::cube(radius)),
            Kind::BoxDilate { low, high } if (0..3).any(|i| low[i] > high[i]) => {
                Err(Error::invalid("low", format!("{low:?} exceeds {high:?}")))
            }
            Kind::BoxDilate { low, high } => Ok(Reach {
                axes: array::from_fn(|i| Axis::expand(1, low[i].into(), high[i].into())),
            }),
        }
    }

    pub(crate) fn transform(self, from: &Transform) -> Result<Transform> {
        let scaled = |by: [u32; 3], scale: fn(f64, f64) -> f64| -> [f64; 3] {
            array::from_fn(|i| scale(from.voxel_size()[i], by[i].into()))
        };
        // A block of voxels and the voxel that it equals have their lowest corner in common.
        let tiling = |size: [f64; 3]| {
            from.resized(size, array::from_fn(|i| (size[i] - from.voxel_size()[i]) / 2.0))
        };
        match self.0 {
            Kind::Refine { factor } => tiling(scaled(factor, |size, by| size / by)),
            Kind::Coarsen { factor } => tiling(scaled(factor, |size, by| size * by)),
            Kind::Conv { stride, .. } => {
                from.resized(scaled(stride, |size, by| size * by), [0.0; 3])
            }
            Kind::ConvTranspose { stride, .. } => {
                from.resized(scaled(stride, |size, by| size / by), [0.0; 3])
            }
            Kind::Dilate { .. } | Kind::BoxDilate { .. } => Ok(*from),
        }
    }
}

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

fn run(cx: &AnyContext, grids: &Grids, passes: &[Pass]) -> Result<Grids> {
    let (mut stages, mut transforms) = (Vec::new(), grids.transforms().to_vec());
    for pass in passes {
        plan(*pass, &mut stages)?;
        for transform in &mut transforms {
            *transform = pass.transform(transform)?;
        }
    }
    let _fence = grids.fence("grids", cx.stream())?;
    engine::build(cx, &Chain { grids, stages }, transforms)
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

    let reach = pass.reach()?;
    match pass.0 {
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
            let growth = |axis: Axis| (axis.high - axis.low + 1) as f64 / axis.divisor as f64;
            let (mut order, mut covers) = ([0, 1, 2], Some(reach));
            order.sort_by(|&a, &b| growth(reach.axes[a]).total_cmp(&growth(reach.axes[b])));
            for along in order.into_iter().filter(|&i| reach.axes[i] != Axis::IDENTITY) {
                let axes =
                    array::from_fn(|i| if i == along { reach.axes[i] } else { Axis::IDENTITY });
                stages.push(Stage { covers: covers.take(), ..once(Window(Reach { axes })) });
            }
        }
    }
    Ok(())
}

struct Chain<'a> {
    grids: &'a Grids,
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
