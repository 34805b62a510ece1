//! The workloads of `surfaces.tsv`. It needs `CUSCRATCH_DATA`.

mod support;

use std::f32::consts::PI;

use cuscratch::AnyBuffer;
use cuscratch::bvh::{Closest, RayOptions};
use cuscratch::prelude::*;
use cuscratch::surface::{Band, IsoOptions, Isosurface};
use cuscratch_kit::data;
use cuscratch_kit::random::Random;
use cuscratch_kit::solid::{Solid, wide};
use glam::Vec3;
use support::searches::checked;
use support::{Bench, Measured, TIMED_COLUMNS};

const MILLION: usize = 1_000_000;
/// Of the fields for marching cubes, along each side of `[-1, 1]^3`.
const SAMPLES: i32 = 512;
/// Of the band that rays are cast into, in the file's units.
const BAND_VOXEL_SIZE: f32 = 0.0003;

type Rows = Vec<[f32; 3]>;
type Timing = anyhow::Result<Option<Measured>>;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&TIMED_COLUMNS)?;
    let given = Solid::from(data::mesh("stanford-bunny.obj"));
    let ([low, high], bunny) = (given.bounds(), given.normalized());
    let fine = bunny.split().split();
    for row in support::rows(include_str!("surfaces.tsv")) {
        let (case, op) = (row["case"], row["op"]);
        let (bench, name, mesh) =
            (&mut bench, &format!("{case}/{op}"), if case == "bunny1m" { &fine } else { &bunny });
        let measured = match op.split_once('_') {
            _ if case == "fandisk" => on_band(bench, name, op),
            _ if case == "giant_and_specks" => giant_and_specks(bench, name),
            _ if case == "hollow" => {
                let near_centre = Random(1).points(1000).into_iter().map(|at| at.map(|c| 1e-3 * c));
                measure_distances(
                    bench,
                    name,
                    &Solid::ball([0.0; 3], 1.0, 7),
                    &Vec::from_iter(near_centre),
                    false,
                )
            }
            None => build(bench, name, mesh),
            Some(("rays", kind)) => cast(bench, name, mesh, rays(kind)),
            Some(("band", _)) => {
                cast_into_band(bench, name, mesh, BAND_VOXEL_SIZE / (high - low).max_element())
            }
            Some(("marching", _)) => march(bench, name, case),
            Some((sign, kind)) => {
                measure_distances(bench, name, mesh, &queries(mesh, kind), sign == "signed")
            }
        };
        bench.record_timed(&row, measured?);
    }
    bench.finish();
    Ok(())
}

/// Origins, directions, and the share of them that hit the bunny.
fn rays(kind: &str) -> (Rows, Rows, f64) {
    if kind == "random1m" {
        let random = &mut Random(1);
        let origins = random.points(MILLION).into_iter().map(|at| at.map(|c| c - 0.5)).collect();
        let directions =
            (0..MILLION).map(|_| Vec3::from([0; 3].map(|_| random.normal())).normalize().into());
        return (origins, directions.collect(), 0.365);
    }
    let (side, eye) = (if kind == "primary16m" { 4096 } else { 1024 }, Vec3::new(0.0, 0.0, 2.0));
    let along = |pixel: usize| 1.1 * ((pixel as f32 + 0.5) / side as f32 - 0.5);
    let directions = (0..side * side)
        .map(|at| (Vec3::new(along(at % side), along(at / side), 0.0) - eye).normalize().into());
    (vec![eye.into(); side * side], directions.collect(), 0.5661)
}

fn queries(mesh: &Solid, kind: &str) -> Rows {
    let random = &mut Random(1);
    let query = |_| match kind {
        "box" => [0; 3].map(|_| 1.1 * (random.unit() - 0.5)),
        _ => {
            let [a, b, c] = mesh.face(random.bits() as usize % mesh.triangles.len());
            ((a + b + c) / 3.0).to_array().map(|c| c as f32 + 0.01 * random.normal())
        }
    };
    (0..MILLION).map(query).collect()
}

/// The grid of one triangle that is 1,800 voxels wide, and of 20,000 within one voxel.
fn giant_and_specks(bench: &mut Bench, name: &str) -> Timing {
    let specks = Random(1).points(60_000).into_iter().map(|at| at.map(|c| 1e-4 * c));
    let giant = [[-3.0, -3.0, 0.0], [4.0, -3.0, 1.0], [0.0, 4.0, 2.0]];
    let vertices = bench.cx.upload(&Vec::<[f32; 3]>::from_iter(giant.into_iter().chain(specks)))?;
    let triangles = bench.cx.upload(&Vec::from_iter(
        (0..20_001).map(|i: u32| [0, 1, 2].map(|corner| 3 * i + corner)),
    ))?;
    let (mesh, transform) = (Mesh::new(&vertices, &triangles)?, Transform::new(1.0 / 256.0, 0.0)?);
    let [a, b, c] = giant.map(|corner| 256.0 * Vec3::from(corner));
    let in_band = 3.0 * (b - a).cross(c - a).length();
    Ok(bench.measure(
        name,
        |cx| topology::from_mesh(cx, &mesh, transform, MeshOptions::default()),
        |grid| assert!((1.0..1.02).contains(&(grid.voxel_count() as f32 / in_band))),
    ))
}

