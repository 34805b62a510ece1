//! New bands around a band's surface. They go by way of its mesh, so their distances are exact to that.

use cuscratch_alloc::{Context, Error, Result, ScratchBuffer};
use cuscratch_kernel::internal::load_together;
use cuscratch_topology::{Mesh, MeshOptions};

use crate::combine::{Formula, combine};
use crate::{Band, BandView, IsoOptions, Isosurface, marching, marching_cubes, sign, signed_band};

/// A cell's diagonal, rounded up. In a narrower band, some cells that the surface crosses lack a corner.
const LEAST_HALF_WIDTH: f64 = 1.75;

/// The true distances to a band's surface, for the voxels within `half_width` of it, which may be more or
/// less than it has. Only the values beside the surface count, so the others may have drifted.
///
/// It costs and fails as [`marching_cubes`] and then [`signed_band`] do, with the mesh in scratch.
pub fn redistance<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
    half_width: f64,
) -> Result<Band<O>> {
    let band = band.into();
    band.check(&cx.erase(), "band", LEAST_HALF_WIDTH)?;
    if !(half_width.is_finite() && half_width > 0.0) {
        return Err(Error::invalid(
            "half_width",
            format!("{half_width} is not positive and finite"),
        ));
    }
    if cx.stream().queue().is_some() {
        load_together(cx.stream(), &[sign::programs(), vec![marching::program()]].concat())?;
    }
    let found: Isosurface<[f64; 3], _> = marching_cubes(
        &cx.erase().with_output_in_scratch(),
        band.grids,
        band.distances,
        IsoOptions::default(),
    )?;
    let mesh = Mesh::new(
        (&found.vertices, &found.vertex_offsets),
        (&found.triangles, &found.triangle_offsets),
    )?;
    signed_band(cx, &mesh, band.grids.transforms(), MeshOptions::default().with_band(half_width))
}

/// The solid grown by `distance` in the world's units, or shrunk if that is negative, in a band as wide.
///
/// It may go any way past the band. Its scratch is a [`redistance`]d band that reaches the new one's far side.
pub fn offset<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
    distance: f64,
) -> Result<Band<O>> {
    let band = band.into();
    if !distance.is_finite() {
        return Err(Error::invalid("distance", format!("{distance} is not finite")));
    }
    let voxels = band.grids.members().map(|member| {
        // No voxel lies deeper inside than half of the box's shortest side.
        let deepest =
            member.bounds.and_then(|bounds| bounds.extent().into_iter().min()).unwrap_or(0) as f64
                / 2.0;
        let voxels = distance / member.transform.voxel_size()[0];
        voxels.max(-deepest).abs()
    });
    let wide = redistance(
        &cx.erase().with_output_in_scratch(),
        band,
        band.half_width + voxels.fold(0.0, f64::max),
    )?;
    let formula = Formula { signs: [1.0; 3], shift: distance as f32 };
    combine(cx, &wide.grids, [(&wide).into(); 2], formula, band.half_width)
}
