//! Booleans of signed bands.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Context, Features, Result, ScratchBuffer};
use cuscratch_topology::{self as topology, Grids};

use crate::band::{Bare, LEAST_FOR_SIDES};
use crate::field::{Field, voxel_sizes};
use crate::sharp::Origin;
use crate::sides::Sides;
use crate::{AnyArray, Band, BandView, blank};

/// A voxel this much past the half-width stays, so that rounding loses none.
const EDGE_TOLERANCE: f64 = 2e-5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Boolean {
    Union,
    Intersection,
    Difference,
}

/// How a voxel's value follows from two fields.
enum Formula<'a> {
    /// `signs[2] * min(signs[0] * a, signs[1] * b)`, where a voxel that is not active is infinitely far.
    Least { signs: [f32; 3], sides: [&'a Sides; 2] },
    /// The first's value where it has one, and else the second's.
    First,
}

/// What is inside either band, member by member. One may lie wholly inside or outside the other.
///
/// The bands need as many members, and transforms that [agree](cuscratch_topology::Transform::agrees_with).
/// The result is as wide as the narrower. Its surface is right, but beside a seam its values fall short of
/// the distance; [`redistance`](crate::redistance) mends that. It keeps the faces of both, for [`sharp_mesh`](crate::sharp_mesh).
///
/// It waits for the host twice. Scratch is a grid of both bands' voxels, and about 4 bytes for each.
pub fn union<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], Boolean::Union)
}

/// What is inside both bands. See [`union`].
pub fn intersection<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], Boolean::Intersection)
}

/// What is inside `a` and outside `b`. See [`union`].
pub fn difference<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], Boolean::Difference)
}

fn boolean<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    [a, b]: [BandView<'_>; 2],
    boolean: Boolean,
) -> Result<Band<O>> {
    let (cx, half_width) = (&cx.erase(), a.half_width.min(b.half_width));
    let (first, second) = (a.sided(cx, "a", LEAST_FOR_SIDES)?, b.sided(cx, "b", LEAST_FOR_SIDES)?);
    b.grids.check_transforms(a.grids.transforms(), "b")?;
    let signs = match boolean {
        Boolean::Union => [1.0, 1.0, 1.0],
        Boolean::Intersection => [-1.0, -1.0, -1.0],
        Boolean::Difference => [-1.0, 1.0, -1.0],
    };
    let formula = Formula::Least { signs, sides: [first.sides(), second.sides()] };
    let band = combine(cx, [&first.field, &second.field], formula, half_width)?;
    let sides = band.sides(cx)?;
    band.finish(sides, Origin::combined(a.origins(), b.origins(), boolean), half_width)
}

/// `below`, with the values of `above` where that has any, and only the voxels within `half_width`.
pub(crate) fn overlay(
    cx: &AnyContext,
    above: &Field<'_>,
    below: &Field<'_>,
    half_width: f64,
) -> Result<Bare> {
    combine(cx, [above, below], Formula::First, half_width)
}

/// Fenced arguments.
struct Job<'a> {
    voxels: &'a Grids,
    fields: [&'a Field<'a>; 2],
    formula: Formula<'a>,
    /// For each member, the largest value that is kept.
    limits: Vec<f32>,
}

/// The voxels of either field at which the formula is within `half_width`.
fn combine(
    cx: &AnyContext,
    fields: [&Field<'_>; 2],
    formula: Formula<'_>,
    half_width: f64,
) -> Result<Bare> {
    let voxels = &topology::merge(&cx.with_output_in_scratch(), &fields.map(|field| field.grids))?;
    let limits =
        voxel_sizes(voxels).into_iter().map(|size| ((half_width + EDGE_TOLERANCE) * size) as f32);
    let job = Job { voxels, fields, formula, limits: limits.collect() };
    let mut values: AnyArray<f32> = blank(cx.scratch(), voxels.voxel_count())?;
    let mut keep = blank(cx.scratch(), voxels.leaf_count())?;
    match cx.stream().queue() {
        None => cpu::evaluate(&job, values.host_mut(), keep.host_mut()),
        Some(_) => cuda::evaluate(cx, &job, &mut values, &mut keep)?,
    }
    let grids = topology::prune_leaves(cx, voxels, keep.view().cast()?)?;
    let distances = topology::inject(cx, voxels, &grids, Features::new(&values, 1), 0.0)?;
    Ok(Bare { grids, distances })
}
