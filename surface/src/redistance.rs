//! New bands around a band's surface, or at any distance from it.
//!
//! The surface becomes a tree of triangles. Cells as wide as the distance are then halved level by level, and only
//! those are kept that may hold a voxel of the new band. So the cost follows the result, however far it lies.

use cuscratch_alloc::{
    AnyBuffer, AnyContext, Context, Device, Error, Features, Result, ScratchBuffer,
};
use cuscratch_topology::{self as topology, GridBatch, Grids, IndexBox, Pass};

use crate::band::{Bare, LEAST_FOR_MESHES};
use crate::field::voxel_sizes;
use crate::flaws::Search;
use crate::outline::{Outline, Shell, Signs, radius_of};
use crate::sharp::Sharpening;
use crate::sides::Sides;
use crate::{Band, BandView};

/// The default limit on a result's distances: so many times the input's, or else so many bytes on each device.
const MOST_GROWTH: usize = 16;
const MOST_BYTES_ON_CPU: usize = 64 << 20;
const MOST_BYTES_ON_GPU: usize = 2 << 30;
/// In voxels. No result of a longer distance is within any limit, unless it is empty.
const LONGEST: f64 = (1 << 24) as f64;

/// The true distances to a band's surface, for the voxels within `half_width` of it, which may be more or
/// less than it has. Only the values beside the surface count, so the others may have drifted.
///
/// The signs are the band's own, so the surface may be open, as a floor or one view of a scene is. It then ends where it did.
/// The voxels must be cubes, and a member may span 2^20 of them.
///
/// The time follows the result's size. That is [`TooLarge`](Error::TooLarge) if its distances would take more than
/// [the limit](Context::with_max_bytes): by default 16 times the input's, or 64 MiB on the CPU and 2 GiB on a GPU if that is
/// more. Scratch is about 500 bytes for each vertex of the surface, and 30 for each voxel of the result. On a GPU it waits
/// about ten times, and twice more each time that the reach doubles.
pub fn redistance<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
    half_width: f64,
) -> Result<Band<O>> {
    if !(half_width.is_finite() && half_width > 0.0) {
        return Err(Error::invalid(
            "half_width",
            format!("{half_width} is not positive and finite"),
        ));
    }
    let band = band.into();
    let (moved, sides) = run(&cx.erase(), band, 0.0, half_width)?;
    moved.finish(sides, band.origins().to_vec(), half_width)
}

/// The solid grown by `distance` in the world's units, or shrunk if that is negative, in a band as wide.
///
/// It may go any way past the band. An open surface moves towards its positive side. It costs and fails as
/// [`redistance`] does.
pub fn offset<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
    distance: f64,
) -> Result<Band<O>> {
    if !distance.is_finite() {
        return Err(Error::invalid("distance", format!("{distance} is not finite")));
    }
    let band = band.into();
    let (moved, sides) = run(&cx.erase(), band, distance, band.half_width)?;
    let origins = if distance == 0.0 { band.origins().to_vec() } else { Vec::new() };
    moved.finish(sides, origins, band.half_width)
}

fn run(
    cx: &AnyContext,
    band: BandView<'_>,
    distance: f64,
    half_width: f64,
) -> Result<(Bare, Sides)> {
    let sided = band.sided(cx, "band", LEAST_FOR_MESHES)?;
    topology::internal::check_cubes(band.grids.transforms(), "band")?;
    let sharpening =
        Sharpening { origins: band.origins(), has_distances: true, uses_gradient: false };
    let outline = Outline::of(cx, &sided.field, sharpening)?;
    let shells = shells_of(band.grids, &outline.find_open(cx)?, distance, half_width);
    let signs = Signs { field: &sided.field, sides: sided.sides() };

    let voxels = narrow_down(&cx.with_output_in_scratch(), &outline, signs, &shells)?;
    let measured = outline.measure(cx, &voxels, 0, signs, &shells)?;
    let kept = |grids: GridBatch<AnyBuffer>| -> Result<_> {
        let distances =
            topology::inject(cx, &voxels, &grids, Features::new(&measured.values, 1), 0.0)?;
        let moved = Bare { grids, distances };
        moved.sides(cx).map(|sides| (moved, sides))
    };
    let (moved, sides) = kept(topology::prune(cx, &voxels, &measured.keep)?)?;
    if shells.iter().all(|shell| shell.is_open == 0) {
        return Ok((moved, sides));
    }
    // Where the back of one open surface meets the front of another, the sign changes with no surface there.
    let clashes = {
        let distances = &moved.field(cx.stream())?;
        Search { distances, sides: &sides, faces: None, mended: None }.run(cx)?
    };
    match clashes {
        Some(clashes) => kept(topology::subtract(cx, &moved.grids, &clashes)?),
        None => Ok((moved, sides)),
    }
}

