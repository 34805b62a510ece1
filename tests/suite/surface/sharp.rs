//! Sharp meshing keeps edges and corners.

use cuscratch::surface::{self, BandView, Isosurface};
use glam::Quat;

use super::solids::{assert_solid, band_of, sharp};
use crate::support::*;

#[track_caller]
pub(crate) fn assert_has_corners(mesh: &Solid, corners: &[[f32; 3]], tolerance: f64) {
    for &corner in corners {
        let nearest = mesh
            .vertices
            .iter()
            .map(|&at| wide(at).distance(wide(corner)))
            .fold(f64::MAX, f64::min);
        assert!(nearest < tolerance, "{corner:?} is {nearest} from a vertex");
    }
}

#[apply(backends)]
fn a_box_comes_back_with_its_corners_however_it_lies(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(5);
        let brick = Solid::cuboid([0.0; 3], [9.0, 12.0, 16.0]);
        let mut meshes = vec![brick.clone(), brick.clone().moved(|at| at - 0.5)];
        meshes.extend((0..24).map(|_| {
            let [axis, place] = [0; 2].map(|_| Vec3::from([0; 3].map(|_| random.normal())));
            brick.clone().moved(|at| Quat::from_scaled_axis(axis) * at + 50.0 * place)
        }));
        let band = Solids::upload(cx, &meshes)?.band(cx, 1.0)?;
        for (given, found) in meshes.iter().zip(sharp(cx, &band)?) {
            assert_solid(&found, 1, [1728.0, 888.0], 0.005);
            assert_has_corners(&found, &given.vertices, 0.05);
            assert!(found.vertices.iter().all(|&at| given.distance(wide(at)) < 0.05));
        }
        Ok(())
    })
}

#[apply(backends)]
fn booleans_have_sharp_seams(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let turn = |at| Quat::from_scaled_axis(Vec3::new(0.4, -0.3, 0.2)) * at;
    let [a, b, both] = [[0.0, 20.0], [12.0, 30.0], [12.0, 20.0]]
        .map(|[low, high]| Solid::cuboid([low; 3], [high; 3]).moved(turn));
    let (a, b) = (band_of(cx, &a, 1.0)?, band_of(cx, &b, 1.0)?);
    let cut = surface::difference(cx, &a, &b)?;
    let results = [
        (surface::union(cx, &a, &b)?, [13320.0, 3960.0], &both.vertices[1..7]),
        (surface::intersection(cx, &a, &b)?, [512.0, 384.0], &both.vertices[..]),
        (surface::redistance(cx, &cut, 2.0)?, [7488.0, 2400.0], &both.vertices[..7]),
        (surface::difference(cx, &a, &cut)?, [512.0, 384.0], &both.vertices[..]),
        (cut, [7488.0, 2400.0], &both.vertices[..7]),
    ];
    for (band, expected, corners) in results {
        let found = &sharp(cx, &band)?[0];
        assert_solid(found, 1, expected, 0.005);
        assert_has_corners(found, corners, 0.05);
    }
    Ok(())
}

#[apply(backends)]
fn a_band_with_no_faces_is_no_worse_than_marching_cubes(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let brick = Solid::cuboid([0.0; 3], [14.0; 3])
        .moved(|at| Quat::from_scaled_axis(Vec3::new(0.1, 0.5, 0.3)) * at);
    let band = band_of(cx, &brick, 1.0)?;
    let own = BandView::new(&band.grids, &band.distances, 3.0);
    let (found, marched) = (
        Solid::members(&surface::sharp_mesh(cx, own)?)?,
        Solid::marched(cx, &band.grids, &band.distances)?,
    );
    let loss = |mesh: &Solid| (mesh.closed_volume() - 2744.0).abs();
    assert!(loss(&found[0]) < loss(&marched[0]));
    found[0].assert_proper();
    let narrow = BandView::new(&band.grids, &band.distances, 1.0);
    assert_fails::<Isosurface<[f32; 3], _>>(surface::sharp_mesh(cx, narrow), "1.75 or more");
    Ok(())
}
