//! Redistancing and offsets of surfaces that bound nothing, and offsets that go far.

use cuscratch::AnyBuffer;
use cuscratch::surface::{self, BandView};

use super::solids::sampled;
use crate::support::*;

/// The voxels of a box at which `field` is within 3.
fn slab(
    cx: &AnyContext,
    bounds: IndexBox,
    field: impl Fn(Vec3) -> f32,
) -> Result<(GridBatch<AnyBuffer>, Buffer<f32, AnyBuffer>)> {
    let at = |voxel: Coord| field(glam::IVec3::from(voxel).as_vec3());
    let grids = build(cx, &[bounds.iter().filter(|&voxel| at(voxel).abs() <= 3.0).collect()])?;
    let values = cx.upload(&Vec::from_iter(voxels_of(&grids)?.into_iter().map(at)))?;
    Ok((grids, values))
}

#[apply(backends)]
fn a_floor_stays_and_moves(stream: Stream, #[values(0, 2)] axis: usize) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (grids, values) = slab(cx, IndexBox::new([-20; 3], [20; 3]), |at| at[axis] - 5.25)?;
        let floor = BandView::new(&grids, &values, 3.0);
        let moved = [0.0, 2.0, -4.5, 30.0, -30.0]
            .map(|distance| (surface::offset(cx, floor, distance), distance));
        for (band, distance) in
            [(surface::redistance(cx, floor, 6.0), 0.0)].into_iter().chain(moved)
        {
            let band = band?;
            let mesh = &Solid::marched(cx, &band.grids, &band.distances)?[0];
            assert_eq!(mesh.triangles.len(), 3200, "{distance}");
            assert!(
                mesh.vertices.iter().all(|at| (f64::from(at[axis]) - 5.25 - distance).abs() < 1e-3)
            );
        }
        assert_eq!(sampled(cx, floor, &[[-900.0; 3], [900.0; 3]])?, [-3.0, 3.0]);
        Ok(())
    })
}

#[apply(backends)]
fn one_view_of_a_scene_gains_no_surface(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    // A tilted panel, 9 voxels in front of a wall.
    let height = |at: Vec3| (at.z - 0.3 * at.x) / 1.09f32.sqrt();
    let is_panel = |at: Vec3| at.x.abs().max(at.y.abs()) < 10.5 && height(at) > 4.5;
    let depth = |at: Vec3| height(at) - if is_panel(at) { 9.0 } else { 0.0 };
    let (grids, values) = slab(cx, IndexBox::new([-20; 3], [20; 3]), depth)?;
    let (scene, before) =
        (BandView::new(&grids, &values, 3.0), Solid::marched(cx, &grids, &values)?[0].area());
    for (band, moved) in
        [(surface::redistance(cx, scene, 8.0)?, 0.0), (surface::offset(cx, scene, 1.5)?, 1.5)]
    {
        let mesh = &Solid::marched(cx, &band.grids, &band.distances)?[0];
        assert!((mesh.area() / before - 1.0).abs() < 0.1, "{} for {before}", mesh.area());
        let off = |at: Vec3| (height(at) - moved).abs().min((height(at) - moved - 9.0).abs());
        assert!(mesh.vertices.iter().all(|&at| off(at.into()) < 0.25));
    }
    Ok(())
}

#[apply(backends)]
fn each_member_pays_for_its_own_offset(stream: Stream) -> Result<()> {
    let (cx, pool) = tracking_scratch(stream);
    let cx = &cx.erase();
    let meshes =
        Solids::upload(cx, &[Solid::ball([0.0; 3], 4.0, 2), Solid::ball([0.0; 3], 4000.0, 4)])?;
    let sizes = [Transform::new(1.0, 0.1)?, Transform::new(100.0, 0.1)?];
    let band = surface::signed_band(cx, &meshes.mesh()?, sizes, MeshOptions::default())?;
    pool.reset();
    let grown = surface::offset(cx, &band, 60.0)?;
    assert_eq!(grown.grids.transforms(), sizes);
    assert!(pool.usage().peak_bytes < 150 * grown.grids.voxel_count());
    for (mesh, radius) in
        Solid::marched(cx, &grown.grids, &grown.distances)?.iter().zip([64.0, 4060.0])
    {
        assert!((mesh.closed_volume() / (4.18879 * f64::powi(radius, 3)) - 1.0).abs() < 0.015);
    }
    let limited = surface::offset(&cx.with_max_bytes(1 << 26), &band, 1000.0);
    assert!(matches!(limited, Err(Error::TooLarge { .. })));
    Ok(())
}