fn assert_share_hits(t: &[f32], expected: f64) {
    let share = t.iter().filter(|t| t.is_finite()).count() as f64 / t.len() as f64;
    assert!((share - expected).abs() < 3e-3, "{share} of the rays hit");
}

fn tree_of(cx: &Context, mesh: &Solid) -> cuscratch::Result<bvh::MeshBvh<3>> {
    bvh::build_mesh(cx, &cx.upload(&mesh.vertices)?, &cx.upload(&mesh.triangles)?)
}

fn build(bench: &mut Bench, name: &str, mesh: &Solid) -> Timing {
    let cx = bench.cx.clone();
    let (vertices, triangles, origin) =
        (cx.upload(&mesh.vertices)?, cx.upload(&mesh.triangles)?, cx.upload(&[[0.0; 3]])?);
    Ok(bench.measure(
        name,
        |cx| bvh::build_mesh(cx, &vertices, &triangles),
        |tree| {
            let found =
                bvh::closest_points(&cx, tree, &origin).unwrap().distances.to_vec().unwrap();
            assert!((f64::from(found[0]) - mesh.distance(wide([0.0; 3]))).abs() < 1e-6);
        },
    ))
}

fn cast(
    bench: &mut Bench,
    name: &str,
    mesh: &Solid,
    (origins, directions, share): (Rows, Rows, f64),
) -> Timing {
    let (tree, from, along) =
        (tree_of(&bench.cx, mesh)?, bench.cx.upload(&origins)?, bench.cx.upload(&directions)?);
    Ok(bench.measure(
        name,
        |cx| bvh::cast_rays(cx, &tree, &from, &along, RayOptions::default()),
        |hits| {
            let t = hits.t.to_vec().unwrap();
            assert_share_hits(&t, share);
            for row in checked(t.len() / 3..t.len() - 4099) {
                let expected = mesh.first_hit(wide(origins[row]), wide(directions[row]), 0.0);
                assert!((f64::from(t[row]).min(9.0) - expected.min(9.0)).abs() < 1e-5);
            }
        },
    ))
}

fn cast_into_band(bench: &mut Bench, name: &str, mesh: &Solid, voxel_size: f32) -> Timing {
    let (cx, (origins, directions, share)) = (&bench.cx, rays("primary1m"));
    let (vertices, triangles) = (cx.upload(&mesh.vertices)?, cx.upload(&mesh.triangles)?);
    let transform = Transform::new(f64::from(voxel_size), 0.0)?;
    let band = surface::signed_band(
        cx,
        &Mesh::new(&vertices, &triangles)?,
        transform,
        MeshOptions::default(),
    )?;
    let (origins, directions) = (cx.upload(&origins)?, cx.upload(&directions)?);
    Ok(bench.measure(
        name,
        |cx| {
            surface::cast_rays(
                cx,
                &band.grids,
                &band.distances,
                &origins,
                &directions,
                RayOptions::default(),
            )
        },
        |hits| assert_share_hits(&hits.t.to_vec().unwrap(), share),
    ))
}

fn measure_distances(
    bench: &mut Bench,
    name: &str,
    mesh: &Solid,
    queries: &Rows,
    is_signed: bool,
) -> Timing {
    let (tree, stored) = (tree_of(&bench.cx, mesh)?, bench.cx.upload(queries)?);
    let check = |found: &Closest<3, AnyBuffer>| {
        let distances = found.distances.to_vec().unwrap();
        for row in checked(0..queries.len()) {
            let (query, found) = (wide(queries[row]), f64::from(distances[row]));
            assert!((found.abs() - mesh.distance(query)).abs() < 1e-6);
            assert_eq!(found < 0.0, is_signed && mesh.winding(query) > 0.5);
        }
    };
    Ok(match is_signed {
        true => bench.measure(name, |cx| bvh::signed_distances(cx, &tree, &stored), check),
        false => bench.measure(name, |cx| bvh::closest_points(cx, &tree, &stored), check),
    })
}

