//! From cuts with normals to a mesh: tips, fans and flips.

mod cpu;
mod cuda;

pub(super) use cuda::program;
use cuscratch_alloc::{AnyContext, Error, Offsets, Result};
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::internal::{ItemSlot, wait_for_starts};

use super::SharpMesh;
use crate::field::{Field, Placement, voxel_sizes};
use crate::marching::{Cuts, Form};
use crate::{AnyArray, blank};

/// Two normals are on different sides of a crease if their product is below this, the cosine of 15 degrees.
const SMOOTH: f32 = 0.966;
/// The planes at an edge's ends may meet about this share of its length past one of them. Further out, there is
/// a step between them, and no crease.
const OVERSHOOT: f32 = 0.1;
/// Three normals that span this much volume make a corner, even if two of their faces do not meet.
const CORNER: f32 = 0.15;
/// A tip moves from its triangle towards the planes in damped steps. So it goes all the way where they
/// meet at a good angle, and stays where they leave it free.
const DAMPING: f32 = 0.02;
const STEPS: u32 = 4;
/// In voxels: how far a tip may lie from its triangle, and the most distance that the voxel nearest to it may have.
const TIP_REACH: f32 = 4.0;
const TIP_DISTANCE: f32 = 0.95;
/// A cut stays this share of its edge from either end, and a tip this share of its way back. So no two coincide.
const APART: f32 = 1.0 / 512.0;

/// Fenced arguments.
struct Job<'a> {
    cuts: &'a Cuts,
    /// With each member's voxel size.
    distances: Option<(&'a Field<'a>, Vec<f32>)>,
    placements: &'a [Placement],
    form: Form,
}

/// `distances` rule out tips that lie off the surface.
pub(super) fn sharpen(
    cx: &AnyContext,
    cuts: &Cuts,
    distances: Option<&Field<'_>>,
    placements: &[Placement],
    form: Form,
) -> Result<SharpMesh> {
    if cuts.triangles.len() >= 1 << 29 {
        return Err(Error::invalid("band", "its surface has 2^29 triangles or more"));
    }
    let sized =
        |field: &Field<'_>| voxel_sizes(field.grids).into_iter().map(|size| size as f32).collect();
    let job =
        Job { cuts, distances: distances.map(|field| (field, sized(field))), placements, form };
    // 1 for each triangle that gets a tip, and later their running sum.
    let mut tips: AnyArray<u64> = blank(cx.scratch(), cuts.triangles.len() + 1)?;
    match cx.stream().queue() {
        None => cpu::mark(&job, tips.host_mut()),
        Some(_) => cuda::mark(cx, &job, &mut tips)?,
    }
    exclusive_sum(cx.scratch(), &mut tips)?;
    let tip_offsets = wait_for_starts(cx, &tips, &cuts.triangle_offsets)?;

    let with_tips = |offsets: &Offsets, each: usize| {
        Offsets::new(
            offsets
                .as_slice()
                .iter()
                .zip(tip_offsets.as_slice())
                .map(|(own, tips)| own + each * tips),
        )
    };
    let (vertex_offsets, triangle_offsets) =
        (with_tips(&cuts.cut_offsets, 1)?, with_tips(&cuts.triangle_offsets, 2)?);
    let mut mesh = SharpMesh {
        vertices: blank(cx.output(), vertex_offsets.total() * form.bytes())?,
        triangles: blank(cx.output(), triangle_offsets.total())?,
        vertex_offsets,
        triangle_offsets,
    };
    // The edges of the triangles with tips, as `3 * triangle + corner`.
    let mut edges = cx.scratch().zeros::<ItemSlot>(6 * tip_offsets.total() + 1)?;
    match cx.stream().queue() {
        None => cpu::write(&job, tips.host(), edges.host_mut(), &mut mesh),
        Some(_) => cuda::write(cx, &job, &tips, &edges, &mut mesh)?,
    }
    Ok(mesh)
}