fn shells_of(grids: &Grids, are_open: &[u32], distance: f64, half_width: f64) -> Vec<Shell> {
    let members = grids.members().zip(voxel_sizes(grids)).zip(are_open);
    let shells = members.map(|((member, size), &is_open)| {
        // No voxel lies deeper in a solid than half of its box's shortest side.
        let shortest =
            member.bounds.and_then(|bounds| bounds.extent().into_iter().min()).unwrap_or(0);
        let deepest = if is_open == 0 { shortest as f64 / 2.0 + half_width } else { LONGEST };
        let shift = if member.rows.is_empty() {
            0.0
        } else {
            (distance / size).clamp(-deepest.min(LONGEST), LONGEST)
        };
        Shell { shift: shift as f32, half_width: half_width.min(LONGEST) as f32, is_open }
    });
    shells.collect()
}

/// Some voxels, among which are all of the shells'.
fn narrow_down(
    cx: &AnyContext,
    outline: &Outline,
    signs: Signs<'_>,
    shells: &[Shell],
) -> Result<GridBatch<AnyBuffer>> {
    let given = signs.field.grids;
    let reach = shells.iter().map(|shell| shell.shift.abs() + shell.half_width).fold(0.0, f32::max)
        as u32
        + 2;
    let widest = reach.ilog2().max(2) - 1;
    let margin = reach.div_ceil(1 << widest) as i32;
    let mut cells = topology::chain(
        cx,
        given,
        &[Pass::coarsen(1i64 << widest), Pass::box_dilate(-margin, margin)],
    )?;
    for log2 in (1..=widest).rev() {
        let kept =
            topology::prune(cx, &cells, &outline.measure(cx, &cells, log2, signs, shells)?.keep)?;
        admit(cx, given, &kept, log2, shells)?;
        cells = topology::refine(cx, &kept, 2)?;
    }
    // Refining may round an origin, and a merge takes the first one's transforms.
    let none = topology::clip(cx, given, IndexBox::new([0; 3], [-1; 3]))?;
    topology::merge(cx, &[&none, &cells])
}

/// Fails if the shells within these cells will be too large.
fn admit(cx: &AnyContext, given: &Grids, cells: &Grids, log2: u32, shells: &[Shell]) -> Result<()> {
    let voxels = cells.offsets().ranges().zip(shells).map(|(rows, shell)| {
        let share = shell.half_width / (shell.half_width + radius_of(log2));
        rows.len() as f64 * 8f64.powi(log2 as i32) * f64::from(share)
    });
    let bytes = (voxels.sum::<f64>() * size_of::<f32>() as f64) as u64;
    let of_device = if cx.device() == Device::Cpu { MOST_BYTES_ON_CPU } else { MOST_BYTES_ON_GPU };
    let default = of_device.max(MOST_GROWTH * given.voxel_count() * size_of::<f32>());
    let limit = cx.max_bytes().unwrap_or(default) as u64;
    if bytes > limit {
        let hint = "the distance may be in the wrong unit; if it is not, take larger voxels, or raise the limit `with_max_bytes`";
        return Err(Error::too_large(bytes, limit, hint));
    }
    Ok(())
}