/// A band of the sphere, or the corners of the cells that the gyroid crosses.
fn march(bench: &mut Bench, name: &str, case: &str) -> Timing {
    let (cx, spacing, is_sphere) = (&bench.cx, 2.0 / (SAMPLES - 1) as f32, case == "sphere512");
    let places = Vec::from_iter((0..SAMPLES).map(|i| i as f32 * spacing - 1.0));
    let waves = Vec::from_iter(places.iter().map(|place| (4.0 * PI * place).sin_cos()));
    let field = |voxel: [i32; 3]| match is_sphere {
        true => Vec3::from(voxel.map(|i| places[i as usize])).length() - 0.8,
        false => {
            (0..3).map(|i| waves[voxel[i] as usize].0 * waves[voxel[(i + 1) % 3] as usize].1).sum()
        }
    };
    let is_chosen = |&voxel: &[i32; 3]| {
        let (value, corner) =
            (field(voxel), |i: i32| field([0, 1, 2].map(|axis| voxel[axis] + (i >> axis & 1))));
        if is_sphere {
            value.abs() < 3.0 * spacing
        } else {
            value.abs() < 0.2 && (1..8).any(|i| (corner(i) < 0.0) != (value < 0.0))
        }
    };
    let cells = SAMPLES - 1;
    let chosen = (0..cells * cells)
        .flat_map(|xy| (0..cells).map(move |z| [xy / cells, xy % cells, z]))
        .filter(is_chosen);
    let mut grids = topology::from_ijk(
        cx,
        &cx.upload(&Vec::from_iter(chosen))?,
        Transform::new(f64::from(spacing), -1.0)?,
    )?;
    if !is_sphere {
        grids = topology::box_dilate(cx, &grids, 0, 1)?;
    }
    let values = cx.upload(&Vec::from_iter(
        topology::coordinates(cx, &grids)?.to_vec()?.into_iter().map(field),
    ))?;
    Ok(bench.measure(
        name,
        |cx| surface::marching_cubes(cx, &grids, &values, IsoOptions::default()),
        |found: &Isosurface<[f32; 3], _>| {
            let (expected, tolerance) =
                if is_sphere { (1_574_924.0, 1e-4) } else { (10.1e6, 1e-2) };
            assert!(
                (found.triangles.len() as f64 / expected - 1.0).abs() < tolerance,
                "{}",
                found.triangles.len()
            );
        },
    ))
}

/// An operator on the signed band of the fandisk.
fn on_band(bench: &mut Bench, name: &str, op: &str) -> Timing {
    const VOXEL_SIZE: f64 = 0.005;
    let (cx, given) = (&bench.cx.clone(), Solid::from(data::mesh("fandisk.obj")));
    let (vertices, triangles) = (cx.upload(&given.vertices)?, cx.upload(&given.triangles)?);
    let (mesh, transform) = (Mesh::new(&vertices, &triangles)?, Transform::new(VOXEL_SIZE, 0.0)?);
    let band = &surface::signed_band(cx, &mesh, transform, MeshOptions::default())?;
    let has_its_volume = |found: &Isosurface<[f32; 3], _>| {
        let volume: f64 = Solid::members(found).unwrap()[0]
            .faces()
            .map(|[a, b, c]| a.dot(b.cross(c)) / 6.0)
            .sum();
        assert!((volume / given.closed_volume() - 1.0).abs() < 1e-3);
    };
    // The corners of the mesh are on its surface.
    let lies_at = |distance: f32| {
        let vertices = &vertices;
        move |found: &Band<AnyBuffer>| {
            let sampled = surface::sample(cx, found, vertices).unwrap().distances.to_vec().unwrap();
            assert!(sampled.iter().all(|it| (it + distance).abs() < VOXEL_SIZE as f32));
        }
    };
    Ok(match op {
        "marching_cubes" => {
            let march = |cx: &_| {
                surface::marching_cubes(cx, &band.grids, &band.distances, IsoOptions::default())
            };
            bench.measure(name, march, has_its_volume)
        }
        "sharp_mesh" => bench.measure(name, |cx| surface::sharp_mesh(cx, band), has_its_volume),
        "redistance" => bench.measure(name, |cx| surface::redistance(cx, band, 3.0), lies_at(0.0)),
        "offset" => bench.measure(
            name,
            |cx| surface::offset(cx, band, 0.1),
            lies_at(3.0 * VOXEL_SIZE as f32),
        ),
        "sample1m" => {
            let points = queries(&given, "near");
            let stored = cx.upload(&points)?;
            bench.measure(
                name,
                |cx| surface::sample(cx, band, &stored),
                |found| {
                    let distances = found.distances.to_vec().unwrap();
                    for row in checked(0..points.len()) {
                        let expected = given.distance(wide(points[row])).min(3.0 * VOXEL_SIZE);
                        assert!((f64::from(distances[row].abs()) - expected).abs() < VOXEL_SIZE);
                    }
                },
            )
        }
        _ => bench.measure(
            name,
            |cx| topology::components(cx, &band.grids, Neighbors::Face),
            |found| assert_eq!(found.offsets.total(), 1),
        ),
    })
}
