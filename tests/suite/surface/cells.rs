//! Inner walls, each given once.

use std::collections::BTreeSet;

use super::solids::{assert_solid, sharp};
use crate::support::*;

/// The six tetrahedra of each cube, as paths from its lowest corner to its highest.
fn tetrahedra(cubes: &[Coord]) -> impl Iterator<Item = [Coord; 4]> {
    let orders = [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]];
    cubes.iter().flat_map(move |&low| {
        orders.map(|axes| {
            let mut path = [low, low, low, low.map(|c| c + 1)];
            path[1][axes[0]] += 1;
            axes.into_iter().for_each(|axis| path[2][axis] += 1);
            path
        })
    })
}

/// Each face runs either way.
fn mesh_of(faces: BTreeSet<[Coord; 3]>, random: &mut Random) -> Solid {
    let triangles = (0..faces.len() as u32)
        .map(|face| random.pick(&[[0, 1, 2], [0, 2, 1]]).map(|i| 3 * face + i));
    Solid {
        triangles: triangles.collect(),
        vertices: faces.iter().flatten().map(|at| at.map(|c| c as f32)).collect(),
    }
}

fn walls_of(cubes: &[Coord], has_diagonals: bool, random: &mut Random) -> Solid {
    let faces = tetrahedra(cubes).flat_map(|[a, b, c, d]| {
        [[a, b, c], [b, c, d], [a, b, d], [a, c, d]].into_iter().take(if has_diagonals {
            4
        } else {
            2
        })
    });
    mesh_of(faces.collect(), random)
}

#[apply(backends)]
fn any_cells_are_filled(stream: Stream, #[values(false, true)] has_diagonals: bool) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(11);
        // Boxes that share a corner, so that no two cubes touch along an edge alone.
        let stacks = [1, 1, 2, 2, 3, 4].map(|boxes| {
            let cubes = (0..boxes)
                .flat_map(|_| oracle::cube([0; 3], [0; 3].map(|_| random.pick(&[0, 1, 1, 2]))));
            Vec::from_iter(BTreeSet::from_iter(cubes))
        });
        for turn in [Vec3::ZERO, Vec3::new(0.3, 0.5, -0.2)].map(glam::Quat::from_scaled_axis) {
            let meshes = stacks
                .each_ref()
                .map(|cubes| walls_of(cubes, has_diagonals, random).moved(|at| turn * at));
            let band = Solids::upload(cx, &meshes)?.band(cx, 0.125)?;
            for (cubes, mesh) in stacks.iter().zip(sharp(cx, &band)?) {
                let is_bare = |at: &&Coord, way: usize| {
                    let mut next = **at;
                    next[way / 2] += [-1, 1][way % 2];
                    !cubes.contains(&next)
                };
                let area: usize =
                    (0..6).map(|way| cubes.iter().filter(|at| is_bare(at, way)).count()).sum();
                let found = [mesh.closed_volume() / cubes.len() as f64, mesh.area() / area as f64];
                assert!(
                    found.iter().all(|share| (share - 1.0).abs() < 0.01),
                    "{found:?} for {cubes:?}"
                );
            }
        }
        Ok(())
    })
}

#[apply(backends)]
fn cells_are_filled_beside_a_fin_a_cavity_and_a_leaky_part(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let fin = Solid {
        vertices: vec![[0.0; 3], [1.0, 0.0, 0.0], [0.5, -0.7, -0.7]],
        triangles: vec![[0, 1, 2]],
    };
    let comb = walls_of(&Vec::from_iter(oracle::cube([0; 3], [1, 1, 1])), false, &mut Random(1));
    let hollow =
        Solid::cuboid([3.0; 3], [5.0; 3]).and(Solid::cuboid([3.5; 3], [4.5; 3]).inside_out());
    let mut leaky = Solid::cuboid([-3.0; 3], [-1.0; 3]);
    leaky.triangles.pop();
    let band = Solids::upload(cx, &[comb.clone().and(fin), comb.and(hollow).and(leaky)])?
        .band(cx, 0.0625)?;
    let meshes = sharp(cx, &band)?;
    assert_solid(&meshes[0], 1, [8.0, 24.0], 0.02);
    assert_solid(&meshes[1], 4, [23.0, 78.0], 0.02);
    Ok(())
}

