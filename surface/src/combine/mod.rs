//! Booleans of signed bands.

mod cpu;
mod cuda;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Context, Features, Result, ScratchBuffer};
use cuscratch_kernel::device_struct;
use cuscratch_topology::{self as topology, Grids};

use crate::field::Field;
use crate::{AnyArray, Band, BandView, blank};

/// A voxel this much past the half-width stays, so that rounding loses none.
const EDGE_TOLERANCE: f64 = 1e-3;

device_struct! {
    /// `signs[2] * min(signs[0] * a, signs[1] * b) - shift`, where a voxel that is not active is infinitely far.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Formula {
        pub(crate) signs: [f32; 3],
        pub(crate) shift: f32,
    }
}

/// What is inside either band, member by member. One may lie wholly inside or outside the other.
///
/// The bands need as many members, and transforms that [agree](cuscratch_topology::Transform::agrees_with).
/// The result is as wide as the narrower. Its surface is right, but beside a seam its values fall short of
/// the distance; [`redistance`](crate::redistance) mends that.
///
/// It waits for the host twice. Scratch is a grid of both bands' voxels, and 5 bytes for each.
pub fn union<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], [1.0, 1.0, 1.0])
}

/// What is inside both bands. See [`union`].
pub fn intersection<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], [-1.0, -1.0, -1.0])
}

/// What is inside `a` and outside `b`. See [`union`].
pub fn difference<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    a: impl Into<BandView<'a>>,
    b: impl Into<BandView<'a>>,
) -> Result<Band<O>> {
    boolean(cx, [a.into(), b.into()], [-1.0, 1.0, -1.0])
}

fn boolean<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    [a, b]: [BandView<'_>; 2],
    signs: [f32; 3],
) -> Result<Band<O>> {
    a.check(&cx.erase(), "a", 1.0)?;
    b.check(&cx.erase(), "b", 1.0)?;
    b.grids.check_transforms(a.grids.transforms(), "b")?;
    let both = topology::merge(&cx.erase().with_output_in_scratch(), &[a.grids, b.grids])?;
    combine(cx, &both, [a, b], Formula { signs, shift: 0.0 }, a.half_width.min(b.half_width))
}

/// The band of those `voxels` at which the formula is within `half_width`.
pub(crate) fn combine<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    voxels: &Grids,
    bands: [BandView<'_>; 2],
    formula: Formula,
    half_width: f64,
) -> Result<Band<O>> {
    let (values, keep) = evaluate(&cx.erase(), voxels, bands, formula, half_width)?;
    let grids = topology::prune(cx, voxels, &keep)?;
    let distances = topology::inject(cx, voxels, &grids, Features::new(&values, 1), 0.0)?;
    Ok(Band { grids, distances, half_width })
}

/// Fenced arguments.
struct Job<'a> {
    voxels: &'a Grids,
    fields: [Field<'a>; 2],
    formula: Formula,
    /// For each member, the largest value that is kept.
    limits: Vec<f64>,
}

/// `voxels` must be on the context's stream.
fn evaluate(
    cx: &AnyContext,
    voxels: &Grids,
    [a, b]: [BandView<'_>; 2],
    formula: Formula,
    half_width: f64,
) -> Result<(AnyArray<f32>, AnyArray<u8>)> {
    let fields = [
        Field::new("a", a.grids, a.distances, cx.stream())?,
        Field::new("b", b.grids, b.distances, cx.stream())?,
    ];
    let widest = BandView { half_width: half_width + EDGE_TOLERANCE, ..a };
    let job = Job {
        voxels,
        fields,
        formula,
        limits: (0..voxels.len()).map(|member| widest.reach(member).into()).collect(),
    };
    let (mut values, mut keep) =
        (blank(cx.scratch(), voxels.voxel_count())?, blank(cx.scratch(), voxels.voxel_count())?);
    match cx.stream().queue() {
        None => cpu::evaluate(&job, values.host_mut(), keep.host_mut()),
        Some(_) => cuda::evaluate(cx, &job, &mut values, &mut keep)?,
    }
    Ok((values, keep))
}