#[apply(backends)]
fn tetrahedra_that_were_saved_as_polygons_are_refused(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let cubes = Vec::from_iter(oracle::cube([0; 3], [7; 3]));
    let random = &mut Random(2);
    let faces = tetrahedra(&cubes).flat_map(|[a, b, c, d]| {
        random.pick(&[[[a, b, c], [a, c, d]], [[a, b, d], [b, c, d]], [[a, b, c], [a, b, d]]])
    });
    let mesh = mesh_of(faces.collect(), random);
    assert_fails(Solids::upload(cx, &[mesh])?.band(cx, 0.25), "bound no solid");
    Ok(())
}

#[apply(backends)]
fn loose_walls_take_nothing_from_a_house_and_a_leaky_cavity_stays(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(3));
    let house = || Solid::cuboid([0.0; 3], [1.0; 3]);
    let mut wall = || {
        let (axis, at) = (random.pick(&[0, 1, 2]), random.pick(&[0.125, 0.25, 0.3, 0.5, 0.7]));
        let mut vertices = vec![[at, 0.0, 0.0], [at, 1.0, 0.0], [at, 1.0, 1.0], [at, 0.0, 1.0]];
        vertices.iter_mut().for_each(|corner| corner.rotate_right(axis));
        let wall = Solid { vertices, triangles: vec![[0, 1, 2], [0, 2, 3]] };
        if random.pick(&[false, true]) { wall.inside_out() } else { wall }
    };
    let mut meshes =
        Vec::from_iter((2..10).map(|walls| (0..walls).fold(house(), |all, _| all.and(wall()))));
    let mut cavity = Solid::cuboid([0.25; 3], [0.75; 3]).inside_out();
    cavity.triangles.pop();
    meshes[7].triangles.extend_from_within(..);
    meshes.push(house().and(cavity));
    let mut found = sharp(cx, &Solids::upload(cx, &meshes)?.band(cx, 1.0 / 32.0)?)?;
    assert_solid(&found.remove(8), 2, [0.875, 7.5], 0.02);
    found.iter().for_each(|mesh| assert_solid(mesh, 1, [1.0, 6.0], 0.01));
    Ok(())
}

#[apply(backends)]
fn cavities_that_touch_stay_and_walls_given_twice_go(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let fin = Solid {
        vertices: vec![[0.0; 3], [4.0, 0.0, 0.0], [2.0, -1.0, -1.0]],
        triangles: vec![[0, 1, 2]],
    };
    let cavities =
        Solid::cuboid([1.0; 3], [2.0; 3]).and(Solid::cuboid([2.0, 2.0, 1.0], [3.0, 3.0, 2.0]));
    let hollow = Solid::cuboid([0.0; 3], [4.0; 3]).and(cavities.inside_out()).and(fin);
    // Two walls get a second pair of triangles, with the other diagonal.
    let comb = walls_of(&Vec::from_iter(oracle::cube([0; 3], [1; 3])), false, &mut Random(4));
    let vertices = vec![[1.0, 1.0, 0.0], [1.0, 0.0, 0.0], [1.0, 0.0, 1.0], [1.0, 1.0, 1.0]];
    let wall = Solid { vertices, triangles: vec![[0, 1, 2], [0, 2, 3]] };
    let doubled =
        comb.and(wall.clone()).and(wall.moved(|at| Vec3::new(at.z + 1.0, at.x, at.y + 1.0)));
    let meshes = sharp(cx, &Solids::upload(cx, &[hollow, doubled])?.band(cx, 0.0625)?)?;
    assert!((meshes[0].closed_volume() - 62.0).abs() < 0.1);
    assert_solid(&meshes[1], 1, [8.0, 24.0], 0.01);
    Ok(())
}
